"""Kernels for the standard operators that quantize to integers, or dequantize from them.

onnx.reference wraps around where QuantizeLinear should saturate, and has no DequantizeLinear before
opset 19. QLinearConv and QLinearMatMul are an exact integer product, quantized once.
"""

from typing import Any

import ml_dtypes
import numpy as np
import onnx

from epcheck.oracle.float_types import Array, DType, is_float64, is_integer
from epcheck.oracle.kernels.standard.formulas import matmul_integer
from epcheck.oracle.kernels.standard.windows import conv_integer


def quantize_linear(op: Any, x: Array, scale: Array, zero: Array | None = None) -> tuple[Array]:
    elem_type = op.attributes.get("output_dtype") or onnx.TensorProto.UINT8
    dtype = onnx.helper.tensor_dtype_to_np_dtype(elem_type) if zero is None else zero.dtype
    if not (is_float64(x) and is_float64(scale) and is_integer(dtype)):
        raise NotImplementedError("an integer input, or a float of 8 bits or fewer")
    if op.attributes.get("precision"):
        raise NotImplementedError("a division in another precision")
    zeros = 0 if zero is None else _for_each_element(op, zero.astype(float), x)
    return (to_codes(x / _for_each_element(op, scale, x), zeros, dtype),)


def dequantize_linear(op: Any, x: Array, scale: Array, zero: Array | None = None) -> tuple[Array]:
    if not (is_integer(x.dtype) and is_float64(scale)):
        raise NotImplementedError("a float of 8 bits or fewer")
    y = x.astype(float)
    if zero is not None:
        y -= _for_each_element(op, zero.astype(float), x)
    y *= _for_each_element(op, scale, x)
    return (y,)


def _for_each_element(op: Any, parameters: Array, x: Array) -> Array:
    """Makes the scales or zero points of a tensor, an axis or blocks broadcast over `x`."""
    if parameters.size == 1:
        return parameters.reshape(())
    axis = range(x.ndim)[op.attributes.get("axis", 1)]
    block_size = op.attributes.get("block_size")
    if not block_size:
        return parameters.reshape(x.shape[axis], *[1] * (x.ndim - axis - 1))
    if parameters.shape != (*x.shape[:axis], -(-x.shape[axis] // block_size), *x.shape[axis + 1 :]):
        raise ValueError("the scales or zero points don't match the blocks")
    return np.asarray(parameters.take(np.arange(x.shape[axis]) // block_size, axis))


def qlinear_conv(op: Any, *operands: Array) -> tuple[Array]:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = operands
    (total,) = conv_integer(op, x, w, x_zero, w_zero)
    by_channel = (-1, *[1] * (x.ndim - 2))
    if bias and bias[0] is not None:
        total = total + bias[0].reshape(by_channel)
    steps = total * (x_scale * w_scale / y_scale).reshape(by_channel)
    return (to_codes(steps, y_zero.item(), y_zero.dtype),)


def qlinear_matmul(op: Any, *operands: Array) -> tuple[Array]:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = operands
    if a_scale.size > 1 or y_scale.size > 1 or {a.dtype.kind, b.dtype.kind} - set("iu"):
        raise NotImplementedError("scales by row, or 8-bit floats")
    (total,) = matmul_integer(op, a, b, a_zero, b_zero)
    steps = total * (a_scale.item() * b_scale / y_scale.item())
    return (to_codes(steps, y_zero.item(), y_zero.dtype),)


def to_codes(steps: Array, zero: Array | int, dtype: DType) -> Array:
    """Rounds ties to even, adds the zero point, and saturates. NaN gives the lowest code."""
    limits = ml_dtypes.iinfo(dtype)
    codes = np.asarray(np.rint(steps))
    codes += zero
    np.fmax(codes, limits.min, out=codes)
    return np.asarray(np.minimum(codes, limits.max, out=codes).astype(dtype))
