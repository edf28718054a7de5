"""JUnit XML. Only a pass is a passed test, and whatever makes the run's exit status red is red."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from epcheck.records.changes import TITLES
from epcheck.records.results import Result, Results
from epcheck.report import changes_view
from epcheck.report.exports import status_word, visible
from epcheck.results import status

_LONGEST_TEXT = 20_000
_LONGEST_MESSAGE = 500
_DRY_NOTE = "On the dry driver: no numbers or times."


class _Case(NamedTuple):
    group: str
    name: str
    outcome: str = ""
    """`failure`, `error` or `skipped`, and empty for a pass."""
    kind: str = ""
    text: str = ""


def render(run: Results) -> str:
    suites: dict[str, list[_Case]] = defaultdict(list)
    for result in run.results:
        target = (result.target or "no provider") + " [dry]" * result.dry
        suites[target].append(_of_result(result, target))
    suites["the run"] = list(_of_run(run))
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


def _of_result(result: Result, target: str) -> _Case:
    group = f"{target}.{result.check}"
    if result.status == "pass":
        return _Case(group, result.case)
    details = {"blame": result.blame, "baseline": result.baseline, "repeat": result.repeat}
    lines = [result.message or status_word(result), *[_DRY_NOTE] * result.dry]
    lines += [f"{key}: {v}" for key, v in details.items() if v and f"\n{key}: " not in lines[0]]
    if not result.newly_failed:
        word = status_word(result)
        return _Case(group, result.case, "skipped", word, f"{word}: " + "\n".join(lines))
    lines += [f"| {line}" for line in str(result.metrics.get("log_tail") or "").splitlines()]
    return _Case(group, result.case, "failure", result.kind or "fail", "\n".join(lines))


def _of_run(run: Results) -> Iterator[_Case]:
    closed = {k: info for k, info in run.targets.items() if info.required and not info.available}
    for name, info in closed.items():
        text = f"{name} can't be opened: {info.cause}\ncure: {info.cure}"
        yield _Case("run", f"{name} opens", "error", "not opened", text)
    if not run.complete:
        text = f"the run is incomplete: {'; '.join(run.gaps) or 'it was cut short'}"
        yield _Case("run", "the run is complete", "error", "incomplete", text)
    for gap in status.unproven(run):
        yield _Case("run", gap.what, "error", "not checked", f"{gap}\n{gap.advice}")
    for result in status.internal_errors(run):
        name = f"{result.check} of {result.case} on {result.target}"
        yield _Case("run", name, "error", "internal error", str(result.metrics["internal_error"]))
    for change in status.other_changes(run):
        name = changes_view.subject(change) + f", {change.label}" * bool(change.label)
        text = f"{change.before} -> {change.after}" + f": {change.detail}" * bool(change.detail)
        yield _Case(f"changes.{TITLES[change.kind]}", name, "failure", change.kind, text)


def _element(case: _Case) -> str:
    start = f'  <testcase classname="{_attribute(case.group)}" name="{_attribute(case.name)}"'
    if not case.outcome:
        return f"{start}/>"
    message = _attribute(case.text.partition("\n")[0][:_LONGEST_MESSAGE])
    text = case.text[:_LONGEST_TEXT] + " [cut; see results.json]" * (len(case.text) > _LONGEST_TEXT)
    inner = f'<{case.outcome} type="{case.kind}" message="{message}">{_text(text)}</{case.outcome}>'
    return f"{start}>{inner}</testcase>"


def _totals(cases: list[_Case]) -> str:
    outcomes = [case.outcome for case in cases]
    failures, errors, skipped = map(outcomes.count, ("failure", "error", "skipped"))
    return f'tests="{len(cases)}" failures="{failures}" errors="{errors}" skipped="{skipped}"'


def _text(text: str) -> str:
    return visible(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _attribute(text: str) -> str:
    return _text(text).replace('"', "&quot;").replace("\n", "&#10;").replace("\t", "&#9;")
