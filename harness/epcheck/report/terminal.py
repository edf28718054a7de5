"""Renders a run's summary as lines of text, for pytest's reporter and the commands alike."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from epcheck.checks.registry import CHECKS
from epcheck.lines import (
    Line,
    Style,
    first_line,
    has_few_cases,
    joined,
    printable_lines,
    shortened,
    wrapped,
)
from epcheck.records.results import Result, Results
from epcheck.report import changes_view, coverage_view, failures_view, tables
from epcheck.report.closing_line import closing_line
from epcheck.report.result_view import name_results, shared_details
from epcheck.results import findings, status
from epcheck.results.proof import Gap
from epcheck.results.run_warnings import warnings_of
from epcheck.suites.scopes import is_shipped, suite_of

_MAX_REASONS, _MAX_WARNINGS = 8, 24


def summary(run: Results, verbose: bool = False) -> list[Line]:
    """The whole summary, in sections separated by empty lines. The verdict is the last line."""
    few = has_few_cases(run.results)
    grouped = findings.group(run.results)
    gaps = status.unproven(run)
    has_suite = any(suite_of(result.case) for result in run.results)
    sections: list[Iterable[Line]] = [
        failures_view.summary(grouped, verbose),
        changes_view.of_run(run, verbose, changes_view.kinds_beside_failures(run)),
        [[(step, "")] for step in status.next_steps(run)],
        _unopened_targets(run),
        _not_proven(gaps, verbose),
        failures_view.ort_faults(grouped, verbose or few),
        _known(run.results, verbose or few),
        tables.each_result(run) if verbose else _reasons(run, gaps),
        *(_details(run, verbose) if verbose or few else ()),
        *(check.summary(run.results, verbose) for check in CHECKS.values()),
        *tables.by_case(run, verbose),
        _warnings(run, verbose),
        [*tables.by_target(run, verbose), *_other_targets(run, verbose)],
        coverage_view.summary(run) if verbose or has_suite or run.is_vendor_run else (),
        [closing_line(run)],
    ]
    lines: list[Line] = []
    for section in sections:
        if section_lines := list(section):
            lines += [*section_lines, []]
    return printable_lines(lines[:-1])


def _not_proven(gaps: Sequence[Gap], verbose: bool) -> Iterator[Line]:
    by_advice = defaultdict(list)
    for gap in gaps:
        by_advice[gap.advice].append(str(gap))
    for advice, texts in by_advice.items():
        yield from _labelled("not proven", "red", texts, None if verbose else _MAX_REASONS)
        yield from wrapped([(f"  {advice}", "")])


def _details(run: Results, verbose: bool) -> Iterator[list[Line]]:
    """A section for the causes and the advice of each result that isn't listed as a failure."""
    others = [result for result in tables.in_order(run) if not result.newly_failed]
    for group, details in shared_details(others, verbose):
        title: Line = [(name_results(group), "bold")]
        messages = {first_line(result.message) for result in group}
        if len(messages) == 1 and group[0].status == "pass" and group[0].message:
            title.append((f": {messages.pop()}", ""))
        yield [*wrapped(title), *details]


def _reasons(run: Results, gaps: Sequence[Gap]) -> Iterator[Line]:
    """Why results are neither passes nor failures, and which passes prove little."""
    explained = {result.key for gap in gaps for result in gap.results}
    in_the_table = ("fallback", "unsupported") if run.is_vendor_run else ()
    by_status = defaultdict(list)
    for result in run.results:
        if tables.applies(run, result) and not (result.accepted or result.key in explained):
            by_status[result.status].append(result)
    for word in "inconclusive", "unsupported", "fallback", "not_run":
        if word not in in_the_table:
            texts = _by_reason(by_status[word], _general_reason)
            yield from _labelled(word.replace("_", " "), "yellow", texts, _MAX_REASONS // 2)

    def weakness(result: Result) -> str:
        # The suites have many cases that are about empty or infinite values on purpose.
        return "-v says why" if run.is_vendor_run else "; ".join(result.metrics["warnings"])

    weak = [result for result in by_status["pass"] if result.metrics.get("warnings")]
    yield from _labelled("proves little", "yellow", _by_reason(weak, weakness), _MAX_REASONS // 2)


def _known(results: Sequence[Result], in_full: bool) -> Iterator[Line]:
    """The known, accepted and fixed results. The table counts those of the shipped cases."""

    def reason(result: Result) -> str:
        return " ".join((result.baseline or "").split())

    excused = [r for r in results if (r.state == "known" or r.accepted) and not r.fixed]
    known = [result for result in excused if in_full or not is_shipped(result.case)]
    fixed = [result for result in results if result.fixed]
    most = None if in_full else _MAX_REASONS
    yield from _labelled("known", "yellow", _by_reason(known, reason), most)
    label = "fixed (`epcheck baseline` drops its entry)"
    yield from _labelled(label, "green", _by_reason(fixed, reason), most)


def _warnings(run: Results, verbose: bool) -> Iterator[Line]:
    return _labelled("warning", "yellow", warnings_of(run), None if verbose else _MAX_WARNINGS)


def _unopened_targets(run: Results) -> Iterator[Line]:
    for name, info in status.missed_targets(run).items():
        style: Style = "red" if info.required else "yellow"
        yield from wrapped([(f"{name} can't be opened: ", style), (info.cause or "", "")])
        yield [(f"  cure: {info.cure}", "")]


def _other_targets(run: Results, verbose: bool) -> Iterator[Line]:
    """The targets that nobody asked for and that didn't open. Only -v names the uninstalled."""
    missed = status.missed_targets(run)
    names = [
        name
        for name, info in run.targets.items()
        if not info.available and name not in missed and (verbose or info.installed)
    ]
    if names:
        text = f"Not available: {', '.join(names)}. `epcheck doctor` says why."
        yield from wrapped([(text, "")])


def _by_reason(results: Iterable[Result], reason: Callable[[Result], str]) -> list[str]:
    """A text for each reason, which names the results that have it. The commonest comes first."""
    groups = defaultdict(list)
    for result in results:
        groups[reason(result)].append(result)
    ordered = sorted(groups.items(), key=lambda item: -len(item[1]))
    return [joined(name_results(group), why, separator=": ") for why, group in ordered]


def _labelled(label: str, style: Style, texts: Sequence[str], most: int | None) -> Iterator[Line]:
    for text in texts[:most]:
        yield from wrapped([(f"{label}: ", style), (text, "")])
    yield from shortened(len(texts), most)


def _general_reason(result: Result) -> str:
    """A message's first line up to a semicolon. The rest is particular to one result."""
    return first_line(result.message).partition("; ")[0][:200]
