"""The operators from codes to codes, and the quantizers and dequantizers of both domains."""

import numpy as np
import pytest

from quantized_nodes import assert_passes, integers, node


def qlinear_cases(dtype):
    rng = np.random.default_rng(0)

    def tensor(*shape, scale=0.031, zero=True):
        return integers(rng, dtype, *shape), scale, middle() if zero else None

    def middle():
        return np.array(np.iinfo(dtype).min + rng.integers(100, 156), dtype)

    lowest = np.array(np.iinfo(dtype).min, dtype)
    pool = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]}
    weights = integers(rng, "int8", 6, 2, 3, 2, bits=7), np.float32(rng.uniform(1, 2, 6) / 500)
    conv = (*weights, np.zeros(6, "int8"), 0.023, middle(), integers(rng, "int32", 6, bits=12))
    condition = rng.random((40, 1)) < 0.5
    return {
        "add": node("QLinearAdd", *tensor(30, 1, 9), *tensor(8, 9, scale=0.017), 0.04, middle()),
        "add with ties": node("QLinearAdd", *tensor(900, scale=0.1), *tensor(900, scale=0.1), 0.2),
        "mul": node("QLinearMul", *tensor(50, 40), *tensor(40), 0.11, middle()),
        "sigmoid": node("QLinearSigmoid", *tensor(900), 1 / 256, lowest),
        "leaky": node("QLinearLeakyRelu", *tensor(900), 0.02, middle(), alpha=0.3),
        "default leak": node("QLinearLeakyRelu", *tensor(900, zero=False), 0.002, middle()),
        "softmax": node("QLinearSoftmax", *tensor(9, 7, 8), 1 / 256, lowest, opset=13, axis=1),
        "old softmax": node("QLinearSoftmax", *tensor(40, 3, 2), 1 / 256, lowest, opset=11, axis=1),
        "concat": node(
            "QLinearConcat", 0.02, middle(), *tensor(9, 20), *tensor(9, 7), fed=(2,), axis=-1
        ),
        "where": node("QLinearWhere", condition, *tensor(40, 9), *tensor(9), 0.05, middle()),
        "pool": node("QLinearAveragePool", *tensor(2, 3, 9, 8), 0.031, middle(), **pool),
        "pool with padding": node(
            "QLinearAveragePool",
            *tensor(2, 8, 8, 3),
            0.02,
            middle(),
            **{"channels_last": 1, "count_include_pad": 1, "ceil_mode": 1, **pool},
        ),
        "global pool": node("QLinearGlobalAveragePool", *tensor(3, 40, 5, 2), 0.01, middle()),
        "global pool, channels last": node(
            "QLinearGlobalAveragePool", *tensor(3, 7, 40), 0.01, middle(), channels_last=1
        ),
        "conv": node("QLinearConv", *tensor(2, 9, 8, 4), *conv, channels_last=1, group=2, **pool),
        "max pool": node("NhwcMaxPool", tensor(2, 8, 8, 5)[0], ceil_mode=1, **pool),
    }


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("name", qlinear_cases("uint8"))
def test_a_qlinear_operator_passes_on_the_cpu(run_context, name, dtype):
    # A code that may flip uses all of its tolerance when it does.
    assert_passes(run_context, qlinear_cases(dtype)[name], most=1)


@pytest.mark.parametrize("name", ["add", "softmax", "conv"])
def test_one_wrong_code_fails_where_there_is_no_tie(run_context, name):
    case = qlinear_cases("uint8")[name]
    (y,) = case.computed()
    y.flat[5] ^= 1
    assert case.status_of(run_context, y) == "fail"


def test_qlinear_reduce_mean_averages_the_dequantized_values():
    """No provider implements it."""
    x, zero = np.uint8([[10, 20, 60], [0, 0, 3]]), np.uint8(10)
    case = node("QLinearReduceMean", x, 0.5, zero, 0.25, np.uint8(100), axes=[1], keepdims=0)
    assert case.computed()[0].tolist() == [140, 82]


@pytest.mark.parametrize("segments", [True, False])
def test_a_quantized_embedding_passes_on_the_cpu(run_context, segments):
    rng = np.random.default_rng(0)
    weights = [integers(rng, "uint8", *shape) for shape in [(9, 32), (5, 32), (2, 32), [32], [32]]]
    scales, zeros = [0.02, 0.01, 0.005, 0.01, 0.002], list(np.uint8([130, 120, 128, 0, 140]))
    ids, mask = rng.integers(0, 9, (2, 4), "int32"), np.int32([[1, 1, 1, 1], [1, 1, 0, 0]])
    if not segments:
        weights[2] = scales[2] = zeros[2] = None
    inputs = ids, ids % 2 if segments else None, *weights, mask, *scales, *zeros
    assert_passes(run_context, node("QEmbedLayerNormalization", *inputs, outputs=2))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["qdq_convnet", "dynamic_int8_encoder"])
def test_a_shipped_quantized_model_passes_on_the_cpu(run_context, name):
    verdict = run_context.check("cpu", "check_parity", name)
    assert verdict.status == "pass", verdict.message


def parameters(dtype, shape):
    rng = np.random.default_rng(1)
    bits = 4 if dtype.endswith("4") else 6
    return np.float32(rng.uniform(0.01, 0.3, shape)), integers(rng, dtype, *shape, bits=bits)


LAYOUTS = [
    ("com.microsoft", "uint16", (), {}),
    ("com.microsoft", "int8", (6,), {"axis": 0}),
    ("", "int16", (7,), {"axis": -1}),
    ("", "uint8", (6, 3, 7), {"block_size": 2}),
]


@pytest.mark.parametrize(("domain", "dtype", "shape", "attributes"), LAYOUTS, ids=str)
def test_quantizing_and_dequantizing_pass_on_the_cpu(run_context, domain, dtype, shape, attributes):
    x = np.random.default_rng(0).normal(0, 5, (6, 5, 7)).astype("float32")
    quantize = node("QuantizeLinear", x, *parameters(dtype, shape), domain=domain, **attributes)
    assert_passes(run_context, quantize, most=1)
    (codes,) = quantize.computed()
    dequantize = node("DequantizeLinear", codes, *quantize.inputs[1:], domain=domain, **attributes)
    assert_passes(run_context, dequantize)
    assert dequantize.status_of(run_context, dequantize.computed()[0] * 1.0001) == "fail"


def test_quantizing_saturates_far_outside_the_range_and_rounds_ties_to_even():
    x = np.float32([-1e30, -np.inf, 3e9, np.inf, 0.25, 0.75, -1.25])
    for dtype, low, high in ("int8", -128, 127), ("int4", -8, 7):
        case = node("QuantizeLinear", x, 0.5, np.array(1, dtype), domain="")
        assert case.computed()[0].tolist() == [low, low, high, high, 1, 3, -1]


def test_every_tie_may_go_the_other_way_but_no_other_code(run_context):
    """Half of the sums are ties, and the CPU provider adds the odd zero point before it rounds."""
    x, zero = np.arange(256, dtype=np.uint8), np.uint8(0)
    case = node("QLinearAdd", x, 1.0, zero, np.zeros_like(x), 1.0, zero, 2.0, np.uint8(1))
    assert case.verdict(run_context).status == "pass"
    assert case.status_of(run_context, case.computed()[0] + 1) == "fail"
