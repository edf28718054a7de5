"""Which of a timing's processes the machine left alone, and what it may have cost the others."""

import math
import statistics
from collections.abc import Sequence

from epcheck.checks.latency.intervals import LEAST_PROCESSES
from epcheck.records.latency import CALM, TimingSeries

LEAST_APART = 2
"""Calm ones do for separate runs, where the drift makes up for a spread that is barely known."""


def unrest_of(series: TimingSeries) -> list[float]:
    """By process. It never looks at the provider's own times, so their spread stays honest."""
    best = min(series.references)
    pairs = zip(series.delays, series.references, strict=True)
    return [delay + math.log(reference / best) for delay, reference in pairs]


def calmest(unrest: Sequence[float], at_least: int = LEAST_APART) -> list[int]:
    limit = max(2 * CALM + min(unrest), sorted(unrest)[at_least - 1])
    return [at for at, each in enumerate(unrest) if each <= limit]


def but_the_slowest(series: TimingSeries, chosen: list[int]) -> list[int]:
    """A process may be unlucky for its whole life, on a calm machine too."""
    by_floor = sorted(chosen, key=series.floors.__getitem__)
    return by_floor[:-1] if len(chosen) > LEAST_PROCESSES else chosen


def every(unrest: Sequence[float]) -> list[int]:
    return list(range(len(unrest)))


def quiet(series: TimingSeries) -> list[int]:
    pairs = zip(series.contention, unrest_of(series), strict=True)
    return [at for at, each in enumerate(pairs) if max(each) <= CALM]


def waited(series: TimingSeries, chosen: Sequence[int]) -> float:
    # At worst, a run goes on only while two threads have their cores at once.
    left = (max(1 - series.delays[at], (1 - series.contention[at]) ** 2, 0.01) for at in chosen)
    return -statistics.fmean(map(math.log, left))


def machine_shift(
    old: TimingSeries, was: Sequence[int], new: TimingSeries, now: Sequence[int]
) -> float:
    before, after = at_places(old.references, was), at_places(new.references, now)
    return math.log(statistics.geometric_mean(after) / statistics.geometric_mean(before))


def at_places(values: Sequence[float], chosen: Sequence[int]) -> list[float]:
    return [values[at] for at in chosen]
