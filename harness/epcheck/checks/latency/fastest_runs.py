"""A process's quickest run, and how sure it is that nothing held it up."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from epcheck.records.timing_samples import SampleBatch

_WITNESSES = 4


@dataclass(frozen=True)
class FastestRun:
    seconds: float
    delay: float
    """The share of it that other work on the machine may have added."""


def floor_of(blocks: Sequence[SampleBatch]) -> FastestRun:
    seconds = np.concatenate([block.seconds for block in blocks])
    busy = np.concatenate([block.busy for block in blocks])
    quickest = np.argsort(seconds)[:_WITNESSES]
    wall = sum(block.wall_seconds for block in blocks)
    waiting = _waiting_seconds(blocks) / wall
    # These runs wanted as many cores as the others did, and waited for those they didn't get.
    wanted = waiting + sum(block.busy_seconds for block in blocks) / wall
    wanted = min(wanted, max(block.threads for block in blocks))
    got = float(busy[quickest[0]])
    # At worst, a run goes on only while two threads have their cores at once.
    queued = min(wanted - got, 1 - (got / wanted) ** 2) if wanted else 0.0
    # A run that has only just got its cores back has cold caches, so a floor needs company.
    lonely = float(1 - seconds[quickest[0]] / seconds[quickest[-1]])
    return FastestRun(float(seconds[quickest[0]]), min(waiting, max(queued, lonely), 1.0))


def contention_of(blocks: Sequence[SampleBatch]) -> float:
    """The share of its time that the process lost: in the queue for a core, or on a slowed one."""
    waiting = _waiting_seconds(blocks)
    wanted = max(sum(b.wall_seconds for b in blocks), waiting + sum(b.busy_seconds for b in blocks))
    references = np.concatenate([block.reference_seconds for block in blocks])
    quick, typical = np.quantile(references, [0.1, 0.5])
    return max(waiting / wanted, float(1 - quick / typical))


def reference_of(blocks: Sequence[SampleBatch]) -> float:
    return min(float(block.reference_seconds.min()) for block in blocks)


def _waiting_seconds(blocks: Sequence[SampleBatch]) -> float:
    if any(block.threads for block in blocks):
        return sum(block.waiting_seconds for block in blocks)
    # The platform doesn't tell, so it may be all that the runs took beyond the quickest.
    seconds = np.concatenate([block.seconds for block in blocks])
    return float((seconds - seconds.min()).sum())
