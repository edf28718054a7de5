"""Shows the causes of a model's rebuilds, the advised profile, and what that would save."""

import json
import statistics
from collections.abc import Iterator, Mapping, Sequence

from epcheck.checks.rebuilds.metrics import BuildTiming, ProfileAdvice, RebuildsMetrics
from epcheck.durations import duration
from epcheck.lines import Line, Span, has_few_cases, table
from epcheck.records.results import Result

_MAX_COLUMNS_NAMED = 12


def details(result: Result, verbose: bool) -> Iterator[Line]:
    """The causes and the cure, and then the advised profile, the times or the profile in use."""
    if result.known and not verbose:
        return
    metrics = RebuildsMetrics.read(result.metrics)
    if result.kind != "budget":  # a budget failure has these in its message
        for line in metrics.cause_lines:
            yield [(line, "")]
        if metrics.cure and not metrics.advice:
            yield [(f"cure: {metrics.cure}", "")]
    if advice := metrics.advice:
        yield from _advice(advice, result.dry)
        if advice.verified and (verbose or metrics.timing):
            yield from side_by_side({"without profiles": metrics, "with these": advice})
    elif metrics.rebuilds and metrics.timing:
        waits = _waits(metrics.timing).items()
        yield [("; ".join(f"{title}: {time}" for title, time in waits), "")]
    elif metrics.profile and (verbose or metrics.cautions is not None):
        yield [("the provider was given:", "")]
        yield from _as_dict_entries(metrics.profile)


def warnings(results: Sequence[Result]) -> list[str]:
    """The warnings about the user's profiles and shape logs, each once."""
    texts: list[str] = []
    for result in results:
        if "rebuilds" not in result.metrics:  # quicker than reading thousands of other results
            continue
        metrics = RebuildsMetrics.read(result.metrics)
        texts += metrics.cautions or ()
        log = metrics.shape_log
        if log and log.ignored_columns:
            columns = ", ".join(log.ignored_columns[:_MAX_COLUMNS_NAMED])
            texts.append(f"{log.file}: {result.case} has no input or dimension {columns}")
        if log and log.lacking_dims:
            texts.append(
                f"{log.file}: it gives {result.case} no size for {', '.join(log.lacking_dims)}, "
                "so the builds and the advice hold for one size only"
            )
    return list(dict.fromkeys(texts))


def summary(results: Sequence[Result], verbose: bool) -> Iterator[Line]:
    """Compares a target that had the user's profile with one that ran the same steps without.

    A profile that epcheck derived is compared in `details`, with the advice.
    """
    if not (verbose or has_few_cases(results)):
        return
    with_profile, without_profile = [], []
    for result in results:
        if result.check == "rebuilds" and (metrics := RebuildsMetrics.read(result.metrics)).builds:
            if metrics.cautions is not None:
                with_profile.append((result, metrics))
            if metrics.advice:
                without_profile.append((result, metrics))
    for result, metrics in with_profile:
        for other, other_metrics in without_profile:
            same_case = (other.case, other.dry) == (result.case, result.dry)
            if same_case and other_metrics.dims == metrics.dims:
                yield [(f"{result.case} without and with your profile", "bold")]
                columns = {str(other.target): other_metrics, str(result.target): metrics}
                for line in side_by_side(columns):
                    yield [("  ", ""), *line]


def side_by_side(columns: Mapping[str, RebuildsMetrics | ProfileAdvice]) -> Iterator[Line]:
    """A table of the builds and times of sessions, by title. Empty if one of them has no count."""
    builds = [column.builds for column in columns.values() if column.builds]
    if len(builds) < len(columns):
        return
    rows = [
        ["builds at creation", *(str(by_stage[0]) for by_stage in builds)],
        ["builds in runs", *(str(sum(by_stage[1:])) for by_stage in builds)],
    ]
    timings = [column.timing for column in columns.values() if column.timing]
    if len(timings) == len(columns):  # a dry target has no times
        waits = [_waits(timing) for timing in timings]
        rows += [[title, *(column[title] for column in waits)] for title in waits[0]]
        # Use only the steps that have a steady time in every column, so that the shapes match.
        by_step = zip(*(timing.steady_seconds for timing in timings), strict=False)
        if common := [times for times in by_step if None not in times]:
            medians = map(statistics.median, zip(*common, strict=True))
            rows.append(["steady latency", *map(duration, medians)])
    titles: list[Span] = [(title, "bold") for title in ("", *columns)]
    yield from table([titles, *([(cell, "") for cell in row] for row in rows)])


def _advice(advice: ProfileAdvice, dry: bool) -> Iterator[Line]:
    state: Span = ("verified on the dry driver" if dry else "verified", "green")
    if not advice.verified:
        state = (f"not verified: {advice.why_not}", "yellow")
    yield [("provider options for one build (", ""), state, ("):", "")]
    yield from _as_dict_entries(advice.options)
    for caveat in advice.caveats:
        yield [("note: ", "yellow"), (caveat, "")]


def _waits(timing: BuildTiming) -> dict[str, str]:
    """The times that a user would wait, as text, by title."""
    return {
        "time stalled": duration(timing.stalled_seconds),
        "worst step": duration(timing.worst_step_seconds),
        "first answer": duration(timing.first_answer_seconds),
    }


def _as_dict_entries(options: Mapping[str, str]) -> Iterator[Line]:
    """Provider options as lines that can be pasted into a Python dict."""
    for key, value in options.items():
        yield [(f'  "{key}": {json.dumps(value, ensure_ascii=False)},', "")]
