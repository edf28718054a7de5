"""Whether two timings differ.

The unit of evidence is a process, not a run. Medians decide where both machines were quiet.
Other work only ever adds time, so elsewhere the quickest runs of the calmest processes decide, and
whatever waiting for a core or a slower machine could explain is not held against the provider.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from epcheck.checks.parallel_lines import common_slope, lowest
from epcheck.records.latency import Series

LEAST_EFFECT = 0.05
FALSE_ALARMS = 0.01
_CALM = 0.05
_LEAST_PROCESSES = 3
_LEAST_APART = 2
"""Calm ones do for separate runs, where the drift makes up for a spread that is barely known."""
# Standard deviations of log times.
_LEAST_SPREAD = 0.01
_DRIFT = {"floors": 0.025, "medians": 0.04}
"""Between two runs, and shared by all the processes of each, so that their spread can't show it."""
_ASSUMED_SPREAD = {"run": 0.15, "build": 0.3}
"""Where there are too few processes to tell."""
_LEAST_BUILD_SECONDS = 1.0
_WIDEST_MARGIN = {"run": math.log(1.45), "build": math.log(1.9)}
"""An assumed spread must not excuse a doubling, however many times a report has."""
_LONG_BUILD_SECONDS = 10.0
"""A passing load can double a shorter one."""
_LOST_BY_TRIMMING = 1.5
_SLOPE_DOUBT = 0.25
"""The reference is itself noisy, which flattens a slope."""

Direction = Literal["slower", "faster", "same", "unclear"]


@dataclass(frozen=True)
class Change:
    verdict: Direction
    ratio: float
    """New over old."""
    low: float
    high: float
    """The ratio's interval, widened for the number of comparisons."""
    paired: bool
    why: str = ""
    """Of an `unclear` one."""


@dataclass(frozen=True)
class _Shift:
    """The log of a ratio, and by how much the machine may have raised or lowered it."""

    mean: float
    margin: float
    too_high: float = 0.0
    too_low: float = 0.0


def compare_series(pairs: Sequence[tuple[Series, Series]]) -> list[Change]:
    """A change for each (old, new). Give all of a report's pairs at once: `FALSE_ALARMS` is the
    chance that any of them is wrongly called slower."""
    return [_change(old, new, FALSE_ALARMS / len(pairs)) for old, new in pairs]


def level(series: Series) -> float:
    """The seconds that a busy machine moves least, for following a timing over many runs."""
    if not _is_detailed(series):
        return statistics.median(series.medians)
    return statistics.geometric_mean(series.floors[at] for at in _calmest(_unrest(series)))


def _change(old: Series, new: Series, risk: float) -> Change:
    paired = old.group is not None and old.group == new.group
    paired = paired and len(old.medians) == len(new.medians)
    if not (_is_detailed(old) and _is_detailed(new)):
        return _of_bare_times(old, new, risk, paired)
    risk /= 4  # each look may raise the alarm
    change = _of_calm_processes(old, new, risk, paired)
    if change.verdict != "unclear":
        return change
    shift = _of_turns(old, new, risk) if paired else _at_equal_speed(old, new, risk)
    last = _judged(shift, LEAST_EFFECT, paired) if shift else change
    return change if last.verdict == "unclear" else last


def _of_calm_processes(old: Series, new: Series, risk: float, paired: bool) -> Change:
    calmest = partial(_calmest, at_least=_LEAST_PROCESSES if paired else _LEAST_APART)
    floors = _judged(_of_floors(old, new, risk, paired, calmest), LEAST_EFFECT, paired)
    if floors.verdict == "unclear":  # a vast difference needs more processes, not calmer ones
        of_all = _judged(_of_floors(old, new, risk, paired, _all), LEAST_EFFECT, paired)
        floors = floors if of_all.verdict == "unclear" else of_all
    shift = _of_medians(old, new, risk, paired)
    if shift is None:
        return floors
    medians = _judged(shift, LEAST_EFFECT, paired)
    agree = medians.low <= floors.high and floors.low <= medians.high
    found = medians.verdict in ("slower", "faster")
    return floors if agree and not found and floors.verdict != "unclear" else medians


