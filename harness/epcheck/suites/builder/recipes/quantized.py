"""Recipes for the quantized operators, for the edge suite.

Scales are powers of two. Dividing by them is exact, so the spec's rule for ties decides the result.

Each recipe returns the arguments of one valid node as a `Call`, and draws its named, seeded choices
from `d`. `recipes/__init__.py` explains the notation.
"""

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes.layers import product_shapes
from epcheck.suites.builder.recipes.movement import with_size
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.recipes.windows import batch_size, choose_channels, choose_window
from epcheck.suites.builder.values import RandomOperand, Shape

_BYTES = ("uint8", "int8")


def _scale(shape: Shape, dtype: str = "float32", largest: float = 1.0) -> RandomOperand:
    """Scales that are `largest`, or down to an eighth of it, in powers of two."""
    return RandomOperand(
        shape, lambda x: largest * 2.0 ** -np.rint(np.abs(x) % 3), ordinary=True, dtype=dtype
    )


def _zero_point(shape: Shape, dtype: str) -> RandomOperand:
    """Zero points that are spread over most of a byte's range."""
    return RandomOperand(shape, lambda x: x * 13, ordinary=True, dtype=dtype)


def _granularity(d: NodeChoices, shape: Shape) -> tuple[Shape, int | None, int | None]:
    """Chooses scaling by tensor, axis or block. Returns the scale's shape, axis and block size."""
    options = ["tensor"]
    if d.has("axis"):
        options.append("axis")
    if d.has("block_size"):
        options.append("block")
    granularity = d.pick("granularity", options) if len(shape) > 1 and all(shape) else "tensor"
    if granularity == "tensor":
        return (), None, None
    axis = d.axis(shape)
    if granularity == "axis":
        return (shape[axis],), axis, None
    return with_size(shape, axis, (shape[axis] + 1) // 2), axis, 2


@recipe("QuantizeLinear", "finite_only", ("float32", "float16"))
def quantize(d: NodeChoices) -> Call:
    """Floats that fit float16, with a scale and a zero point of an 8-bit or 16-bit type."""
    shape = d.shape()
    layout, axis, block = _granularity(d, shape)
    to = d.pick("to", [t for t in (*_BYTES, "int16", "uint16") if t in d.schema.inputs[2].types])
    return Call(
        RandomOperand(shape, lambda x: np.clip(x, -6e4, 6e4)),
        _scale(layout, d.dtype),
        _zero_point(layout, to),
        axis=axis,
        block_size=block,
    )


@recipe("DequantizeLinear", "general")
def dequantize(d: NodeChoices) -> Call:
    """Integers with a scale, and with a zero point unless they are int32."""
    shape = d.shape()
    layout, axis, block = _granularity(d, shape)
    zero = None if d.dtype == "int32" else _zero_point(layout, d.dtype)
    return Call(RandomOperand(shape), _scale(layout), zero, axis=axis, block_size=block)


@recipe("DynamicQuantizeLinear", "finite_only")
def dynamic_quantize(d: NodeChoices) -> Call:
    """Data that is never all zeros, which would make the scale 0 and the result 0 / 0."""
    return Call(RandomOperand(d.shape(empty=False), lambda x: x if x.any() else x + 1))


@recipe("MatMulInteger QLinearMatMul", "general", _BYTES)
def integer_product(d: NodeChoices) -> Call:
    """A product of bytes, whose weights may be quantized by column."""
    (a, b), weight_type = product_shapes(d), d.pick("weight type", (d.dtype, "int8"))
    columns = b[-1:] if len(b) == 2 and all(b) and d.flip("per column") else ()
    x, zero = RandomOperand(a), _zero_point((), d.dtype)
    weights, weight_zero = RandomOperand(b, dtype=weight_type), _zero_point(columns, weight_type)
    if d.op == "MatMulInteger":
        return Call(x, weights, zero, weight_zero)
    return Call(
        *(x, _scale(()), zero),
        *(weights, _scale(columns), weight_zero),
        *(_scale((), largest=128), zero),
    )


@recipe("ConvInteger QLinearConv", "general", _BYTES)
def integer_conv(d: NodeChoices) -> Call:
    """A convolution of bytes. QLinearConv's weights may have a scale for each channel."""
    window, (group, inputs, outputs) = choose_window(d), choose_channels(d)
    weight_type = d.pick("weight type", (d.dtype, "int8"))
    x = RandomOperand((batch_size(d), group * inputs, *window.spatial))
    weights = RandomOperand((group * outputs, inputs, *window.kernel), dtype=weight_type)
    attributes = {"group": group, **window.attributes}
    zero = _zero_point((), d.dtype)
    if d.op == "ConvInteger":
        return Call(x, weights, zero, _zero_point((), weight_type), **attributes)
    channel_shape = (group * outputs,) if d.flip("per channel") else ()
    weight_zero = RandomOperand(channel_shape, np.zeros_like, dtype=weight_type)
    bias = RandomOperand((group * outputs,), ordinary=True)
    return Call(
        *(x, _scale(()), zero),
        *(weights, _scale(channel_shape), weight_zero),
        *(_scale((), largest=256), zero, bias),
        **attributes,
    )
