"""An analysis of covariance: fits two parallel lines to two sets of points, and measures their gap.

`slowdowns` uses it to compare two runs' times as they would be at one speed of the machine.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

Points = Sequence[tuple[float, float]]
"""For each process, the log of a fixed workload's time (x) and the log of the provider's (y)."""


@dataclass(frozen=True)
class AncovaFit:
    """Two lines with one slope."""

    slope: float
    gap: float
    """The second line's height over the first's."""
    variance_of_gap: float
    degrees_of_freedom: int
    x_gap: float
    """The second set's mean x less the first's, which is how much slower its machine was."""

    def without_highest_quarter(self, points: Points) -> list[int]:
        """The indices of all but the points furthest above their line. Noise only adds time."""
        residuals = [y - self.slope * x for x, y in _centred(points)]
        return sorted(range(len(points)), key=residuals.__getitem__)[: -max(1, len(points) // 4)]


def fit_parallel_lines(first: Points, second: Points) -> AncovaFit | None:
    """Fits the lines by least squares. Returns None if the points can't show a slope."""
    points = [*_centred(first), *_centred(second)]
    x_squares, degrees_of_freedom = sum(x * x for x, _ in points), len(points) - 3
    if not x_squares or degrees_of_freedom < 3:
        return None
    # A slower machine makes nothing faster, nor slower than in proportion.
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
