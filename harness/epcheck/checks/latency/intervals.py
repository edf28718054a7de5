"""The ratio of two sets of times, and how sure it is."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

LEAST_PROCESSES = 3
LEAST_SPREAD = 0.01
"""A standard deviation of log times."""


@dataclass(frozen=True)
class LogRatio:
    """The log of a ratio, and by how much the machine may have raised or lowered it."""

    mean: float
    margin: float
    too_high: float = 0.0
    too_low: float = 0.0


def shift_between(
    old: Sequence[float],
    new: Sequence[float],
    risk: float,
    paired: bool,
    drift: float,
    assumed: float | None = None,
) -> LogRatio:
    before, after = ([math.log(seconds) for seconds in side] for side in (old, new))
    sides = [[b - a for a, b in zip(before, after, strict=True)]] if paired else [before, after]
    variance, doubt = drift**2, 0.0
    for side in sides:
        if assumed and len(side) < LEAST_PROCESSES:
            variance += assumed**2 / len(side)
            continue
        seen = statistics.variance(side) / len(side)
        variance += seen + LEAST_SPREAD**2 / len(side)
        doubt += seen**2 / (len(side) - 1)
    mean = statistics.fmean(after) - statistics.fmean(before)
    return LogRatio(mean, margin_of(variance, doubt, risk))


def margin_of(variance: float, doubt: float, risk: float) -> float:
    """Student's, with Satterthwaite's degrees of freedom."""
    from scipy.special import stdtrit

    freedom = min(1000.0, variance**2 / doubt) if doubt else 1000.0
    return -float(stdtrit(freedom, risk)) * math.sqrt(variance)
