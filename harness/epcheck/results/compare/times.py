"""Changes in latency and in the time that engines take to build."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from epcheck.checks.latency import comparability, slowdowns
from epcheck.lines import duration
from epcheck.records.changes import Change, Measure
from epcheck.records.latency import Timing, TimingSeries, build_series, read_latency
from epcheck.records.results import Result, Results
from epcheck.results.compare.counts import same_shapes
from epcheck.results.compare.pairing import Pair
from epcheck.results.compare.verdicts import between
from epcheck.results.runners import conditions_of

BUILDS = "engine builds"
LEAST_BUILD_SECONDS = 1.0
"""A build is timed once, and a busy machine can delay anything by less than this."""


@dataclass(frozen=True)
class MeasuredTime:
    measure: Measure
    label: str
    seconds: float
    series: TimingSeries


@dataclass
class TimeComparison:
    changes: list[Change] = field(default_factory=list)
    compared: int = 0
    refused: int = 0
    unclear: int = 0


def times_of(result: Result) -> dict[str, MeasuredTime]:
    """By label. A wrong answer's time is no time, but builds over a budget took theirs."""
    right = result.status == "pass" or (result.status, result.kind) == ("fail", "budget")
    if result.dry or not right:
        return {}
    if latency := read_latency(result.metrics):
        return {timing.label: _as_stated(timing, result) for timing in latency.timings}
    if series := build_series([result.metrics]):
        return {BUILDS: MeasuredTime("build", BUILDS, series.medians[0], series)}
    return {}


def compare(
    old: Results, new: Results, pairs: Iterable[Pair], skipped: Counter[str]
) -> TimeComparison:
    outcome = TimeComparison()
    found: list[tuple[Pair, MeasuredTime, MeasuredTime]] = []
    same_dims = old.asked.get("dims") == new.asked.get("dims")
    for pair in pairs:
        for before, after in _like_times(pair, same_dims, outcome, skipped):
            if why := _unlike(old, new, pair, before, after):
                outcome.refused += 1
                skipped[f"Refused to compare times ({{n}}) on {pair[1].target}: {why}."] += 1
            else:
                found.append((pair, before, after))
    judged = slowdowns.compare_series([(a.series, b.series) for _, a, b in found]) if found else []
    for (pair, before, after), change in zip(found, judged, strict=True):
        outcome.compared += 1
        if before.measure == "build" and abs(after.seconds - before.seconds) < LEAST_BUILD_SECONDS:
            continue
        if change.verdict == "unclear":
            outcome.unclear += 1
            skipped[f"Of the times, {{n}} could hide a slowdown: {change.why}."] += 1
        elif change.verdict in ("slower", "faster"):
            precisions = [
                conditions_of(*side).precision for side in zip((old, new), pair, strict=True)
            ]
            words = duration(before.seconds), duration(after.seconds)
            detail = _detail(after.label, change, after.seconds / before.seconds, precisions)
            told = between(*pair, change.verdict, *words, detail)
            outcome.changes.append(replace(told, ratio=change.ratio, label=after.label))
    return outcome


def _as_stated(timing: Timing, result: Result) -> MeasuredTime:
    """`median_seconds` is what other programs read and write, so it outranks the details."""
    stated = read_latency({"median_seconds": result.metrics.get("median_seconds")})
    by_shape = stated.median_seconds if stated and timing.tensors == "host" else {}
    seconds, series = by_shape.get(timing.shape, timing.median_seconds), timing.series
    if (factor := seconds / timing.median_seconds) != 1:
        medians, floors = (tuple(x * factor for x in xs) for xs in (series.medians, series.floors))
        series = replace(series, medians=medians, floors=floors)
    return MeasuredTime("latency", timing.label, seconds, series)


def _lost(
    pair: Pair, before: dict[str, MeasuredTime], after: dict[str, MeasuredTime]
) -> Iterator[Change]:
    for label, time in before.items():
        if label not in after:
            told = between(*pair, "lost_coverage", duration(time.seconds), "not timed", label)
            yield replace(told, label=label)


def _like_times(
    pair: Pair, same_dims: bool, outcome: TimeComparison, skipped: Counter[str]
) -> Iterator[tuple[MeasuredTime, MeasuredTime]]:
    old, new = pair
    before = times_of(old)
    after = times_of(new) if before else {}
    if BUILDS in before:
        if BUILDS in after and same_shapes(old, new):
            yield before[BUILDS], after[BUILDS]
        return
    yield from ((time, after[label]) for label, time in before.items() if label in after)
    if new.status != "pass" or not (lost := list(_lost(pair, before, after))):
        return
    # One target may have device memory, or take shapes, where another doesn't.
    if not after or (same_dims and old.target == new.target and after.keys() < before.keys()):
        outcome.changes += lost
    else:
        skipped["Times ({n}) were not compared where the new run lacks the shape."] += len(lost)


def _unlike(
    old: Results, new: Results, pair: Pair, before: MeasuredTime, after: MeasuredTime
) -> str | None:
    if before.series.group is not None and before.series.group == after.series.group:
        return None  # measured in turns, on one machine
    first, second = conditions_of(old, pair[0]), conditions_of(new, pair[1])
    if old is new:  # two sets of options are meant to differ in these
        second = replace(second, precision=first.precision, threads=first.threads)
    why = comparability.unlike(first, second)
    if why or old is new or "merged" in old.environment | new.environment:
        return why
    # What the runs say of their machines counts too. A merge can only name one of several.
    first, second = (
        conditions_of(run, replace(result, metrics={}))
        for run, result in zip((old, new), pair, strict=True)
    )
    return comparability.unlike(first, second)


def _detail(
    label: str, change: slowdowns.TimingChange, of_medians: float, precisions: list[str | None]
) -> str:
    text = f"{label}: {change.ratio - 1:+.0%} ({change.low - 1:+.0%} to {change.high - 1:+.0%})"
    text += " by the quickest runs" * (not change.low <= of_medians <= change.high)
    text += ", interleaved" * change.paired
    return text + f", {precisions[0]} against {precisions[1]}" * (precisions[0] != precisions[1])
