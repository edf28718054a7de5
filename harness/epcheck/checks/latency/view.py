"""Latency in the terminal: each shape's figures, and which target is faster."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from epcheck.checks.latency.slowdowns import TimingChange, compare_series
from epcheck.lines import Line, Span, duration, table
from epcheck.records.latency import Latency, Timing, read_latency
from epcheck.records.results import Result

_MOST_CASES = 8


@dataclass(frozen=True)
class MeasuredLatency:
    case: str
    target: str
    """With its precision, and whether it is a software adapter."""
    latency: Latency


@dataclass(frozen=True)
class TargetComparison:
    """Two targets that were timed in turn. The change is from the first to the second."""

    first: MeasuredLatency
    second: MeasuredLatency
    timing: Timing
    change: TimingChange


def measured_in(results: Sequence[Result]) -> list[MeasuredLatency]:
    timed = (r for r in results if r.status == "pass" and "timings" in r.metrics)
    read = ((result, read_latency(result.metrics)) for result in timed)
    return [MeasuredLatency(r.case, _label(r, latency), latency) for r, latency in read if latency]


def comparisons(measured: Sequence[MeasuredLatency]) -> list[TargetComparison]:
    groups: dict[object, list[tuple[MeasuredLatency, Timing]]] = defaultdict(list)
    for each in measured:
        for timing in each.latency.timings:
            if timing.series.group:
                groups[each.case, timing.series.group, timing.key].append((each, timing))
    pairs = [pair for group in groups.values() for pair in itertools.combinations(group, 2)]
    changes = compare_series([(one.series, other.series) for (_, one), (_, other) in pairs])
    return [
        TargetComparison(first, second, timing, change)
        for ((first, timing), (second, _)), change in zip(pairs, changes, strict=True)
    ]


def summary(results: Sequence[Result], verbose: bool) -> Iterator[Line]:
    measured = measured_in(results)
    cases = list(dict.fromkeys(each.case for each in measured))
    shown, fought = cases if verbose else cases[:_MOST_CASES], comparisons(measured)
    for case in shown:
        yield from [[]] * (case != shown[0])
        yield [(f"latency of {case}", "bold")]
        lines = [
            *_figures([each for each in measured if each.case == case]),
            *outcomes([comparison for comparison in fought if comparison.first.case == case]),
        ]
        yield from ([("  ", ""), *line] for line in lines)
    if more := len(cases) - len(shown):
        yield [(f"... and {more} more timed cases; -v lists them", "")]


def warnings(results: Sequence[Result]) -> list[str]:
    measured = measured_in(results)
    said = [f"{each.target}: {remark}" for each in measured for remark in each.latency.remarks]
    if noisy := [each.latency.noise for each in measured if each.latency.noise]:
        said.insert(
            0,
            f"the machine was noisy for {len(noisy)} of {len(measured)} timed results "
            f"({noisy[0]}), so their medians and tails are too high",
        )
    return list(dict.fromkeys(said))


def _figures(measured: Sequence[MeasuredLatency]) -> Iterator[Line]:
    rows = [_row(each, timing) for each in measured for timing in each.latency.timings]
    titles = [title for title in rows[0] if any(row[title] for row in rows)]
    head: list[Span] = [(title, "bold") for title in titles]
    return table([head, *([(row[title] or "-", "") for title in titles] for row in rows)])


def _row(measured: MeasuredLatency, timing: Timing) -> dict[str, str]:
    tail = list(timing.percentile_seconds.items())[-1:]
    interval = timing.interval_seconds
    return {
        "target": measured.target,
        "shape": timing.label,
        "median": duration(timing.median_seconds),
        "95% interval": " to ".join(map(duration, interval or ())),
        "tail": "".join(f"{name} {duration(seconds)}" for name, seconds in tail),
        "runs/s": _rate(timing.runs_per_second),
        "creation": duration(timing.create_seconds) if timing.create_seconds else "",
        "first run": duration(timing.first_run_seconds) if timing.first_run_seconds else "",
        "host": _size(timing.peak_host_bytes),
        "device": _size(timing.peak_device_bytes),
    }


def outcomes(fought: Sequence[TargetComparison]) -> Iterator[Line]:
    """One line for each pair of targets and outcome."""
    groups: dict[str, list[str]] = defaultdict(list)
    for comparison in fought:
        change, names = comparison.change, [comparison.first.target, comparison.second.target]
        shape = comparison.timing.label
        if change.verdict in ("slower", "faster"):
            winner, loser = names if change.verdict == "slower" else names[::-1]
            times = max(change.ratio, 1 / change.ratio)
            groups[f"{winner} is faster than {loser}"].append(f"{times:.3g}x at {shape}")
        elif change.verdict == "same":
            groups[f"{' and '.join(names)} are about as fast"].append(f"at {shape}")
        else:
            groups[f"can't tell {' from '.join(names)}, as {change.why}"].append(f"at {shape}")
    for outcome, shapes in groups.items():
        yield [(f"{outcome}: {'; '.join(shapes)}", "")]


def _label(result: Result, latency: Latency) -> str:
    conditions, tags = latency.conditions, []
    if conditions:
        tags = ["software" * conditions.software, conditions.precision or ""]
    return str(result.target) + "".join(f" [{tag}]" for tag in tags if tag not in ("", "fp32"))


def _rate(runs: float | None) -> str:
    return "" if runs is None else f"{runs:,.0f}" if runs >= 100 else f"{runs:.3g}"


def _size(size: int | None) -> str:
    return "" if size is None else f"{size / 2**20:,.0f} MiB"
