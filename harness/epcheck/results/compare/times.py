"""Compares two runs' latencies and engine build times."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from epcheck.checks.latency import comparability, gpu_clocks, ratios, slowdowns
from epcheck.durations import duration
from epcheck.records.changes import Change, Measure
from epcheck.records.latency import Timing, TimingSeries, build_series, read_latency
from epcheck.records.results import Result, Results
from epcheck.results.compare.counts import same_shapes
from epcheck.results.compare.pairing import Pair
from epcheck.results.compare.verdicts import between
from epcheck.results.runners import conditions_of

BUILDS = "engine builds"
LEAST_BUILD_SECONDS = 1.0
"""A smaller change in a build's time is ignored, since a busy machine could have caused it."""


@dataclass(frozen=True)
class MeasuredTime:
    """One time of a result: its latency at one shape, or its time spent building."""

    measure: Measure
    label: str
    seconds: float
    series: TimingSeries


@dataclass
class TimeComparison:
    """The changes in time, and how many times were compared, refused or too noisy to tell."""

    changes: list[Change] = field(default_factory=list)
    compared: int = 0
    refused: int = 0
    unclear: int = 0


def times_of(result: Result) -> dict[str, MeasuredTime]:
    """A result's times by label. A wrong answer has none, but builds over a budget do."""
    right = result.status == "pass" or (result.status, result.kind) == ("fail", "budget")
    if result.dry or not right:
        return {}
    if latency := read_latency(result.metrics):
        return {timing.label: _latency_time(timing, result) for timing in latency.timings}
    if series := build_series([result.metrics]):
        return {BUILDS: MeasuredTime("build", BUILDS, series.medians[0], series)}
    return {}


def compare(
    old: Results, new: Results, pairs: Iterable[Pair], skipped: Counter[str]
) -> TimeComparison:
    """Compares the times of each pair, and counts in `skipped` why some were not compared."""
    outcome = TimeComparison()
    comparable: list[tuple[Pair, MeasuredTime, MeasuredTime]] = []
    same_dims = old.asked.get("dims") == new.asked.get("dims")
    for pair in pairs:
        for before, after in _matching_times(pair, same_dims, outcome, skipped):
            if why := _why_incomparable(old, new, pair, before, after):
                outcome.refused += 1
                skipped[f"Refused to compare times ({{n}}) on {pair[1].target}: {why}."] += 1
            else:
                comparable.append((pair, before, after))
    judged = (
        slowdowns.compare_series([(a.series, b.series) for _, a, b in comparable])
        if comparable
        else []
    )
    for (pair, before, after), change in zip(comparable, judged, strict=True):
        outcome.compared += 1
        if before.measure == "build" and abs(after.seconds - before.seconds) < LEAST_BUILD_SECONDS:
            continue
        if change.verdict == "unclear":
            outcome.unclear += 1
            skipped[f"Of the times, {{n}} could hide a slowdown: {change.why}."] += 1
        elif change.verdict in ("slower", "faster"):
            precisions = [
                conditions_of(old, pair[0]).precision,
                conditions_of(new, pair[1]).precision,
            ]
            words = duration(before.seconds), duration(after.seconds)
            ratio = ratios.StatedRatio(change, before.seconds, after.seconds)
            if not ratio.agrees:
                skipped[ratios.WHY_THEY_DIFFER] += 1
            detail = _detail(after.label, ratio, precisions)
            detail += _what_was_ruled_out(before.series, after.series)
            described = between(*pair, change.verdict, *words, detail)
            outcome.changes.append(replace(described, ratio=ratio.of_medians, label=after.label))
    return outcome


def _latency_time(timing: Timing, result: Result) -> MeasuredTime:
    """Converts a timing, scaled to the result's `median_seconds` if the two disagree.

    That metric is what other programs read and write, so it outranks the details.
    """
    stated = read_latency({"median_seconds": result.metrics.get("median_seconds")})
    by_shape = stated.median_seconds if stated and timing.tensors == "host" else {}
    seconds, series = by_shape.get(timing.shape, timing.median_seconds), timing.series
    if (factor := seconds / timing.median_seconds) != 1:
        medians, floors = (tuple(x * factor for x in xs) for xs in (series.medians, series.floors))
        series = replace(series, medians=medians, floors=floors)
    return MeasuredTime("latency", timing.label, seconds, series)


def _matching_times(
    pair: Pair, same_dims: bool, outcome: TimeComparison, skipped: Counter[str]
) -> Iterator[tuple[MeasuredTime, MeasuredTime]]:
    """Yields the times that both results have. Lost ones go to `outcome` or `skipped`."""
    old, new = pair
    before = times_of(old)
    after = times_of(new) if before else {}
    if BUILDS in before:
        if BUILDS in after and same_shapes(old, new):
            yield before[BUILDS], after[BUILDS]
        return
    lost = []
    for label, time in before.items():
        if label in after:
            yield time, after[label]
        elif new.status == "pass":
            change = between(old, new, "lost_coverage", duration(time.seconds), "not timed", label)
            lost.append(replace(change, label=label))
    # One target may have device memory, or take shapes, where another doesn't.
    if not after or (same_dims and old.target == new.target and after.keys() < before.keys()):
        outcome.changes += lost
    elif lost:
        skipped["Times ({n}) were not compared where the new run lacks the shape."] += len(lost)


def _why_incomparable(
    old: Results, new: Results, pair: Pair, before: MeasuredTime, after: MeasuredTime
) -> str | None:
    """How the hardware of two times differs, or None if they can be compared."""
    if before.series.group is not None and before.series.group == after.series.group:
        return None  # measured in turns, on one machine
    first, second = conditions_of(old, pair[0]), conditions_of(new, pair[1])
    if old is new:  # two sets of options are meant to differ in these
        second = replace(second, precision=first.precision, threads=first.threads)
    why = comparability.why_incomparable(first, second)
    if why or old is new or "merged" in old.environment | new.environment:
        return why
    # The runs' own descriptions of their machines must match too. A merged run names only one.
    first = conditions_of(old, replace(pair[0], metrics={}))
    second = conditions_of(new, replace(pair[1], metrics={}))
    return comparability.why_incomparable(first, second)


def _what_was_ruled_out(old: TimingSeries, new: TimingSeries) -> str:
    """The end of a change's description: that neither one build nor the clocks explain it."""
    text = ""
    if engines := len(set(new.engines)):
        text += f", in each of {engines} separately built engines"
    if gpu_clocks.differ(old.gpu, new.gpu) and old.group != new.group:
        states = " to ".join(f"[{gpu_clocks.in_words(series.gpu)}]" for series in (old, new))
        text += f", which the GPU's change from {states} can't explain"
    return text


def _detail(label: str, ratio: ratios.StatedRatio, precisions: list[str | None]) -> str:
    """Describes a change in time, with its confidence interval and how it was measured."""
    text = f"{label}: {ratio.as_percent()}"
    if ratio.change.paired:
        text += ", interleaved"
    if precisions[0] != precisions[1]:
        text += f", {precisions[0]} against {precisions[1]}"
    return text
