"""Whether two timings differ."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from epcheck.records.latency import Series

LEAST_EFFECT = 0.05
FALSE_ALARMS = 0.01
_ASSUMED_SPREAD = {"run": 0.15, "build": 0.25}


@dataclass(frozen=True)
class Change:
    verdict: Literal["slower", "faster", "same", "unclear"]
    ratio: float
    """New over old."""
    low: float
    high: float
    """The ratio's interval, widened for the number of comparisons."""
    paired: bool
    why: str = ""
    """Of an `unclear` one."""


def compare_series(
    pairs: Sequence[tuple[Series, Series]],
    least_effect: float = LEAST_EFFECT,
    false_alarms: float = FALSE_ALARMS,
) -> list[Change]:
    """A change for each (old, new). Give all of a report's pairs at once: `false_alarms` is the
    chance that any of them is wrongly called slower."""
    return [_change(old, new, least_effect, false_alarms / len(pairs)) for old, new in pairs]


def _change(old: Series, new: Series, least_effect: float, risk: float) -> Change:
    from scipy.special import stdtrit

    paired = old.group is not None and old.group == new.group
    sides = [[math.log(each) for each in series.medians] for series in (old, new)]
    shift = statistics.fmean(sides[1]) - statistics.fmean(sides[0])
    spreads = [statistics.stdev(s) if len(s) > 2 else _ASSUMED_SPREAD[old.of] for s in sides]
    error = math.sqrt(sum(spread**2 / len(s) for spread, s in zip(spreads, sides, strict=True)))
    freedom = sum(len(s) - 1 if len(s) > 2 else 100 for s in sides)
    margin = -float(stdtrit(freedom, risk)) * error
    ratio, low, high = (math.exp(shift + each) for each in (0, -margin, margin))
    if low > 1 and ratio >= 1 + least_effect:
        return Change("slower", ratio, low, high, paired)
    if high < 1 and ratio <= 1 / (1 + least_effect):
        return Change("faster", ratio, low, high, paired)
    if low > 1 / (1 + 2 * least_effect) and high < 1 + 2 * least_effect:
        return Change("same", ratio, low, high, paired)
    return Change("unclear", ratio, low, high, paired, "the processes vary too much")
