"""Quantized operators. Scales are powers of two, so that the rule for ties binds."""

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes.layers import product_shapes
from epcheck.suites.builder.recipes.movement import resized
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.recipes.windows import batch, channels, window
from epcheck.suites.builder.values import RandomOperand, Shape

_BYTES = ("uint8", "int8")


def _scale(shape: Shape, dtype: str = "float32", around: float = 1.0) -> RandomOperand:
    return RandomOperand(shape, lambda x: around * 2.0 ** -np.rint(np.abs(x) % 3), True, dtype)


def _zero(shape: Shape, dtype: str) -> RandomOperand:
    return RandomOperand(shape, lambda x: x * 13, True, dtype)


def _granularity(d: NodeChoices, shape: Shape) -> tuple[Shape, int | None, int | None]:
    """The shape of the scale, its axis and its block size."""
    ways = ["tensor", *["axis"] * d.has("axis"), *["block"] * d.has("block_size")]
    way = d.pick("granularity", ways) if len(shape) > 1 and all(shape) else "tensor"
    if way == "tensor":
        return (), None, None
    axis = d.axis(shape)
    if way == "axis":
        return (shape[axis],), axis, None
    return resized(shape, axis, -(-shape[axis] // 2)), axis, 2


@recipe("QuantizeLinear", "blends", ("float32", "float16"))
def quantize(d: NodeChoices) -> Call:
    shape = d.shape()
    layout, axis, block = _granularity(d, shape)
    to = d.pick("to", [t for t in (*_BYTES, "int16", "uint16") if t in d.signature.inputs[2].types])
    return Call(
        RandomOperand(shape, lambda x: np.clip(x, -6e4, 6e4)),
        _scale(layout, d.dtype),
        _zero(layout, to),
        axis=axis,
        block_size=block,
    )


@recipe("DequantizeLinear", "computes")
def dequantize(d: NodeChoices) -> Call:
    shape = d.shape()
    layout, axis, block = _granularity(d, shape)
    zero = None if d.dtype == "int32" else _zero(layout, d.dtype)
    return Call(RandomOperand(shape), _scale(layout), zero, axis=axis, block_size=block)


@recipe("DynamicQuantizeLinear", "blends")
def dynamic_quantize(d: NodeChoices) -> Call:
    """All zeros would make the scale 0, and the result 0 / 0."""
    return Call(RandomOperand(d.shape(empty=False), lambda x: x if x.any() else x + 1))


@recipe("MatMulInteger QLinearMatMul", "computes", _BYTES)
def integer_product(d: NodeChoices) -> Call:
    (a, b), other = product_shapes(d), d.pick("weight type", (d.dtype, "int8"))
    columns = b[-1:] if len(b) == 2 and all(b) and d.flip("per column") else ()
    if d.op == "MatMulInteger":
        return Call(
            RandomOperand(a),
            RandomOperand(b, dtype=other),
            _zero((), d.dtype),
            _zero(columns, other),
        )
    return Call(
        *(RandomOperand(a), _scale(()), _zero((), d.dtype)),
        *(RandomOperand(b, dtype=other), _scale(columns), _zero(columns, other)),
        *(_scale((), around=128), _zero((), d.dtype)),
    )


@recipe("ConvInteger QLinearConv", "computes", _BYTES)
def integer_conv(d: NodeChoices) -> Call:
    w, (group, inputs, outputs) = window(d), channels(d)
    other = d.pick("weight type", (d.dtype, "int8"))
    x = RandomOperand((batch(d), group * inputs, *w.spatial))
    weights = RandomOperand((group * outputs, inputs, *w.kernel), dtype=other)
    if d.op == "ConvInteger":
        return Call(x, weights, _zero((), d.dtype), _zero((), other), group=group, **w.attributes)
    each = (group * outputs,) if d.flip("per channel") else ()
    return Call(
        *(x, _scale(()), _zero((), d.dtype)),
        *(weights, _scale(each), RandomOperand(each, np.zeros_like, dtype=other)),
        *(_scale((), around=256), _zero((), d.dtype), RandomOperand((group * outputs,), tame=True)),
        group=group,
        **w.attributes,
    )
