"""Facts about floating-point types, and conversions between those types and float64."""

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
_HALF_TYPES = {"fp16": FLOAT16, "bf16": BFLOAT16}


def is_real(dtype: DType | None) -> bool:
    """True for the float types that arithmetic is done in. 8-bit and 4-bit ones are only stored."""
    return dtype is not None and dtype in _ARITHMETIC


@functools.cache  # numpy works out `name` anew each time
def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


@functools.cache
def is_integer(dtype: DType) -> bool:
    return "int" in dtype.name


def is_quantized(dtype: DType) -> bool:
    """True for the integer types that quantizers produce."""
    return is_integer(dtype) and dtype.itemsize <= 2


def is_float64(value: Any) -> bool:
    """True for a float64 array, which is how the oracle holds any float that it computes with."""
    return isinstance(value, np.ndarray) and value.dtype == FLOAT64


def working_type(declared: DType, precision: Precision) -> DType:
    """The type that a target with this precision computes in, where a graph has `declared`."""
    return _HALF_TYPES.get(precision, declared) if declared == FLOAT32 else declared


@functools.cache
def roundoff(dtype: DType) -> float:
    """The largest relative error of one rounding."""
    # For float64 the reference itself rounds, and a smaller perturbation would be rounded away.
    return float(ml_dtypes.finfo(dtype).eps) * (2 if dtype == FLOAT64 else 0.5)


@functools.cache
def smallest_normal(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype).smallest_normal)


@functools.cache
def largest_finite(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype).max)


def map_tensors(value: Any, change: Callable[[Array], Array]) -> Any:
    """Applies `change` to a tensor, or to each one in a sequence. Maps and None stay as is."""
    if isinstance(value, list):
        return [map_tensors(item, change) for item in value]
    return value if value is None or isinstance(value, dict) else change(np.asarray(value))


def widen(value: Any) -> Any:
    """Converts 16-bit and 32-bit floats to float64, and leaves other values alone."""
    return map_tensors(value, lambda a: a.astype(FLOAT64, copy=False) if is_real(a.dtype) else a)


def narrow(value: Any, dtype: DType | None) -> Any:
    """Converts a value back to its declared float type. For other types it does nothing."""
    if not is_real(dtype):
        return value
    return map_tensors(value, lambda array: array.astype(dtype, copy=False))


def dtype_of(value: Any) -> DType | None:
    """The element type of a tensor or a sequence, or None if the value shows none."""
    if isinstance(value, list):
        return dtype_of(value[0]) if value else None
    return value.dtype if isinstance(value, np.ndarray) else None


def magnitude(array: Array) -> Array:
    """Absolute values, with 0 where the value isn't finite."""
    size = np.asarray(np.abs(array))
    finite = np.isfinite(size)
    return size if finite.all() else np.where(finite, size, 0)


def typical_size(array: Array) -> float:
    """The median size of a sample's nonzero elements. One logit of -1e9 would dominate a mean."""
    sizes = magnitude(array.ravel()[:: 1 + array.size // 4099].astype(FLOAT64))
    sizes = sizes[sizes > 0]
    return lower_median(sizes) if sizes.size else 0.0


def lower_median(array: Array) -> float:
    """The lower of the middle elements. `np.quantile` takes 20 times as long on a small array."""
    if np.isnan(array).any():
        return np.nan
    middle = (array.size - 1) // 2
    return float(np.partition(array, middle, axis=None)[middle])


def differs(a: Array, b: Array) -> Array:
    """Elementwise `!=`, with NaN equal to NaN."""
    return np.asarray((a != b) & ((a == a) | (b == b)))
