"""Decides whether one timing is slower than another, faster, the same, or too noisy to tell.

The unit of evidence is a process, not a run. Medians decide where both machines were quiet.
Elsewhere the *floors* decide, which are the fastest runs of the least disturbed processes. A
difference doesn't count if waiting for a core or a slower machine could explain it, or the GPU's
clocks, or the spread of separately built engines. Two series are *paired* if their targets took
turns in one run.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from epcheck.checks.latency import engine_spread, gpu_clocks
from epcheck.checks.latency import machine_noise as noise
from epcheck.checks.latency.ancova import fit_parallel_lines
from epcheck.checks.latency.intervals import (
    LEAST_PROCESSES,
    LEAST_SPREAD,
    LogRatio,
    log_ratio,
    t_margin,
)
from epcheck.checks.latency.machine_noise import pick
from epcheck.records.gpu import GpuState
from epcheck.records.latency import TimingSeries

_LEAST_EFFECT = 0.05
_FALSE_ALARM_RATE = 0.01
_DRIFT = {"floors": 0.025, "medians": 0.04}
"""The standard deviation of log times between two runs. All the processes of a run share its drift,
so their spread can't show it."""
_ASSUMED_SPREAD = {"run": 0.15, "build": 0.3}
"""The standard deviation of log times, where there are too few processes to measure it."""
_LEAST_BUILD_CHANGE_SECONDS = 1.0
_WIDEST_MARGIN = {"run": math.log(1.45), "build": math.log(1.9)}
"""Caps the margin of a single time, so that it can't excuse a doubling in a report of any size."""
_LONG_BUILD_SECONDS = 10.0
"""A shorter build's margin has no cap, since a passing load on the machine can double its time."""
_VARIANCE_LOST_BY_TRIMMING = 1.5
"""Multiplies a fit's variance, which dropping the highest points has made too small."""
_SAME_WITHIN = {"paired": 1.5, "separate": 3.0}
"""Two times are the same if their ratio's interval is within this many times the least effect."""
_MAX_LOG_RATIO = 20.0
"""Keeps a ratio from overflowing."""
_SLOPE_BIAS = 0.25
"""How much too flat a fitted slope may be, because the fixed workload's time is itself noisy."""
_ENGINES_DIFFER = "separately built engines differ as much, as when a builder chooses other tactics"

Direction = Literal["slower", "faster", "same", "unclear"]


@dataclass(frozen=True)
class TimingChange:
    """How a new timing compares with an old one."""

    verdict: Direction
    ratio: float
    """The new time over the old."""
    low: float
    high: float
    """With `low`, the ratio's interval, widened for the number of comparisons."""
    paired: bool
    why: str = ""
    """The reason for an `unclear` verdict."""


def compare_series(pairs: Sequence[tuple[TimingSeries, TimingSeries]]) -> list[TimingChange]:
    """Returns the change in each (old, new) pair.

    Give all of a report's pairs at once: the chance that any is wrongly called slower is then 1%.
    """
    return [_compare(old, new, _FALSE_ALARM_RATE / len(pairs)) for old, new in pairs]


def level(series: TimingSeries) -> float:
    """One time for a series, for trends: its calmest floors' mean, or without floors its median."""
    if not _is_detailed(series):
        return statistics.median(series.medians)
    return statistics.geometric_mean(pick(series.floors, noise.calmest(noise.disturbances(series))))


def _compare(old: TimingSeries, new: TimingSeries, risk: float) -> TimingChange:
    """Compares the processes, and then allows for the engines' spread and the GPU's clocks."""
    alike = engine_spread.as_one_engine(old), engine_spread.as_one_engine(new)
    change = _compare_processes(*alike, risk)
    # Even the fastest new engine must be slower than the slowest old one.
    old_below, old_above = engine_spread.below_and_above(old)
    new_below, new_above = engine_spread.below_and_above(new)
    too_high, too_low = old_above + new_below, old_below + new_above
    allowed = _allowing_for(change, too_high, too_low, _ENGINES_DIFFER)
    if change.paired or not gpu_clocks.differ(old.gpu, new.gpu):
        return allowed
    too_high += gpu_clocks.may_slow(old.gpu, new.gpu)
    too_low += gpu_clocks.may_slow(new.gpu, old.gpu)
    return _allowing_for(change, too_high, too_low, _why_clocks_differ(old, new))


def _why_clocks_differ(old: TimingSeries, new: TimingSeries) -> str:
    reasons = [set(gpu_clocks.throttling(series.gpu or GpuState())) for series in (old, new)]
    what = "the GPU's clocks differed between the runs"
    if in_one_run := sorted(reasons[0] ^ reasons[1]):
        what = f"the GPU was throttled in one run ({', '.join(in_one_run)})"
    return f"{what}; {gpu_clocks.HOW_TO_LOCK}"


