"""A model's failure, and what makes another one the same."""

import re
from typing import Any

import numpy as np

from epcheck.processes.native_log import without_source_locations
from epcheck.records.observations import WorkerFailure
from epcheck.records.results import Verdict

# Names and numbers change with the graph around a fault; the wording doesn't.
_PARTICULARS = re.compile(r"'[^']*'|\"[^\"]*\"|\[[^]]*\]|\{[^}]*\}|\w*\d\w*")
# One exception gets different codes, by what caught it.
_STATUS_CODE = re.compile(r"^[A-Z_]+ : ")
_NEAR = 0.1
_GROSS, _SLIGHT = 1000.0, 0.1


def symptom(failure: WorkerFailure) -> tuple[str | None, ...]:
    """Equal for two troubles that are the same."""
    text = without_source_locations(failure.message) if failure.kind == "error" else ""
    text = _STATUS_CODE.sub("", text)
    return failure.kind, failure.phase, failure.signal, _PARTICULARS.sub("", text)


def is_slight(verdict: Verdict, beside: Verdict) -> bool:
    """Whether a mismatch is so much nearer to its tolerance that it may be another matter."""
    own, other = (min(v.metrics.get("tolerance_used") or _GROSS, _GROSS) for v in (verdict, beside))
    return bool(own < _SLIGHT * other)


def wrong_alike(one: Any, other: Any, right: Any) -> bool:
    """Whether two wrong values are much nearer to each other than to the right one."""
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other)
    one, other, right = map(np.asarray, (one, other, right))
    if (one.shape, one.dtype) != (other.shape, other.dtype):
        return False
    if (one.shape, one.dtype) != (right.shape, right.dtype):
        return True
    if one.dtype.kind in "OUSiub":
        return bool(np.all(one == other))
    apart, off = _distance(one, other), _distance(one, right)
    return bool(np.isfinite(apart) and apart <= _NEAR * off)


def _distance(one: Any, other: Any) -> float:
    one, other = one.astype(np.complex128), other.astype(np.complex128)
    equal = (one == other) | (np.isnan(one) & np.isnan(other))
    with np.errstate(all="ignore"):
        gaps = np.where(equal, 0, np.abs(one - other))
    return float(np.where(np.isnan(gaps), np.inf, gaps).max(initial=0))
