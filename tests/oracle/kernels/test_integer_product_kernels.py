"""The products of integers, the operators that quantize dynamically, and MatMulBnb4."""

import numpy as np
import pytest

from quantized_nodes import assert_passes, integers, node


def product_cases():
    """Signed weights have 7 bits, since 8 saturate the CPU's kernels on x86 without VNNI."""
    rng = np.random.default_rng(0)

    def floats(*shape):
        return rng.standard_normal(shape, "float32")

    codes, zero = integers(rng, "uint8", 2, 9, 96), np.uint8(120)
    signed, unsigned = integers(rng, "int8", 96, 20, bits=7), integers(rng, "uint8", 96, 20)
    scales, zeros = np.float32(rng.uniform(0.01, 0.02, 20)), integers(rng, "int8", 20, bits=3)
    gemm = (codes[0], 0.02, zero, signed, scales, zeros, integers(rng, "int32", 20, bits=14))
    transposed = (codes[0].T, 0.02, zero, unsigned.T, 0.01, zero)
    # The range is from -127.5 to 127.5 steps, so the zero point and every element are ties.
    ties = np.float32(np.resize(np.arange(256) - 127.5, (9, 96)) / 7)
    bnb = (integers(rng, "uint8", 350), np.float32(rng.uniform(0.5, 1, 22)))
    sizes = {"K": 35, "N": 20, "block_size": 32}
    return {
        "to float": node("MatMulIntegerToFloat", codes, unsigned, 0.02, 0.01, zero, zero),
        "by column": node(
            "MatMulIntegerToFloat", codes, signed, 0.02, scales, None, zeros, floats(20)
        ),
        "dynamic": node("DynamicQuantizeMatMul", floats(2, 9, 96), unsigned, 0.01, zero),
        "dynamic by column": node(
            "DynamicQuantizeMatMul", floats(9, 96) + 4, signed, scales, zeros, floats(20)
        ),
        "gemm": node("QGemm", *gemm, alpha=0.7),
        "transposed gemm": node("QGemm", *transposed, transA=1, transB=1),
        "nf4": node("MatMulBnb4", floats(2, 3, 35), *bnb, quant_type=1, **sizes),
        "fp4": node("MatMulBnb4", floats(6, 35), *bnb, quant_type=0, **sizes),
        "dynamic ties": node("DynamicQuantizeMatMul", ties, signed, 0.01),
        "dynamic zeros": node("DynamicQuantizeMatMul", ties * 0, signed, 0.01, None, floats(20)),
        "gemm to codes": node("QGemm", *gemm, 0.13, zero),
        "16 bits": node(
            "MatMulInteger16", integers(rng, "int16", 9, 20), integers(rng, "int16", 20, 9)
        ),
    }


@pytest.mark.parametrize("name", product_cases())
def test_a_product_passes_on_the_cpu(run_context, name):
    assert_passes(run_context, product_cases()[name], most=1 if "codes" in name else 0.5)


@pytest.mark.parametrize(
    ("name", "factor"), [("to float", 1.01), ("gemm", 1.01), ("nf4", 1.01), ("dynamic", 1.1)]
)
def test_a_product_that_is_a_little_off_fails(run_context, name, factor):
    case = product_cases()[name]
    assert case.status_of(run_context, case.computed()[0] * factor) == "fail"


def test_a_dynamic_product_need_not_quantize_its_activations(run_context):
    case = product_cases()["dynamic"]
    a, b, scale, zero = case.inputs
    assert case.status_of(run_context, a @ ((b.astype(float) - zero) * scale)) == "pass"


def test_matmul_bnb4_without_trans_b_multiplies_by_the_transposed_matrix():
    """The CPU provider of ONNX Runtime 1.32 ignores transB, so it can't be the witness."""
    weights, attributes = product_cases()["fp4"].inputs[1:], {"K": 35, "N": 20, "block_size": 32}
    usual, other = (
        node("MatMulBnb4", np.eye(size), *weights, quant_type=0, transB=flag, **attributes)
        for size, flag in ((35, 1), (20, 0))
    )
    np.testing.assert_array_equal(other.computed()[0], usual.computed()[0].T)


def test_qgemm_may_round_a_tie_either_way_but_nothing_else(run_context):
    a, zero = np.uint8([[1], [2], [3]]), np.uint8(0)
    case = node("QGemm", a, 0.1, zero, np.uint8([[5]]), 1.0, zero, None, 0.2, zero)
    assert case.status_of(run_context, np.array([[3], [5], [7]])) == "pass"
    assert case.status_of(run_context, np.array([[2], [6], [8]])) == "fail"


def test_the_integer_operators_that_no_provider_implements():
    a, b = np.int8([[-128, 127], [5, 0]]), np.int8([127, -128])
    (product,) = node("MulInteger", a, np.int8(1), b).computed()
    assert (product.dtype, product.tolist()) == ("int32", [[-16383, -16128], [508, 128]])
    (total,) = node("ReduceSumInteger", np.uint8([[255, 255]]), axes=[1], keepdims=1).computed()
    assert (total.dtype, total.tolist()) == ("uint32", [[510]])


def lstm(steps=6, batch=3, full=False, dtype="int8", **attributes):
    """With `full`, it has every optional input, and a scale for each column."""
    rng, size = np.random.default_rng(steps), 16
    count = 2 if attributes.get("direction") == "bidirectional" else 1
    by_column = (count, 4 * size) if full else (count,)

    def optional(*shape):
        return np.float32(rng.uniform(-0.7, 0.7, shape)) if full else None

    def quantization():
        zero = np.full(by_column, 64 if dtype == "uint8" else 0, dtype)
        return np.float32(rng.uniform(0.004, 0.008, by_column)), zero

    return node(
        "DynamicQuantizeLSTM",
        rng.standard_normal((steps, batch, 12), "float32"),
        integers(rng, dtype, count, 12, 4 * size, bits=7),
        integers(rng, dtype, count, size, 4 * size, bits=7),
        optional(count, 8 * size),
        rng.integers(1, steps, batch, "int32") if full else None,
        optional(count, batch, size),
        optional(count, batch, size),
        optional(count, 3 * size),
        *quantization(),
        *quantization(),
        **{"outputs": 3, "hidden_size": size, **attributes},
    )


LSTMS = [
    {"steps": 1, "batch": 1},
    {"steps": 30, "batch": 8},
    {"full": True, "direction": "bidirectional", "dtype": "uint8"},
    {"direction": "reverse", "input_forget": 1, "activations": ["Sigmoid", "Relu", "Tanh"]},
]


@pytest.mark.parametrize("settings", LSTMS, ids=str)
def test_a_dynamic_lstm_passes_on_the_cpu(run_context, settings):
    assert_passes(run_context, lstm(**settings))


def test_a_dynamic_lstm_with_scales_that_are_a_little_off_fails(run_context):
    damaged = lstm()
    damaged.inputs[10] *= 1.1
    assert lstm().status_of(run_context, *damaged.computed()) == "fail"
