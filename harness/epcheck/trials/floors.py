"""A process's quickest runs, and how sure it is that nothing held them up."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from epcheck.records.samples import Block

_QUICKEST = 3


@dataclass(frozen=True)
class Floor:
    seconds: float
    delay: float
    """The most of it that may have been spent waiting for a core, as a share."""


def floor_of(blocks: Sequence[Block]) -> Floor:
    seconds = np.concatenate([block.seconds for block in blocks])
    busy = np.concatenate([block.busy for block in blocks])
    quickest = np.argsort(seconds)[: _QUICKEST if len(seconds) >= 4 * _QUICKEST else 1]
    wall = sum(block.wall_seconds for block in blocks)
    waiting = sum(block.waiting_seconds for block in blocks) / wall
    # These runs wanted as many cores as the others did, and waited for those they didn't get.
    wanted = waiting + sum(block.busy_seconds for block in blocks) / wall
    delay = min(waiting, wanted - float(np.median(busy[quickest])), 1.0)
    return Floor(float(np.median(seconds[quickest])), max(0.0, delay))


def contention_of(blocks: Sequence[Block]) -> float:
    """The share of its time that the process lost: in the queue for a core, or on a slowed one."""
    waiting = sum(block.waiting_seconds for block in blocks)
    wanted = max(sum(b.wall_seconds for b in blocks), waiting + sum(b.busy_seconds for b in blocks))
    typical = np.median(np.concatenate([block.reference_seconds for block in blocks]))
    return max(waiting / wanted, 1 - reference_of(blocks) / float(typical))


def reference_of(blocks: Sequence[Block]) -> float:
    return float(np.quantile(np.concatenate([block.reference_seconds for block in blocks]), 0.1))
