"""Timed runs: what a worker is asked, and what it saw."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class TimedSession:
    """A session that is warm and ready to be timed."""

    providers: tuple[str, ...]
    taken: dict[str, tuple[str, ...]] | None
    create_seconds: float
    first_run_seconds: float
    outputs: dict[str, Any]
    """Of the first run."""
    peak_host_bytes: int | None
    peak_device_bytes: int | None


@dataclass(frozen=True)
class SampleBatch:
    """Runs in a row. The arrays have an entry for each run."""

    seconds: Any
    busy: Any
    """How many of the process's threads were on a core, on average. Zeros where it is unknown."""
    wall_seconds: float
    busy_seconds: float
    waiting_seconds: float
    """What its threads spent ready to run while others had the cores, summed."""
    reference_seconds: Any
    """A fixed workload, a few times over, right after the runs."""
    threads: int
    """Those that its runs keep busy; 0 where the platform tells nothing of threads."""
    pinned: bool = False
    """An extra block in search of an undisturbed run. It doesn't count towards the median."""
