"""Judges whether a process leaks, from readings of its resources.

A *cycle* creates, runs and destroys one session. A reading is taken after every few cycles.
"""

import itertools
import statistics
from collections.abc import Sequence

from epcheck.checks.isolation.metrics import IsolationMetrics
from epcheck.checks.verdicts import SEEN_DRY
from epcheck.records.messages import ResourceUsage
from epcheck.records.results import Kind, Verdict

HEAP_BUDGET = 512
"""The bytes of heap that a cycle may leave behind."""
CYCLES_PER_READING = 3

_WINDOW = 5
"""The number of the latest readings that count. Caches and pools fill up during earlier ones."""
_MAX_READINGS = 40
_STEADY_RATIO = 1.25
"""Growth is steady if its larger steps are within this factor of its smaller ones."""
_CLEAR_LEAK_IN_BUDGETS = 4
_LEAST_HEAP_JUMP = 1 << 20
_UNITS = {
    "device_bytes": "bytes of device memory",
    "threads": "thread(s)",
    "descriptors": "file descriptor(s)",
    "heap_bytes": "bytes of heap",
}


def has_settled(readings: Sequence[ResourceUsage], heap_budget: int, dry: bool) -> bool:
    """True if growth has stopped, is too steady to be noise, or has lasted `_MAX_READINGS`."""
    if len(readings) <= _WINDOW:
        return False
    if len(readings) >= _MAX_READINGS:
        return True
    series = _by_resource(readings, dry)
    leaks = _leak_rates(series, heap_budget)
    # malloc's caches for each thread fill steadily too, at about the rate of the budget.
    if heap_budget < leaks.get("heap_bytes", 0) < _CLEAR_LEAK_IN_BUDGETS * heap_budget:
        return False
    return all(_is_steady(series[name]) for name in leaks)


def over_budget(readings: Sequence[ResourceUsage], heap_budget: int) -> dict[str, float]:
    """The growth per cycle of each resource that grows more than it may."""
    return _leak_rates(_by_resource(readings, dry=False), heap_budget)


def in_words(rates: dict[str, float]) -> str:
    """Amounts of resources, as in `2,048 bytes of heap and 1 thread(s)`."""
    return " and ".join(f"{_rounded(rate)} {_UNITS[name]}" for name, rate in rates.items())


def judge(readings: Sequence[ResourceUsage], heap_budget: int, dry: bool) -> Verdict:
    """Fails if the heap grows by more than its budget a cycle, or another resource grows at all."""
    series, cycles = _by_resource(readings, dry), CYCLES_PER_READING * len(readings)
    if not series:
        return Verdict("not_run", "this platform shows no heap, threads or descriptors")
    rates = {name: _growth_rate(name, series[name]) if name in series else None for name in _UNITS}
    metrics = IsolationMetrics(cycles=cycles, growth_per_cycle=rates, budget=heap_budget)
    if leaks := _leak_rates(series, heap_budget):
        lost = in_words(leaks)
        text = f"each session that is created, run and destroyed leaves {lost}, even after "
        text += f"{cycles} of them" + (SEEN_DRY if dry else "")
        # The kinds differ so that a known leak of the heap doesn't excuse a leak of anything else.
        kind: Kind = "budget" if leaks.keys() == {"heap_bytes"} else "invariant"
        return metrics.added_to(Verdict("fail", text, kind, "provider"))
    read = ", ".join(_UNITS[name].removeprefix("bytes of ").replace("(s)", "s") for name in series)
    return metrics.added_to(Verdict("pass", f"no growth in {read} after {cycles} cycles"))


def _by_resource(readings: Sequence[ResourceUsage], dry: bool) -> dict[str, list[int]]:
    """The amounts of each resource that could be read every time."""
    series = {name: [getattr(reading, name) for reading in readings] for name in _UNITS}
    if dry:
        del series["heap_bytes"]  # much of the heap is the stand-in driver's own
    return {name: amounts for name, amounts in series.items() if None not in amounts}


def _recent_growth(amounts: list[int]) -> list[float]:
    """The growth per cycle between each two of the latest readings."""
    pairs = itertools.pairwise(amounts[-_WINDOW - 1 :])
    return [(after - before) / CYCLES_PER_READING for before, after in pairs]


def _is_steady(amounts: list[int]) -> bool:
    """True if the latest steps of growth are about equal, apart from the two extremes."""
    middle = sorted(_recent_growth(amounts))[1:-1]
    return 0 < middle[-1] <= _STEADY_RATIO * middle[0]


def _growth_rate(resource: str, amounts: list[int]) -> float:
    """The recent median growth per cycle, or the mean of the later half if that holds a jump.

    A pool that doubles when it is full grows in rare jumps, so the later half has one.
    """
    median = statistics.median(_recent_growth(amounts))
    half = max(1, len(amounts) // 2 - 1)
    jump = amounts[-1] - max(amounts[:half])
    if jump > (_LEAST_HEAP_JUMP if resource == "heap_bytes" else 0):
        return max(median, jump / (CYCLES_PER_READING * (len(amounts) - half)))
    return median


def _leak_rates(series: dict[str, list[int]], heap_budget: int) -> dict[str, float]:
    """The growth per cycle of each resource that grows more than it may."""
    allowed = dict.fromkeys(series, 0) | {"heap_bytes": heap_budget}
    rates = {name: _growth_rate(name, amounts) for name, amounts in series.items()}
    return {name: rate for name, rate in rates.items() if rate > allowed[name]}


def _rounded(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"
