"""What `state` writes to results.json."""

from __future__ import annotations

from collections.abc import Sequence

from epcheck.checks.metrics import Metrics


class StateMetrics(Metrics):
    """What broke, what couldn't be tested, and how hard the threads were raced."""

    faults: Sequence[str] = ()
    """The keys of `faults.TITLES` that apply. The message is about the first."""
    symptom: str | None = None
    """The first fault's title, by which findings group the failures."""
    output: str | None = None
    step: int | None = None
    untested: Sequence[str] = ()
    """Each part of the check that was left out, with the reason."""
    overlaps: int = 0
    """The number of runs that began during another thread's."""
    growth_per_cycle: dict[str, float] | None = None
    """By resource, what each run or each session leaks."""