def _allowing_for(change: TimingChange, too_high: float, too_low: float, why: str) -> TimingChange:
    """Widens a change by the logs of what may have raised or lowered it, and judges it again."""
    up, down = math.exp(min(too_high, _MAX_LOG_RATIO)), math.exp(min(too_low, _MAX_LOG_RATIO))
    widened = replace(change, low=change.low / up, high=change.high * down)
    least = 1 + _LEAST_EFFECT
    same_within = least ** _SAME_WITHIN["paired" if change.paired else "separate"]
    holds = {
        "slower": widened.low > 1 and change.ratio / up >= least,
        "faster": widened.high < 1 and change.ratio * down <= 1 / least,
        "same": max(1 / widened.low, widened.high) < same_within,
        "unclear": False,
    }
    if holds[change.verdict] or up == down == 1:
        return widened
    return replace(widened, verdict="unclear", why=change.why or why)


def _compare_processes(old: TimingSeries, new: TimingSeries, risk: float) -> TimingChange:
    """Compares the calm processes, and if that is unclear, tries an estimate that needs no calm."""
    paired = old.group is not None and old.group == new.group
    paired = paired and len(old.medians) == len(new.medians)
    if not (_is_detailed(old) and _is_detailed(new)):
        return _compare_bare_times(old, new, risk, paired)
    risk /= 4  # any of four estimates may raise the alarm
    change = _compare_calm_processes(old, new, risk, paired)
    if change.verdict != "unclear":
        return change
    ratio = (
        _trimmed_paired_ratio(old, new, risk) if paired else _ratio_at_equal_speed(old, new, risk)
    )
    last_resort = _classify(ratio, paired) if ratio else change
    return change if last_resort.verdict == "unclear" else last_resort


def _compare_calm_processes(
    old: TimingSeries, new: TimingSeries, risk: float, paired: bool
) -> TimingChange:
    """Compares the floors, and the medians too if enough processes were undisturbed."""
    floor_ratio = _paired_floor_ratio if paired else _unpaired_floor_ratio
    floors = _classify(floor_ratio(old, new, risk, only_calmest=True), paired)
    if floors.verdict == "unclear":  # with all processes, a large difference may be significant
        of_all = _classify(floor_ratio(old, new, risk, only_calmest=False), paired)
        if of_all.verdict != "unclear":
            floors = of_all
    median_ratio = _median_ratio(old, new, risk, paired)
    if median_ratio is None:
        return floors
    medians = _classify(median_ratio, paired)
    if medians.verdict in ("slower", "faster") or floors.verdict == "unclear":
        return medians
    intervals_overlap = medians.low <= floors.high and floors.low <= medians.high
    return floors if intervals_overlap else medians


def _compare_bare_times(
    old: TimingSeries, new: TimingSeries, risk: float, paired: bool
) -> TimingChange:
    """Compares times that come with no measure of noise: builds, and files with only a median."""
    spread = _ASSUMED_SPREAD[old.of]
    ratio = log_ratio(old.medians, new.medians, risk, False, spread / 3, assumed_spread=spread)
    shorter, least_effect = min(level(old), level(new)), _LEAST_EFFECT
    if old.of == "build":
        least_effect = max(least_effect, _LEAST_BUILD_CHANGE_SECONDS / shorter)
    single = len(old.medians) == len(new.medians) == 1
    if single and (old.of == "run" or shorter >= _LONG_BUILD_SECONDS):
        ratio = LogRatio(ratio.mean, min(ratio.margin, _WIDEST_MARGIN[old.of]))
    return _classify(ratio, paired, least_effect, "too few processes were timed")


def _paired_floor_ratio(
    old: TimingSeries, new: TimingSeries, risk: float, only_calmest: bool
) -> LogRatio:
    """The ratio of the floors, pair by pair of processes."""
    chosen = list(range(len(old.floors)))
    if only_calmest:
        disturbance = [
            max(old.delays[i], new.delays[i]) + abs(math.log(old.references[i] / new.references[i]))
            for i in chosen
        ]
        chosen = noise.calmest(disturbance, at_least=LEAST_PROCESSES)
    ratio = log_ratio(pick(old.floors, chosen), pick(new.floors, chosen), risk, True, drift=0.0)
    # A delay that both targets had cancels in their ratio, so only the difference is a bias.
    bias = noise.waiting_bias(new, chosen) - noise.waiting_bias(old, chosen)
    return LogRatio(ratio.mean, ratio.margin, max(0.0, bias), max(0.0, -bias))


def _unpaired_floor_ratio(
    old: TimingSeries, new: TimingSeries, risk: float, only_calmest: bool
) -> LogRatio:
    """The ratio of the floors of two separate runs."""

    def choose(series: TimingSeries) -> list[int]:
        if only_calmest:
            return noise.without_slowest(series, noise.calmest(noise.disturbances(series)))
        return noise.without_slowest(series, list(range(len(series.floors))))

    old_chosen, new_chosen = choose(old), choose(new)
    before, after = pick(old.floors, old_chosen), pick(new.floors, new_chosen)
    ratio = log_ratio(before, after, risk, False, _DRIFT["floors"])
    machine = noise.machine_slowdown(old, old_chosen, new, new_chosen)
    too_high = noise.waiting_bias(new, new_chosen) + max(0.0, machine)
    too_low = noise.waiting_bias(old, old_chosen) - min(0.0, machine)
    return LogRatio(ratio.mean, ratio.margin, too_high, too_low)


