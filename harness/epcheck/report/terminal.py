"""A run as lines of text, for pytest's reporter and for the command alike."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from epcheck.records.results import CHECKS, STATUSES, Result, Results
from epcheck.records.targets import DRY_SUFFIX, TargetInfo
from epcheck.report import (
    builds_view,
    changes_view,
    copies_view,
    coverage_view,
    findings,
    findings_view,
    latency_view,
)
from epcheck.report.lines import DRY_MEANING, Line, Span, Style, printable, table, target_label
from epcheck.report.status import OK, cautions, conclude

_FEW_CASES = 3
_MOST_FAILURES, _MOST_REASONS = 30, 8
_MOST_IN_FULL, _MOST_SUBJECTS = 10, 6
_DETAILS: dict[str, Callable[[Result, bool], Iterable[Line]]] = {
    "memcpy": copies_view.details,
    "rebuilds": builds_view.details,
    "custom": builds_view.advice_of,
}
"""By check: what there is to say beyond a result's message, given the result and `verbose`."""


def summary(run: Results, verbose: bool = False) -> list[Line]:
    few = len({result.case for result in run.results}) <= _FEW_CASES
    status, sentence = conclude(run)
    sections: list[Iterable[Line]] = [
        _each_result(run) if verbose or few else _reasons(run.results),
        _explained(run, verbose) if verbose or few else _weak_passes(run.results),
        _known(run.results),
        _failures(run.results, verbose),
        builds_view.comparisons(run.results) if verbose or few else (),
        latency_view.summary(run.results, verbose),
        changes_view.of_run(run, verbose),
        _cautions(run),
        _matrix(run),
        coverage_view.summary(run) if verbose or not few else (),
        _targets(run.targets),
        [[(f"{sentence[0].upper()}{sentence[1:]}.", "green" if status == OK else "red")]],
    ]
    blank: Line = []
    lines = [line for section in map(list, sections) if section for line in (*section, blank)]
    return [[(printable(text), style) for text, style in line] for line in lines[:-1]]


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
    return CHECKS.index(check) if check in CHECKS else len(CHECKS), check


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


def details_of(result: Result, verbose: bool) -> list[Line]:
    view = _DETAILS.get(result.check)
    return [[("  ", ""), *line] for line in view(result, verbose)] if view else []


