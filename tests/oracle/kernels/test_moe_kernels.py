"""MoE and QMoE, against real providers and against damaged outputs."""

import numpy as np
import pytest

from quantized_nodes import assert_passes, integers, node

SWIGLU = {
    "activation_type": "swiglu",
    "swiglu_fusion": 1,
    "activation_alpha": 1.702,
    "activation_beta": 1.0,
    "swiglu_limit": 1.5,
}


def moe(bits=None, zeros=False, dtype="float32", tokens=(2, 5), **attributes):
    """Makes a QMoE if `bits` is given. Each token goes to two of four experts."""
    rng, hidden, inner = np.random.default_rng(0), 64, 96
    fused = 2 if attributes.get("swiglu_fusion") else 1
    shapes = [(fused * inner, hidden), (hidden, inner)]
    inputs = [rng.standard_normal((*tokens, hidden)), rng.standard_normal((np.prod(tokens), 4))]
    zero_points = []
    for rows, columns in shapes:
        if bits:
            block = attributes.get("block_size")
            by_block = (4, rows, columns // block) if block else (4, rows)
            inputs.append(integers(rng, "uint8", 4, rows, columns * bits // 8))
            inputs.append(rng.uniform(0.2, 0.5, by_block) / 2**bits)
            zero_points.append(integers(rng, "uint8", *by_block[:-1], -(-by_block[-1] * bits // 8)))
        else:
            inputs.append(rng.normal(0, 0.1, (4, rows, columns)))
        inputs.append(rng.normal(0, 0.3, (4, rows)))
    inputs = [x.astype(dtype) if x.dtype == float else x for x in inputs]
    if zeros:
        inputs += [None] * (11 - len(inputs)) + zero_points
    if bits:
        attributes["expert_weight_bits"] = bits
    attributes = {"k": 2, "normalize_routing_weights": 1, **attributes}
    return node("QMoE" if bits else "MoE", *inputs, fed=(0, 1), **attributes)


MIXTURES = [
    {},
    {"activation_type": "gelu", "normalize_routing_weights": 0, "tokens": (7,)},
    {"activation_type": "silu", "dtype": "float16", "k": 4},
    SWIGLU,
    {"bits": 4, **SWIGLU},
    {"bits": 8, "zeros": True, **SWIGLU},
    {"bits": 4, "zeros": True, "block_size": 32, **SWIGLU},
    {"bits": 4, "block_size": 32, "accuracy_level": 4, **SWIGLU},
    {"bits": 8, "block_size": 32, "dtype": "float16", **SWIGLU},
    {"bits": 2, "zeros": True, **SWIGLU},
]


@pytest.mark.parametrize("settings", MIXTURES, ids=str)
def test_a_mixture_of_experts_passes_on_the_cpu(run_context, settings):
    assert_passes(run_context, moe(**settings))


@pytest.mark.parametrize(("index", "factor"), [(3, 1.01), (6, 1.01), (7, 1.1), (8, 1.1)])
def test_a_mixture_that_is_a_little_off_fails(run_context, index, factor):
    case = moe(**MIXTURES[index])
    assert case.status_of(run_context, case.computed()[0] * factor) == "fail"


@pytest.mark.parametrize(("gap", "status"), [(0, "pass"), (3e-7, "pass"), (1e-3, "fail")])
def test_the_runner_up_may_win_only_a_near_tie(run_context, gap, status):
    case, other = moe(), moe()
    case.inputs[1][3] = [2, 1, 1 - gap, 0]
    other.inputs[1][3] = [2, 0.5, 1, 0]
    assert case.status_of(run_context, *other.computed()) == status


def test_providers_differ_on_a_qmoe_that_is_not_normalized_so_that_is_open(run_context):
    case = moe(bits=4, normalize_routing_weights=0, **SWIGLU)
    assert case.verdict(run_context).status == "inconclusive"
    assert case.status_of(run_context, case.computed()[0] * 0.9) == "fail"


def test_separate_and_concatenated_gates_give_what_interleaved_ones_do():
    """The CPU provider implements only interleaved gates."""
    case = moe(**SWIGLU)
    x, scores, weights, bias, *last = case.inputs
    gate, linear = (weights[:, ::2], bias[:, ::2]), (weights[:, 1::2], bias[:, 1::2])
    joined = [np.concatenate(pair, 1) for pair in zip(gate, linear, strict=True)]
    for fusion, layers in (0, [*gate, *last, *linear]), (2, [*joined, *last]):
        attributes = {**SWIGLU, "swiglu_fusion": fusion, "k": 2, "normalize_routing_weights": 1}
        (y,) = node("MoE", x, scores, *layers, **attributes).computed()
        np.testing.assert_allclose(y, case.computed()[0], atol=1e-12)


def test_the_sparse_mixer_is_refused():
    with pytest.raises(NotImplementedError, match="sparse mixer"):
        moe(use_sparse_mixer=1).computed()
