"""Decides whether two failures of a generated suite look alike enough to be in one finding.

A case's *subject* is the operator or the fusion pattern that it tests. Its inputs are *ordinary*,
or *special*: empty, extreme, NaN and so on. A mismatch's *symptom* says how its output is wrong.
`causes` reads all three from a result.
"""

import re
from collections.abc import Sequence

from epcheck.records import symptoms
from epcheck.records.results import Result
from epcheck.results.findings import causes, conditions

_RARE_SYMPTOMS = (symptoms.NEGATED, symptoms.SCALED, symptoms.MOVED)
"""Two operators are unlikely to share one of these symptoms by chance."""


def failure_class(result: Result) -> str:
    """For a mismatch, "form" (a wrong shape or type) or "values". For another failure, its phase.

    Wrong values are not divided by symptom, because one unwritten output can show any symptom.
    """
    if result.kind != "mismatch":
        return str(result.metrics.get("phase"))
    return "form" if causes.has_wrong_form(result) else "values"


def special_input_key(result: Result) -> tuple[str, str]:
    """The key by which failures on special inputs are grouped: the inputs, and how they fail.

    Special values and corner cases expose many unrelated faults, so their wrong values are grouped
    by symptom. All other failures are grouped by their class.
    """
    if causes.has_an_empty_tensor(result):
        return causes.EMPTY, failure_class(result)
    inputs = causes.special_inputs(result)
    has_wrong_values = result.kind == "mismatch" and not causes.has_wrong_form(result)
    if has_wrong_values and (causes.has_special_values(result) or causes.is_a_corner(result)):
        return inputs, causes.symptom(result)
    return inputs, failure_class(result)


def is_like_ordinary(special: Result, ordinary: Sequence[Result]) -> bool:
    """True if a failure on special inputs resembles its operator's `ordinary` failures.

    That takes two ordinary failures of its class, or one that also has its symptom.
    """
    alike = [result for result in ordinary if failure_class(result) == failure_class(special)]
    return len(alike) > 1 or causes.symptom(special) in map(causes.symptom, alike)


def share_a_cause(first: Result, other: Result) -> bool:
    """True if `other`, a failure with another subject, seems to have the same cause as `first`.

    Both must be of one class, and both on floats or neither. Neither may be the optimizer's. Then:

    - A pattern must contain `first`'s operators, and have its symptom or fail on special values.
    - A single operator must be related to `first`'s, and have its symptom on like inputs. On
      ordinary inputs, that symptom must be a rare one.
    """
    if "optimizer" in (first.blame, other.blame):
        return False
    if failure_class(first) != failure_class(other) or _is_on_floats(first) != _is_on_floats(other):
        return False
    same_symptom = causes.symptom(first) == causes.symptom(other)
    if not causes.is_about_one_operator(other):
        return _is_part(first, other) and (same_symptom or causes.has_special_values(other))
    if not causes.special_inputs(other) and causes.symptom(other) not in _RARE_SYMPTOMS:
        return False
    same_inputs = causes.special_inputs(first) == causes.special_inputs(other)
    return same_symptom and same_inputs and _are_related_operators(first, other)


def _is_on_floats(result: Result) -> bool:
    return "float" in (conditions.type_of(result) or "")


def _is_part(part: Result, whole: Result) -> bool:
    """True if the operators of the case `part` all occur in the case `whole`.

    A pattern's mismatch never counts: two like patterns are often wrong for different reasons.
    """
    if causes.is_about_one_operator(part):
        return causes.subject(part).rpartition(".")[2] in causes.needed_operators(whole)
    return part.kind != "mismatch" and causes.needed_operators(part) <= causes.needed_operators(
        whole
    )


def _are_related_operators(one: Result, other: Result) -> bool:
    """True if the operators' names share a word, as ArgMax and ArgMin do.

    Providers often implement such operators with the same code.
    """
    words = (set(re.findall("[A-Z][a-z]+", causes.subject(result))) for result in (one, other))
    return causes.is_about_one_operator(one) and bool(set.intersection(*words))
