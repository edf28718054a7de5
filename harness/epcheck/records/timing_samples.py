"""A worker's replies while it times a session for the `latency` check."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from epcheck.records.gpu import GpuState


@dataclass(frozen=True)
class TimedSession:
    """A session that is warmed up and ready to be timed."""

    providers: tuple[str, ...]
    taken: dict[str, tuple[str, ...]] | None
    """The operators that each provider was given. See `Placement.taken`."""
    create_seconds: float
    first_run_seconds: float
    outputs: dict[str, Any]
    """The outputs of the first run."""
    peak_host_bytes: int | None
    peak_device_bytes: int | None


@dataclass(frozen=True)
class SampleBatch:
    """The timings of consecutive runs. `seconds` and `busy` are arrays with an entry per run."""

    seconds: Any
    busy: Any
    """How many of the process's threads were on a core, on average. Zeros if it is unknown."""
    wall_seconds: float
    busy_seconds: float
    waiting_seconds: float
    """The total time that the threads were ready to run while other work had the cores."""
    reference_seconds: Any
    """The times of a fixed workload that was run a few times right after the batch."""
    threads: int
    """The number of threads that the runs keep busy; 0 if the platform doesn't say."""
    pinned: bool = False
    """True for an extra batch that looks for an undisturbed run. The median leaves it out."""
    gpu: GpuState | None = None
    """The GPU's state right after the last run."""
