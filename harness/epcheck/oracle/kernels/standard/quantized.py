"""Kernels for QLinearConv and QLinearMatMul: an exact integer product, quantized once."""

from typing import Any

import numpy as np

from epcheck.oracle.float_types import Array
from epcheck.oracle.kernels.standard.formulas import matmul_integer
from epcheck.oracle.kernels.standard.windows import conv_integer


def qlinear_conv(op: Any, *operands: Array) -> tuple[Array]:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = operands
    (total,) = conv_integer(op, x, w, x_zero, w_zero)
    by_channel = (-1, *[1] * (x.ndim - 2))
    if bias and bias[0] is not None:
        total = total + bias[0].reshape(by_channel)
    return _quantize(total * (x_scale * w_scale / y_scale).reshape(by_channel), y_zero)


def qlinear_matmul(op: Any, *operands: Array) -> tuple[Array]:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = operands
    if a_scale.size > 1 or y_scale.size > 1 or {a.dtype.kind, b.dtype.kind} - set("iu"):
        raise NotImplementedError("scales by row, or 8-bit floats")
    (total,) = matmul_integer(op, a, b, a_zero, b_zero)
    return _quantize(total * (a_scale.item() * b_scale / y_scale.item()), y_zero)


def _quantize(values: Array, zero: Array) -> tuple[Array]:
    """Rounds ties to even, adds the zero point, and saturates in the zero point's type."""
    limits = np.iinfo(zero.dtype)
    codes = np.clip(np.rint(values) + zero.item(), limits.min, limits.max)
    return (np.asarray(codes).astype(zero.dtype),)
