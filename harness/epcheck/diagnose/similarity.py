"""Decides whether two failures are the same one, by their errors or their wrong values."""

import re
from typing import Any

import numpy as np

from epcheck.processes.native_log import without_source_locations
from epcheck.records.observations import WorkerFailure
from epcheck.records.results import Verdict

# Names and numbers change with the graph around a fault; the wording doesn't.
_NAMES_AND_NUMBERS = re.compile(r"'[^']*'|\"[^\"]*\"|\[[^]]*\]|\{[^}]*\}|\w*\d\w*")
# One exception gets different codes, depending on what caught it.
_STATUS_CODE = re.compile(r"^[A-Z_]+ : ")
_NEAR = 0.1
"""Two wrong values are alike if they differ by at most this share of their error."""
_SLIGHT = 0.1
"""A mismatch below this share of another is much slighter than that one."""
_GROSS_ERROR = 1000.0
"""In tolerances. Larger errors, and those of type or shape, all count as this."""


def signature_of(failure: WorkerFailure) -> tuple[str | None, ...]:
    """A key that is equal for two errors, crashes or timeouts with the same apparent cause."""
    text = without_source_locations(failure.message) if failure.kind == "error" else ""
    text = _STATUS_CODE.sub("", text)
    return failure.kind, failure.phase, failure.signal, _NAMES_AND_NUMBERS.sub("", text)


def is_much_slighter(verdict: Verdict, reference: Verdict) -> bool:
    """True if a mismatch is so much smaller than the reference that it may have another cause."""
    return _error_size(verdict) < _SLIGHT * _error_size(reference)


def are_wrong_alike(one: Any, other: Any, right: Any) -> bool:
    """True if two wrong values are much nearer to each other than to the right one."""
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other)
    one, other, right = map(np.asarray, (one, other, right))
    if (one.shape, one.dtype) != (other.shape, other.dtype):
        return False
    if (one.shape, one.dtype) != (right.shape, right.dtype):
        return True
    if one.dtype.kind in "OUSiub":
        return bool(np.all(one == other))
    apart = _distance(one, other)
    return bool(np.isfinite(apart) and apart <= _NEAR * _distance(one, right))


def _error_size(verdict: Verdict) -> float:
    return float(min(verdict.metrics.get("tolerance_used") or _GROSS_ERROR, _GROSS_ERROR))


def _distance(one: Any, other: Any) -> float:
    """The largest difference between two arrays. A NaN in only one is infinitely far off."""
    one, other = one.astype(np.complex128), other.astype(np.complex128)
    equal = (one == other) | (np.isnan(one) & np.isnan(other))
    with np.errstate(all="ignore"):
        gaps = np.where(equal, 0, np.abs(one - other))
    return float(np.where(np.isnan(gaps), np.inf, gaps).max(initial=0))
