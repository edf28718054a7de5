"""Estimates the ratio of two sets of times, with a confidence interval, on a log scale."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

LEAST_PROCESSES = 3
"""The fewest processes from which a standard deviation is measured rather than assumed."""
LEAST_SPREAD = 0.01
"""A standard deviation of log times that is added to any measured one."""
_MAX_DEGREES_OF_FREEDOM = 1000.0


@dataclass(frozen=True)
class LogRatio:
    """The log of a new time over an old one."""

    mean: float
    margin: float
    """Half the width of the confidence interval."""
    too_high: float = 0.0
    """How much the machine's state may have raised the mean."""
    too_low: float = 0.0
    """How much the machine's state may have lowered the mean."""


def log_ratio(
    old: Sequence[float],
    new: Sequence[float],
    risk: float,
    paired: bool,
    drift: float,
    assumed_spread: float | None = None,
) -> LogRatio:
    """Compares two sets of seconds, which have an entry for each process.

    `risk` is the chance that the true ratio is below the interval. `drift` is a standard deviation
    that all the processes of a set share. `assumed_spread` is the standard deviation to use for a
    set with too few processes to measure one.
    """
    before, after = [math.log(seconds) for seconds in old], [math.log(seconds) for seconds in new]
    samples = [[b - a for a, b in zip(before, after, strict=True)]] if paired else [before, after]
    variance = drift**2
    satterthwaite_sum = 0.0
    for sample in samples:
        if assumed_spread and len(sample) < LEAST_PROCESSES:
            variance += assumed_spread**2 / len(sample)
        else:
            measured = statistics.variance(sample) / len(sample)
            variance += measured + LEAST_SPREAD**2 / len(sample)
            satterthwaite_sum += measured**2 / (len(sample) - 1)
    mean = statistics.fmean(after) - statistics.fmean(before)
    return LogRatio(mean, t_margin(variance, satterthwaite_sum, risk))


def t_margin(variance: float, satterthwaite_sum: float, risk: float) -> float:
    """The one-sided margin from Student's t, with Satterthwaite's degrees of freedom.

    `satterthwaite_sum` adds up each measured part of the variance, squared and divided by its own
    degrees of freedom.
    """
    from scipy.special import stdtrit

    degrees = _MAX_DEGREES_OF_FREEDOM
    if satterthwaite_sum:
        degrees = min(degrees, variance**2 / satterthwaite_sum)
    return -float(stdtrit(degrees, risk)) * math.sqrt(variance)
