"""Renders the new failures and ONNX Runtime's own for the terminal, grouped into findings."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from epcheck.lines import ORT_FAULTS, ORT_FAULTS_MEANING, Line, Style, counted
from epcheck.records.results import Result
from epcheck.report.result_view import details_of, name_results
from epcheck.results.findings import Finding, conditions
from epcheck.results.findings.grouping import NOT_THE_PROVIDERS

_MAX_FAILURES, _MAX_EXPLAINED = 30, 3
_MAX_IN_FULL, _MAX_SUBJECTS, _LAST_LOG_LINES = 10, 6, 2
_MAX_PER_CATEGORY, _MAX_SUBJECTS_IN_BRIEF = 8, 2
_WIDTH, _NARROW_WIDTH, _NO_BREAK = 116, 78, "\N{NO-BREAK SPACE}"


def summary(grouped: Sequence[Finding], verbose: bool) -> Iterator[Line]:
    """The user's own failures, then the generated suites' findings, the later ones in brief."""
    unexpected = [finding for finding in grouped if finding.example.newly_failed]
    generated = [finding for finding in unexpected if finding.is_generated]
    others = [finding for finding in unexpected if not finding.is_generated]
    for finding in others[:_MAX_FAILURES]:
        yield [(f"{_label(finding.example)} ", "red"), (name_results(finding.results), "bold")]
        yield from _failure(finding.results, verbose)
    if len(others) > _MAX_FAILURES:
        yield [(f"... and {len(others) - _MAX_FAILURES} more in results.json", "red")]
    rest = [] if verbose else generated[_MAX_IN_FULL:]
    for finding in generated[: len(generated) - len(rest)]:
        yield from _finding(finding, verbose, in_full=True)
    if len(rest) > _MAX_IN_FULL:
        yield from _by_category(rest)
    else:
        for finding in rest:
            yield from _finding(finding, verbose, in_full=False)
    count = sum(len(finding.results) for finding in generated)
    if count > len(generated) or rest:
        text = f"{count} failures are grouped into {counted(len(generated), 'finding')}"
        if rest:
            text += "; -v shows each in full, and results.json has their commands"
        yield [(text, "red")]


def ort_faults(grouped: Sequence[Finding], verbose: bool) -> Iterator[Line]:
    """ONNX Runtime's own faults: their subjects, or with `verbose` each finding in full."""
    faults = [finding for finding in grouped if finding.example.ort_fault]
    if not faults:
        return
    count = counted(sum(len(finding.results) for finding in faults), "failure")
    yield [(f"{ORT_FAULTS}: ", "yellow"), (count if verbose else f"{count}; -v shows them", "")]
    yield [(f"  {ORT_FAULTS_MEANING}", "")]
    if not verbose:
        yield from _subjects(faults, "", _NARROW_WIDTH)
        return
    for finding in faults:
        yield from _finding(finding, verbose, in_full=True)


def _finding(finding: Finding, verbose: bool, in_full: bool) -> Iterator[Line]:
    example = finding.example
    names = name_results(finding.results)
    about = ", ".join(finding.subjects) if verbose else finding.about(_MAX_SUBJECTS)
    style: Style = "yellow" if example.ort_fault else "red"
    yield [(f"{_label(example)} ", style), (f"{about}: {finding.title}", "bold")]
    if not in_full:
        yield [(f"  {names}; repeat: {example.repeat}", "")]
        return
    if len({result.case for result in finding.results}) > 2:
        is_measured = "node_count" in example.metrics
        names += f"; the smallest is {example.case}" if is_measured else f", such as {example.case}"
    yield [(f"  {names}", "")]
    yield from _failure([example], verbose, 0 if verbose else _LAST_LOG_LINES)


def _label(result: Result) -> str:
    if result.ort_fault:
        return f"ORT FAULT ({result.kind})"
    return "BAD INPUT" if result.metrics.get("bad_input") else f"FAIL ({result.kind})"


def _failure(group: Sequence[Result], verbose: bool, log_lines: int = 0) -> Iterator[Line]:
    """The message and commands of like failures. `log_lines` of 0 shows a log's whole tail."""
    first = group[0]
    details = first.message.splitlines()
    has_blame = any(line.startswith("blame: ") for line in details)
    knows_blame = first.blame is not None and first.blame != "unknown"
    if knows_blame and not has_blame and not first.metrics.get("bad_input"):
        details.append(f"blame: {first.blame}")
    if settings := conditions.of_wrong_output(first):
        details.insert(1, f"the node that computes it has {settings.replace('rank', 'input rank')}")
    if first.kind in ("crash", "timeout") and first.metrics.get("log_tail"):
        details += [f"| {line}" for line in first.metrics["log_tail"].splitlines()[-log_lines:]]
    if first.baseline:
        details.append(f"baseline: {first.baseline}")
    if first.repeat:
        details.append(f"repeat: {first.repeat}")
    details += [f"{k}: {first.metrics[k]}" for k in ("reduce", "saved") if k in first.metrics]
    for line in details:
        yield [(f"  {line}", "")]
    for result in group if verbose else group[:_MAX_EXPLAINED]:
        more = details_of(result, verbose)
        if more and len(group) > 1:
            yield [(f"  {name_results([result])}", "bold")]
        yield from more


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
            text = f"{about}: {finding.title}"
            yield [(f"  {text if len(text) <= _WIDTH else text[: _WIDTH - 3] + '...'}", "")]
        if group[titled:]:
            yield from _subjects(group[titled:], "also " if titled else "")


def _subjects(group: Sequence[Finding], lead: str, width: int = _WIDTH) -> Iterator[Line]:
    """Names the findings' subjects in wrapped lines, which never break inside an item."""
    cases: Counter[str] = Counter()
    for finding in group:
        cases[finding.about(1)] += len(finding.results)
    text = ", ".join(_with_count(*item).replace(" ", _NO_BREAK) for item in cases.items())
    for line in textwrap.wrap(lead + text, width, break_long_words=False, break_on_hyphens=False):
        yield [(f"  {line.replace(_NO_BREAK, ' ')}", "")]


def _with_count(name: str, cases: int) -> str:
    return f"{name} ({cases})" if cases > 1 else name
