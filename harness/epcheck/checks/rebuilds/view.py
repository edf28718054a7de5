"""Rebuilds in the terminal: their causes, the advised profile, and what it would save."""

import json
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from epcheck.checks.rebuilds import advice as rebuild_cures
from epcheck.checks.rebuilds import causes
from epcheck.lines import Line, Span, duration, has_few_cases, table
from epcheck.records.results import Result

_TIMES = {
    "time stalled": "stalled_seconds",
    "worst step": "worst_step_seconds",
    "first answer": "first_answer_seconds",
}


def details(result: Result, verbose: bool) -> Iterator[Line]:
    metrics = result.metrics
    if result.known and not verbose:
        return
    if result.kind != "budget":  # whose message has them
        for line in causes.lines(metrics.get("causes") or ()):
            yield [(line, "")]
        if "cure" in metrics and "advice" not in metrics:
            yield [(f"cure: {metrics['cure']}", "")]
    if metrics.get("advice"):
        yield from advice_of(result, verbose)
    elif metrics.get("rebuilds") and (timing := metrics.get("timing")):
        yield [
            ("; ".join(f"{title}: {duration(timing[key])}" for title, key in _TIMES.items()), "")
        ]
    elif (verbose or "cautions" in metrics) and metrics.get("profile"):
        yield [("the provider was given:", "")]
        yield from _pasteable(metrics["profile"])


def advice_of(result: Result, verbose: bool) -> Iterator[Line]:
    """Also for a vendor's test that calls `check_rebuilds`."""
    metrics = result.metrics
    if metrics.get("cure") != rebuild_cures.PASTE:
        return
    advice = metrics["advice"]
    state: Span = ("verified on the dry driver" if result.dry else "verified", "green")
    if not advice["verified"]:
        state = (f"not verified: {advice['why_not']}", "yellow")
    yield [("provider options for one build (", ""), state, ("):", "")]
    yield from _pasteable(advice["options"])
    for caveat in advice["caveats"]:
        yield [("note: ", "yellow"), (caveat, "")]
    if advice["verified"] and metrics.get("builds"):
        yield from side_by_side({"without profiles": metrics, "with these": advice})


def warnings(results: Sequence[Result]) -> list[str]:
    """Shown however many cases there are."""
    said: list[str] = []
    for result in (result for result in results if "rebuilds" in result.metrics):
        said += result.metrics.get("cautions") or ()
        log = result.metrics.get("shape_log") or {}
        if ignored := log.get("ignored_columns"):
            said.append(f"{log['file']}: {result.case} has no use for {', '.join(ignored[:12])}")
        if lacking := log.get("lacking_dims"):
            said.append(
                f"{log['file']}: it gives {result.case} no size for {', '.join(lacking)}, so the "
                "builds and the advice hold for one size only"
            )
    return list(dict.fromkeys(said))


def summary(results: Sequence[Result], verbose: bool) -> Iterator[Line]:
    """Implicit profiles beside the user's own. Those that are derived come with the advice."""
    if not (verbose or has_few_cases(results)):
        return
    counted = [r for r in results if r.check == "rebuilds" and r.metrics.get("builds")]
    for given in (result for result in counted if "cautions" in result.metrics):
        for other in counted:
            alike = (other.case, other.dry) == (given.case, given.dry)
            same_steps = other.metrics.get("dims") == given.metrics.get("dims")
            if alike and same_steps and "advice" in other.metrics:
                yield [(f"{given.case} without and with your profile", "bold")]
                columns = {str(result.target): result.metrics for result in (other, given)}
                yield from ([("  ", ""), *line] for line in side_by_side(columns))


def side_by_side(columns: Mapping[str, Mapping[str, Any]]) -> Iterator[Line]:
    """Each column has `builds` and, unless it is of a dry target, `timing`."""
    builds = [column["builds"] for column in columns.values()]
    rows = [
        ["builds at creation", *(str(each[0]) for each in builds)],
        ["builds in runs", *(str(sum(each[1:])) for each in builds)],
    ]
    timings = [column.get("timing") or {} for column in columns.values()]
    if all(timings):
        rows += [
            [title, *(duration(each[key]) for each in timings)] for title, key in _TIMES.items()
        ]
        # Only steps that have a steady time in every column, so that the shapes are the same.
        steps = zip(*(each["steady_seconds"] for each in timings), strict=False)
        if common := [times for times in steps if None not in times]:
            medians = map(statistics.median, zip(*common, strict=True))
            rows.append(["steady latency", *map(duration, medians)])
    head: list[Span] = [(title, "bold") for title in ("", *columns)]
    return table([head, *([(cell, "") for cell in row] for row in rows)])


def _pasteable(options: Mapping[str, str]) -> Iterator[Line]:
    """As the entries of a Python dict."""
    for key, value in options.items():
        yield [(f'  "{key}": {json.dumps(value, ensure_ascii=False)},', "")]
