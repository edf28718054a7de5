"""How large a `budget` failure is, so that a known one doesn't excuse a larger."""

import math

from epcheck.checks.memcpy.metrics import MemcpyMetrics
from epcheck.lines import counted
from epcheck.records.results import Result

_LEAK_MARGIN = 2
"""A leak's rate varies from run to run, where a count doesn't."""


def size_of(result: Result) -> float | None:
    """Memcpy nodes, builds after the first, or bytes of heap a session."""
    if result.kind != "budget":
        return None
    metrics = result.metrics
    if (leak := _leak(result)) is not None:
        return leak
    copies = _numbers(metrics.get("to_host"), metrics.get("from_host"))
    rebuilds = _numbers(metrics.get("rebuilds"))
    sizes = [sum(copies)] if copies and result.check != "rebuilds" else rebuilds
    return sizes[0] if sizes else None


def limit_for(result: Result) -> int | None:
    """The `at_most` of a new entry."""
    size = size_of(result)
    return None if size is None else math.ceil(size * (_LEAK_MARGIN if _leak(result) else 1))


def count_in_words(result: Result) -> str | None:
    """None unless the failure's size is a count, which is the same in every run."""
    size = size_of(result)
    if size is None or _leak(result) is not None:
        return None
    if result.check == "rebuilds" or "to_host" not in result.metrics:
        return counted(int(size), "rebuild")
    operators = MemcpyMetrics.read(result.metrics).by_operator
    return counted(int(size), "Memcpy node") + (f" ({operators})" if operators else "")


def _leak(result: Result) -> float | None:
    rates = result.metrics.get("growth_per_cycle")
    return max(_numbers(rates.get("heap_bytes")), default=None) if isinstance(rates, dict) else None


def _numbers(*values: object) -> list[float]:
    """A user's test may record anything under these names."""
    return [value for value in values if isinstance(value, int | float)]
