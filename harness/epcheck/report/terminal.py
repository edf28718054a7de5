"""Renders a run's summary as lines of text, for pytest's reporter and the commands alike."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from epcheck.checks.registry import CHECKS
from epcheck.lines import (
    DRY_MEANING,
    Line,
    Span,
    Style,
    first_line,
    has_few_cases,
    printable_lines,
    table,
    target_label,
)
from epcheck.records.results import STATUSES, Result, Results
from epcheck.report import changes_view, coverage_view, failures_view
from epcheck.report.result_view import details_of, name_results
from epcheck.results import findings
from epcheck.results.run_warnings import warnings_of
from epcheck.results.status import OK, conclude, missed_targets, next_steps, unproven

_MAX_REASONS, _MAX_WARNINGS = 8, 24


def summary(run: Results, verbose: bool = False) -> list[Line]:
    """The whole summary, in sections separated by empty lines. The verdict is the last line."""
    few = has_few_cases(run.results)
    status, sentence = conclude(run)
    grouped = findings.group(run.results)
    sections: list[Iterable[Line]] = [
        _each_result(run) if verbose or few else _reasons(run),
        _details(run, verbose) if verbose or few else _weak_passes(run),
        _known(run.results),
        failures_view.summary(grouped, verbose),
        failures_view.ort_faults(grouped, verbose or few),
        *(check.summary(run.results, verbose) for check in CHECKS.values()),
        changes_view.of_run(run, verbose),
        _warnings(run),
        _matrix(run),
        coverage_view.summary(run) if verbose or run.is_vendor_run or not few else (),
        _unopened_targets(run),
        _what_to_do(run),
        [[(f"{sentence[0].upper()}{sentence[1:]}.", "green" if status == OK else "red")]],
    ]
    lines: list[Line] = []
    for section in sections:
        if section_lines := list(section):
            lines += [*section_lines, []]
    return printable_lines(lines[:-1])


def _what_to_do(run: Results) -> Iterator[Line]:
    by_advice = defaultdict(list)
    for gap in unproven(run):
        by_advice[gap.advice].append(str(gap))
    for advice, texts in by_advice.items():
        for text in texts[:_MAX_REASONS]:
            yield [("not proven: ", "red"), (text, "")]
        if more := len(texts[_MAX_REASONS:]):
            yield [(f"... and {more:,} more, which report.junit.xml lists", "")]
        yield [(f"  {advice}", "")]
    for step in next_steps(run):
        yield [(step, "")]


def _matrix(run: Results) -> Iterator[Line]:
    """The table of counts, by target and check."""
    cells: dict[tuple[str | None, str], list[Result]] = defaultdict(list)
    for result in run.results:
        cells[result.target, result.check].append(result)
    checks = sorted({check for _, check in cells}, key=_rank)
    targets = [target for target in (*run.targets, None) if any(target == key[0] for key in cells)]
    if not cells:
        return
    if run.is_vendor_run:  # all checks side by side would be twice as wide as a terminal
        for target in targets:
            yield [(target_label(run, target), "bold")]
            own = [check for check in checks if (target, check) in cells]
            yield from table([[(f"  {check}", ""), _cell(cells[target, check])] for check in own])
    else:
        rows: list[list[Span]] = [[(title, "bold") for title in ("target", *checks)]]
        for target in targets:
            label = target_label(run, target)
            rows.append([(label, ""), *(_cell(cells[target, check]) for check in checks)])
        yield from table(rows)
    if any(result.dry for result in run.results):
        yield [(f"[dry] {DRY_MEANING}", "")]


def _rank(check: str) -> tuple[int, str]:
    """A sort key for checks. Last comes one that only a later release's file has."""
    return list(CHECKS).index(check) if check in CHECKS else len(CHECKS), check


def _cell(results: list[Result]) -> Span:
    counts = Counter(map(_word, results))
    words = map(_status_word, (*STATUSES, "known", "ort_fault"))
    text = ", ".join(f"{counts[word]} {word}" for word in words if counts[word])
    return text or "-", _style(counts)


def _each_result(run: Results) -> Iterator[Line]:
    targets = [*run.targets, None]
    position = {target: index for index, target in enumerate(targets)}
    ordered = sorted(run.results, key=lambda r: (r.case, _rank(r.check), position.get(r.target, 0)))
    return table(
        [
            [
                (result.case, ""),
                (result.check, ""),
                (target_label(run, result.target), ""),
                (_word(result), _style([_word(result)])),
                ("" if result.status == "fail" else first_line(result.message), ""),
            ]
            for result in ordered
        ]
    )


