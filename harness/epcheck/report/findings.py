"""Groups the failures that seem to have one cause."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from epcheck.records import symptoms
from epcheck.records.results import Result
from epcheck.report import causes

_GENERATED = ("edge/", "onnx/")
_PATTERN = re.compile(r"/fusions/(\w+)-")
_LONGEST_TITLE, _MOST_JOINED = 160, 4
_FATAL = ("crash", "timeout")
NOT_THE_PROVIDERS = ("runtime", "optimizer", "model")
_SILENT = 2
"""A wrong answer counts for this many errors, which at least show."""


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
    """Each failure is in one finding. The order of a suite's results makes no difference."""
    failures = [result for result in results if result.status == "fail"]
    others: dict[tuple[object, ...], list[Result]] = defaultdict(list)
    for result in (result for result in failures if not _is_generated(result)):
        others[result.known, result.message].append(result)
    found = [
        Finding(each[0].message.partition("\n")[0][:_LONGEST_TITLE], tuple(each))
        for each in others.values()
    ]
    return found + sorted(_by_cause(list(filter(_is_generated, failures))), key=_importance)


def _by_cause(failures: Sequence[Result]) -> list[Finding]:
    groups: dict[tuple[object, ...], list[Result]] = defaultdict(list)
    shared = {result.key: _shared_cause(result) for result in failures}
    ordinary = {
        (*_side(result), op)
        for result in failures
        if not (shared[result.key] or causes.likely_trait(result))
        for op in result.metrics.get("subjects") or result.ops
    }
    for result in sorted(failures, key=_plainness):
        side, cause = _side(result), shared[result.key]
        if not cause and (*side, _subject(result)) not in ordinary:
            cause = causes.likely_trait(result)
        if cause:
            groups[*side, cause].append(result)
            continue
        # A graph of several operators joins one of them that fails alone, and alike.
        symptom = result.metrics.get("symptom")
        side = *side, symptom == symptoms.FORM
        suspects = (
            op
            for op in (() if result.metrics.get("subjects") else result.ops)
            for other in groups.get((*side, op, ""), ())
            if other.metrics.get("symptom") == symptom
        )
        groups[*side, next(suspects, _subject(result)), ""].append(result)
    return [_finding(each, str(key[-1])) for key, each in groups.items()]


def _finding(results: list[Result], cause: str) -> Finding:
    """An example that shows the cause itself is better than one that is thought to have it."""
    results.sort(key=lambda result: result.metrics.get("symptom") != cause)
    return Finding(_title(results, cause), tuple(results))


def _side(result: Result) -> tuple[object, ...]:
    """ONNX Runtime's own faults are the same under every provider."""
    whose = (result.blame,) if result.blame in NOT_THE_PROVIDERS else result.target
    return result.known and result.baseline, whose, result.kind


def _shared_cause(result: Result) -> str | None:
    """What failures of any operator may have in common."""
    if result.known:
        return result.baseline or "known"
    if "pass" in result.metrics and result.blame != "provider":
        rules = result.metrics.get("rules") or [result.metrics["pass"]]
        return f"the optimizer's {' and '.join(rules)}"
    if result.kind in _FATAL:
        return None
    return causes.sure_trait(result) if result.kind == "mismatch" else causes.error_gist(result)


def _title(results: Sequence[Result], cause: str) -> str:
    first = results[0]
    if cause and cause != causes.error_gist(first):
        text = cause
    elif first.kind == "mismatch":
        seen = Counter(result.metrics.get("symptom") or symptoms.VALUES for result in results)
        text = "; ".join(symptom for symptom, _ in seen.most_common())
    else:
        text = causes.error_text(first)
    text = " ".join(text.split())
    # A provider's boilerplate comes first, and the cause last.
    return text if len(text) <= _LONGEST_TITLE else f"...{text[3 - _LONGEST_TITLE :]}"


def _subject(result: Result) -> str:
    if pattern := _PATTERN.search(result.case):
        return pattern[1]
    return "+".join(result.metrics.get("subjects") or sorted(result.ops)) or result.case


def _short_subject(result: Result) -> str:
    subject = _subject(result)
    return subject if subject.count("+") < _MOST_JOINED else result.case.rpartition("/")[2]


def _is_generated(result: Result) -> bool:
    return result.case.startswith(_GENERATED) and not result.metrics.get("bad_input")


def _plainness(result: Result) -> tuple[object, ...]:
    """What an earlier case has left in the worker won't be there when this one is repeated."""
    dependent = result.metrics.get("needs") == "earlier_case"
    self_contained = result.case.endswith("-twins")
    doubtful = dependent or result.blame == "unknown"
    return doubtful, len(result.ops), not self_contained, "float32" not in result.case, result.key


def _importance(finding: Finding) -> tuple[object, ...]:
    """The provider's own faults first, and of those the fatal ones, then the widest."""
    example = finding.example
    weight = len(finding.results) * (_SILENT if example.kind == "mismatch" else 1)
    others = example.blame in NOT_THE_PROVIDERS
    return example.known, others, example.kind not in _FATAL, -weight, example.key
