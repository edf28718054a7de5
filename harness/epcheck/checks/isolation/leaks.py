"""Judges whether a process leaks, from readings of its resources.

A *cycle* creates, runs and destroys one session. A reading is taken after every few cycles.
A *shared* meter of device memory counts other processes too.
"""

import itertools
import statistics
from collections.abc import Iterable, Sequence

from epcheck.checks.isolation.metrics import IsolationMetrics
from epcheck.checks.verdicts import SEEN_DRY
from epcheck.records.gpu import HEAP_METER
from epcheck.records.messages import ResourceUsage
from epcheck.records.results import Kind, Status, Verdict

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
_LEAST_SHARED_STEPS = 10
"""Another process is as likely to allocate while this one idles as while it works. So the chance
that it causes this many rises, and none while this one idles, is about 0.1%."""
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
    if _is_shared_meter_unclear(readings):
        return False
    series = _by_resource(readings, dry)
    leaks = _leak_rates(series, heap_budget)
    # malloc's caches for each thread fill steadily too, at about the rate of the budget.
    if heap_budget < leaks.get("heap_bytes", 0) < _CLEAR_LEAK_IN_BUDGETS * heap_budget:
        return False
    return all(_is_steady(series[name]) for name in leaks)


def over_budget(readings: Sequence[ResourceUsage], heap_budget: int) -> dict[str, float]:
    """The growth per cycle of each resource that grows more than it may."""
    return _leak_rates(_by_resource(readings, dry=False), heap_budget)


def why_device_is_unmeasured(readings: Sequence[ResourceUsage]) -> str | None:
    """Why the readings say nothing about device memory. None if they do, or there is none."""
    meter = readings[-1].device_meter
    if meter is None or meter.name == HEAP_METER:
        return None
    if any(reading.device_bytes is None for reading in readings):
        return meter.why_none or f"{meter.name} gave no reading"
    if _is_shared_meter_unclear(readings):
        return f"the only meter is {meter.name}, and other processes may be what moved it"
    return None


def in_words(rates: dict[str, float]) -> str:
    """Amounts of resources, as in `2,048 bytes of heap and 1 thread(s)`."""
    return " and ".join(f"{_rounded(rate)} {_UNITS[name]}" for name, rate in rates.items())


def judge(readings: Sequence[ResourceUsage], heap_budget: int, dry: bool) -> Verdict:
    """Fails if the heap grows by more than its budget a cycle, or another resource grows at all."""
    series, cycles = _by_resource(readings, dry), CYCLES_PER_READING * len(readings)
    why_unmeasured = why_device_is_unmeasured(readings)
    if why_unmeasured:
        series.pop("device_bytes", None)
    elif not series:
        return Verdict("not_run", "this platform shows no heap, threads or descriptors")
    rates = {name: _growth_rate(name, series[name]) if name in series else None for name in _UNITS}
    metrics = IsolationMetrics(cycles=cycles, growth_per_cycle=rates, budget=heap_budget)
    if (meter := readings[-1].device_meter) and meter.name:
        metrics.device_meter = meter.name
    if leaks := _leak_rates(series, heap_budget):
        lost = in_words(leaks)
        text = f"each session that is created, run and destroyed leaves {lost}, even after "
        text += f"{cycles} of them" + (SEEN_DRY if dry else "")
        # The kinds differ so that a known leak of the heap doesn't excuse a leak of anything else.
        kind: Kind = "budget" if leaks.keys() == {"heap_bytes"} else "invariant"
        return metrics.added_to(Verdict("fail", text, kind, "provider"))
    clauses = [f"no growth in {_names(series)} after {cycles} cycles"] if series else []
    if absent := [n for n in _UNITS if n != "device_bytes" and getattr(readings[-1], n) is None]:
        clauses.append(f"this platform has no meter for {_names(absent)}")
    if why_unmeasured:
        clauses.insert(0, f"device memory was not measured: {why_unmeasured}")
    status: Status = "inconclusive" if why_unmeasured else "pass"
    return metrics.added_to(Verdict(status, "; ".join(clauses)))


def _names(resources: Iterable[str]) -> str:
    units = (_UNITS[name] for name in resources)
    return ", ".join(unit.removeprefix("bytes of ").replace("(s)", "s") for unit in units)


def _is_shared_meter_unclear(readings: Sequence[ResourceUsage]) -> bool:
    """True if a shared meter has neither come to rest, nor risen only while this process worked."""
    meter = readings[-1].device_meter
    if not (meter and meter.shared):
        return False
    amounts = [reading.device_bytes or 0 for reading in readings]
    steps = [after - before for before, after in itertools.pairwise(amounts)]
    is_disturbed = any(step < 0 for step in steps) or any(each.disturbed for each in readings)
    if not any(steps[len(steps) // 2 :]):
        if is_disturbed and len(steps) < 2 * _LEAST_SHARED_STEPS:
            return True  # for a short while, others may free what this process leaks
        # An earlier jump may be a pool's, which hides a leak until the pool is full.
        return _growth_rate("device_bytes", amounts) > 0
    return is_disturbed or sum(step > 0 for step in steps) < _LEAST_SHARED_STEPS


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
