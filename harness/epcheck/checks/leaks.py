"""Whether a process grows as sessions are created and destroyed."""

import itertools
import statistics
from collections.abc import Sequence

from epcheck.records.messages import Usage
from epcheck.records.results import Kind, Verdict

HEAP_BUDGET = 512
"""Bytes a cycle."""
BLOCK = 3
"""The cycles between two readings."""

# Only the last blocks count, since caches and pools fill up in the first ones.
_WINDOW, _MOST_BLOCKS = 5, 40
_STEADY = 1.25
_UNITS = {
    "device_bytes": "bytes of device memory",
    "threads": "thread(s)",
    "descriptors": "file descriptor(s)",
    "heap_bytes": "bytes of heap",
}


def settled(readings: Sequence[Usage], heap_budget: int, dry: bool) -> bool:
    """Growth has stopped, is too even to be noise, or has had its chance to stop."""
    if len(readings) <= _WINDOW:
        return False
    steps = _steps(readings, dry)
    growing = [sorted(steps[resource])[1:-1] for resource in _leaks(steps, heap_budget)]
    steady = all(middle[-1] <= _STEADY * middle[0] for middle in growing)
    return steady or len(readings) >= _MOST_BLOCKS


def judge(readings: Sequence[Usage], heap_budget: int, dry: bool) -> Verdict:
    steps, cycles = _steps(readings, dry), BLOCK * len(readings)
    if not steps:
        return Verdict("not_run", "this platform shows no heap, threads or descriptors")
    rates = {name: statistics.median(steps[name]) if name in steps else None for name in _UNITS}
    metrics = {"cycles": cycles, "growth_per_cycle": rates, "budget": heap_budget}
    if leaks := _leaks(steps, heap_budget):
        lost = " and ".join(f"{_rounded(rate)} {_UNITS[name]}" for name, rate in leaks.items())
        text = f"each session that is created, run and destroyed leaves {lost}, even after "
        text += f"{cycles} of them" + (" (seen on the dry driver)" if dry else "")
        # A known leak of the heap must not excuse another.
        kind: Kind = "budget" if leaks.keys() == {"heap_bytes"} else "invariant"
        return Verdict("fail", text, kind, "provider", metrics)
    read = ", ".join(_UNITS[name].removeprefix("bytes of ").replace("(s)", "s") for name in steps)
    return Verdict("pass", f"no growth in {read} after {cycles} cycles", metrics=metrics)


def _steps(readings: Sequence[Usage], dry: bool) -> dict[str, list[float]]:
    """The growth for each cycle in each of the last blocks, of whatever can be read."""
    steps = {}
    for resource in _UNITS:
        amounts = [getattr(reading, resource) for reading in readings[-_WINDOW - 1 :]]
        # On a dry driver, much of the heap is the stand-in's own.
        if None not in amounts and not (dry and resource == "heap_bytes"):
            steps[resource] = [(b - a) / BLOCK for a, b in itertools.pairwise(amounts)]
    return steps


def _leaks(steps: dict[str, list[float]], heap_budget: int) -> dict[str, float]:
    rates = {resource: statistics.median(each) for resource, each in steps.items()}
    return {
        n: rate for n, rate in rates.items() if rate > (heap_budget if n == "heap_bytes" else 0)
    }


def _rounded(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"
