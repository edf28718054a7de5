"""Separates the differences between a timing's engines from those between its processes.

A builder such as TensorRT's chooses tactics by timing them, so two builds of one model can differ.
"""

import math
import statistics
from dataclasses import replace

from epcheck.records.latency import TimingSeries


def offsets(series: TimingSeries) -> dict[int, float]:
    """For each engine, the log of its fastest run less the mean of those. Empty without engines."""
    if not len(series.engines) == len(series.floors) == len(series.medians):
        return {}
    best: dict[int, float] = {}
    for engine, floor in zip(series.engines, series.floors, strict=True):
        best[engine] = min(best.get(engine, math.inf), math.log(floor))
    return {engine: log - statistics.fmean(best.values()) for engine, log in best.items()}


def below_and_above(series: TimingSeries) -> tuple[float, float]:
    """How far the fastest engine is below the mean and the slowest above it, on a log scale."""
    logs = offsets(series).values()
    return -min(logs, default=0.0), max(logs, default=0.0)


def as_one_engine(series: TimingSeries) -> TimingSeries:
    """The series as if every process had had the average engine."""
    if not (by_engine := offsets(series)):
        return series
    factors = [math.exp(-by_engine[engine]) for engine in series.engines]
    medians, floors = (
        tuple(seconds * factor for seconds, factor in zip(column, factors, strict=True))
        for column in (series.medians, series.floors)
    )
    return replace(series, medians=medians, floors=floors)
