"""Kernels for the QLinear operators, which dequantize, compute, and quantize the result again.

They need no rounding model of their own: perturbing their scales finds the codes that may flip.
"""

import math
from collections.abc import Callable

import numpy as np

from epcheck.oracle.float_types import Array, DType
from epcheck.oracle.kernels import special
from epcheck.oracle.kernels.kernel import Kernel, Node, Unspecified, Values
from epcheck.oracle.kernels.standard import windows
from epcheck.oracle.kernels.standard.quantized import (
    dequantize_linear,
    qlinear_conv,
    quantize_linear,
    to_codes,
)

_DEFAULT_LEAKAGE = float(np.float32(0.01))
_WINDOW_ATTRIBUTES = "auto_pad kernel_shape pads strides"


def _dequantize(codes: Array, scale: Array, zero: Array | None) -> Array:
    return np.asarray((codes.astype(float) - (0 if zero is None else zero.item())) * scale.item())


def _quantize(values: Array, dtype: DType, scale: Array, zero: Array | None = None) -> tuple[Array]:
    return (to_codes(values / scale.item(), 0 if zero is None else zero.item(), dtype),)


def _unary(function: Callable[[Node, Array], Array]) -> Callable[..., Values]:
    """Makes a kernel's `compute` from a function of the dequantized input."""

    def compute(node: Node, x: Array, scale: Array, zero: Array | None, *output: Array) -> Values:
        return _quantize(function(node, _dequantize(x, scale, zero)), x.dtype, *output)

    return compute


def _binary(function: Callable[[Array, Array], Array]) -> Callable[..., Values]:
    """Makes a kernel's `compute` from a function of the two dequantized inputs."""

    def compute(node: Node, *inputs: Array) -> Values:
        values = function(_dequantize(*inputs[:3]), _dequantize(*inputs[3:6]))
        return _quantize(values, inputs[0].dtype, *inputs[6:])

    return compute


def _where(node: Node, condition: Array, *inputs: Array) -> Values:
    return _binary(lambda x, y: np.where(condition, x, y))(node, *inputs)


def _concat(node: Node, scale: Array, zero: Array, *inputs: Array) -> Values:
    parts = [_dequantize(*inputs[start : start + 3]) for start in range(0, len(inputs), 3)]
    return _quantize(np.concatenate(parts, node.attributes["axis"]), zero.dtype, scale, zero)


def _sigmoid(node: Node, x: Array) -> Array:
    return np.asarray(special.expit(x))


def _leaky_relu(node: Node, x: Array) -> Array:
    return np.where(x < 0, node.attributes.get("alpha", _DEFAULT_LEAKAGE) * x, x)


def _softmax(node: Node, x: Array) -> Array:
    shape, axis = x.shape, node.attributes.get("axis", -1)
    if node.attributes["opset"] < 13:  # all axes from `axis` on count as one
        x, axis = x.reshape(-1, math.prod(shape[axis:])), 1
    return np.asarray(special.softmax(x, axis)).reshape(shape)


def _reduce_mean(node: Node, x: Array) -> Array:
    axes = tuple(node.attributes.get("axes", ())) or None
    return np.asarray(x.mean(axes, keepdims=bool(node.attributes.get("keepdims", 1))))


def _global_average_pool(node: Node, x: Array) -> Array:
    means = _channels_first(node, x).mean(tuple(range(2, x.ndim)), keepdims=True)
    return _in_the_layout_of(node, means)


def _average_pool(node: Node, x: Array, overhang_counts: int = 0) -> Array:
    (y,) = windows.average_pool(node, _channels_first(node, x), overhang_counts)
    return _in_the_layout_of(node, y)


def _overhanging_window(node: Node, inputs: Values, outputs: Values) -> Unspecified | None:
    """With ceil_mode a window may reach past the padding, and that part may or may not count."""
    if not (node.attributes.get("ceil_mode") and node.attributes.get("count_include_pad")):
        return None
    option = _unary(lambda node, x: _average_pool(node, x, overhang_counts=1))(node, *inputs)
    return Unspecified("the divisor of a window past the padding", options=[option])


def _conv(node: Node, x: Array, *operands: Array) -> Values:
    (y,) = qlinear_conv(node, _channels_first(node, x), *operands)
    return (_in_the_layout_of(node, y),)


def _nhwc_max_pool(node: Node, x: Array) -> Values:
    (y,) = windows.max_pool(node, np.moveaxis(x, -1, 1))
    return (np.moveaxis(y, 1, -1),)


def _channels_first(node: Node, x: Array) -> Array:
    return np.moveaxis(x, -1, 1) if node.attributes.get("channels_last") else x


def _in_the_layout_of(node: Node, y: Array) -> Array:
    """The inverse of `_channels_first`."""
    return np.moveaxis(y, 1, -1) if node.attributes.get("channels_last") else y


def _quantizer(compute: Callable[..., Values], attributes: str = "") -> Kernel:
    return Kernel(compute, attributes, "quantizes")


KERNELS = {
    "QLinearAdd": _quantizer(_binary(np.add)),
    "QLinearMul": _quantizer(_binary(np.multiply)),
    "QLinearWhere": _quantizer(_where),
    "QLinearConcat": _quantizer(_concat, "axis"),
    "QLinearSigmoid": _quantizer(_unary(_sigmoid)),
    "QLinearLeakyRelu": _quantizer(_unary(_leaky_relu), "alpha"),
    "QLinearSoftmax": _quantizer(_unary(_softmax), "axis opset"),
    "QLinearReduceMean": _quantizer(_unary(_reduce_mean), "axes keepdims"),
    "QLinearGlobalAveragePool": _quantizer(_unary(_global_average_pool), "channels_last"),
    "QLinearAveragePool": Kernel(
        _unary(_average_pool),
        f"{_WINDOW_ATTRIBUTES} ceil_mode count_include_pad channels_last",
        "quantizes",
        unspecified=_overhanging_window,
    ),
    "QLinearConv": _quantizer(_conv, f"{_WINDOW_ATTRIBUTES} dilations group channels_last"),
    "NhwcMaxPool": Kernel(_nhwc_max_pool, f"{_WINDOW_ATTRIBUTES} dilations ceil_mode", "exact"),
    "QuantizeLinear": _quantizer(quantize_linear, "axis"),
    "DequantizeLinear": Kernel(dequantize_linear, "axis"),
}
