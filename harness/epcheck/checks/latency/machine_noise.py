"""Chooses the processes of a timing that other work disturbed least, and bounds what it cost them.

A `TimingSeries` has an entry for each process, so a choice of processes is a list of indices.
"""

import math
import statistics
from collections.abc import Sequence

from epcheck.checks.latency.intervals import LEAST_PROCESSES
from epcheck.records.latency import CALM, TimingSeries

LEAST_IN_SEPARATE_RUNS = 2
"""The fewest calm processes that are needed to compare separate runs. So few barely show their
spread, but the margin for drift between runs makes up for that."""


def disturbances(series: TimingSeries) -> list[float]:
    """For each process, the share of its fastest run that waiting or a slower machine may explain.

    This never looks at the provider's own times, so choosing by it doesn't narrow their spread.
    """
    best = min(series.references)
    pairs = zip(series.delays, series.references, strict=True)
    return [delay + math.log(reference / best) for delay, reference in pairs]


def calmest(disturbance: Sequence[float], at_least: int = LEAST_IN_SEPARATE_RUNS) -> list[int]:
    """The processes that were about as calm as the calmest, and more if `at_least` needs them."""
    limit = max(2 * CALM + min(disturbance), sorted(disturbance)[at_least - 1])
    return [index for index, share in enumerate(disturbance) if share <= limit]


def without_slowest(series: TimingSeries, chosen: list[int]) -> list[int]:
    """Drops the slowest process as a possible outlier, if enough processes remain."""
    if len(chosen) <= LEAST_PROCESSES:
        return chosen
    return sorted(chosen, key=series.floors.__getitem__)[:-1]


def undisturbed(series: TimingSeries) -> list[int]:
    """The processes that were calm for their whole life, so that their medians can be trusted."""
    pairs = zip(series.contention, disturbances(series), strict=True)
    return [index for index, shares in enumerate(pairs) if max(shares) <= CALM]


def waiting_bias(series: TimingSeries, chosen: Sequence[int]) -> float:
    """The most that waiting for cores can have added to the mean log of the fastest runs."""
    # The share is squared for the worst case, in which two threads must run at once.
    working = (max(1 - series.delays[i], (1 - series.contention[i]) ** 2, 0.01) for i in chosen)
    return -statistics.fmean(map(math.log, working))


def machine_slowdown(
    old: TimingSeries, old_chosen: Sequence[int], new: TimingSeries, new_chosen: Sequence[int]
) -> float:
    """The log of how much slower the machine was for the new processes, by the fixed workload."""
    before, after = pick(old.references, old_chosen), pick(new.references, new_chosen)
    return math.log(statistics.geometric_mean(after) / statistics.geometric_mean(before))


def pick(values: Sequence[float], chosen: Sequence[int]) -> list[float]:
    return [values[index] for index in chosen]