def _of_bare_times(old: Series, new: Series, risk: float, paired: bool) -> Change:
    """Build times, and files that hold only a median."""
    assumed = _ASSUMED_SPREAD[old.of]
    shift = _shift(old.medians, new.medians, risk, False, drift=assumed / 3, assumed=assumed)
    shorter = min(level(old), level(new))
    least_effect = max(LEAST_EFFECT, _LEAST_BUILD_SECONDS / shorter if old.of == "build" else 0)
    single = len(old.medians) == len(new.medians) == 1
    if single and (old.of == "run" or shorter >= _LONG_BUILD_SECONDS):
        shift = _Shift(shift.mean, min(shift.margin, _WIDEST_MARGIN[old.of]))
    return _judged(shift, least_effect, paired, "too few processes were timed")


def _of_floors(
    old: Series,
    new: Series,
    risk: float,
    paired: bool,
    choose: Callable[[Sequence[float]], list[int]],
) -> _Shift:
    if paired:
        sides = zip(old.delays, new.delays, old.references, new.references, strict=True)
        both = choose([max(a, b) + abs(math.log(c / d)) for a, b, c, d in sides])
        shift = _shift(_at(old.floors, both), _at(new.floors, both), risk, True, 0.0)
        # What held up both alike is in the spread of their differences.
        unfair = _waited(new, both) - _waited(old, both)
        return _Shift(shift.mean, shift.margin, max(0.0, unfair), max(0.0, -unfair))
    was, now = (_but_the_slowest(side, choose(_unrest(side))) for side in (old, new))
    shift = _shift(_at(old.floors, was), _at(new.floors, now), risk, False, _DRIFT["floors"])
    machine = _machine_shift(old, was, new, now)
    too_high, too_low = _waited(new, now) + max(0.0, machine), _waited(old, was) - min(0.0, machine)
    return _Shift(shift.mean, shift.margin, too_high, too_low)


def _of_medians(old: Series, new: Series, risk: float, paired: bool) -> _Shift | None:
    was, now = _quiet(old), _quiet(new)
    if paired:
        was = now = [at for at in was if at in now]
    if min(len(was), len(now)) <= _LEAST_PROCESSES:
        return None
    drift = 0.0 if paired else _DRIFT["medians"]
    shift = _shift(_at(old.medians, was), _at(new.medians, now), risk, paired, drift)
    machine = 0.0 if paired else _machine_shift(old, was, new, now)
    return _Shift(shift.mean, shift.margin, max(0.0, machine), -min(0.0, machine))


