"""What the wrong elements of an output have in common, which often tells their cause."""

import numpy as np

from epcheck.oracle.float_types import FLOAT64, Array, is_float, is_integer
from epcheck.records import symptoms

_FLOAT32_WITH_SOME_CANCELLATION = 2.0**-16
_FLOAT32_ROUNDING = 2.0**-21
_SLIGHT = 100
_LARGEST = (65504.0, float(np.finfo(np.float32).max), float(np.finfo(np.float64).max))
_NEAR = 0.01
_NO_ACCIDENT = 4
"""So many different values don't make a pattern by chance."""


def symptom_of(got: Array, wanted: Array, wrong: Array, worst: float) -> str:
    """`worst` is the largest error, in allowances."""
    if not (is_integer(wanted.dtype) or is_float(wanted.dtype)):
        return symptoms.VALUES
    seen, right = got[wrong].astype(FLOAT64), wanted[wrong].astype(FLOAT64)
    if is_integer(wanted.dtype):
        of_the_type = _of_integers(got, wanted, seen, right)
    else:
        of_the_type = _of_floats(wanted, seen, right, worst)
    return of_the_type or _pattern(got, seen, right)


def _of_floats(wanted: Array, seen: Array, right: Array, worst: float) -> str | None:
    if np.isnan(right).all():
        return symptoms.NAN_LOST
    if not np.isfinite(right).any():
        largest = np.isclose(np.abs(seen)[:, None], _LARGEST, _NEAR).any(axis=1)
        return symptoms.SATURATED if largest.all() else symptoms.INFINITY_LOST
    if not np.isfinite(seen).any():
        return symptoms.NOT_FINITE
    size = np.abs(wanted[np.isfinite(wanted.astype(FLOAT64))].astype(FLOAT64)).max(initial=0)
    if wanted.dtype == FLOAT64 and np.abs(seen - right).max() < (
        _FLOAT32_WITH_SOME_CANCELLATION * size
    ):
        return symptoms.SINGLE_PRECISION
    return symptoms.SLIGHT if worst < _SLIGHT else None


def _of_integers(got: Array, wanted: Array, seen: Array, right: Array) -> str | None:
    size = np.abs(wanted.astype(FLOAT64)).max()
    if size > 2**24 and np.abs(seen - right).max() <= _FLOAT32_ROUNDING * size:
        return symptoms.THROUGH_FLOATS
    signed = got.view(np.int64) if got.dtype == np.uint64 else got
    if got.itemsize == 8 and size >= 2**31 and np.abs(signed.astype(FLOAT64)).max() <= 2**32:
        return symptoms.CUT_TO_32_BITS
    return symptoms.OFF_BY_ONE if np.abs(seen - right).max() <= 1 else None


def _pattern(got: Array, seen: Array, right: Array) -> str:
    if got.size >= _NO_ACCIDENT and not got.astype(FLOAT64).any():
        return symptoms.ZEROS
    if len(np.unique(right)) < _NO_ACCIDENT or not np.isfinite(seen - right).all():
        return symptoms.VALUES
    ratios = seen / right
    if np.abs(ratios + 1).max() < _NEAR:
        return symptoms.NEGATED
    if np.ptp(ratios) < _NEAR * min(abs(ratios[0] - 1), abs(ratios[0])):
        return symptoms.SCALED
    if np.abs(np.sort(seen) - np.sort(right)).max() < _NEAR * np.median(np.abs(seen - right)):
        return symptoms.MOVED
    return symptoms.VALUES
