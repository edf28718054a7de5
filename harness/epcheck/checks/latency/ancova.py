"""An analysis of covariance: fits two parallel lines to two sets of points, and measures their gap.

`slowdowns` uses it to compare two runs' times as they would be at one speed of the machine. Each
timed process is a point. The slope says how much the provider's time follows the machine's speed,
and the gap is the change in the provider's time that the machine's speed doesn't explain.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

Points = Sequence[tuple[float, float]]
"""For each process, the log of a fixed workload's time (x) and the log of the model's time (y)."""

_FITTED_PARAMETERS = 3
"""The fit has one slope and two intercepts, each of which costs a degree of freedom."""
_LEAST_DEGREES_OF_FREEDOM = 3


@dataclass(frozen=True)
class AncovaFit:
    """Two fitted lines with one slope, a line for each set of points."""

    slope: float
    gap: float
    """The second line's height over the first's."""
    variance_of_gap: float
    degrees_of_freedom: int
    x_gap: float
    """The second set's mean x less the first's, which is how much slower its machine was."""

    def without_highest_quarter(self, points: Points) -> list[int]:
        """The points' indices, without the quarter (at least one) that is furthest above the line.

        Low points are all kept, because other work on the machine can't make a process faster.
        """
        residuals = [y - self.slope * x for x, y in _centred(points)]
        dropped = max(1, len(points) // 4)
        return sorted(range(len(points)), key=lambda index: residuals[index])[:-dropped]


def fit_parallel_lines(first: Points, second: Points) -> AncovaFit | None:
    """Fits the lines by least squares. Returns None for too few points, or if x never varies."""
    points = [*_centred(first), *_centred(second)]
    x_squares = sum(x * x for x, _ in points)
    degrees_of_freedom = len(points) - _FITTED_PARAMETERS
    if x_squares == 0 or degrees_of_freedom < _LEAST_DEGREES_OF_FREEDOM:
        return None
    # The slope is clamped to 0..1: on a machine half as fast, a run takes 1 to 2 times as long.
    slope = min(1.0, max(0.0, sum(x * y for x, y in points) / x_squares))
    residual_variance = sum((y - slope * x) ** 2 for x, y in points) / degrees_of_freedom
    dx, dy = (after - before for before, after in zip(_mean(first), _mean(second), strict=True))
    variance = residual_variance * (1 / len(first) + 1 / len(second) + dx * dx / x_squares)
    return AncovaFit(slope, dy - slope * dx, variance, degrees_of_freedom, dx)


def _mean(points: Points) -> tuple[float, float]:
    return fmean(x for x, _ in points), fmean(y for _, y in points)


def _centred(points: Points) -> Points:
    mean_x, mean_y = _mean(points)
    return [(x - mean_x, y - mean_y) for x, y in points]
