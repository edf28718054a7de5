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

from epcheck.checks.latency import machine_noise
from epcheck.checks.latency.ancova import common_slope, lowest
from epcheck.checks.latency.intervals import (
    LEAST_PROCESSES,
    LEAST_SPREAD,
    LogRatio,
    margin_of,
    shift_between,
)
from epcheck.checks.latency.machine_noise import at_places
from epcheck.records.latency import TimingSeries

LEAST_EFFECT = 0.05
FALSE_ALARMS = 0.01
_DRIFT = {"floors": 0.025, "medians": 0.04}
"""A standard deviation of log times between two runs. All the processes of each share it, so their
spread can't show it."""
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
class TimingChange:
    verdict: Direction
    ratio: float
    """New over old."""
    low: float
    high: float
    """The ratio's interval, widened for the number of comparisons."""
    paired: bool
    why: str = ""
    """Of an `unclear` one."""


def compare_series(pairs: Sequence[tuple[TimingSeries, TimingSeries]]) -> list[TimingChange]:
    """A change for each (old, new). Give all of a report's pairs at once: `FALSE_ALARMS` is the
    chance that any of them is wrongly called slower."""
    return [_change(old, new, FALSE_ALARMS / len(pairs)) for old, new in pairs]


def level(series: TimingSeries) -> float:
    """The seconds that a busy machine moves least, for following a timing over many runs."""
    if not _is_detailed(series):
        return statistics.median(series.medians)
    return statistics.geometric_mean(
        series.floors[at] for at in machine_noise.calmest(machine_noise.unrest_of(series))
    )


def _change(old: TimingSeries, new: TimingSeries, risk: float) -> TimingChange:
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


def _of_calm_processes(
    old: TimingSeries, new: TimingSeries, risk: float, paired: bool
) -> TimingChange:
    calmest = partial(
        machine_noise.calmest, at_least=LEAST_PROCESSES if paired else machine_noise.LEAST_APART
    )
    floors = _judged(_of_floors(old, new, risk, paired, calmest), LEAST_EFFECT, paired)
    if floors.verdict == "unclear":  # a vast difference needs more processes, not calmer ones
        of_all = _judged(
            _of_floors(old, new, risk, paired, machine_noise.every), LEAST_EFFECT, paired
        )
        floors = floors if of_all.verdict == "unclear" else of_all
    shift = _of_medians(old, new, risk, paired)
    if shift is None:
        return floors
    medians = _judged(shift, LEAST_EFFECT, paired)
    agree = medians.low <= floors.high and floors.low <= medians.high
    found = medians.verdict in ("slower", "faster")
    return floors if agree and not found and floors.verdict != "unclear" else medians


def _of_bare_times(old: TimingSeries, new: TimingSeries, risk: float, paired: bool) -> TimingChange:
    """Build times, and files that hold only a median."""
    assumed = _ASSUMED_SPREAD[old.of]
    shift = shift_between(old.medians, new.medians, risk, False, drift=assumed / 3, assumed=assumed)
    shorter = min(level(old), level(new))
    least_effect = max(LEAST_EFFECT, _LEAST_BUILD_SECONDS / shorter if old.of == "build" else 0)
    single = len(old.medians) == len(new.medians) == 1
    if single and (old.of == "run" or shorter >= _LONG_BUILD_SECONDS):
        shift = LogRatio(shift.mean, min(shift.margin, _WIDEST_MARGIN[old.of]))
    return _judged(shift, least_effect, paired, "too few processes were timed")


def _of_floors(
    old: TimingSeries,
    new: TimingSeries,
    risk: float,
    paired: bool,
    choose: Callable[[Sequence[float]], list[int]],
) -> LogRatio:
    if paired:
        sides = zip(old.delays, new.delays, old.references, new.references, strict=True)
        both = choose([max(a, b) + abs(math.log(c / d)) for a, b, c, d in sides])
        shift = shift_between(
            at_places(old.floors, both), at_places(new.floors, both), risk, True, 0.0
        )
        # What held up both alike is in the spread of their differences.
        unfair = machine_noise.waited(new, both) - machine_noise.waited(old, both)
        return LogRatio(shift.mean, shift.margin, max(0.0, unfair), max(0.0, -unfair))
    was, now = (
        machine_noise.but_the_slowest(side, choose(machine_noise.unrest_of(side)))
        for side in (old, new)
    )
    shift = shift_between(
        at_places(old.floors, was),
        at_places(new.floors, now),
        risk,
        False,
        _DRIFT["floors"],
    )
    machine = machine_noise.machine_shift(old, was, new, now)
    too_high, too_low = (
        machine_noise.waited(new, now) + max(0.0, machine),
        machine_noise.waited(old, was) - min(0.0, machine),
    )
    return LogRatio(shift.mean, shift.margin, too_high, too_low)


def _of_medians(old: TimingSeries, new: TimingSeries, risk: float, paired: bool) -> LogRatio | None:
    was, now = machine_noise.quiet(old), machine_noise.quiet(new)
    if paired:
        was = now = [at for at in was if at in now]
    if min(len(was), len(now)) <= LEAST_PROCESSES:
        return None
    drift = 0.0 if paired else _DRIFT["medians"]
    shift = shift_between(
        at_places(old.medians, was), at_places(new.medians, now), risk, paired, drift
    )
    machine = 0.0 if paired else machine_noise.machine_shift(old, was, new, now)
    return LogRatio(shift.mean, shift.margin, max(0.0, machine), -min(0.0, machine))


def _of_turns(old: TimingSeries, new: TimingSeries, risk: float) -> LogRatio:
    """Targets that took turns met the same machine, calm or not, but for a process now and then.

    So this is Tukey and McLaughlin's interval for the middle half of the processes' differences.
    """
    ordered = sorted(math.log(b / a) for a, b in zip(old.medians, new.medians, strict=True))
    count = len(ordered)
    middle = ordered[count // 4 : count - count // 4]
    clipped = [min(max(each, middle[0]), middle[-1]) for each in ordered]
    seen = statistics.variance(clipped) * (count - 1) / (len(middle) * (len(middle) - 1))
    margin = margin_of(seen + LEAST_SPREAD**2 / count, seen**2 / (len(middle) - 1), risk)
    return LogRatio(statistics.fmean(middle), margin)


def _at_equal_speed(old: TimingSeries, new: TimingSeries, risk: float) -> LogRatio | None:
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
    margin = margin_of(seen + _DRIFT["floors"] ** 2, seen**2 / line.freedom, risk)
    doubt = _SLOPE_DOUBT * line.machine_gap
    too_high, too_low = (
        machine_noise.waited(new, kept[1]) + max(0.0, doubt),
        machine_noise.waited(old, kept[0]) - min(0.0, doubt),
    )
    return LogRatio(line.gap, margin, too_high, too_low)


def _judged(shift: LogRatio, least_effect: float, paired: bool, why: str = "") -> TimingChange:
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
    return TimingChange(verdict, ratio, low, high, paired, why * (verdict == "unclear"))


def _is_detailed(series: TimingSeries) -> bool:
    lists = series.floors, series.references, series.contention, series.delays
    return all(len(each) == len(series.medians) >= LEAST_PROCESSES for each in lists)
