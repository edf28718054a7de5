"""Extracts the cause from the text of an error that ONNX Runtime or a provider raised.

Baselines record the cause to recognize a failure, and findings group failures by it.
"""

import re

from epcheck.lines import first_line
from epcheck.records.observations import NOT_SUPPORTED
from epcheck.records.results import Result

_NODE_STATUS = re.compile(r"Non-zero status code returned.*?Message: ")
_CLAUSE = re.compile(r"(?:\B'[^']*'|.)+?(?:: | was false\. |$)")
_WRAPPING = re.compile(
    r"^(?:[A-Z_]+ : )$|\w\.\w+:\d+|\w::\w| was false\. $|(?i:^while |exception\b|failure: $)"
)
"""A clause with a status code, a place in the source, an assertion, or who caught the error."""
_NAMES_AND_NUMBERS = re.compile(
    r"""\B'[^']*'|"[^"]*"|`[^`]*`|\[[^][]*]|\{[^{}]*}|\([^()]*\)|name: \S+|\S*(\d|_|\w:\w)\S*"""
)
_INNER_BRACKETS = re.compile(r"\([^()]*\)")
_MIN_WORDS, _KEY_WORDS, _LONGEST = 3, 8, 2000


def cause_of(result: Result) -> str:
    """A failure's cause, from its session's error text or else its message's first line.

    An error keeps only its last clauses. A provider's wrapping comes before them, and varies with
    the path that the error took.
    """
    text = _NODE_STATUS.sub("", result.metrics.get("error") or first_line(result.message))
    if result.kind != "error":
        return first_line(text)
    cause = ""
    for clause in reversed(_CLAUSE.findall(" ".join(text.split())[-_LONGEST:])):
        if _WRAPPING.search(clause) and len(cause.split()) >= _MIN_WORDS:
            break
        cause = clause + cause
    return re.sub("^[A-Z_]+ : ", "", cause)


def grouping_key(result: Result, operators: frozenset[str]) -> str:
    """The cause's last words, without numbers and the names of tensors and `operators`."""
    cause = cause_of(result)
    plain = _NAMES_AND_NUMBERS.sub("", _INNER_BRACKETS.sub("", cause))
    words = [word for word in re.findall(r"[^\W\d][\w'-]*", plain) if word not in operators]
    key = " ".join(words[-_KEY_WORDS:])
    if key == "was false":  # only the names tell one bare assertion from another
        key = ""
    # "No support for: Abs" and "No support for: subgraph_3" are about different things.
    if cause.rpartition(": ")[2].rpartition(" ")[2] in operators and "name: " not in cause:
        key += " an operator"
    return key or re.sub(r"\d", "", cause)


def is_refusal(result: Result) -> bool:
    """True if the error says that something is not supported or not implemented."""
    return result.kind == "error" and bool(NOT_SUPPORTED.search(cause_of(result)))
