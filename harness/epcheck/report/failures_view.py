"""Renders the new failures and ONNX Runtime's own for the terminal, grouped into findings."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from epcheck.checks.verdicts import SEEN_DRY
from epcheck.lines import (
    ORT_FAULTS,
    ORT_FAULTS_MEANING,
    Line,
    Style,
    counted,
    first_line,
    shortened,
    wrapped,
)
from epcheck.records.results import Result
from epcheck.report.result_view import name_results, shared_details
from epcheck.results.findings import Finding, conditions, digits
from epcheck.results.findings.grouping import NOT_THE_PROVIDERS

_MAX_FAILURES, _MAX_EXPLAINED = 30, 5
_MAX_IN_FULL, _MAX_SUBJECTS, _LAST_LOG_LINES = 10, 6, 3
_MAX_PER_CATEGORY, _MAX_SUBJECTS_IN_BRIEF = 8, 2
_WIDTH, _NO_BREAK = 78, "\N{NO-BREAK SPACE}"


def summary(grouped: Sequence[Finding], verbose: bool) -> Iterator[Line]:
    """The user's own failures, then the generated suites' findings, the later ones in brief."""
    unexpected = [finding for finding in grouped if finding.example.newly_failed]
    generated = [finding for finding in unexpected if finding.is_generated]
    others = [finding for finding in unexpected if not finding.is_generated]
    others = others if verbose else _across_targets(others)
    shown = len(others) + len(generated)
    most = None if verbose else _MAX_FAILURES
    rest = [] if verbose else generated[_MAX_IN_FULL:]
    blocks = [list(_users_finding(finding, verbose)) for finding in others[:most]]
    blocks.append(shortened(len(others), most))
    for finding in generated[: len(generated) - len(rest)]:
        blocks.append(list(_finding(finding, verbose, in_full=True)))
    if len(rest) > _MAX_IN_FULL:
        blocks.append(list(_by_category(rest)))
    else:
        blocks.append([line for each in rest for line in _finding(each, verbose, in_full=False)])
    count = sum(len(finding.results) for finding in unexpected)
    if count > shown or rest:
        text = f"{count:,} failures are grouped into {counted(shown, 'finding')}"
        blocks.append([[(f"{text}; -v shows each in full." if rest else f"{text}.", "")]])
    for number, block in enumerate(filter(None, blocks)):
        yield from [[], *block] if number else block


def ort_faults(grouped: Sequence[Finding], verbose: bool) -> Iterator[Line]:
    """ONNX Runtime's own faults: their subjects, or with `verbose` each finding in full."""
    faults = [finding for finding in grouped if finding.example.ort_fault]
    if not faults:
        return
    count = counted(sum(len(finding.results) for finding in faults), "failure")
    yield [(f"{ORT_FAULTS}: ", "yellow"), (count if verbose else f"{count}; -v shows them", "")]
    yield [(f"  {ORT_FAULTS_MEANING}", "")]
    if not verbose:
        yield from _subjects(faults, "")
        return
    for finding in faults:
        yield from _finding(finding, verbose, in_full=True)


def _across_targets(findings: Sequence[Finding]) -> list[Finding]:
    """Joins the findings in which the same cases fail alike on several targets."""
    alike: dict[object, list[Result]] = defaultdict(list)
    for finding in findings:
        example = finding.example
        symptom = first_line(digits.rounded(example.message)).removesuffix(SEEN_DRY)
        if example.blame in NOT_THE_PROVIDERS and "wrong_outputs" in example.metrics:
            # Each target rounds the wrong values in its own way.
            symptom = repr([example.metrics.get(name) for name in ("output", "step", "symptom")])
        cases = frozenset(result.case for result in finding.results)
        alike[cases, example.kind, example.blame, symptom] += finding.results
    return [Finding("", tuple(results)) for results in alike.values()]


def _users_finding(finding: Finding, verbose: bool) -> Iterator[Line]:
    """The failures of the user's models or tests that have one cause."""
    results = finding.results
    yield from wrapped([(f"{_label(finding.example)} ", "red"), (name_results(results), "bold")])
    if len(cases := list(dict.fromkeys(result.case for result in results))) > 2:
        most = None if verbose else _MAX_SUBJECTS
        for case in cases[:most]:
            yield [(f"  {case}", "")]
        yield from shortened(len(cases), most)
    yield from _failure(results, verbose)


