"""What one failure of a generated case shows of its cause."""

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
"""What can be said of a cause that no output has shown itself."""

_PATTERN = re.compile(r"/fusions/(\w+)-")
_EDGE = re.compile(r"^edge/.*-(?P<type>[a-z]+\d*)-(?P<label>[a-z]+)[\d.]*$")
_SHAPES = re.compile(r": shape \[([\d, ]*)], wanted \[([\d, ]*)]")
_TYPES = re.compile(r": type (\w+), wanted (\w+)")
_IN_HALVES = "\ncure: it is right to float16's precision"
_FROM_THE_FIRST_RUN = {
    "empty": EMPTY,
    "nonfinite": "on NaN or infinite inputs",
    "large": "on large values",
    "ties": "on ties or zeros",
}
_FROM_THE_SECOND_RUN = {
    **dict.fromkeys(("extreme", "crowded"), EXTREME),
    **dict.fromkeys(("weights", "first", "inputs"), _FROM_THE_FIRST_RUN["ties"]),
    "resized": "once a session's inputs change",
    "overridden": OVERRIDDEN,
}


def subject(result: Result) -> str:
    """The operator or the pattern that its case is about."""
    if pattern := _PATTERN.search(result.case):
        return pattern[1]
    return "+".join(result.metrics.get("subjects") or sorted(result.ops)) or result.case


def is_about_one_operator(result: Result) -> bool:
    return subject(result) in result.ops


def symptom(result: Result) -> str:
    """Of a mismatch."""
    recorded = str(result.metrics.get("symptom") or symptoms.VALUES)
    if recorded != symptoms.FORM:
        return recorded
    if types := _TYPES.search(result.message):
        return f"{types[1]} for {types[2]}"
    if not (shapes := _SHAPES.search(result.message)):
        return recorded
    got, wanted = (re.findall(r"\d+", shape) for shape in shapes.groups())
    if sorted(got) == sorted(wanted):
        return "the axes are in the wrong order"
    if "0" in wanted and "0" not in got:
        return "elements where there should be none"
    return "wrong shape" if len(got) == len(wanted) else "wrong rank"


def is_of_form(result: Result) -> bool:
    return result.metrics.get("symptom") == symptoms.FORM


def whatever_the_operator(result: Result) -> str | None:
    """The cause that a mismatch shows by itself, whatever else is wrong with its operator."""
    if _IN_HALVES in result.message:
        return "right only to float16's precision"
    if symptom(result) in symptoms.OF_A_TYPE:
        return symptom(result)
    broadcast = _PATTERN.search(result.case) and _type_and_label(result)[1] in (
        "widened",
        "stacked",
    )
    if broadcast and is_of_form(result):
        return "the axes that a broadcast adds are lost"
    return of_large_integers(result) if result.metrics.get("step") else None


def of_large_integers(result: Result) -> str | None:
    """The runs of a `limits` case have ever larger values, and the first that is wrong tells."""
    dtype, label = _type_and_label(result)
    if label != "limits" or result.kind != "mismatch":
        return None
    by_run = {
        "32": (None, symptoms.THROUGH_FLOATS, f"wrong at the ends of {dtype}"),
        "64": (symptoms.THROUGH_FLOATS, symptoms.CUT_TO_32_BITS, PAST_53_BITS),
    }.get(dtype[-2:])
    return by_run[min(int(result.metrics.get("step") or 0), 2)] if by_run else None


def occasion(result: Result) -> str:
    """What is special about the inputs that it failed on. Nothing, if they were ordinary."""
    dtype, label = _type_and_label(result)
    if is_a_corner(result):
        return f"in the corner case {result.case.rpartition('-')[2]!r}"
    if label == "long":
        return f"on a long {dtype} axis"
    at_load = result.metrics.get("phase") == "load"
    whatever_the_values = at_load or result.kind == "error" or is_of_form(result)
    if whatever_the_values and label != "empty" and not result.metrics.get("step"):
        return ""
    if label == "extreme" and _PATTERN.search(result.case):
        return EXTREME
    if not result.metrics.get("step"):
        return _FROM_THE_FIRST_RUN.get(label, "")
    if label == "limits":
        return f"on the whole range of {dtype}"
    return (_FROM_THE_FIRST_RUN | _FROM_THE_SECOND_RUN).get(label, "")


def has_an_empty_tensor(result: Result) -> bool:
    """A `mixed` case has one among others, and only a mismatch says which node failed."""
    label = _type_and_label(result)[1]
    return label == "empty" or (label == "mixed" and result.kind != "mismatch")


def is_a_corner(result: Result) -> bool:
    return "/corners/" in result.case


def is_ordinary(result: Result) -> bool:
    return not (occasion(result) or of_large_integers(result))


def is_of_values(result: Result) -> bool:
    """Whether its occasion is in the inputs' values, and not in their shapes or their change."""
    of_shapes = _type_and_label(result)[1] in ("empty", "long", "resized", "overridden")
    return bool(occasion(result)) and not (of_shapes or is_a_corner(result))


def _type_and_label(result: Result) -> tuple[str, str]:
    found = _EDGE.match(result.case)
    return (found["type"], found["label"]) if found else ("", "")
