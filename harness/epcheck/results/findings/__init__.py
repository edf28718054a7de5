"""Groups the failures that seem to have one cause into findings, titled and sorted by severity.

Failures of the generated suites are grouped by the rules in `grouping`. Any others are grouped only
if their messages are equal. A failure that `repeats` another under a second check joins that one.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from epcheck.baselines import error_texts
from epcheck.lines import first_line
from epcheck.records import symptoms
from epcheck.records.results import Result
from epcheck.results.findings import causes, digits, grouping, repeats
from epcheck.results.findings.conditions import PassingResults
from epcheck.results.findings.grouping import NOT_THE_PROVIDERS, Group
from epcheck.suites.scopes import suite_of

_MAX_TITLE_LENGTH, _LONG_NAME, _MAX_JOINED = 160, 16, 4
_FATAL = ("crash", "timeout")
_REFUSED, _RAISED, _SILENT, _SILENT_ON_ORDINARY_INPUTS = 1, 2, 4, 12
"""The weights by which findings are sorted. A wrong answer without an error weighs most."""
_CATEGORIES = {"crash": "crashes", "timeout": "hangs", "error": "other errors"}


@dataclass(frozen=True)
class Finding:
    """The failures that seem to have one cause."""

    title: str
    results: tuple[Result, ...]
    """The smallest case that fails by itself comes first."""

    @property
    def example(self) -> Result:
        return self.results[0]

    @property
    def checks(self) -> list[str]:
        """The checks that failed, the example's first."""
        return list(dict.fromkeys(result.check for result in self.results))

    @property
    def is_generated(self) -> bool:
        """True if the failures are of a generated suite's cases, or have joined such ones."""
        return any(map(_is_generated, self.results))

    @property
    def subjects(self) -> list[str]:
        """The operators or patterns that the cases are about, the commonest first."""
        return [name for name, _ in Counter(map(_short_subject, self.results)).most_common()]

    @property
    def category(self) -> str:
        """A broad heading that the finding shares with others, as in `crashes on cuda`."""
        example = self.example
        if example.blame in NOT_THE_PROVIDERS:
            return f"faults of the {example.blame}"
        what = _CATEGORIES.get(example.kind or "", "broken expectations")
        if error_texts.is_refusal(example):
            what = "nodes taken and then refused"
        elif example.kind == "mismatch":
            what = "wrong shapes" if causes.has_wrong_form(example) else "wrong values"
        return f"{what} on {example.target}"

    def about(self, most: int) -> str:
        """Names at most `most` subjects, and fewer if their names are long."""
        subjects = self.subjects
        lengths = itertools.accumulate(map(len, subjects[:most]))
        named = max(1, sum(length <= most * _LONG_NAME for length in lengths))
        text = ", ".join(subjects[:named])
        return f"{text} and {len(subjects) - named:,} more" if len(subjects) > named else text

    def as_data(self) -> dict[str, Any]:
        """The finding as results.json has it."""
        example = self.example
        return {
            "title": self.title,
            "kind": example.kind,
            "blame": example.blame,
            "known": example.known,
            "ort_fault": example.ort_fault,
            "targets": sorted({result.target for result in self.results if result.target}),
            "checks": self.checks,
            "subjects": self.subjects,
            "cases": list(dict.fromkeys(result.case for result in self.results)),
            "repeat": example.repeat,
        }


def group(results: Iterable[Result]) -> list[Finding]:
    """Puts each failure in one finding. The passes serve as evidence of what works.

    The order of a suite's results makes no difference.
    """
    results = list(results)
    defects = {id(failures[0]): failures for failures in repeats.by_defect(results)}
    distinct = [result for result in results if result.status != "fail" or id(result) in defects]
    return [
        Finding(finding.title, tuple(r for first in finding.results for r in defects[id(first)]))
        for finding in _group_distinct(distinct)
    ]


def _group_distinct(results: Sequence[Result]) -> list[Finding]:
    """Groups failures of which none repeats another."""
    generated: list[Result] = []
    others: dict[tuple[object, ...], list[Result]] = defaultdict(list)
    failed_subjects = {causes.subject(r) for r in results if r.newly_failed and _is_generated(r)}
    for result in results:
        # A model of the core suite joins the generated cases of the operator that it is traced to.
        is_traced = result.newly_failed and "wrong_ops" in result.metrics
        if _is_generated(result) or (is_traced and causes.subject(result) in failed_subjects):
            generated.append(result)
        elif result.status == "fail":
            others[result.state, result.message].append(result)
    by_message = [Finding(_title_from_message(alike[0]), tuple(alike)) for alike in others.values()]
    failures = sorted((result for result in generated if result.status == "fail"), key=_simplicity)
    groups = grouping.by_cause(failures, PassingResults(generated))
    return by_message + sorted(map(_finding, groups), key=_importance)


