"""Names what the wrong elements of an output have in common, which often points to the cause."""

import numpy as np

from epcheck.oracle.float_types import FLOAT64, Array, is_float, is_integer
from epcheck.records import symptoms

_FLOAT32_ERROR = 2.0**-21
_FLOAT32_ERROR_WITH_CANCELLATION = 2.0**-16
_SLIGHT_TOLERANCES = 100
_LARGEST_FLOATS = (65504.0, float(np.finfo(np.float32).max), float(np.finfo(np.float64).max))
_NEAR = 0.01
_MIN_FOR_A_PATTERN = 4
"""Fewer distinct values could make a pattern by chance."""


def symptom_of(got: Array, expected: Array, wrong: Array, worst: float) -> str:
    """The symptom of a mismatch. `wrong` is a mask, and `worst` the largest error in tolerances."""
    if not (is_integer(expected.dtype) or is_float(expected.dtype)):
        return symptoms.VALUES
    # From here on, `bad` holds the wrong elements, and `right` what they should be.
    bad, right = got[wrong].astype(FLOAT64), expected[wrong].astype(FLOAT64)
    if is_integer(expected.dtype):
        symptom = _integer_symptom(got, expected, bad, right)
    else:
        symptom = _float_symptom(expected, bad, right, worst)
    return symptom or _pattern_symptom(got, bad, right)


def _float_symptom(expected: Array, bad: Array, right: Array, worst: float) -> str | None:
    """Recognizes lost or stray NaNs and infinities, and a loss of precision."""
    if np.isnan(right).all():
        return symptoms.NAN_LOST
    if not np.isfinite(right).any():
        saturated = np.isclose(np.abs(bad)[:, None], _LARGEST_FLOATS, _NEAR).any(axis=1)
        return symptoms.SATURATED if saturated.all() else symptoms.INFINITY_LOST
    if not np.isfinite(bad).any():
        return symptoms.NOT_FINITE
    if expected.dtype == FLOAT64:
        size = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        if np.abs(bad - right).max() < _FLOAT32_ERROR_WITH_CANCELLATION * size:
            return symptoms.SINGLE_PRECISION
    return symptoms.SLIGHT if worst < _SLIGHT_TOLERANCES else None


def _integer_symptom(got: Array, expected: Array, bad: Array, right: Array) -> str | None:
    """Recognizes integers that went through float32 or 32 bits, or are off by one."""
    size, error = np.abs(expected.astype(FLOAT64)).max(), np.abs(bad - right).max()
    if size > 2**24 and error <= _FLOAT32_ERROR * size:
        return symptoms.THROUGH_FLOATS
    signed = got.view(np.int64) if got.dtype == np.uint64 else got
    if got.itemsize == 8 and size >= 2**31 and np.abs(signed.astype(FLOAT64)).max() <= 2**32:
        return symptoms.CUT_TO_32_BITS
    return symptoms.OFF_BY_ONE if error <= 1 else None


def _pattern_symptom(got: Array, bad: Array, right: Array) -> str:
    """Recognizes values that are all zero, negated, scaled or permuted."""
    if got.size >= _MIN_FOR_A_PATTERN and not got.astype(FLOAT64).any():
        return symptoms.ZEROS
    if len(np.unique(right)) < _MIN_FOR_A_PATTERN or not np.isfinite(bad - right).all():
        return symptoms.VALUES
    ratios = bad / right
    if np.abs(ratios + 1).max() < _NEAR:
        return symptoms.NEGATED
    if np.ptp(ratios) < _NEAR * min(abs(ratios[0] - 1), abs(ratios[0])):
        return symptoms.SCALED
    if np.abs(np.sort(bad) - np.sort(right)).max() < _NEAR * np.median(np.abs(bad - right)):
        return symptoms.MOVED
    return symptoms.VALUES
