"""Whether two failures of one kind look alike."""

import re
from collections.abc import Sequence

from epcheck.records import symptoms
from epcheck.records.results import Result
from epcheck.results.findings import causes, conditions

_TELLING = (symptoms.NEGATED, symptoms.SCALED, symptoms.MOVED)


def sort_of(result: Result) -> str:
    """Memory that was never written may hold anything, so wrong numbers are all of one sort."""
    if result.kind != "mismatch":
        return str(result.metrics.get("phase"))
    return "form" if causes.is_of_form(result) else "values"


def sort_of_occasion(result: Result) -> tuple[str, str]:
    """Edge values find faults of every sort, so only those with one symptom go together."""
    if causes.has_an_empty_tensor(result):
        return causes.EMPTY, sort_of(result)
    telling = result.kind == "mismatch" and not causes.is_of_form(result)
    telling = telling and (causes.is_of_values(result) or causes.is_a_corner(result))
    return causes.occasion(result), causes.symptom(result) if telling else sort_of(result)


def is_like_ordinary(special: Result, ordinary: Sequence[Result]) -> bool:
    alike = [result for result in ordinary if sort_of(result) == sort_of(special)]
    return len(alike) > 1 or causes.symptom(special) in map(causes.symptom, alike)


def explains(first: Result, other: Result) -> bool:
    """Whether the failure of another operator or pattern has the cause of the first."""
    floats = {"float" in (conditions.type_of(each) or "") for each in (first, other)}
    if "optimizer" in (first.blame, other.blame) or len(floats) > 1:
        return False
    if sort_of(first) != sort_of(other):
        return False
    same_symptom = causes.symptom(first) == causes.symptom(other)
    if not causes.is_about_one_operator(other):
        return _is_part(first, other) and (same_symptom or causes.is_of_values(other))
    telling = bool(causes.occasion(other)) or causes.symptom(other) in _TELLING
    same_occasion = causes.occasion(first) == causes.occasion(other)
    return telling and same_symptom and same_occasion and _are_kin(first, other)


def _is_part(part: Result, whole: Result) -> bool:
    if causes.is_about_one_operator(part):
        return causes.subject(part) in whole.ops
    # Two patterns of the same arithmetic are easily wrong for different reasons.
    return part.kind != "mismatch" and set(part.ops) <= set(whole.ops)


def _are_kin(one: Result, other: Result) -> bool:
    """Operators that share a word, as ArgMax and ArgMin do, mostly share their code."""
    words = (set(re.findall("[A-Z][a-z]+", causes.subject(each))) for each in (one, other))
    return causes.is_about_one_operator(one) and bool(set.intersection(*words))