def _finding(finding: Finding, verbose: bool, in_full: bool) -> Iterator[Line]:
    example = finding.example
    names = name_results(finding.results)
    about = ", ".join(finding.subjects) if verbose else finding.about(_MAX_SUBJECTS)
    style: Style = "yellow" if example.ort_fault else "red"
    yield from wrapped([(f"{_label(example)} ", style), (f"{about}: {finding.title}", "bold")])
    if not in_full:
        yield [(f"  {names}; repeat: {example.repeat}", "")]
        return
    if len({result.case for result in finding.results}) > 2:
        is_measured = "node_count" in example.metrics
        names += f"; the smallest is {example.case}" if is_measured else f", such as {example.case}"
    yield from wrapped([(f"  {names}", "")])
    yield from _failure([example], verbose)


def _label(result: Result) -> str:
    if result.ort_fault:
        return f"ORT FAULT ({result.kind})"
    return "BAD INPUT" if result.metrics.get("bad_input") else f"FAIL ({result.kind})"


def _failure(group: Sequence[Result], verbose: bool) -> Iterator[Line]:
    """The cause of like failures, then the commands."""
    first = group[0]
    details = (first.message if verbose else digits.rounded(first.message)).splitlines()
    has_blame = any(line.startswith("blame: ") for line in details)
    # A budget is always the model's to keep.
    knows_blame = first.blame not in (None, "unknown") and first.kind != "budget"
    if knows_blame and not has_blame and not first.metrics.get("bad_input"):
        details.append(f"blame: {first.blame}")
    if settings := conditions.of_wrong_output(first):
        details.insert(1, f"the node that computes it has {settings.replace('rank', 'input rank')}")
    if first.baseline:
        details.append(f"baseline: {first.baseline}")
    for text in details:
        line: Line = [(f"  {text}", "")]
        yield from [line] if text.startswith("cure: ") else wrapped(line)  # a cure has commands
    if first.kind in ("crash", "timeout") and first.metrics.get("log_tail"):
        log = first.metrics["log_tail"].splitlines()
        for text in log if verbose else log[-_LAST_LOG_LINES:]:
            yield [(f"  | {text}", "")]
    explained = group if verbose else group[:_MAX_EXPLAINED]
    for sharing, lines in shared_details(explained, verbose):
        if len(sharing) < len(group):
            yield [(f"  {name_results(sharing)}", "bold")]
        yield from lines
    yield from _commands(group, verbose)


def _commands(group: Sequence[Result], verbose: bool) -> Iterator[Line]:
    """What repeats and reduces the failures. These lines are for pasting, and never wrapped."""
    commands = [("repeat", result.repeat) for result in (group if verbose else group[:1])]
    commands += [(name, group[0].metrics.get(name)) for name in ("reduce", "saved")]
    for name, command in commands:
        if command:
            yield [(f"  {name}: {command}", "")]


def _by_category(many: Sequence[Finding]) -> Iterator[Line]:
    """Lists findings that are too many to read in full: a line each, then only their subjects."""
    categories: dict[str, list[Finding]] = defaultdict(list)
    for finding in many:
        categories[finding.category].append(finding)
    for category, group in categories.items():
        yield [("FAIL ", "red"), (f"{category}: {counted(len(group), 'more finding')}", "bold")]
        titled = 0 if group[0].example.blame in NOT_THE_PROVIDERS else _MAX_PER_CATEGORY
        for finding in group[:titled]:
            about = _with_count(finding.about(_MAX_SUBJECTS_IN_BRIEF), len(finding.results))
            yield from wrapped([(f"  {about}: {finding.title}", "")])
        if group[titled:]:
            yield from _subjects(group[titled:], "also " if titled else "")


def _subjects(group: Sequence[Finding], lead: str) -> Iterator[Line]:
    """Names the findings' subjects in wrapped lines, which never break inside an item."""
    cases: Counter[str] = Counter()
    for finding in group:
        cases[finding.about(1)] += len(finding.results)
    text = ", ".join(_with_count(*item).replace(" ", _NO_BREAK) for item in cases.items())
    for line in textwrap.wrap(lead + text, _WIDTH, break_long_words=False, break_on_hyphens=False):
        yield [(f"  {line.replace(_NO_BREAK, ' ')}", "")]


def _with_count(name: str, cases: int) -> str:
    return f"{name} ({cases})" if cases > 1 else name
