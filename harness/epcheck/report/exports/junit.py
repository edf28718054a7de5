"""Renders a run as JUnit XML. Only a pass is a passed test, and any cause of a red run is red."""

import html
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from epcheck.lines import first_line, joined
from epcheck.records.changes import TITLES
from epcheck.records.results import Result, Results
from epcheck.report import changes_view
from epcheck.report.exports import status_word, visible
from epcheck.results import status

_MAX_TEXT_LENGTH = 20_000
_MAX_MESSAGE_LENGTH = 500
_DRY_NOTE = "On the dry driver: no output is checked or timed."


class _JunitCase(NamedTuple):
    """One `<testcase>` element."""

    group: str
    name: str
    outcome: str = ""
    """`failure`, `error` or `skipped`, and empty for a pass."""
    kind: str = ""
    text: str = ""


def render(run: Results) -> str:
    suites: dict[str, list[_JunitCase]] = defaultdict(list)
    for result in run.results:
        target = result.target or "no provider"
        if result.dry:
            target += " [dry]"
        suites[target].append(_result_case(result, target))
    suites["the run"] = list(_run_cases(run))
    every = [case for cases in suites.values() for case in cases]
    lines = [
        '<?xml version="1.0" encoding="utf-8"?>',
        f'<testsuites name="epcheck" {_totals(every)}>',
    ]
    for name, cases in suites.items():
        if cases:
            lines += [f' <testsuite name="{_attribute(name)}" {_totals(cases)}>']
            lines += [*map(_element, cases), " </testsuite>"]
    return "\n".join([*lines, "</testsuites>\n"])


def _result_case(result: Result, target: str) -> _JunitCase:
    group = f"{target}.{result.check}"
    if result.status == "pass":
        return _JunitCase(group, result.case)
    details = {"blame": result.blame, "baseline": result.baseline, "repeat": result.repeat}
    lines = [result.message or status_word(result)]
    if result.dry:
        lines.append(_DRY_NOTE)
    for key, value in details.items():
        if value and f"\n{key}: " not in result.message:
            lines.append(f"{key}: {value}")
    if not result.newly_failed:
        word = status_word(result)
        return _JunitCase(group, result.case, "skipped", word, f"{word}: " + "\n".join(lines))
    lines += [f"| {line}" for line in (result.metrics.get("log_tail") or "").splitlines()]
    return _JunitCase(group, result.case, "failure", result.kind or "fail", "\n".join(lines))


def _run_cases(run: Results) -> Iterator[_JunitCase]:
    """A red test case for each cause of a red run that is not a failed result."""
    for name, info in status.unopened_required_targets(run).items():
        text = f"{name} can't be opened: {info.cause}\ncure: {info.cure}"
        yield _JunitCase("run", f"{name} opens", "error", "not opened", text)
    if not run.complete:
        text = f"the run is incomplete: {'; '.join(run.gaps) or 'it was cut short'}"
        yield _JunitCase("run", "the run is complete", "error", "incomplete", text)
    for gap in status.unproven(run):
        yield _JunitCase("run", gap.what, "error", "not checked", f"{gap}\n{gap.advice}")
    for result in status.internal_errors(run):
        name = f"{result.check} of {result.case} on {result.target}"
        yield _JunitCase(
            "run", name, "error", "internal error", str(result.metrics["internal_error"])
        )
    for change in status.other_changes(run):
        name = joined(changes_view.subject(change), change.label, separator=", ")
        text = changes_view.change_in_words(change)
        yield _JunitCase(f"changes.{TITLES[change.kind]}", name, "failure", change.kind, text)


def _element(case: _JunitCase) -> str:
    start = f'  <testcase classname="{_attribute(case.group)}" name="{_attribute(case.name)}"'
    if not case.outcome:
        return f"{start}/>"
    message = _attribute(first_line(case.text, _MAX_MESSAGE_LENGTH))
    text = case.text
    if len(text) > _MAX_TEXT_LENGTH:
        text = f"{text[:_MAX_TEXT_LENGTH]} [cut; see results.json]"
    inner = f'<{case.outcome} type="{case.kind}" message="{message}">{_text(text)}</{case.outcome}>'
    return f"{start}>{inner}</testcase>"


def _totals(cases: list[_JunitCase]) -> str:
    outcomes = [case.outcome for case in cases]
    failures, errors, skipped = map(outcomes.count, ("failure", "error", "skipped"))
    return f'tests="{len(cases)}" failures="{failures}" errors="{errors}" skipped="{skipped}"'


def _text(text: str) -> str:
    return html.escape(visible(text), quote=False)


def _attribute(text: str) -> str:
    return _text(text).replace('"', "&quot;").replace("\n", "&#10;").replace("\t", "&#9;")
