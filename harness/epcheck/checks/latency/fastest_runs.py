"""Measures one timed process: its fastest run, and how much other work on the machine disturbed it.

Each function takes all the batches of runs that one process made at one shape.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from epcheck.records.timing_samples import SampleBatch

_CONFIRMING_RUNS = 4
"""The fastest run is trusted only as far as this many of the fastest agree with it."""


@dataclass(frozen=True)
class FastestRun:
    """The fastest run of a process, which results.json calls its floor."""

    seconds: float
    delay: float
    """The share of `seconds` that other work on the machine may have added."""


def fastest_run(batches: Sequence[SampleBatch]) -> FastestRun:
    seconds = np.concatenate([batch.seconds for batch in batches])
    busy = np.concatenate([batch.busy for batch in batches])
    fastest = np.argsort(seconds)[:_CONFIRMING_RUNS]
    wall = sum(batch.wall_seconds for batch in batches)
    waiting = _waiting_seconds(batches) / wall  # the mean number of threads that waited
    # The fastest run needed as many cores as the others did, and waited for those it didn't get.
    cores_needed = waiting + sum(batch.busy_seconds for batch in batches) / wall
    cores_needed = min(cores_needed, max(batch.threads for batch in batches))
    cores_used = float(busy[fastest[0]])
    queued = 0.0
    if cores_needed:
        # Some thread waited for at most this share of the run.
        missing_cores = cores_needed - cores_used
        # The share is squared for the worst case, in which two threads must run at once.
        queued = min(missing_cores, 1 - (cores_used / cores_needed) ** 2)
    # The fastest run may itself have had cold caches, so count how far the next fastest are off.
    unconfirmed = float(1 - seconds[fastest[0]] / seconds[fastest[-1]])
    # If threads hardly ever waited, other work can't have added more than that.
    return FastestRun(float(seconds[fastest[0]]), min(waiting, max(queued, unconfirmed), 1.0))


def contention(batches: Sequence[SampleBatch]) -> float:
    """The share of its time that the process lost: in the queue for a core, or on a slowed one."""
    waiting = _waiting_seconds(batches)
    wall = sum(batch.wall_seconds for batch in batches)
    needed = max(wall, waiting + sum(batch.busy_seconds for batch in batches))
    references = np.concatenate([batch.reference_seconds for batch in batches])
    fast, typical = np.quantile(references, [0.1, 0.5])
    return max(waiting / needed, float(1 - fast / typical))


def reference_seconds(batches: Sequence[SampleBatch]) -> float:
    """The best time of the fixed workload that follows each batch: the machine's own speed."""
    return min(float(batch.reference_seconds.min()) for batch in batches)


def _waiting_seconds(batches: Sequence[SampleBatch]) -> float:
    """The time that the process's threads spent waiting for a core."""
    reports_waiting = any(batch.threads for batch in batches)
    if reports_waiting:
        return sum(batch.waiting_seconds for batch in batches)
    # This platform doesn't report waiting, so count all the time beyond the fastest run's.
    seconds = np.concatenate([batch.seconds for batch in batches])
    return float((seconds - seconds.min()).sum())
