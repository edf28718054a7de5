"""What a generated case's failure shows of its cause, beyond the operator that it is about."""

import re

from epcheck.records import symptoms
from epcheck.records.results import Result

_WHERE = re.compile(r"^in (load|run \d+|teardown): |Non-zero status code returned.*?Message: ")
_ADVICE = re.compile(r"\n((blame|cure|not saved): |opset \d+ lowered to ).*", re.DOTALL)
_PARTICULARS = re.compile(
    r"""\B'[^']*'|"[^"]*"|`[^`]*`|\[[^][]*]|\{[^{}]*}|\([^()]*\)|name: \S+|\S*(\d|_|\w:\w)\S*"""
)
_NAME_IN_A_SENTENCE = re.compile(r"(?<=[a-z] )[A-Z][a-z]\w*")
_TELLING_WORDS = 8
_REFUSAL = re.compile(
    r"(?i)(not|n't)( yet| currently)? (support|implement)|unsupported|only\b.*\bsupported"
)
_EDGE = re.compile(r"^edge/.*-(?P<type>[a-z]+\d*)-(?P<label>[a-z]+)[\d.]*$")


def error_text(result: Result) -> str:
    text = _WHERE.sub("", _ADVICE.sub("", result.message))
    return text if result.kind == "error" else text.partition("\n")[0]


def error_gist(result: Result) -> str:
    """Without the names and numbers."""
    text = error_text(result)
    plain = _NAME_IN_A_SENTENCE.sub("", _PARTICULARS.sub("", text))
    words = [word for word in plain.split() if word.strip(".,:") not in (*result.ops, "")]
    # A provider's boilerplate comes first, and varies with the way that the error took.
    return " ".join(words[-_TELLING_WORDS:]) or re.sub(r"\d+", "", text)


def is_refusal(result: Result) -> bool:
    return result.kind == "error" and bool(_REFUSAL.search(error_text(result)))


def sure_trait(result: Result) -> str | None:
    """What a mismatch shows by itself, whatever else is wrong with its operator."""
    symptom, (dtype, label) = result.metrics.get("symptom"), _type_and_label(result)
    if label == "overridden" and result.metrics.get("step") == 1:
        return "wrong once an initializer is overridden"
    if symptom in symptoms.OF_A_TYPE:
        return str(symptom)
    if label in ("widened", "stacked") and symptom == symptoms.FORM:
        return "the axes that a broadcast adds are lost"
    return _of_large_integers(result, dtype) if result.metrics.get("step") else None


def likely_trait(result: Result) -> str | None:
    """What is special about its case. That is the cause only if ordinary cases are right."""
    symptom, (dtype, label) = result.metrics.get("symptom"), _type_and_label(result)
    if label == "empty":
        return f"{symptom or error_text(result)} on an empty tensor"
    if result.kind != "mismatch":
        return None
    if label == "nonfinite":
        return symptoms.INFINITY_LOST
    if label == "long":
        return f"{symptom} on a long {dtype} axis"
    if label == "resized" and result.metrics.get("step"):
        return "wrong once a session's inputs change"
    if label == "large" and symptom == symptoms.NOT_FINITE:
        return "large values overflow"
    return _of_large_integers(result, dtype)


def _of_large_integers(result: Result, dtype: str) -> str | None:
    """The runs of a `limits` case have ever larger values, and the first that is wrong tells."""
    if not result.case.endswith("-limits"):
        return None
    by_run = {
        "32": (None, symptoms.THROUGH_FLOATS, f"wrong at the ends of {dtype}"),
        "64": (symptoms.THROUGH_FLOATS, symptoms.CUT_TO_32_BITS, "wrong on integers past 2^53"),
    }.get(dtype[-2:])
    return by_run[min(int(result.metrics.get("step") or 0), 2)] if by_run else None


def _type_and_label(result: Result) -> tuple[str, str]:
    found = _EDGE.match(result.case)
    return (found["type"], found["label"]) if found else ("", "")
