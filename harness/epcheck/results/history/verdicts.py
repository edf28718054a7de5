"""Says of each series of times whether it moved: slower, faster, steady, or why that isn't known.

A series is steady only if a step of 10% can be ruled out before each of its recent nights.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from epcheck.durations import duration
from epcheck.lines import counted
from epcheck.records.changes import LEAST_NIGHTS, Change, Measure, Step, TrendVerdict
from epcheck.results.compare.times import LEAST_BUILD_SECONDS
from epcheck.results.history import steps
from epcheck.results.history.summary import Point

_NIGHTS_NEEDED, _NIGHTS_JUDGED = 2 * LEAST_NIGHTS, 30
_RULED_OUT = math.log(1.1)
_ERRORS_TO_RULE_OUT, _ERRORS_TO_SHOW = 2.5, 4.0
"""How many standard errors a shift must be below `_RULED_OUT`, or above zero."""
_ERRORS_TO_CONFIRM = 2.0
"""How many standard errors the medians must move at a step that was found in the levels."""
_LEAST_NOISE = 0.01
_MEDIAN_ERROR_FACTOR = 1.25
"""For normal noise, the standard error of a median over that of a mean."""


@dataclass(frozen=True)
class _Shift:
    """The difference between the medians of log times after and before one place in a series."""

    size: float
    error: float

    @property
    def is_ruled_out(self) -> bool:
        return abs(self.size) + _ERRORS_TO_RULE_OUT * self.error < _RULED_OUT

    @property
    def is_shown(self) -> bool:
        return abs(self.size) > max(_ERRORS_TO_SHOW * self.error, steps.LEAST_STEP)


def of_slowdown(points: dict[int, Point], change: Change) -> TrendVerdict:
    """The verdict on a series for which the run reports a slowdown, and so fails."""
    if change.ratio is None:
        return TrendVerdict("too_noisy", f"{change.detail}, which fails the run")
    *earlier, since = points
    halfway = points[since].seconds / math.sqrt(max(change.ratio, 1))
    # The first night is never the one: something before the slowdown was faster.
    while len(earlier) > 1 and points[earlier[-1]].seconds > halfway:
        since = earlier.pop()
    what = f"from {change.before} to {change.after}"
    if change.ratio <= 1:
        what = "by the least disturbed runs, though not by the medians"
    return TrendVerdict("slower", f"{what}, which fails the run", since)


def of_series(points: dict[int, Point], found: Sequence[Step], measure: Measure) -> TrendVerdict:
    """The verdict on a series, from its points by night and the steps that were found in it."""
    nights = list(points)[-_NIGHTS_JUDGED:]
    if len(nights) < _NIGHTS_NEEDED:
        return TrendVerdict("too_few", f"{len(nights)} of the {_NIGHTS_NEEDED} nights needed")
    seconds = [points[night].seconds for night in nights]
    # Noise moves the levels least, but the chart shows the medians. Both must bear a verdict out.
    both = _shifts(seconds), _shifts([points[night].level for night in nights])
    if found and (step := found[-1]).night > nights[0]:
        error = both[0][nights.index(step.night)].error
        if abs(math.log(step.after / step.before)) > _ERRORS_TO_CONFIRM * error:
            return _of_step(step, seconds[-1])
        return TrendVerdict("too_noisy", f"{_in_words(step)}, but the nights vary about as much")
    # In a long history, a spike on the oldest nights judged is known to have been no step.
    first = LEAST_NIGHTS if len(points) >= _NIGHTS_JUDGED + LEAST_NIGHTS else 1
    if all(shifts[at].is_ruled_out for shifts in both for at in range(first, len(nights))):
        return TrendVerdict("steady", f"no step of 10% in the last {len(nights)} nights")
    at = min(range(first, len(nights)), key=lambda at: _spread(seconds[:at], seconds[at:]))
    step = Step(nights[at], median(seconds[:at]), median(seconds[at:]))
    of_medians, of_levels = both[0][at], both[1][at]
    is_shown = of_medians.is_shown and of_levels.is_shown and of_medians.size * of_levels.size > 0
    if is_shown and measure == "build" and abs(step.after - step.before) < LEAST_BUILD_SECONDS:
        return TrendVerdict("too_noisy", "a busy machine can move a build's time by a second")
    if is_shown and min(at, len(nights) - at) < LEAST_NIGHTS:
        return TrendVerdict("too_few", f"{_in_words(step)}, but {_too_short(at, len(nights))}")
    if is_shown and abs(of_medians.size) > _RULED_OUT:
        return _of_step(step, seconds[-1])
    low, high = duration(min(seconds)), duration(max(seconds))
    return TrendVerdict(
        "too_noisy", f"it varies from {low} to {high}, which could hide a step of 10%"
    )


def _of_step(step: Step, latest: float) -> TrendVerdict:
    """The verdict on a series with a step, provided that its latest time hasn't gone back."""
    slower = step.after > step.before
    if (latest > math.sqrt(step.before * step.after)) != slower:
        why = f"{_in_words(step)}, but back at {duration(latest)} on its latest night"
        return TrendVerdict("too_few", why)
    if slower:
        why = f"{_in_words(step)}; a step alone doesn't fail the run"
        return TrendVerdict("slower", why, step.night)
    return TrendVerdict("faster", _in_words(step), step.night)


def _in_words(step: Step) -> str:
    return f"from {duration(step.before)} to {duration(step.after)}"


def _too_short(at: int, nights: int) -> str:
    if at < LEAST_NIGHTS:
        return f"after only {counted(at, 'night')}"
    return f"for only {counted(nights - at, 'night')} so far"


def _shifts(seconds: Sequence[float]) -> dict[int, _Shift]:
    """The shift at each place in a series, by the index of the first value after it."""
    logs = [math.log(each) for each in seconds]
    # The estimate of the noise is itself uncertain, and more so with few nights.
    noise = max(steps.noise_of(logs) * (1 + 4 / len(logs)), _LEAST_NOISE)
    return {
        at: _Shift(
            median(logs[at:]) - median(logs[:at]),
            noise * math.sqrt(_variance_of_median(at) + _variance_of_median(len(logs) - at)),
        )
        for at in range(1, len(logs))
    }


def _variance_of_median(count: int) -> float:
    """In units of one value's variance. The median of one or two values is their mean."""
    return (_MEDIAN_ERROR_FACTOR**2 if count > 2 else 1) / count


def _spread(*parts: Sequence[float]) -> float:
    """The sum of each value's distance from the median of its part."""
    total = 0.0
    for part in parts:
        middle = median(part)
        total += sum(abs(value - middle) for value in part)
    return total