def _details(run: Results, verbose: bool) -> Iterator[Line]:
    """The details of the results that aren't listed as failures."""
    gap: list[Line] = []
    for result in sorted(run.results, key=lambda r: (r.case, _rank(r.check))):
        if not result.newly_failed and (details := details_of(result, verbose)):
            label = target_label(run, result.target)
            yield from gap
            gap = [[]]
            yield [(f"{result.check} of {result.case} on {label}", "bold")]
            yield from details


def _reasons(run: Results) -> Iterator[Line]:
    """Why results are neither passes nor failures: the commonest first, and `not_run` last."""
    groups: dict[tuple[str, str], list[Result]] = defaultdict(list)
    in_the_table = ("fallback", "unsupported") if run.is_vendor_run else ()
    for result in run.results:
        if result.status not in ("pass", "fail", *in_the_table):
            groups[result.status, _general_reason(result.message)].append(result)
    ordered = sorted(groups.values(), key=lambda group: (group[0].status == "not_run", -len(group)))
    for group in ordered[:_MAX_REASONS]:
        text = f"{name_results(group)}: {_general_reason(group[0].message)}"
        yield [(f"{_word(group[0])}: ", "yellow"), (text, "")]
    if len(groups) > _MAX_REASONS:
        yield [(f"... and {len(groups) - _MAX_REASONS} more reasons; -v lists every result", "")]


def _weak_passes(run: Results) -> Iterator[Line]:
    """The passes that carry a warning that they prove little, grouped by that warning."""
    groups: dict[str, list[Result]] = defaultdict(list)
    for result in run.results:
        warnings = result.metrics.get("warnings")
        if result.status == "pass" and warnings:
            # The suites have many cases that are about empty or infinite values on purpose.
            text = "-v says why" if run.is_vendor_run else "; ".join(warnings)
            groups[text].append(result)
    for text, group in list(groups.items())[:_MAX_REASONS]:
        yield [("proves little: ", "yellow"), (f"{name_results(group)}: {text}", "")]
    if len(groups) > _MAX_REASONS:
        yield [(f"... and {len(groups) - _MAX_REASONS} more; -v lists every result", "")]


def _known(results: Sequence[Result]) -> Iterator[Line]:
    """The known, accepted and fixed results, grouped by their baseline's reason."""
    groups: dict[tuple[bool, str | None], list[Result]] = defaultdict(list)
    for result in results:
        if result.state == "known" or result.accepted or result.fixed:
            groups[result.fixed, result.baseline].append(result)
    for (fixed, reason), group in groups.items():
        label: Span = ("known: ", "yellow")
        if fixed:
            label = ("fixed (`epcheck baseline` drops its entry): ", "green")
        yield [label, (f"{name_results(group)}: {' '.join((reason or '').split())}", "")]


def _warnings(run: Results) -> Iterator[Line]:
    texts = warnings_of(run)
    for text in texts[:_MAX_WARNINGS]:
        yield [("warning: ", "yellow"), (text, "")]
    if more := len(texts[_MAX_WARNINGS:]):
        yield [(f"... and {more} more warnings, which report.html lists", "")]


def _unopened_targets(run: Results) -> Iterator[Line]:
    for name, info in missed_targets(run).items():
        style: Style = "red" if info.required else "yellow"
        yield [(f"{name} can't be opened: ", style), (info.cause or "", "")]
        yield [(f"  cure: {info.cure}", "")]
    others = [name for name, info in run.targets.items() if not (info.available or info.required)]
    if others:
        yield [(f"Not available here: {', '.join(others)}. `epcheck doctor` says why.", "")]


def _word(result: Result) -> str:
    return _status_word(result.state)


def _status_word(status: str) -> str:
    return status.replace("ort_fault", "ORT fault").replace("_", " ")


def _style(words: Iterable[str]) -> Style:
    """The colour of a cell that has results with these status words."""
    ran = set(words) - {"not run"}
    if not ran:
        return ""
    if "fail" in ran:
        return "red"
    return "green" if ran == {"pass"} else "yellow"


def _general_reason(message: str) -> str:
    """A message's first line up to a semicolon. The rest is particular to one result."""
    return first_line(message).partition("; ")[0][:200]
