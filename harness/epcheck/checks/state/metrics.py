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
    leaked: dict[str, float] | None = None
    """The growth for each run or session, by a unit such as "bytes of heap"."""