def _median_ratio(
    old: TimingSeries, new: TimingSeries, risk: float, paired: bool
) -> LogRatio | None:
    """The ratio of the undisturbed processes' medians, or None if there are too few of those."""
    old_chosen, new_chosen = noise.undisturbed(old), noise.undisturbed(new)
    if paired:
        old_chosen = new_chosen = [index for index in old_chosen if index in new_chosen]
    if min(len(old_chosen), len(new_chosen)) <= LEAST_PROCESSES:
        return None
    before, after = pick(old.medians, old_chosen), pick(new.medians, new_chosen)
    if paired:
        return log_ratio(before, after, risk, True, drift=0.0)
    ratio = log_ratio(before, after, risk, False, _DRIFT["medians"])
    machine = noise.machine_slowdown(old, old_chosen, new, new_chosen)
    return LogRatio(ratio.mean, ratio.margin, max(0.0, machine), -min(0.0, machine))


def _trimmed_paired_ratio(old: TimingSeries, new: TimingSeries, risk: float) -> LogRatio:
    """The trimmed mean of the paired medians' ratios, with Tukey and McLaughlin's margin.

    Targets that took turns had the same load, and trimming drops the few processes that didn't.
    """
    ordered = sorted(math.log(b / a) for a, b in zip(old.medians, new.medians, strict=True))
    count = len(ordered)
    middle = ordered[count // 4 : count - count // 4]
    winsorized = [min(max(value, middle[0]), middle[-1]) for value in ordered]
    variance = statistics.variance(winsorized) * (count - 1) / (len(middle) * (len(middle) - 1))
    margin = t_margin(variance + LEAST_SPREAD**2 / count, variance**2 / (len(middle) - 1), risk)
    return LogRatio(statistics.fmean(middle), margin)


def _ratio_at_equal_speed(old: TimingSeries, new: TimingSeries, risk: float) -> LogRatio | None:
    """The ratio of the floors at one speed of the machine, or None if that can't be estimated.

    This needs processes that ran at different speeds of the machine. See `ancova`.
    """
    old_points, new_points = _log_points(old), _log_points(new)
    fit = fit_parallel_lines(old_points, new_points)
    if fit is None:
        return None
    old_kept = fit.without_highest_quarter(old_points)
    new_kept = fit.without_highest_quarter(new_points)
    fit = fit_parallel_lines([old_points[i] for i in old_kept], [new_points[i] for i in new_kept])
    if fit is None:
        return None
    variance = _VARIANCE_LOST_BY_TRIMMING * fit.variance_of_gap
    margin = t_margin(variance + _DRIFT["floors"] ** 2, variance**2 / fit.degrees_of_freedom, risk)
    bias = _SLOPE_BIAS * fit.x_gap
    too_high = noise.waiting_bias(new, new_kept) + max(0.0, bias)
    too_low = noise.waiting_bias(old, old_kept) - min(0.0, bias)
    return LogRatio(fit.gap, margin, too_high, too_low)


def _log_points(series: TimingSeries) -> list[tuple[float, float]]:
    return list(zip(map(math.log, series.references), map(math.log, series.floors), strict=True))


def _classify(
    ratio: LogRatio, paired: bool, least_effect: float = _LEAST_EFFECT, why_unclear: str = ""
) -> TimingChange:
    """Calls a ratio a change if it is significant and large enough, whatever the machine did."""
    least = math.log1p(least_effect)
    lowest_mean, highest_mean = ratio.mean - ratio.too_high, ratio.mean + ratio.too_low
    low, high = lowest_mean - ratio.margin, highest_mean + ratio.margin
    verdict: Direction
    why = ""
    if low > 0 and lowest_mean >= least:
        verdict = "slower"
    elif high < 0 and highest_mean <= -least:
        verdict = "faster"
    elif max(-low, high) < _SAME_WITHIN["paired" if paired else "separate"] * least:
        verdict = "same"
    elif max(ratio.too_high, ratio.too_low) > ratio.margin:
        verdict, why = "unclear", why_unclear or "the machine was too busy"
    else:
        verdict, why = "unclear", why_unclear or "the processes vary too much"
    mean, low, high = (
        math.exp(max(-_MAX_LOG_RATIO, min(_MAX_LOG_RATIO, log))) for log in (ratio.mean, low, high)
    )
    return TimingChange(verdict, mean, low, high, paired, why)


def _is_detailed(series: TimingSeries) -> bool:
    """True if the series has enough processes, each with its floor and its measures of noise."""
    columns = series.floors, series.references, series.contention, series.delays
    return all(len(column) == len(series.medians) >= LEAST_PROCESSES for column in columns)
