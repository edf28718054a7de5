"""A run as lines of text, for pytest's reporter and for the command alike."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from epcheck.checks.registry import CHECKS
from epcheck.lines import (
    DRY_MEANING,
    Line,
    Span,
    Style,
    has_few_cases,
    printable,
    table,
    target_label,
)
from epcheck.records.results import STATUSES, Result, Results
from epcheck.records.targets import TargetInfo
from epcheck.report import changes_view, coverage_view, failures_view
from epcheck.report.result_view import details_of, which
from epcheck.report.run_warnings import missed_targets, warnings_of
from epcheck.results.status import OK, conclude, next_steps, unproven

_MOST_REASONS, _MOST_WARNINGS = 8, 24


def summary(run: Results, verbose: bool = False) -> list[Line]:
    few = has_few_cases(run.results)
    status, sentence = conclude(run)
    sections: list[Iterable[Line]] = [
        _each_result(run) if verbose or few else _reasons(run.results),
        _explained(run, verbose) if verbose or few else _weak_passes(run.results),
        _known(run.results),
        failures_view.summary(run.results, verbose),
        *(check.summary(run.results, verbose) for check in CHECKS.values()),
        changes_view.of_run(run, verbose),
        _cautions(run),
        _matrix(run),
        coverage_view.summary(run) if verbose or not few else (),
        _targets(run.targets),
        _what_to_do(run),
        [[(f"{sentence[0].upper()}{sentence[1:]}.", "green" if status == OK else "red")]],
    ]
    blank: Line = []
    lines = [line for section in map(list, sections) if section for line in (*section, blank)]
    return [[(printable(text), style) for text, style in line] for line in lines[:-1]]


def _what_to_do(run: Results) -> Iterator[Line]:
    by_advice = defaultdict(list)
    for gap in unproven(run):
        by_advice[gap.advice].append(str(gap))
    for advice, texts in by_advice.items():
        for text in texts[:_MOST_REASONS]:
            yield [("not proven: ", "red"), (text, "")]
        if more := len(texts[_MOST_REASONS:]):
            yield [(f"... and {more:,} more, which report.junit.xml lists", "")]
        yield [(f"  {advice}", "")]
    for step in next_steps(run):
        yield [(step, "")]


def _matrix(run: Results) -> Iterator[Line]:
    cells: dict[tuple[str | None, str], list[Result]] = defaultdict(list)
    for result in run.results:
        cells[result.target, result.check].append(result)
    checks = sorted({check for _, check in cells}, key=_rank)
    targets = [target for target in (*run.targets, None) if any(target == key[0] for key in cells)]
    if not cells:
        return
    rows: list[list[Span]] = [[(title, "bold") for title in ("target", *checks)]]
    for target in targets:
        rows.append([(target_label(run, target), ""), *(_cell(cells[target, c]) for c in checks)])
    yield from table(rows)
    if any(result.dry for result in run.results):
        yield [(f"[dry] {DRY_MEANING}", "")]


def _rank(check: str) -> tuple[int, str]:
    """A later release's file may have a check that this one lacks."""
    return list(CHECKS).index(check) if check in CHECKS else len(CHECKS), check


def _cell(results: list[Result]) -> Span:
    counts = Counter(map(_word, results))
    text = ", ".join(f"{counts[w]} {w}" for w in (*map(_spelt, STATUSES), "known") if counts[w])
    return text or "-", _style(counts)


def _each_result(run: Results) -> Iterator[Line]:
    targets = [*run.targets, None]
    ordered = sorted(
        run.results,
        key=lambda r: (
            r.case,
            _rank(r.check),
            r.target in targets and targets.index(r.target),
        ),
    )
    return table(
        [
            [
                (result.case, ""),
                (result.check, ""),
                (target_label(run, result.target), ""),
                (_word(result), _style([_word(result)])),
                ("" if result.status == "fail" else _first_line(result.message), ""),
            ]
            for result in ordered
        ]
    )


def _explained(run: Results, verbose: bool) -> Iterator[Line]:
    """The details of the results that aren't listed as failures."""
    gap: list[Line] = []
    for result in sorted(run.results, key=lambda r: (r.case, _rank(r.check))):
        if not result.newly_failed and (details := details_of(result, verbose)):
            label = target_label(run, result.target)
            yield from gap
            gap = [[]]
            yield [(f"{result.check} of {result.case} on {label}", "bold")]
            yield from details


def _reasons(results: Sequence[Result]) -> Iterator[Line]:
    """Why results are neither passes nor failures, the telling reasons first."""
    groups = _grouped((r for r in results if r.status not in ("pass", "fail")), _gist)
    for group in sorted(groups, key=lambda g: (g[0].status == "not_run", -len(g)))[:_MOST_REASONS]:
        yield [
            (f"{_word(group[0])}: ", "yellow"),
            (f"{which(group)}: {_gist(group[0].message)}", ""),
        ]
    if len(groups) > _MOST_REASONS:
        yield [(f"... and {len(groups) - _MOST_REASONS} more reasons; -v lists every result", "")]


def _weak_passes(results: Sequence[Result]) -> Iterator[Line]:
    groups: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        warnings = result.metrics.get("warnings")
        if result.status == "pass" and warnings and isinstance(warnings, list):
            groups["; ".join(map(str, warnings))].append(result)
    for text, group in list(groups.items())[:_MOST_REASONS]:
        yield [("proves little: ", "yellow"), (f"{which(group)}: {text}", "")]
    if len(groups) > _MOST_REASONS:
        yield [(f"... and {len(groups) - _MOST_REASONS} more; -v lists every result", "")]


def _known(results: Sequence[Result]) -> Iterator[Line]:
    groups: dict[tuple[bool, str | None], list[Result]] = defaultdict(list)
    for result in results:
        if result.known or result.accepted or result.fixed:
            groups[result.fixed, result.baseline].append(result)
    for (fixed, reason), group in groups.items():
        label: Span = (
            ("fixed, drop its baseline entry: ", "green") if fixed else ("known: ", "yellow")
        )
        yield [label, (f"{which(group)}: {' '.join((reason or '').split())}", "")]


def _cautions(run: Results) -> Iterator[Line]:
    texts = warnings_of(run)
    for text in texts[:_MOST_WARNINGS]:
        yield [("warning: ", "yellow"), (text, "")]
    if more := len(texts[_MOST_WARNINGS:]):
        yield [(f"... and {more} more warnings, which report.html lists", "")]


def _targets(infos: dict[str, TargetInfo]) -> Iterator[Line]:
    for name, info in missed_targets(infos).items():
        style: Style = "red" if info.required else "yellow"
        yield [(f"{name} can't be opened: ", style), (info.cause or "", "")]
        yield [(f"  cure: {info.cure}", "")]
    if others := [name for name, info in infos.items() if not (info.available or info.required)]:
        yield [(f"Not available here: {', '.join(others)}. `epcheck doctor` says why.", "")]


def _grouped(results: Iterable[Result], by: Callable[[str], str]) -> list[list[Result]]:
    groups: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in results:
        groups[result.status, by(result.message)].append(result)
    return list(groups.values())


def _word(result: Result) -> str:
    return "known" if result.known else _spelt(result.status)


def _spelt(status: str) -> str:
    return status.replace("_", " ")


def _style(words: Iterable[str]) -> Style:
    seen = set(words) - {"not run"}
    return "red" if "fail" in seen else "green" if seen == {"pass"} else "yellow" if seen else ""


def _gist(message: str) -> str:
    """What follows a semicolon is particular to one result."""
    return _first_line(message).partition("; ")[0][:200]


def _first_line(message: str) -> str:
    return message.partition("\n")[0]
