"""Whether a process grows as sessions are created and destroyed."""

import itertools
import statistics
from collections.abc import Sequence

from epcheck.checks.verdicts import SEEN_DRY
from epcheck.records.messages import ResourceUsage
from epcheck.records.results import Kind, Verdict

HEAP_BUDGET = 512
"""Bytes a cycle."""
BLOCK = 3
"""The cycles between two readings."""

# Only the last blocks count, since caches and pools fill up in the first ones.
_WINDOW, _MOST_BLOCKS = 5, 40
_STEADY, _PLAIN, _HEAP_JUMP = 1.25, 4, 1 << 20
_UNITS = {
    "device_bytes": "bytes of device memory",
    "threads": "thread(s)",
    "descriptors": "file descriptor(s)",
    "heap_bytes": "bytes of heap",
}


def settled(readings: Sequence[ResourceUsage], heap_budget: int, dry: bool) -> bool:
    """Growth has stopped, is too even to be noise, or has had its chance to stop."""
    if len(readings) <= _WINDOW:
        return False
    series = _series(readings, dry)
    growing = [sorted(_steps(series[name]))[1:-1] for name in _leaks(series, heap_budget)]
    steady = all(0 < middle[-1] <= _STEADY * middle[0] for middle in growing)
    # malloc's caches for each thread fill evenly too, at about the rate of the budget.
    slight = heap_budget < _leaks(series, heap_budget).get("heap_bytes", 0) < _PLAIN * heap_budget
    return (steady and not slight) or len(readings) >= _MOST_BLOCKS


def judge(readings: Sequence[ResourceUsage], heap_budget: int, dry: bool) -> Verdict:
    series, cycles = _series(readings, dry), BLOCK * len(readings)
    if not series:
        return Verdict("not_run", "this platform shows no heap, threads or descriptors")
    rates = dict.fromkeys(_UNITS) | {name: _rate(name, each) for name, each in series.items()}
    metrics = {"cycles": cycles, "growth_per_cycle": rates, "budget": heap_budget}
    if leaks := _leaks(series, heap_budget):
        lost = " and ".join(f"{_rounded(rate)} {_UNITS[name]}" for name, rate in leaks.items())
        text = f"each session that is created, run and destroyed leaves {lost}, even after "
        text += f"{cycles} of them" + (SEEN_DRY if dry else "")
        # A known leak of the heap must not excuse another.
        kind: Kind = "budget" if leaks.keys() == {"heap_bytes"} else "invariant"
        return Verdict("fail", text, kind, "provider", metrics)
    read = ", ".join(_UNITS[name].removeprefix("bytes of ").replace("(s)", "s") for name in series)
    return Verdict("pass", f"no growth in {read} after {cycles} cycles", metrics=metrics)


def _series(readings: Sequence[ResourceUsage], dry: bool) -> dict[str, list[int]]:
    series = {name: [getattr(reading, name) for reading in readings] for name in _UNITS}
    if dry:
        del series["heap_bytes"]  # much of it is the stand-in's own
    return {name: amounts for name, amounts in series.items() if None not in amounts}


def _steps(amounts: list[int]) -> list[float]:
    """The growth for each cycle, in each of the last blocks."""
    return [(b - a) / BLOCK for a, b in itertools.pairwise(amounts[-_WINDOW - 1 :])]


def _rate(resource: str, amounts: list[int]) -> float:
    """A leak from a pool that doubles shows ever more rarely, but always in the later half."""
    half = max(1, len(amounts) // 2 - 1)
    jump = amounts[-1] - max(amounts[:half])
    jumped = jump > (_HEAP_JUMP if resource == "heap_bytes" else 0)
    even = statistics.median(_steps(amounts))
    return max(even, jump / (BLOCK * (len(amounts) - half))) if jumped else even


def _leaks(series: dict[str, list[int]], heap_budget: int) -> dict[str, float]:
    allowed = dict.fromkeys(series, 0) | {"heap_bytes": heap_budget}
    rates = {name: _rate(name, amounts) for name, amounts in series.items()}
    return {name: rate for name, rate in rates.items() if rate > allowed[name]}


def _rounded(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"
