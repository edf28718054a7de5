"""MatMulNBits and GatherBlockQuantized, against real providers and against damaged outputs."""

import ml_dtypes
import numpy as np
import pytest

from epcheck.oracle.kernels.quantized import packing
from quantized_nodes import assert_passes, integers, node


def matmul_nbits(
    rows=(5,), k=128, n=32, bits=4, block=32, dtype="float32", zeros=None, extra="", **attributes
):
    """`zeros` is "packed" or "float". `extra` may name "groups", "bias" and "outliers"."""
    rng, blocks = np.random.default_rng(k + n), -(-k // block)
    a = rng.standard_normal((*rows, k))
    if "outliers" in extra:
        a[..., ::97] *= 4
    zero_points = {
        None: None,
        "packed": integers(rng, "uint8", n, -(-blocks * bits // 8)),
        "float": rng.uniform(0, 2**bits - 1, (n, blocks)).astype(dtype),
    }
    return node(
        "MatMulNBits",
        a.astype(dtype),
        integers(rng, "uint8", n, blocks, block * bits // 8),
        (rng.uniform(0.02, 0.2, (n, blocks)) / 2**bits).astype(dtype),
        zero_points[zeros],
        rng.permutation(np.arange(k) // block).astype("int32") if "groups" in extra else None,
        rng.standard_normal(n).astype(dtype) if "bias" in extra else None,
        **{"K": k, "N": n, "bits": bits, "block_size": block, **attributes},
    )


MATMULS = [
    {},
    {"rows": (2, 3), "k": 72, "n": 7, "block": 16, "zeros": "packed", "extra": "bias"},
    {"rows": (), "k": 96, "zeros": "float"},
    {"k": 96, "zeros": "float", "extra": "groups"},
    {"bits": 2, "k": 160, "zeros": "packed"},
    {"bits": 2, "block": 64},
    {"bits": 8, "k": 100, "zeros": "packed"},
    {"bits": 8, "accuracy_level": 4},
    {"dtype": "float16", "zeros": "packed", "extra": "bias"},
    {"accuracy_level": 4, "k": 576, "zeros": "packed", "extra": "bias"},
    {"accuracy_level": 4, "k": 512, "block": 256, "extra": "outliers"},
    {"accuracy_level": 4, "dtype": "float16"},
]


@pytest.mark.parametrize("settings", MATMULS, ids=str)
def test_matmul_nbits_passes_on_the_cpu(run_context, settings):
    assert_passes(run_context, matmul_nbits(**settings))


@pytest.mark.slow
def test_webgpu_may_round_activations_in_larger_blocks_than_the_weights_have(run_context):
    case = matmul_nbits(rows=(32,), k=256, n=64, accuracy_level=4, extra="outliers")
    assert_passes(run_context, case, "webgpu")


@pytest.mark.parametrize(
    ("settings", "factor"),
    [({}, 1.01), ({"dtype": "float16"}, 1.1), ({"accuracy_level": 4}, 1.1)],
    ids=str,
)
def test_a_matmul_nbits_that_is_a_little_off_fails(run_context, settings, factor):
    case = matmul_nbits(k=2048, **settings)
    (y,) = case.computed()
    assert case.status_of(run_context, y) == "pass"
    assert case.status_of(run_context, y * factor) == "fail"


@pytest.mark.parametrize(
    ("level", "statuses"),
    [
        (0, "fail fail fail"),
        (1, "fail fail fail"),
        (2, "pass fail fail"),
        (3, "pass pass fail"),
        (4, "pass pass pass"),
    ],
)
def test_accuracy_level_says_how_far_the_activations_may_be_lowered(run_context, level, statuses):
    case, lowered = matmul_nbits(accuracy_level=level), matmul_nbits()
    a = case.inputs[0]
    # An outlier in each block makes int8 much coarser than bfloat16.
    a[:, ::32] = 12.03
    steps = np.abs(a).max() / 127
    got = []
    for rounded in a.astype("float16"), a.astype(ml_dtypes.bfloat16), np.rint(a / steps) * steps:
        lowered.inputs[0] = rounded
        got.append(case.status_of(run_context, *lowered.computed()))
    assert got == statuses.split()


def test_equal_activations_that_all_round_one_way_pass(run_context):
    case = matmul_nbits(k=4096, accuracy_level=4)
    case.inputs[0][:] = 0.3
    case.inputs[0][:, ::32] = 1
    case.inputs[1] |= 0x88  # no weight is negative
    assert_passes(run_context, case, most=0.6)


def test_g_idx_picks_packed_zero_points_as_it_picks_float_ones():
    """The CPU provider of ONNX Runtime 1.32 ignores them, so it can't be the witness."""
    case = matmul_nbits(zeros="packed", extra="groups")
    (y,), packed = case.computed(), case.inputs[3]
    case.inputs[3] = np.stack([packed & 15, packed >> 4], -1).astype("float32")
    np.testing.assert_array_equal(case.computed()[0], y)


def test_a_large_matrix_gives_the_same_product_in_tiles(monkeypatch):
    case = matmul_nbits(k=2100, n=150, zeros="packed")
    (whole,) = case.computed()
    monkeypatch.setattr(packing, "_MAX_KEPT_WEIGHTS", 0)
    np.testing.assert_allclose(case.computed()[0], whole, atol=1e-12)


def test_weights_in_a_layout_of_one_provider_are_refused():
    with pytest.raises(NotImplementedError, match="layout"):
        matmul_nbits(weight_prepacked=1).computed()


def gather(dtype, shape, indices, bits=4, zeros=False, real="float32", axes=(0, 1)):
    rng, by_block = np.random.default_rng(0), list(shape)
    by_block[axes[1]] = -(-shape[axes[1]] // 16)

    def codes(sizes):
        if dtype == "uint8":
            return integers(rng, dtype, *sizes[:-1], -(-sizes[-1] * bits // 8))
        return integers(rng, dtype, *sizes, bits=4)

    return node(
        "GatherBlockQuantized",
        codes(shape),
        np.array(indices),
        rng.uniform(0.1, 1, by_block).astype(real),
        codes(by_block) if zeros else None,
        fed=(1,),
        bits=bits,
        block_size=16,
        gather_axis=axes[0],
        quantize_axis=axes[1],
    )


GATHERS = [
    ("uint8", (6, 48), [[0, 5], [-1, 2]], 4, True),
    ("uint8", (6, 48), [1, 6, -7, 3], 4, False, "float16"),
    ("uint8", (6, 80), [4, 1], 2, True),
    ("uint8", (6, 3, 40), 4, 8, True, "float32", (0, -1)),
    ("uint8", (6, 32), [4, 1], 8),
    ("int4", (6, 35), [3, -2], 4, True),
    ("uint4", (6, 35), [3, -2]),
    ("int4", (3, 40, 5), [[39, 0, 17]], 4, True, "float32", (1, 1)),
    ("uint4", (20, 3, 5), [4, 0], 4, True, "float16", (-1, 0)),
]


@pytest.mark.parametrize("settings", GATHERS, ids=str)
def test_gather_block_quantized_passes_on_the_cpu(run_context, settings):
    assert_passes(run_context, gather(*settings))


def test_a_gather_that_is_a_little_off_fails(run_context):
    case = gather(*GATHERS[0])
    assert case.status_of(run_context, case.computed()[0] * 1.0001) == "fail"
