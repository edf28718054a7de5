"""The failures that no baseline expects, as lines of text."""

from collections.abc import Iterator, Sequence

from epcheck.lines import Line
from epcheck.records.results import Result
from epcheck.report import findings_view
from epcheck.report.result_view import details_of, which
from epcheck.results import findings
from epcheck.results.findings import conditions

_MOST_FAILURES, _MOST_EXPLAINED = 30, 3
_MOST_IN_FULL, _MOST_SUBJECTS, _LAST_LOG_LINES = 10, 6, 2


def summary(results: Sequence[Result], verbose: bool) -> Iterator[Line]:
    found = findings.unexpected(results)
    generated = [finding for finding in found if finding.is_generated]
    others = [finding for finding in found if not finding.is_generated]
    for finding in others[:_MOST_FAILURES]:
        yield [(f"{_label(finding.example)} ", "red"), (which(finding.results), "bold")]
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
    example = finding.example
    about = ", ".join(finding.subjects) if verbose else finding.about(_MOST_SUBJECTS)
    heading = f"{about}: {finding.title}"
    yield [(f"{_label(example)} ", "red"), (heading, "bold")]
    if not in_full:
        yield [(f"  {which(finding.results)}; repeat: {example.repeat}", "")]
        return
    such_as = f", such as {example.case}" * (len({r.case for r in finding.results}) > 2)
    yield [(f"  {which(finding.results)}{such_as}", "")]
    yield from _failure([example], verbose, 0 if verbose else _LAST_LOG_LINES)


def _label(result: Result) -> str:
    return "BAD INPUT" if result.metrics.get("bad_input") else f"FAIL ({result.kind})"


def _failure(group: Sequence[Result], verbose: bool, log_lines: int = 0) -> Iterator[Line]:
    """With no `log_lines`, all of a log's tail is shown."""
    first = group[0]
    details = first.message.splitlines()
    explained = any(line.startswith("blame: ") for line in details)
    if not (explained or first.blame in (None, "unknown") or first.metrics.get("bad_input")):
        details.append(f"blame: {first.blame}")
    if settings := conditions.of_wrong_output(first):
        details.insert(1, f"its node: {settings}")
    if first.kind in ("crash", "timeout") and first.metrics.get("log_tail"):
        details += [f"| {line}" for line in first.metrics["log_tail"].splitlines()[-log_lines:]]
    details += [f"baseline: {first.baseline}"] if first.baseline else []
    details += [f"repeat: {first.repeat}"] if first.repeat else []
    details += [f"{k}: {first.metrics[k]}" for k in ("reduce", "saved") if k in first.metrics]
    for line in details:
        yield [(f"  {line}", "")]
    for result in group if verbose else group[:_MOST_EXPLAINED]:
        more = details_of(result, verbose)
        if more and len(group) > 1:
            yield [(f"  {which([result])}", "bold")]
        yield from more