def _reasons(results: Sequence[Result]) -> Iterator[Line]:
    """Why results are neither passes nor failures, the telling reasons first."""
    groups = _grouped((r for r in results if r.status not in ("pass", "fail")), _gist)
    for group in sorted(groups, key=lambda g: (g[0].status == "not_run", -len(g)))[:_MOST_REASONS]:
        yield [
            (f"{_word(group[0])}: ", "yellow"),
            (f"{_which(group)}: {_gist(group[0].message)}", ""),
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
        yield [("proves little: ", "yellow"), (f"{_which(group)}: {text}", "")]
    if len(groups) > _MOST_REASONS:
        yield [(f"... and {len(groups) - _MOST_REASONS} more; -v lists every result", "")]


def _known(results: Sequence[Result]) -> Iterator[Line]:
    groups: dict[tuple[bool, str | None], list[Result]] = defaultdict(list)
    for result in results:
        if result.known or result.fixed:
            groups[result.fixed, result.baseline].append(result)
    for (fixed, reason), group in groups.items():
        label: Span = (
            ("fixed, drop its baseline entry: ", "green") if fixed else ("known: ", "yellow")
        )
        yield [label, (f"{_which(group)}: {' '.join((reason or '').split())}", "")]


def _failures(results: Sequence[Result], verbose: bool) -> Iterator[Line]:
    found = findings.group(result for result in results if result.newly_failed)
    generated = [finding for finding in found if finding.is_generated]
    others = [finding for finding in found if not finding.is_generated]
    for finding in others[:_MOST_FAILURES]:
        yield [(f"{_label(finding.example)} ", "red"), (_which(finding.results), "bold")]
        yield from _failure(finding.results, verbose)
    if len(others) > _MOST_FAILURES:
        yield [(f"... and {len(others) - _MOST_FAILURES} more in results.json", "red")]
    rest = [] if verbose else generated[_MOST_IN_FULL:]
    for finding in generated[: len(generated) - len(rest)]:
        yield from _finding(finding, verbose, in_full=True)
    if len(rest) > _MOST_IN_FULL:
        yield from findings_view.folded(rest)
    else:
        yield from (line for each in rest for line in _finding(each, verbose, in_full=False))
    if (count := sum(len(finding.results) for finding in generated)) > len(generated) or rest:
        text = f"{count} failures make {len(generated)} finding{'s' * (len(generated) > 1)}"
        more = "; -v shows each in full, and results.json has their commands" * bool(rest)
        yield [(text + more, "red")]


def _finding(finding: findings.Finding, verbose: bool, in_full: bool) -> Iterator[Line]:
    example, subjects = finding.example, finding.subjects
    named = subjects if verbose else subjects[:_MOST_SUBJECTS]
    about = ", ".join(named) + f" and {len(subjects) - len(named)} more" * (named != subjects)
    heading = f"{about}: {finding.title}"
    yield [(f"{_label(example)} ", "red"), (heading, "bold")]
    if not in_full:
        yield [(f"  {_which(finding.results)}; repeat: {example.repeat}", "")]
        return
    such_as = f", such as {example.case}" * (len({r.case for r in finding.results}) > 1)
    yield [(f"  {_which(finding.results)}{such_as}", "")]
    yield from _failure([example], verbose)


def _label(result: Result) -> str:
    return "BAD INPUT" if result.metrics.get("bad_input") else f"FAIL ({result.kind})"


def _failure(group: Sequence[Result], verbose: bool) -> Iterator[Line]:
    first = group[0]
    details = first.message.splitlines()
    explained = any(line.startswith("blame: ") for line in details)
    if not (explained or first.blame in (None, "unknown") or first.metrics.get("bad_input")):
        details.append(f"blame: {first.blame}")
    if first.kind in ("crash", "timeout") and first.metrics.get("log_tail"):
        details += [f"| {line}" for line in first.metrics["log_tail"].splitlines()]
    details += [f"baseline: {first.baseline}"] if first.baseline else []
    details += [f"repeat: {first.repeat}"] if first.repeat else []
    details += [f"{k}: {first.metrics[k]}" for k in ("reduce", "saved") if k in first.metrics]
    for line in details:
        yield [(f"  {line}", "")]
    for result in group if verbose else group[:_FEW_CASES]:
        more = details_of(result, verbose)
        if more and len(group) > 1:
            yield [(f"  {_which([result])}", "bold")]
        yield from more


def warnings_of(run: Results) -> list[str]:
    return [*cautions(run), *builds_view.cautions(run.results), *latency_view.cautions(run.results)]


def missed_targets(infos: dict[str, TargetInfo]) -> dict[str, TargetInfo]:
    """Those that the user wanted and that didn't open."""
    return {
        name: info
        for name, info in infos.items()
        if not info.available
        if info.required or (info.configured and name + DRY_SUFFIX not in infos)
    }


def _cautions(run: Results) -> Iterator[Line]:
    for text in warnings_of(run)[: 2 * _MOST_REASONS]:
        yield [("warning: ", "yellow"), (text, "")]


def _targets(infos: dict[str, TargetInfo]) -> Iterator[Line]:
    for warning in dict.fromkeys(w for info in infos.values() for w in info.warnings):
        yield [("warning: ", "yellow"), (warning, "")]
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


def _which(group: Sequence[Result]) -> str:
    cases = list(dict.fromkeys(result.case for result in group))
    checks = ", ".join(dict.fromkeys(result.check for result in group))
    targets = dict.fromkeys(_marked(r.target, r.dry) for r in group if r.target)
    which = ", ".join(cases) if len(cases) <= 2 else f"{len(cases)} cases"
    return f"{checks} of {which}" + (f" on {', '.join(targets)}" if targets else "")


def _marked(target: str, dry: bool) -> str:
    return f"{target} [dry]" if dry and not target.endswith(DRY_SUFFIX) else target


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
