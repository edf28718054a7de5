"""Groups the failures that seem to have one cause."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from epcheck.records import symptoms
from epcheck.records.results import Result

_GENERATED = ("edge/", "onnx/")
_PATTERN = re.compile(r"/fusions/(\w+)-")
_LARGE_INTEGERS = re.compile(r"-(u?int(32|64))-limits$")
_WHERE = re.compile(r"^in (load|run \d+|teardown): |Non-zero status code returned.*?Message: ")
_PARTICULARS = re.compile(
    r"""\B'[^']*'|"[^"]*"|`[^`]*`|\[[^][]*]|\{[^{}]*}|\([^()]*\)|name: \S+|\S*(\d|_|\w:\w)\S*"""
)
_TELLING_WORDS = 8
_ADVICE = re.compile(r"\n(blame|cure|not saved): .*", re.DOTALL)
_LONGEST_TITLE = 160
_GRAVITY = ("crash", "timeout", "mismatch", "error")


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
        return [name for name, _ in Counter(map(_subject, self.results)).most_common()]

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
    for result in sorted(failures, key=_plainness):
        # ONNX Runtime's own faults are the same under every provider.
        whose = None if result.blame in ("runtime", "optimizer", "model") else result.target
        side = result.known and result.baseline, whose, result.blame, result.kind
        if shared := _shared_cause(result):
            groups[*side, shared].append(result)
            continue
        # A graph of several operators joins one of them that fails alone, and alike.
        symptom = result.metrics.get("symptom")
        suspects = (
            op
            for op in (() if result.metrics.get("subjects") else result.ops)
            for other in groups.get((*side, "", op), ())
            if other.metrics.get("symptom") == symptom
        )
        groups[*side, "", next(suspects, _subject(result))].append(result)
    return [Finding(_title(each), tuple(each)) for each in groups.values()]


def _shared_cause(result: Result) -> str | None:
    """What failures of any operator may have in common."""
    if result.known:
        return "known"
    if "pass" in result.metrics:
        return _pass(result)
    if result.kind in ("crash", "timeout"):
        return None
    if result.kind == "mismatch":
        return _trait(result)
    text = _PARTICULARS.sub("", _error(result))
    words = [word for word in text.split() if word.strip(".,:") not in (*result.ops, "")]
    # A provider's boilerplate comes first, and varies with the way that the error took.
    return " ".join(words[-_TELLING_WORDS:]) or None


def _trait(result: Result) -> str | None:
    """A mismatch's symptom, or what is new in the first of an edge case's runs that is wrong."""
    symptom, later = result.metrics.get("symptom"), result.metrics.get("step")
    if later == 1 and result.case.endswith("-overridden"):
        return "wrong once an initializer is overridden"
    if symptom in symptoms.OF_A_TYPE:
        return str(symptom)
    large = _LARGE_INTEGERS.search(result.case)
    return f"wrong on large {large[1]} values" if large and later else None


def _title(results: Sequence[Result]) -> str:
    first = results[0]
    if first.known and first.baseline:
        text = first.baseline
    elif "pass" in first.metrics:
        text = f"the optimizer's {_pass(first)}"
    elif first.kind == "mismatch":
        seen = Counter(_trait(r) or r.metrics.get("symptom", symptoms.VALUES) for r in results)
        text = "; ".join(symptom for symptom, _ in seen.most_common())
    else:
        text = _error(first)
    text = " ".join(text.split())
    # A provider's boilerplate comes first, and the cause last.
    return text if len(text) <= _LONGEST_TITLE else f"...{text[3 - _LONGEST_TITLE :]}"


def _pass(result: Result) -> str:
    return " and ".join(result.metrics.get("rules") or [result.metrics["pass"]])


def _error(result: Result) -> str:
    return _WHERE.sub("", _ADVICE.sub("", result.message))


def _subject(result: Result) -> str:
    if pattern := _PATTERN.search(result.case):
        return pattern[1]
    return "+".join(result.metrics.get("subjects") or sorted(result.ops)) or result.case


def _is_generated(result: Result) -> bool:
    return result.case.startswith(_GENERATED) and not result.metrics.get("bad_input")


def _plainness(result: Result) -> tuple[object, ...]:
    """What an earlier case has left in the worker won't be there when this one is repeated."""
    dependent = result.metrics.get("needs") == "earlier_case"
    self_contained = result.case.endswith("-twins")
    return dependent, len(result.ops), not self_contained, "float32" not in result.case, result.key


def _importance(finding: Finding) -> tuple[object, ...]:
    """The provider's own faults first, and of those the gravest."""
    example = finding.example
    gravity = _GRAVITY.index(example.kind) if example.kind in _GRAVITY else len(_GRAVITY)
    others = example.blame in ("runtime", "optimizer", "model")
    return example.known, others, gravity, -len(finding.results), example.key
