"""Groups the failures that seem to have one cause, names them, and puts the gravest first."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from epcheck.baselines import error_texts
from epcheck.records import symptoms
from epcheck.records.results import Result
from epcheck.results.findings import causes, grouping
from epcheck.results.findings.conditions import PassingResults
from epcheck.results.findings.grouping import NOT_THE_PROVIDERS, Group
from epcheck.suites.scopes import suite_of

_LONGEST_TITLE, _LONG_NAME, _MOST_JOINED = 160, 16, 4
_FATAL = ("crash", "timeout")
_REFUSED, _RAISED, _SILENT, _SILENT_ON_ORDINARY_INPUTS = 1, 2, 4, 12
"""What a failure weighs. An error at least shows, and a refusal even says why."""


@dataclass(frozen=True)
class Finding:
    title: str
    results: tuple[Result, ...]
    """The plainest first."""

    @property
    def example(self) -> Result:
        return self.results[0]

    @property
    def is_generated(self) -> bool:
        return _is_generated(self.example)

    @property
    def subjects(self) -> list[str]:
        """The operators or patterns, the commonest first."""
        return [name for name, _ in Counter(map(_short_subject, self.results)).most_common()]

    def about(self, most: int) -> str:
        """Fewer of the subjects are named if their names are long."""
        subjects = self.subjects
        lengths = itertools.accumulate(map(len, subjects[:most]))
        named = max(1, sum(length <= most * _LONG_NAME for length in lengths))
        more = len(subjects) - named
        return ", ".join(subjects[:named]) + f" and {more:,} more" * bool(more)

    def as_data(self) -> dict[str, Any]:
        example = self.example
        return {
            "title": self.title,
            "kind": example.kind,
            "blame": example.blame,
            "known": example.known,
            "targets": sorted({result.target for result in self.results if result.target}),
            "subjects": self.subjects,
            "cases": list(dict.fromkeys(result.case for result in self.results)),
            "repeat": example.repeat,
        }


def group(results: Iterable[Result]) -> list[Finding]:
    """Each failure is in one finding, and the passes are evidence.

    The order of a suite's results makes no difference.
    """
    generated: list[Result] = []
    others: dict[tuple[object, ...], list[Result]] = defaultdict(list)
    for result in results:
        if _is_generated(result):
            generated.append(result)
        elif result.status == "fail":
            others[result.known, result.message].append(result)
    found = [
        Finding(each[0].message.partition("\n")[0][:_LONGEST_TITLE], tuple(each))
        for each in others.values()
    ]
    failures = sorted((result for result in generated if result.status == "fail"), key=_plainness)
    groups = grouping.by_cause(failures, PassingResults(generated))
    return found + sorted(map(_finding, groups), key=_importance)


def unexpected(results: Iterable[Result]) -> list[Finding]:
    return [finding for finding in group(results) if not finding.example.known]


def _finding(group: Group) -> Finding:
    """An example that shows the cause itself is better than one that is thought to have it."""
    results = sorted(group.results, key=_plainness)
    what = " ".join((group.what or _what(results)).split())
    results.sort(key=lambda result: (_is_doubtful(result), causes.symptom(result) != what))
    when = group.when or ("" if group.what else _common_occasion(results))
    if when and results[0].kind == "error":
        what, when = what.removesuffix("."), f"({when})"
    what = f"{group.where}: {what}" if group.where else what
    room = max(_LONGEST_TITLE - len(when), _LONGEST_TITLE // 2)
    if len(what) > room:  # a long error lists a node's operands in its middle
        what = f"{what[: room // 2 - 3]}...{what[-(room // 2) :]}"
    return Finding(f"{what} {when}".strip(), tuple(results))


def _what(results: Sequence[Result]) -> str:
    if results[0].kind != "mismatch":
        at_load = {result.metrics.get("phase") for result in results} == {"load"}
        fatal = results[0].kind in _FATAL
        return error_texts.telling(results[0]) + " at load" * (fatal and at_load)
    of_form = set(map(causes.is_of_form, results))
    [(commonest, count)] = Counter(map(causes.symptom, results)).most_common(1)
    if len(of_form) == 1 and 2 * count > len(results):
        return commonest
    if True in of_form:
        return "wrong shape" + " or values" * (False in of_form)
    return symptoms.VALUES


def _common_occasion(results: Sequence[Result]) -> str:
    occasions = set(map(causes.occasion, results))
    if any(map(causes.is_a_corner, results)) and (len(occasions) > 1 or results[0].kind == "error"):
        return ""  # a corner's name says less than an error does
    if len(occasions) > 1:
        occasions.discard(causes.EXTREME)  # a selection of the others
    return "" if "" in occasions else " and ".join(sorted(occasions))


def _short_subject(result: Result) -> str:
    subject = causes.subject(result)
    return subject if subject.count("+") < _MOST_JOINED else result.case.rpartition("/")[2]


def _is_generated(result: Result) -> bool:
    return bool(suite_of(result.case)) and not result.metrics.get("bad_input")


def _is_doubtful(result: Result) -> bool:
    """What an earlier case has left in the worker won't be there when this one is repeated."""
    return result.metrics.get("needs") == "earlier_case" or result.blame == "unknown"


def _plainness(result: Result) -> tuple[object, ...]:
    self_contained = result.case.endswith("-twins")
    whose = _is_doubtful(result), result.blame in NOT_THE_PROVIDERS
    return whose, len(result.ops), not self_contained, "float32" not in result.case, result.key


def _importance(finding: Finding) -> tuple[object, ...]:
    """The provider's own faults first, and of those the fatal ones, then the weightiest."""
    example = finding.example
    others = example.blame in NOT_THE_PROVIDERS
    weight = sum({result.case: _weight(result) for result in finding.results}.values())
    return example.known, others, example.kind not in _FATAL, -weight, example.key


def _weight(result: Result) -> int:
    if result.kind != "mismatch":
        return _REFUSED if error_texts.is_refusal(result) else _RAISED
    return _SILENT_ON_ORDINARY_INPUTS if causes.is_ordinary(result) else _SILENT
