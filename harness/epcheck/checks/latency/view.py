"""Shows latency in the terminal: a table of each case's times, and which target is faster.

A user's test may record anything under latency's names. What isn't a valid time is left out.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from epcheck.checks.latency import gpu_clocks, ratios
from epcheck.checks.latency.metrics import LatencyMetrics
from epcheck.checks.latency.slowdowns import compare_series
from epcheck.durations import duration
from epcheck.lines import Line, Span, has_few_cases, narrow_tables, wrapped
from epcheck.records.latency import Latency, Timing, TimingSeries, shown_latency
from epcheck.records.results import Result

_ONLY_VERBOSE = ("95% interval", "runs/s", "first run", "host")


@dataclass(frozen=True)
class MeasuredLatency:
    """The times of one case on one target."""

    case: str
    target: str
    """The target's name, tagged with its precision and with whether it is a software adapter."""
    latency: Latency


@dataclass(frozen=True)
class TargetComparison:
    """One shape on two targets that took turns. The change is from the first to the second."""

    first: MeasuredLatency
    second: MeasuredLatency
    timing: Timing
    ratio: ratios.StatedRatio


def summary(results: Sequence[Result], verbose: bool) -> Iterator[Line]:
    """For each timed case, a table of figures and the comparisons of its targets."""
    if not (verbose or has_few_cases([result for result in results if result.check == "latency"])):
        return  # the summary's table of medians stands in for these
    measured = measured_in(results)
    cases = list(dict.fromkeys(entry.case for entry in measured))
    compared = comparisons(measured)
    for case in cases:
        if case != cases[0]:
            yield []
        yield [(f"latency of {case}", "bold")]
        of_case = [entry for entry in measured if entry.case == case]
        pairs = [pair for pair in compared if pair.first.case == case]
        yield from _figures(of_case, verbose)
        for line in [*_gpu_states(of_case), *outcomes(pairs)]:
            yield from wrapped(line)


def warnings(results: Sequence[Result]) -> list[str]:
    """A warning if the machine was noisy, and each distinct remark on what was not measured."""
    measured = measured_in(results)
    texts = []
    if noisy := [entry.latency.noise for entry in measured if entry.latency.noise]:
        texts.append(
            f"the machine was noisy for {len(noisy)} of {len(measured)} timed results "
            f"({noisy[0]}), so their medians and tails are too high"
        )
    for entry in measured:
        texts += [f"{entry.target}: {remark}" for remark in entry.latency.remarks]
    return list(dict.fromkeys(texts))


def measured_in(results: Sequence[Result]) -> list[MeasuredLatency]:
    """The times of each passed or unverified result that has any."""
    measured = []
    for result in results:
        is_timed = "timings" in result.metrics and shown_latency(result.status, result.metrics)
        if is_timed and (latency := LatencyMetrics.read(result.metrics).latency):
            measured.append(MeasuredLatency(result.case, _label(result, latency), latency))
    return measured


def comparisons(measured: Sequence[MeasuredLatency]) -> list[TargetComparison]:
    """Compares every two targets that were timed in turns, at each shape that both have."""
    groups: dict[object, list[tuple[MeasuredLatency, Timing]]] = defaultdict(list)
    for entry in measured:
        for timing in entry.latency.timings:
            if timing.series.group and _is_plausible(timing.series):
                groups[entry.case, timing.series.group, timing.key].append((entry, timing))
    pairs = [pair for group in groups.values() for pair in itertools.combinations(group, 2)]
    changes = compare_series([(one.series, other.series) for (_, one), (_, other) in pairs])
    return [
        TargetComparison(
            first, second, one, ratios.StatedRatio(change, one.median_seconds, other.median_seconds)
        )
        for ((first, one), (second, other)), change in zip(pairs, changes, strict=True)
    ]


def outcomes(compared: Sequence[TargetComparison]) -> Iterator[Line]:
    """A line for each pair of targets and outcome, which lists the shapes with that outcome."""
    shapes: dict[str, list[str]] = defaultdict(list)
    for comparison in compared:
        change, names = comparison.ratio.change, [comparison.first.target, comparison.second.target]
        text = comparison.ratio.as_factor(comparison.timing.label)
        if change.verdict in ("slower", "faster"):
            faster, slower = names if change.verdict == "slower" else names[::-1]
            shapes[f"{faster} is faster than {slower}"].append(text)
        elif change.verdict == "same":
            shapes[f"{' and '.join(names)} are about as fast"].append(text)
        else:
            shapes[f"can't tell {' from '.join(names)}, as {change.why}"].append(text)
    for outcome, texts in shapes.items():
        yield [(f"{outcome}: {'; '.join(texts)}", "")]
    if not all(comparison.ratio.agrees for comparison in compared):
        yield [(ratios.WHY_THEY_DIFFER, "")]


def _is_plausible(series: TimingSeries) -> bool:
    """False for numbers that no timer gives, on which the statistics could overflow."""
    times = *series.medians, *series.floors, *series.references
    shares = *series.contention, *series.delays
    return all(1e-12 < time < 1e12 for time in times) and all(0 <= share <= 1 for share in shares)


def _figures(measured: Sequence[MeasuredLatency], verbose: bool) -> Iterator[Line]:
    """A table with a row for each target and shape, and without the columns that are empty."""
    rows = [_row(entry.target, timing) for entry in measured for timing in entry.latency.timings]
    titles = [title for title in rows[0] if any(row[title] for row in rows)]
    titles = [title for title in titles if verbose or title not in _ONLY_VERBOSE]
    cells: list[list[Span]] = [[(title, "bold") for title in titles]]
    for row in rows:
        cells.append([(row[title] or "-", "") for title in titles])
    return narrow_tables(cells, labels=2)


def _gpu_states(measured: Sequence[MeasuredLatency]) -> Iterator[Line]:
    """For each target, its GPU's state at the shape with the lowest clock."""
    for entry in measured:
        states = [timing.series.gpu for timing in entry.latency.timings if timing.series.gpu]
        if states:
            slowest = min(states, key=lambda state: state.core_mhz or 0)
            yield [(f"GPU of {entry.target}: {gpu_clocks.in_words(slowest)}", "")]


def _row(target: str, timing: Timing) -> dict[str, str]:
    percentiles = [f"{name} {duration(time)}" for name, time in timing.percentile_seconds.items()]
    return {
        "target": target,
        "shape": timing.label,
        "median": duration(timing.median_seconds),
        "95% interval": " to ".join(map(duration, timing.interval_seconds or ())),
        "tail": percentiles[-1] if percentiles else "",
        "runs/s": _rate(timing.runs_per_second),
        "first token": duration(timing.first_token_seconds) if timing.first_token_seconds else "",
        "tokens/s": _rate(timing.tokens_per_second),
        "creation": duration(timing.create_seconds) if timing.create_seconds else "",
        "first run": duration(timing.first_run_seconds) if timing.first_run_seconds else "",
        "host": _size(timing.peak_host_bytes),
        "device": _size(timing.peak_device_bytes),
    }


def _label(result: Result, latency: Latency) -> str:
    label, conditions = str(result.target), latency.conditions
    if conditions and conditions.software:
        label += " [software]"
    if conditions and conditions.precision and conditions.precision != "fp32":
        label += f" [{conditions.precision}]"
    return f"{label} [unverified]" if latency.unverified else label


def _rate(runs: float | None) -> str:
    if runs is None:
        return ""
    return f"{runs:,.0f}" if runs >= 100 else f"{runs:.3g}"


def _size(size: int | None) -> str:
    return "" if size is None or abs(size) >= 2**64 else f"{size / 2**20:,.0f} MiB"
