"""Floating-point types, and moving values between them and float64."""

import functools
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from epcheck.records.targets import Precision

Array = np.ndarray[Any, Any]
DType = np.dtype[Any]

FLOAT16, BFLOAT16 = np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_ARITHMETIC = (FLOAT16, BFLOAT16, FLOAT32, FLOAT64)
_LOWERED = {"fp16": FLOAT16, "bf16": BFLOAT16}


def is_real(dtype: DType | None) -> bool:
    """A type that arithmetic is done in. 8-bit and 4-bit floats are only stored."""
    return dtype is not None and dtype in _ARITHMETIC


@functools.cache  # numpy works out `name` anew each time
def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


@functools.cache
def is_integer(dtype: DType) -> bool:
    return "int" in dtype.name


def is_wide(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == FLOAT64


def working_type(declared: DType, precision: Precision) -> DType:
    return _LOWERED.get(precision, declared) if declared == FLOAT32 else declared


def roundoff(dtype: DType) -> float:
    """The largest relative error of one rounding."""
    # For float64 the reference itself rounds, and a smaller nudge would be rounded away.
    return float(ml_dtypes.finfo(dtype).eps) * (2 if dtype == FLOAT64 else 0.5)


def smallest_normal(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype).smallest_normal)


def largest(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype).max)


def each_tensor(value: Any, change: Callable[[Array], Array]) -> Any:
    if isinstance(value, list):
        return [each_tensor(item, change) for item in value]
    return value if value is None or isinstance(value, dict) else change(np.asarray(value))


def widen(value: Any) -> Any:
    return each_tensor(value, lambda a: a.astype(FLOAT64, copy=False) if is_real(a.dtype) else a)


def narrow(value: Any, dtype: DType | None) -> Any:
    if not is_real(dtype):
        return value
    return each_tensor(value, lambda array: array.astype(dtype, copy=False))


def type_of(value: Any) -> DType | None:
    if isinstance(value, list):
        return type_of(value[0]) if value else None
    return value.dtype if isinstance(value, np.ndarray) else None


def magnitude(array: Array) -> Array:
    """Absolute values, with 0 where the value isn't finite."""
    size = np.asarray(np.abs(array))
    finite = np.isfinite(size)
    return size if finite.all() else np.where(finite, size, 0)


def typical(array: Array) -> float:
    """A size that outliers don't set: one masked logit of -1e9 would dominate a mean."""
    sizes = magnitude(array.ravel()[:: 1 + array.size // 4099].astype(FLOAT64))
    sizes = sizes[sizes > 0]
    return lower_median(sizes) if sizes.size else 0.0


def lower_median(array: Array) -> float:
    """`np.quantile` takes twenty times as long on a small array."""
    if np.isnan(array).any():
        return np.nan
    middle = (array.size - 1) // 2
    return float(np.partition(array, middle, axis=None)[middle])


def differs(a: Array, b: Array) -> Array:
    """Elementwise, with NaN equal to NaN."""
    return np.asarray((a != b) & ((a == a) | (b == b)))