def _of_turns(old: Series, new: Series, risk: float) -> _Shift:
    """Targets that took turns met the same machine, calm or not, but for a process now and then.

    So this is Tukey and McLaughlin's interval for the middle half of the processes' differences.
    """
    ordered = sorted(math.log(b / a) for a, b in zip(old.medians, new.medians, strict=True))
    count = len(ordered)
    middle = ordered[count // 4 : count - count // 4]
    clipped = [min(max(each, middle[0]), middle[-1]) for each in ordered]
    seen = statistics.variance(clipped) * (count - 1) / (len(middle) * (len(middle) - 1))
    margin = _margin(seen + _LEAST_SPREAD**2 / count, seen**2 / (len(middle) - 1), risk)
    return _Shift(statistics.fmean(middle), margin)


def _at_equal_speed(old: Series, new: Series, risk: float) -> _Shift | None:
    """Where the machine's speed came and went, the processes show how much the floors follow it."""
    sides = [
        [
            (math.log(ref), math.log(floor))
            for ref, floor in zip(s.references, s.floors, strict=True)
        ]
        for s in (old, new)
    ]
    line = common_slope(sides)
    if line is None:
        return None
    kept = [lowest(line.residuals(side)) for side in sides]
    line = common_slope([[side[at] for at in own] for side, own in zip(sides, kept, strict=True)])
    if line is None:
        return None
    seen = _LOST_BY_TRIMMING * line.variance_of_gap
    margin = _margin(seen + _DRIFT["floors"] ** 2, seen**2 / line.freedom, risk)
    doubt = _SLOPE_DOUBT * line.machine_gap
    too_high, too_low = (
        _waited(new, kept[1]) + max(0.0, doubt),
        _waited(old, kept[0]) - min(0.0, doubt),
    )
    return _Shift(line.gap, margin, too_high, too_low)


def _shift(
    old: Sequence[float],
    new: Sequence[float],
    risk: float,
    paired: bool,
    drift: float,
    assumed: float | None = None,
) -> _Shift:
    before, after = ([math.log(seconds) for seconds in side] for side in (old, new))
    sides = [[b - a for a, b in zip(before, after, strict=True)]] if paired else [before, after]
    variance, doubt = drift**2, 0.0
    for side in sides:
        if assumed and len(side) < _LEAST_PROCESSES:
            variance += assumed**2 / len(side)
            continue
        seen = statistics.variance(side) / len(side)
        variance += seen + _LEAST_SPREAD**2 / len(side)
        doubt += seen**2 / (len(side) - 1)
    mean = statistics.fmean(after) - statistics.fmean(before)
    return _Shift(mean, _margin(variance, doubt, risk))


def _margin(variance: float, doubt: float, risk: float) -> float:
    """Student's, with Satterthwaite's degrees of freedom."""
    from scipy.special import stdtrit

    freedom = min(1000.0, variance**2 / doubt) if doubt else 1000.0
    return -float(stdtrit(freedom, risk)) * math.sqrt(variance)


def _judged(shift: _Shift, least_effect: float, paired: bool, why: str = "") -> Change:
    least = math.log1p(least_effect)
    lowest, highest = shift.mean - shift.too_high, shift.mean + shift.too_low
    low, high = lowest - shift.margin, highest + shift.margin
    verdict: Direction = "unclear"
    if low > 0 and lowest >= least:
        verdict = "slower"
    elif high < 0 and highest <= -least:
        verdict = "faster"
    elif max(-low, high) < (1.5 if paired else 3) * least:
        verdict = "same"
    machine = max(shift.too_high, shift.too_low) > shift.margin
    why = why or ("the machine was too busy" if machine else "the processes vary too much")
    ratio, low, high = (math.exp(max(-20.0, min(20.0, each))) for each in (shift.mean, low, high))
    return Change(verdict, ratio, low, high, paired, why * (verdict == "unclear"))


def _is_detailed(series: Series) -> bool:
    lists = series.floors, series.references, series.contention, series.delays
    return all(len(each) == len(series.medians) >= _LEAST_PROCESSES for each in lists)


def _unrest(series: Series) -> list[float]:
    """By process. It never looks at the provider's own times, so their spread stays honest."""
    best = min(series.references)
    pairs = zip(series.delays, series.references, strict=True)
    return [delay + math.log(reference / best) for delay, reference in pairs]


def _calmest(unrest: Sequence[float], at_least: int = _LEAST_APART) -> list[int]:
    limit = max(2 * _CALM + min(unrest), sorted(unrest)[at_least - 1])
    return [at for at, each in enumerate(unrest) if each <= limit]


def _but_the_slowest(series: Series, chosen: list[int]) -> list[int]:
    """A process may be unlucky for its whole life, on a calm machine too."""
    by_floor = sorted(chosen, key=series.floors.__getitem__)
    return by_floor[:-1] if len(chosen) > _LEAST_PROCESSES else chosen


def _all(unrest: Sequence[float]) -> list[int]:
    return list(range(len(unrest)))


def _quiet(series: Series) -> list[int]:
    pairs = zip(series.contention, _unrest(series), strict=True)
    return [at for at, each in enumerate(pairs) if max(each) <= _CALM]


def _waited(series: Series, chosen: Sequence[int]) -> float:
    # At worst, a run goes on only while two threads have their cores at once.
    left = (max(1 - series.delays[at], (1 - series.contention[at]) ** 2, 0.01) for at in chosen)
    return -statistics.fmean(map(math.log, left))


def _machine_shift(old: Series, was: Sequence[int], new: Series, now: Sequence[int]) -> float:
    before, after = _at(old.references, was), _at(new.references, now)
    return math.log(statistics.geometric_mean(after) / statistics.geometric_mean(before))


def _at(values: Sequence[float], chosen: Sequence[int]) -> list[float]:
    return [values[at] for at in chosen]
