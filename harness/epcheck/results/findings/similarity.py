"""Decides whether two failures of one kind look alike enough to be in one finding."""

import re
from collections.abc import Sequence

from epcheck.records import symptoms
from epcheck.records.results import Result
from epcheck.results.findings import causes, conditions

_DISTINCTIVE = (symptoms.NEGATED, symptoms.SCALED, symptoms.MOVED)


def failure_class(result: Result) -> str:
    """A failure's coarse class: "form" or "values" for a mismatch, or else its phase.

    Memory that was never written may hold anything, so all wrong numbers are of one class.
    """
    if result.kind != "mismatch":
        return str(result.metrics.get("phase"))
    return "form" if causes.has_wrong_form(result) else "values"


def special_input_key(result: Result) -> tuple[str, str]:
    """The key by which failures on special inputs are grouped: the inputs, and how they fail.

    Edge values find faults of every sort, so those go together only if they share a symptom.
    """
    if causes.has_an_empty_tensor(result):
        return causes.EMPTY, failure_class(result)
    distinctive = result.kind == "mismatch" and not causes.has_wrong_form(result)
    distinctive = distinctive and (causes.has_special_values(result) or causes.is_a_corner(result))
    return causes.special_inputs(result), causes.symptom(result) if distinctive else failure_class(
        result
    )


def is_like_ordinary(special: Result, ordinary: Sequence[Result]) -> bool:
    """True if a failure on special inputs resembles its operator's failures on ordinary ones."""
    alike = [result for result in ordinary if failure_class(result) == failure_class(special)]
    return len(alike) > 1 or causes.symptom(special) in map(causes.symptom, alike)


def explains(first: Result, other: Result) -> bool:
    """True if `other`, a failure of another operator or pattern, seems to have `first`'s cause."""
    floats = {"float" in (conditions.type_of(result) or "") for result in (first, other)}
    if "optimizer" in (first.blame, other.blame) or len(floats) > 1:
        return False
    if failure_class(first) != failure_class(other):
        return False
    same_symptom = causes.symptom(first) == causes.symptom(other)
    if not causes.is_about_one_operator(other):
        return _is_part(first, other) and (same_symptom or causes.has_special_values(other))
    distinctive = bool(causes.special_inputs(other)) or causes.symptom(other) in _DISTINCTIVE
    same_inputs = causes.special_inputs(first) == causes.special_inputs(other)
    return distinctive and same_symptom and same_inputs and _are_related_operators(first, other)


def _is_part(part: Result, whole: Result) -> bool:
    """True if the operators of the case `part` all occur in the case `whole`."""
    if causes.is_about_one_operator(part):
        return causes.subject(part) in whole.ops
    # Two patterns of the same arithmetic are easily wrong for different reasons.
    return part.kind != "mismatch" and set(part.ops) <= set(whole.ops)


def _are_related_operators(one: Result, other: Result) -> bool:
    """True if the operators share a word, as ArgMax and ArgMin do. Such mostly share code."""
    words = (set(re.findall("[A-Z][a-z]+", causes.subject(result))) for result in (one, other))
    return causes.is_about_one_operator(one) and bool(set.intersection(*words))
