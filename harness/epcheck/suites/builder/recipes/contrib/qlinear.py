"""Recipes for the QLinear operators, which dequantize, compute, and quantize the result again.

The results' scales are so small that some results saturate. Most nodes have all of their zero
points, since ONNX Runtime refuses to load them otherwise. `recipes/__init__.py` explains the
notation.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes import windows
from epcheck.suites.builder.recipes.contrib.matrices import conv_window
from epcheck.suites.builder.recipes.contrib.operands import (
    by_name,
    channels_last,
    microsoft,
    weight,
)
from epcheck.suites.builder.recipes.contrib.quantization import (
    INPUT_SCALE,
    codes,
    product_scale,
    quantized,
    quantized_weights,
    scale,
    zero_point,
)
from epcheck.suites.builder.recipes.movement import with_size
from epcheck.suites.builder.recipes.quantized import dequantize, quantize
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.values import RandomOperand

recipe(microsoft("QuantizeLinear"), "finite_only")(quantize)
recipe(microsoft("DequantizeLinear"), "general")(dequantize)


def _result(d: NodeChoices, size: float = INPUT_SCALE) -> dict[str, Any]:
    """The result's scale and zero point, by their names. They are the operator's last inputs.

    Only a corner leaves this zero point out, since the CPU provider may crash without it.
    """
    scale_input, zero_input = d.schema.inputs[-2:]
    return {scale_input.name: scale(d, size), zero_input.name: zero_point(d.dtype)}


@recipe(microsoft("QLinearAdd QLinearMul"), "general")
def binary(d: NodeChoices) -> Call:
    """Two operands, either of which may broadcast."""
    shape = d.shape()
    shapes = [shape, d.broadcastable(shape, "broadcast")]
    first, second = reversed(shapes) if d.flip("swapped") else shapes
    return Call(
        **by_name(d, *quantized(d, first), *quantized(d, second)),
        **_result(d, 2 * INPUT_SCALE),
        output_ranks={0: max(map(len, shapes))},
    )


@recipe(microsoft("QLinearWhere"), "general", main_input=1)
def where(d: NodeChoices) -> Call:
    """A condition, and two operands that may broadcast to it."""
    shape = d.shape(1)
    x, y = (quantized(d, d.broadcastable(shape, name)) for name in "xy")
    return Call(RandomOperand(shape), *x, *y, **_result(d))


@recipe(microsoft("QLinearConcat"), "general", main_input=1)
def concat(d: NodeChoices) -> Call:
    """The result's scale and zero point, and then parts that each have their own."""
    shape = d.shape(1, 4, empty=False)
    axis = d.axis(shape)
    operands = [scale(d, INPUT_SCALE), zero_point(d.dtype)]
    for index in range(d.pick("count", (2, 3, 5))):
        operands += quantized(d, with_size(shape, axis, d.small_size(f"part{index}")))
    return Call(*operands, axis=axis, output_ranks={0: len(shape)})


@recipe(microsoft("QLinearSigmoid QLinearLeakyRelu"), "general")
def activation(d: NodeChoices) -> Call:
    """Data, and the scale and zero point of the result."""
    size = 1 / 256 if d.op.endswith("Sigmoid") else INPUT_SCALE
    return Call(*quantized(d, d.shape()), **_result(d, size))


@recipe(microsoft("QLinearSoftmax"), "general")
def softmax(d: NodeChoices) -> Call:
    """Data, with a result that spans the probabilities from 0 to 1, as quantizers make it."""
    shape = d.shape(1, 4, empty=False)
    return Call(
        *quantized(d, shape),
        1 / 256,
        np.iinfo(d.dtype).min,
        axis=d.axis(shape),
        opset=d.pick("opset", (13, 11)),
    )


@recipe(microsoft("QLinearReduceMean ReduceSumInteger"), "general")
def reduce(d: NodeChoices) -> Call:
    """Data, and the axes to reduce."""
    shape = d.shape(1, 4, empty=False)
    axes, keep = d.axes(shape), d.pick("keepdims", (1, 0))
    data = quantized(d, shape)
    is_sum = d.op.endswith("Integer")
    return Call(
        **by_name(d, *(data[:1] if is_sum else data)),
        axes=axes,
        keepdims=keep,
        output_ranks={0: len(shape) if keep else len(shape) - len(axes)},
        output_types={0: d.dtype.replace("8", "32")} if is_sum else None,
        **({} if is_sum else _result(d)),
    )


@recipe(microsoft("QLinearGlobalAveragePool"), "general")
def global_pool(d: NodeChoices) -> Call:
    """An image in either layout."""
    spatial = [d.size(f"size{axis}", empty=False) for axis in range(d.rank(3, 5) - 2)]
    shape = (d.pick("batch", (1, 2)), 3 * d.small_size("channels"), *spatial)
    last = d.pick("channels_last", (None, 1, 0))
    data = quantized(d, channels_last(shape) if last else shape)
    return Call(*data, **_result(d, INPUT_SCALE / 2), channels_last=last)


@recipe(microsoft("QLinearAveragePool"), "general")
def average_pool(d: NodeChoices) -> Call:
    """An image in either layout, and a window that doesn't reach past its padding."""
    call, last = windows.pool(d), d.pick("channels_last", (None, 1, 0))
    shape = call.operands[0].shape
    return Call(
        **by_name(d, *quantized(d, channels_last(shape) if last else shape)),
        **_result(d, INPUT_SCALE / 2),
        channels_last=last,
        count_include_pad=None if call.named["ceil_mode"] else d.attribute("count_include_pad"),
        **call.named,
    )


@recipe(microsoft("NhwcMaxPool"), "general")
def nhwc_max_pool(d: NodeChoices) -> Call:
    """An image with its channels last, and a window."""
    call = windows.pool(d)
    *others, channels = channels_last(call.operands[0].shape)
    return Call(codes((*others, 5 * channels), d.dtype), **call.named)


@recipe(microsoft("QLinearConv"), "general")
def conv(d: NodeChoices) -> Call:
    """An image in either layout, and weights whose channels share a zero point."""
    window, (group, inputs, outputs) = conv_window(d), windows.choose_channels(d)
    shape = (windows.batch_size(d), group * inputs, *window.spatial)
    last, channels = d.pick("channels_last", (1, None, 1)), (group * outputs,)
    weights, scales, zero = quantized_weights(d, (*channels, inputs, *window.kernel), channels)
    operands = (
        *quantized(d, channels_last(shape) if last else shape),
        *(weights, scales, replace(zero, shape=())),
        *(product_scale(d, inputs * math.prod(window.kernel)), zero_point(d.dtype)),
        weight(channels, lambda x: 311 * x) if d.flip("bias") else None,
    )
    return Call(**by_name(d, *operands), channels_last=last, group=group, **window.attributes)
