"""Whether a process grows as sessions are created and destroyed."""

import itertools
import statistics
from collections.abc import Sequence

from epcheck.records.messages import Usage
from epcheck.records.results import Kind, Verdict

HEAP_BUDGET = 512
"""Bytes a cycle."""
WINDOW = 3
"""The last blocks of cycles, which alone count: caches and pools fill up in the first ones."""

_RESOURCES = {
    "device_bytes": "bytes of device memory",
    "threads": "thread(s)",
    "descriptors": "file descriptor(s)",
    "heap_bytes": "bytes of heap",
}


def growth(readings: Sequence[Usage], cycles: int) -> dict[str, float | None]:
    """For each cycle, where each reading followed `cycles` of them. None if it can't be read."""
    rates: dict[str, float | None] = {}
    for resource in _RESOURCES:
        amounts = [getattr(reading, resource) for reading in readings[-WINDOW - 1 :]]
        pairs = () if None in amounts else itertools.pairwise(amounts)
        steps = [(after - before) / cycles for before, after in pairs]
        rates[resource] = statistics.median(steps) if steps else None
    return rates


def judge(readings: Sequence[Usage], cycles: int, heap_budget: int, dry: bool) -> Verdict:
    rates = growth(readings, cycles)
    if dry:
        rates["heap_bytes"] = None  # much of it is the stand-in's own
    made = cycles * len(readings)
    metrics = {"cycles": made, "growth_per_cycle": rates, "budget": heap_budget}
    leaks = {
        resource: rate
        for resource, rate in rates.items()
        if rate is not None and rate > (heap_budget if resource == "heap_bytes" else 0)
    }
    if leaks:
        lost = " and ".join(f"{rate:,.6g} {_RESOURCES[name]}" for name, rate in leaks.items())
        text = f"each session that is created, run and destroyed leaves {lost}, after {made} cycles"
        text += " (seen on the dry driver)" if dry else ""
        # A known leak of the heap must not excuse another.
        kind: Kind = "budget" if leaks.keys() == {"heap_bytes"} else "invariant"
        return Verdict("fail", text, kind, "provider", metrics)
    read = [_RESOURCES[name] for name, rate in rates.items() if rate is not None]
    if not read:
        return Verdict("not_run", "this platform shows no heap, threads or descriptors")
    names = ", ".join(name.removeprefix("bytes of ").replace("(s)", "s") for name in read)
    return Verdict("pass", f"no growth after {made} cycles in {names}", metrics=metrics)
