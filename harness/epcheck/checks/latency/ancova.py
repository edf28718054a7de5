"""Two sets of points on lines of one slope, and the gap between them: an analysis of covariance."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

Points = Sequence[tuple[float, float]]
"""The logs of the machine's reference time and of the provider's."""


@dataclass(frozen=True)
class AncovaFit:
    slope: float
    gap: float
    """The second line's height over the first's."""
    variance_of_gap: float
    freedom: int
    machine_gap: float

    def residuals(self, side: Points) -> list[float]:
        return [y - self.slope * x for x, y in _centred(side)]


def common_slope(sides: Sequence[Points]) -> AncovaFit | None:
    """None where the points can't show one."""
    first, second = sides
    points = [*_centred(first), *_centred(second)]
    width, freedom = sum(x * x for x, _ in points), len(points) - 3
    if not width or freedom < 3:
        return None
    # A slower machine makes nothing faster, nor slower than in proportion.
    slope = min(1.0, max(0.0, sum(x * y for x, y in points) / width))
    scatter = sum((y - slope * x) ** 2 for x, y in points) / freedom
    dx, dy = (after - before for before, after in zip(_mean(first), _mean(second), strict=True))
    variance = scatter * (1 / len(first) + 1 / len(second) + dx * dx / width)
    return AncovaFit(slope, dy - slope * dx, variance, freedom, dx)


def lowest(values: Sequence[float]) -> list[int]:
    """The places of all but the highest quarter, since disturbances only add time."""
    return sorted(range(len(values)), key=values.__getitem__)[: -max(1, len(values) // 4)]


def _mean(side: Points) -> tuple[float, float]:
    return fmean(x for x, _ in side), fmean(y for _, y in side)


def _centred(side: Points) -> Points:
    across, up = _mean(side)
    return [(x - across, y - up) for x, y in side]
