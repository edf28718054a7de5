"""What the wrong elements of an output have in common, which often tells their cause."""

import numpy as np

from epcheck.oracle.numbers import FLOAT64, Array, is_float, is_integer
from epcheck.records import symptoms

_FLOAT32_WITH_SOME_CANCELLATION = 2.0**-16
_FLOAT32_ROUNDING = 2.0**-21
_SLIGHT = 100


def symptom_of(got: Array, wanted: Array, wrong: Array, worst: float) -> str:
    """`worst` is the largest error, in allowances."""
    if is_integer(wanted.dtype):
        return _of_integers(got, wanted, wrong)
    if not is_float(wanted.dtype):
        return symptoms.VALUES
    seen, right = got[wrong].astype(FLOAT64), wanted[wrong].astype(FLOAT64)
    if np.isnan(right).all():
        return symptoms.NAN_LOST
    if not np.isfinite(right).any():
        return symptoms.INFINITY_LOST
    if not np.isfinite(seen).any():
        return symptoms.NOT_FINITE
    size = np.abs(wanted[np.isfinite(wanted.astype(FLOAT64))].astype(FLOAT64)).max(initial=0)
    if wanted.dtype == FLOAT64 and np.abs(seen - right).max() < (
        _FLOAT32_WITH_SOME_CANCELLATION * size
    ):
        return symptoms.SINGLE_PRECISION
    return symptoms.SLIGHT if worst < _SLIGHT else symptoms.VALUES


def _of_integers(got: Array, wanted: Array, wrong: Array) -> str:
    seen, right = got[wrong].astype(FLOAT64), wanted[wrong].astype(FLOAT64)
    size = np.abs(wanted.astype(FLOAT64)).max()
    if size > 2**24 and np.abs(seen - right).max() <= _FLOAT32_ROUNDING * size:
        return symptoms.THROUGH_FLOATS
    signed = got.view(np.int64) if got.dtype == np.uint64 else got
    if got.itemsize == 8 and size >= 2**31 and np.abs(signed.astype(FLOAT64)).max() <= 2**32:
        return symptoms.CUT_TO_32_BITS
    return symptoms.VALUES
