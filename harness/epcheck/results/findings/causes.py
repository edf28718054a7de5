"""Reads clues to the cause from one failure of a generated case: its metrics and its case id.

An edge case's id ends in its element type and a label for its inputs, as in
`edge/values/Max-18-float32-ties`.
"""

import re

from epcheck.records import symptoms
from epcheck.records.results import Result

OVERRIDDEN = "once an initializer is overridden"
EMPTY, EXTREME = "on an empty tensor", "on extreme values"
PAST_53_BITS = "wrong on integers past 2^53"
INFERRED = {
    symptoms.THROUGH_FLOATS: "wrong on integers past 2^24",
    symptoms.CUT_TO_32_BITS: "wrong on integers past 2^31",
}
"""More cautious titles, for a symptom that was inferred and that no output has shown."""

_PATTERN = re.compile(r"/fusions/(\w+)-")
_EDGE = re.compile(r"^edge/.*-(?P<type>[a-z]+\d*)-(?P<label>[a-z]+)[\d.]*$")
_VARIANT_OF_A_PREDICTOR = re.compile(r"/ml/ai\.onnx\.ml\.(Tree|Linear|SVM).*-(?!plain$)[^-]+$")
# What each label says of a case's inputs.
_SPECIAL_IN_EVERY_RUN = {
    "empty": EMPTY,
    "nonfinite": "on NaN or infinite inputs",
    "large": "on large values",
    "ties": "on ties or zeros",
}
_SPECIAL_IN_LATER_RUNS = {
    **dict.fromkeys(("extreme", "crowded"), EXTREME),
    **dict.fromkeys(("weights", "first", "inputs"), _SPECIAL_IN_EVERY_RUN["ties"]),
    "resized": "once a session's inputs change",
    "overridden": OVERRIDDEN,
}


def subject(result: Result) -> str:
    """The operators that a failure was traced to, or else what the result's case is about."""
    return "+".join(result.metrics.get("wrong_ops") or ()) or _subject_of_case(result)


def is_traced_elsewhere(result: Result) -> bool:
    """True if a failure comes from a neighbour of the case's subject, or from a part of a graph."""
    return subject(result) != _subject_of_case(result)


def _subject_of_case(result: Result) -> str:
    """The operator or the fusion pattern that a result's case is about."""
    if pattern := _PATTERN.search(result.case):
        return pattern[1]
    return "+".join(result.metrics.get("subjects") or sorted(result.ops)) or result.case


def is_about_one_operator(result: Result) -> bool:
    name = subject(result)
    is_one_operator = "+" not in name and name.rpartition(".")[2] in result.ops
    return is_one_operator and not is_traced_elsewhere(result)


def is_a_whole_random_graph(result: Result) -> bool:
    """True for a random graph that was neither shrunk nor traced to a few operators."""
    is_narrowed = result.metrics.get("subjects") or result.metrics.get("wrong_ops")
    return result.case.startswith("random/") and not is_narrowed


def needed_operators(result: Result) -> set[str]:
    """The operator types of a case, or of its smallest graph if it was shrunk to a few."""
    subjects = result.metrics.get("subjects") if "smallest" in result.metrics else None
    return {name.rpartition(".")[2] for name in subjects or result.ops}


def symptom(result: Result) -> str:
    """Says how a mismatch's output is wrong, in more detail for a wrong type or shape."""
    recorded: str = result.metrics.get("symptom") or symptoms.VALUES
    if recorded != symptoms.FORM:
        return recorded
    if dtypes := result.metrics.get("dtypes"):
        return f"{dtypes[0]} for {dtypes[1]}"
    if not result.metrics.get("shapes"):
        return recorded
    got, expected = result.metrics["shapes"]
    if sorted(got) == sorted(expected):
        return "the axes are in the wrong order"
    if 0 in expected and 0 not in got:
        return "elements where there should be none"
    return "wrong shape" if len(got) == len(expected) else "wrong rank"


def has_wrong_form(result: Result) -> bool:
    """True if an output has the wrong shape or type."""
    return result.metrics.get("symptom") == symptoms.FORM


def operator_independent_cause(result: Result) -> str | None:
    """The cause that a mismatch shows by itself, whatever else is wrong with its operator."""
    if result.metrics.get("right_in_tf32"):
        return "right only to TF32's precision"
    if result.metrics.get("right_in_fp16"):
        return "right only to float16's precision"
    if symptom(result) in symptoms.OF_A_TYPE:
        return symptom(result)
    broadcasts = _type_and_label(result)[1] in ("widened", "stacked")
    if broadcasts and _PATTERN.search(result.case) and has_wrong_form(result):
        return "the axes that a broadcast adds are lost"
    return large_integer_cause(result) if result.metrics.get("step") else None


def large_integer_cause(result: Result) -> str | None:
    """The cause of a `limits` case's mismatch, going by the first of its runs that is wrong.

    Each run of such a case has larger integers than the one before.
    """
    dtype, label = _type_and_label(result)
    if label != "limits" or result.kind != "mismatch":
        return None
    by_run = {
        "32": (None, symptoms.THROUGH_FLOATS, f"wrong at the ends of {dtype}"),
        "64": (symptoms.THROUGH_FLOATS, symptoms.CUT_TO_32_BITS, PAST_53_BITS),
    }.get(dtype[-2:])
    return by_run[min(result.metrics.get("step") or 0, 2)] if by_run else None


def special_inputs(result: Result) -> str:
    """Says what is special about the inputs that a case failed on. Empty for ordinary ones."""
    dtype, label = _type_and_label(result)
    if result.case.startswith("state/") and result.metrics.get("step"):
        return _SPECIAL_IN_LATER_RUNS["resized"]
    if is_a_corner(result):
        return f"in the corner case {result.case.rpartition('-')[2]!r}"
    if label == "long":
        return f"on a long {dtype} axis"
    at_load = result.metrics.get("phase") == "load"
    whatever_the_values = at_load or result.kind == "error" or has_wrong_form(result)
    if whatever_the_values and label != "empty" and not result.metrics.get("step"):
        return ""
    if label == "extreme" and _PATTERN.search(result.case):
        return EXTREME
    if not result.metrics.get("step"):
        return _SPECIAL_IN_EVERY_RUN.get(label, "")
    if label == "limits":
        return f"on the whole range of {dtype}"
    return (_SPECIAL_IN_EVERY_RUN | _SPECIAL_IN_LATER_RUNS).get(label, "")


def has_an_empty_tensor(result: Result) -> bool:
    """True if the failure may come from an empty input.

    A `mixed` case has an empty tensor among others, and only a mismatch says which node failed.
    """
    label = _type_and_label(result)[1]
    return label == "empty" or (label == "mixed" and result.kind != "mismatch")


def is_a_corner(result: Result) -> bool:
    """True for a case whose label names the one unusual thing that it tests."""
    return "/corners/" in result.case or bool(_VARIANT_OF_A_PREDICTOR.search(result.case))


def is_ordinary(result: Result) -> bool:
    """True if the case failed on inputs with nothing special about them."""
    return not (special_inputs(result) or large_integer_cause(result))


def has_special_values(result: Result) -> bool:
    """True if the inputs are special by their values, and not by their shapes or by changing."""
    of_shapes = _type_and_label(result)[1] in ("empty", "long", "resized", "overridden")
    return bool(special_inputs(result)) and not (of_shapes or is_a_corner(result))


def _type_and_label(result: Result) -> tuple[str, str]:
    match = _EDGE.match(result.case)
    return (match["type"], match["label"]) if match else ("", "")
