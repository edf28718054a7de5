"""Kernels for products and sums of integers, some of which are scaled to floats afterwards."""

import numpy as np

from epcheck.oracle.float_types import Array, magnitude
from epcheck.oracle.kernels.kernel import Kernel, Node, Roundoffs, Unspecified, Values
from epcheck.oracle.kernels.products import remembered, sum_error
from epcheck.oracle.kernels.quantized.dynamic import (
    DEVIATIONS,
    quantize_dynamically,
    rounding_variances,
)
from epcheck.oracle.kernels.standard.quantized import to_codes


def _matmul_integer_to_float(
    node: Node,
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    a_zero: Array | None = None,
    b_zero: Array | None = None,
    bias: Array | None = None,
) -> tuple[Array]:
    if any(x is not None and x.size > 1 and x.shape[-1] > 1 for x in (a_scale, a_zero)):
        raise NotImplementedError("A is quantized by column")
    y = (_centered(a, a_zero) * _scalar_if_single(a_scale)) @ _weights(b, b_zero)
    return (_scaled(y, b_scale, bias),)


def _integer_to_float_errors(
    node: Node, inputs: Values, outputs: Values, roundoffs: Roundoffs
) -> list[Array]:
    a, b, a_scale, b_scale = inputs[:4]
    a_zero, b_zero, bias = [*inputs[4:], None, None, None][:3]
    norm = _norms(_centered(a, a_zero) * _scalar_if_single(a_scale), _weights(b, b_zero), b_scale)
    return [_float_error(norm, outputs[0], bias, a.shape[-1], roundoffs)]


def _dynamic_quantize_matmul(
    node: Node,
    a: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array | None = None,
    bias: Array | None = None,
) -> tuple[Array]:
    steps, a_scale = quantize_dynamically(a)
    return (_scaled(steps @ _weights(b, b_zero) * a_scale, b_scale, bias),)


def _dynamic_errors(
    node: Node, inputs: Values, outputs: Values, roundoffs: Roundoffs
) -> list[Array]:
    """The specification doesn't say how A is quantized, and OpenVINO leaves it as it is.

    So all of that rounding counts as error, which covers the ties too.
    """
    a, b, b_scale = inputs[:3]
    b_zero, bias = [*inputs[3:], None, None][:2]
    weights, (steps, a_scale) = _weights(b, b_zero), quantize_dynamically(a)
    usual = DEVIATIONS * _norms(np.sqrt(rounding_variances(a, a_scale)), weights, b_scale)
    actual = np.abs(_scaled((a - steps * a_scale) @ weights, b_scale, None))
    norm = _norms(a, weights, b_scale)
    return [
        np.maximum(usual, actual) + _float_error(norm, outputs[0], bias, a.shape[-1], roundoffs)
    ]


def _qgemm(node: Node, *inputs: Array) -> tuple[Array]:
    a, b, scale = _qgemm_operands(node, inputs)
    bias, y_scale, y_zero = [*inputs[6:], None, None, None][:3]
    y = (a @ b if bias is None else a @ b + bias) * scale
    if y_scale is None and y_zero is None:
        return (y,)
    if y_scale is None or y_zero is None:
        raise NotImplementedError("only one of y_scale and y_zero_point")
    return (to_codes(y / y_scale.item(), y_zero.item(), y_zero.dtype),)


def _qgemm_errors(node: Node, inputs: Values, outputs: Values, roundoffs: Roundoffs) -> list[Array]:
    a, b, scale = _qgemm_operands(node, inputs)
    bias = inputs[6] * scale if len(inputs) > 6 and inputs[6] is not None else None
    return [_float_error(_norms(a, b, scale), outputs[0], bias, a.shape[1], roundoffs)]


def _qgemm_operands(node: Node, inputs: Values) -> tuple[Array, Array, Array]:
    """The two matrices without their zero points, and the scale of each column of the product."""
    a, a_scale, a_zero, b, b_scale, b_zero = inputs[:6]
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError("A and B must be matrices")
    a = _centered(a.T if node.attributes.get("transA") else a, a_zero.reshape(()))
    b = _transposed_weights(b, b_zero) if node.attributes.get("transB") else _weights(b, b_zero)
    return a, b, node.attributes.get("alpha", 1) * a_scale.item() * b_scale.ravel()


def _matmul_integer16(node: Node, a: Array, b: Array) -> tuple[Array]:
    dtype = np.uint32 if a.dtype == b.dtype == np.uint16 else np.int32
    return (np.asarray(a.astype(float) @ b.astype(float)).astype(np.int64).astype(dtype),)


def _integer16_overflow(node: Node, inputs: Values, outputs: Values) -> Unspecified:
    exact = inputs[0].astype(float) @ inputs[1].astype(float)
    return Unspecified("integer overflow", [np.asarray(exact != outputs[0])])


def _mul_integer(
    node: Node, a: Array, a_zero: Array | None, b: Array, b_zero: Array | None = None
) -> tuple[Array]:
    return (np.asarray(_centered(a, a_zero) * _centered(b, b_zero)).astype(np.int32),)


def _reduce_sum_integer(node: Node, x: Array) -> tuple[Array]:
    axes = tuple(node.attributes.get("axes", ())) or None
    dtype = np.uint32 if x.dtype == np.uint8 else np.int32
    return (np.asarray(x.sum(axes, dtype, keepdims=bool(node.attributes.get("keepdims", 1)))),)


def _centered(codes: Array, zero: Array | None) -> Array:
    """Subtracts the zero point. float64 holds sums of products of such integers exactly."""
    values = codes.astype(float)
    if zero is not None:
        values -= _scalar_if_single(zero)
    return values


_weights = remembered(_centered)


@remembered
def _transposed_weights(codes: Array, zero: Array | None) -> Array:
    return _centered(codes.T, zero)


def _scalar_if_single(parameters: Array) -> Array:
    return parameters.reshape(()) if parameters.size == 1 else parameters


def _scaled(product: Array, scale: Array, bias: Array | None) -> Array:
    y = product * _scalar_if_single(scale)
    return np.asarray(y if bias is None else y + bias)


def _norms(a: Array, b: Array, scale: Array) -> Array:
    """The Euclidean norm of the terms of each element of `a @ b * scale`."""
    return _scaled(np.sqrt(np.square(a) @ np.square(b)), np.abs(scale), None)


def _float_error(
    norm: Array, y: Array, bias: Array | None, terms: int, roundoffs: Roundoffs
) -> Array:
    """The error of a provider that dequantizes first, and then multiplies floats."""
    product = y if bias is None else y - bias
    scaling = 2 * roundoffs.values * (magnitude(product) + magnitude(y))
    return np.asarray(sum_error(norm, product, terms, roundoffs) + scaling)


KERNELS = {
    "MatMulIntegerToFloat": Kernel(_matmul_integer_to_float, "", errors=_integer_to_float_errors),
    "DynamicQuantizeMatMul": Kernel(_dynamic_quantize_matmul, "", errors=_dynamic_errors),
    "QGemm": Kernel(_qgemm, "alpha transA transB", "quantizes", _qgemm_errors),
    "MatMulInteger16": Kernel(_matmul_integer16, "", unspecified=_integer16_overflow),
    "MulInteger": Kernel(_mul_integer, ""),
    "ReduceSumInteger": Kernel(_reduce_sum_integer, "axes keepdims"),
}
