"""Patterns of operators between quantizers, which runtimes move or replace with integer kernels.

Each pattern returns a subgraph for the edge suite's `fusions` cases, and its name is in their ids.
`fed(*shape)` is an input, `weight(*shape)` an initializer, and `x.then(op)` a node. `pick` returns
one of its arguments, and so gives the pattern several forms. `patterns/__init__.py` says more.
"""

from typing import Any

import numpy as np

from epcheck.suites.edge.patterns.expression import (
    CASE_TYPE,
    FormPicker,
    Term,
    fed,
    near_misses,
    weight,
)
from epcheck.suites.edge.patterns.layers import dequantized, quantized

# Scales are powers of two, so that quantizing and dequantizing add no rounding error of their own.
_SCALE = 1 / 8
_ZERO_POINT = 20
_AXIS_SCALES = np.array([1 / 16, 1 / 4, 1 / 8, 1 / 2], np.float32)


def _dequantized_input(*shape: int) -> Term:
    """A dequantized uint8 input. Its digits are scaled to lie on both sides of the zero point."""
    return dequantized(fed(*shape, constrain=lambda q: q * 5, dtype="uint8"), _SCALE, _ZERO_POINT)


def _weight_by_axis(axis: int, *shape: int) -> Term:
    """An int8 weight, dequantized with a scale for each of the four positions along an axis."""
    zeros = np.zeros(4, np.int8)
    return weight(*shape, dtype="int8").then("DequantizeLinear", _AXIS_SCALES, zeros, axis=axis)


@near_misses(opset=21)
def quantized_layer(pick: FormPicker) -> Term:
    """Quantized products and convolutions that must not be replaced by an integer kernel.

    Such a kernel needs a bias at the product's scale, and weight scales along the result's columns.
    """
    x = _dequantized_input(4, 4)
    image = _dequantized_input(1, 4, 2, 2)
    w = dequantized(weight(4, 4, dtype="int8"), _SCALE, 0)
    kernel = dequantized(weight(4, 4, 1, 1, dtype="int8"), _SCALE, 0)
    integer_bias = weight(4, constrain=lambda q: q * 30, dtype="int32")
    bias = dequantized(integer_bias, _SCALE**2, 0)  # at the product's scale
    coarse_bias = dequantized(integer_bias, _SCALE / 2, 0)
    result = pick(
        x.then("Gemm", w, bias, alpha=2.0),
        x.then("Gemm", w, coarse_bias, transB=1),
        x.then("Gemm", _weight_by_axis(0, 4, 4)),
        x @ _weight_by_axis(0, 4, 4),
        image.then("Conv", kernel, coarse_bias),
        image.then("Conv", _weight_by_axis(1, 4, 4, 1, 1)),
        image.then("Conv", weight(4, 4, 1, 1, constrain=lambda w: w**5), weight(4)),
    )
    return quantized(result, _SCALE * 2, 128, "uint8")


@near_misses(opset=21)
def quantized_weights(pick: FormPicker) -> Term:
    """A float MatMul whose weights are quantized by block or by column."""
    blocks = weight(2, 4, constrain=lambda s: 2.0 ** np.rint(s))
    w = weight(32, 4, dtype="int8").then("DequantizeLinear", blocks, axis=0, block_size=16)
    return fed(3, 32) @ pick(w, _weight_by_axis(1, 32, 4))


@near_misses(opset=19)
def quantized_settings(pick: FormPicker) -> Term:
    """Operators between equal quantizers, which an optimizer may wrongly drop or fuse.

    Each has an attribute that its integer kernel lacks, or may compute new values.
    """
    x = _dequantized_input(1, 2, 4, 4)
    doubled = np.array([1, 1, 2, 2], np.float32)
    result = pick(
        x.then("AveragePool", kernel_shape=[2, 2], dilations=[2, 2]),
        x.then("Resize", None, doubled, mode="cubic"),
        x.then("Softmax", axis=1),
        x.then("Sigmoid"),
        x.then("ReduceMin", axes=[-1]),
        x * x,
    )
    return quantized(result, _SCALE, _ZERO_POINT, "uint8")


@near_misses()
def falling_scale(pick: FormPicker) -> Term:
    """Quantizers with a negative scale, which reverses the order of the quantized values."""
    x = dequantized(fed(1, 1, 4, 4, dtype="uint8"), -_SCALE, 0)
    result = pick(fed(3, 8).then("Relu"), x.then("MaxPool", kernel_shape=[2, 2]))
    return quantized(result, -_SCALE, 0, "uint8")


@near_misses(opset=21)
def moved_quantizer(pick: FormPicker) -> list[Term]:
    """A quantizer after a Transpose. Optimizers copy it across, or move the Transpose past it."""

    attributes: dict[str, Any]
    scale_shape, dtype, attributes, source_is_output = pick(
        ((), "uint8", {}, False),
        ((), "uint8", {}, True),
        ((), "int8", {}, False),
        ((4,), "int8", {"axis": -1}, False),
        ((2, 4, 4), "int8", {"axis": 0, "block_size": 2}, False),
    )
    scale = np.resize(_AXIS_SCALES, scale_shape)
    zero_point = np.full(scale_shape, 3, dtype)
    source = fed(4, 4, 4).then("Neg")
    moved = source.then("Transpose", perm=[2, 0, 1])
    moved = moved.then("QuantizeLinear", scale, zero_point, **attributes)
    moved = moved.then("DequantizeLinear", scale, zero_point, **attributes)
    back = moved.then("Transpose", perm=[1, 2, 0]).then("Slice", starts=[1], ends=[3])
    return [moved, source] if source_is_output else [back.then("Abs")]


@near_misses(opset=19)
def quantized_by_axis(pick: FormPicker) -> Term:
    """Activations with a scale for each position along an axis, as is usual only for weights."""
    zero_points = np.full(4, 128, np.uint8)
    x = fed(4, 4, 4).then("QuantizeLinear", _AXIS_SCALES, zero_points, axis=-1)
    x = x.then("DequantizeLinear", _AXIS_SCALES, zero_points, axis=-1)
    return pick(
        quantized(x.then("Sigmoid"), 1 / 64, 0, "uint8"),
        x @ dequantized(weight(4, 4, dtype="int8"), _SCALE, 0),
        quantized(
            x.then("Concat", _dequantized_input(4, 4, 4), axis=0), _SCALE, _ZERO_POINT, "uint8"
        ),
    )


@near_misses()
def dynamic_product(pick: FormPicker) -> Term:
    """DynamicQuantizeLinear, MatMulInteger, scales and a bias, in shapes that may not fuse."""
    x, scale, zero = fed(4, 8).then("DynamicQuantizeLinear").parts(3)
    product = x.then("MatMulInteger", weight(8, 4, dtype="int8"), zero).then("Cast", to=CASE_TYPE)
    scales, bias = pick(((4,), (4,)), ((4, 1), (4,)), ((), (1, 1, 4)))
    return product * (scale * weight(*scales)) + weight(*bias)
