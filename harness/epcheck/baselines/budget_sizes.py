"""Measures `budget` failures, so that a baseline entry for one doesn't excuse a larger one."""

import math

from epcheck.checks.memcpy.metrics import MemcpyMetrics
from epcheck.lines import counted
from epcheck.records.results import Result

_LEAK_MARGIN = 2
"""A leak's rate varies from run to run, unlike a count."""


def size_of(result: Result) -> float | None:
    """A budget failure's size: leaked heap bytes per session, Memcpy nodes, or rebuilds."""
    if result.kind != "budget":
        return None
    if (leak := _leaked_bytes(result)) is not None:
        return leak
    copies = [result.metrics.get("to_host"), result.metrics.get("from_host")]
    if copies != [None, None] and result.check != "rebuilds":
        return sum(count or 0 for count in copies)
    rebuilds: int | None = result.metrics.get("rebuilds")
    return rebuilds


def limit_for(result: Result) -> int | None:
    """The `at_most` that a new baseline entry for this failure gets."""
    size = size_of(result)
    if size is None:
        return None
    return math.ceil(size * _LEAK_MARGIN if _leaked_bytes(result) else size)


def count_in_words(result: Result) -> str | None:
    """A failure's size, as in `2 rebuilds`. None unless it is a count, the same in every run."""
    size = size_of(result)
    if size is None or _leaked_bytes(result) is not None:
        return None
    if result.check == "rebuilds" or "to_host" not in result.metrics:
        return counted(int(size), "rebuild")
    operators = MemcpyMetrics.read(result.metrics).by_operator
    return counted(int(size), "Memcpy node") + (f" ({operators})" if operators else "")


def _leaked_bytes(result: Result) -> float | None:
    return (result.metrics.get("growth_per_cycle") or {}).get("heap_bytes")