def _finding(group: Group) -> Finding:
    """Titles a group. Among its smallest cases, the example is one that shows the cause itself."""
    results = sorted(group.results, key=_simplicity)
    what = " ".join((group.what or _common_symptom(results)).split())
    results.sort(key=lambda result: (_may_not_repeat(result), causes.symptom(result) != what))
    when = group.when or ("" if group.what else _common_special_inputs(results))
    if when and results[0].kind == "error":
        what, when = what.removesuffix("."), f"({when})"
    what = f"{group.where}: {what}" if group.where else what
    room = max(_MAX_TITLE_LENGTH - len(when), _MAX_TITLE_LENGTH // 2)
    results.sort(key=lambda result: (_whose(result), _size(result)))
    return Finding(f"{_shortened(what, room)} {when}".strip(), tuple(results))


def _title_from_message(result: Result) -> str:
    return _shortened(digits.rounded(first_line(result.message)), _MAX_TITLE_LENGTH)


def _shortened(text: str, room: int) -> str:
    """Cuts the middle out of a long text, since an error's cause is at its end."""
    return text if len(text) <= room else f"{text[: room // 2 - 3]}...{text[-(room // 2) :]}"


def _common_symptom(results: Sequence[Result]) -> str:
    """What went wrong: the first result's error, or the symptom of most of the mismatches."""
    if results[0].kind != "mismatch":
        cause = error_texts.cause_of(results[0])
        at_load = all(result.metrics.get("phase") == "load" for result in results)
        return f"{cause} at load" if results[0].kind in _FATAL and at_load else cause
    wrong_forms = sum(map(causes.has_wrong_form, results))
    [(commonest, count)] = Counter(map(causes.symptom, results)).most_common(1)
    if 0 < wrong_forms < len(results):
        return "wrong shape or values"
    if 2 * count > len(results):
        return commonest
    return "wrong shape" if wrong_forms else symptoms.VALUES


def _common_special_inputs(results: Sequence[Result]) -> str:
    """What is special about the inputs of the failures. Empty if any had ordinary ones."""
    phrases = set(map(causes.special_inputs, results))
    if any(map(causes.is_a_corner, results)) and (len(phrases) > 1 or results[0].kind == "error"):
        return ""  # the corners' names would add little to the title
    if len(phrases) > 1:
        phrases.discard(causes.EXTREME)  # extreme values are a mix of the other special values
    return "" if "" in phrases else " and ".join(sorted(phrases))


def _short_subject(result: Result) -> str:
    """A result's subject, or its case's name if the subject joins many operators."""
    subject = causes.subject(result)
    if causes.is_a_whole_random_graph(result):
        return result.case
    return subject if subject.count("+") < _MAX_JOINED else result.case.rpartition("/")[2]


def _is_generated(result: Result) -> bool:
    return bool(suite_of(result.case)) and not result.metrics.get("bad_input")


def _may_not_repeat(result: Result) -> bool:
    """True if a failure's blame is unknown, or it shows only after an earlier case."""
    return result.metrics.get("needs") == "earlier_case" or result.blame == "unknown"


def _simplicity(result: Result) -> tuple[object, ...]:
    """A sort key that puts first the failure that is easiest to reproduce and understand."""
    self_contained = result.case.endswith("-twins")
    other_type = "float32" not in result.case
    return _whose(result), len(result.ops), not self_contained, other_type, result.key


def _whose(result: Result) -> tuple[bool, bool]:
    """A sort key that puts first the failures that repeat, and of those the provider's."""
    return _may_not_repeat(result), result.blame in NOT_THE_PROVIDERS


def _size(result: Result) -> tuple[float, float]:
    """The nodes and the elements of a failed case. Older results don't have them."""
    if not (nodes := result.metrics.get("node_count")):
        return math.inf, math.inf
    return nodes, result.metrics.get("element_count") or 0


def _importance(finding: Finding) -> tuple[object, ...]:
    """A sort key: new findings first, then the provider's own, the fatal, and the heaviest."""
    example = finding.example
    others = example.blame in NOT_THE_PROVIDERS
    weight = sum({result.case: _weight(result) for result in finding.results}.values())
    excuse = example.ort_fault, example.known
    return excuse, others, example.kind not in _FATAL, -weight, example.key


def _weight(result: Result) -> int:
    if result.kind != "mismatch":
        return _REFUSED if error_texts.is_refusal(result) else _RAISED
    return _SILENT_ON_ORDINARY_INPUTS if causes.is_ordinary(result) else _SILENT
