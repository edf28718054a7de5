"""The part of an error's text that tells its cause."""

import re

from epcheck.records.results import Result

_WHERE = re.compile(r"^in (load|run \d+|teardown): |Non-zero status code returned.*?Message: ")
_ADVICE = re.compile(r"\n((blame|cure|nodes|not saved): |opset \d+ lowered to ).*", re.DOTALL)
_CLAUSE = re.compile(r"(?:\B'[^']*'|.)+?(?:: | was false\. |$)")
_WRAPPING = re.compile(
    r"^(?:[A-Z_]+ : )$|\w\.\w+:\d+|\w::\w| was false\. $|(?i:^while |exception\b|failure: $)"
)
"""A status code, a place in the source, an assertion, or a word of who caught the error."""
_PARTICULARS = re.compile(
    r"""\B'[^']*'|"[^"]*"|`[^`]*`|\[[^][]*]|\{[^{}]*}|\([^()]*\)|name: \S+|\S*(\d|_|\w:\w)\S*"""
)
_INNER_BRACKETS = re.compile(r"\([^()]*\)")
_REFUSAL = re.compile(
    r"(?i)(not|n't)( yet| currently)? (support|implement)|unsupported|only\b.*\bsupported"
)
_FEWEST_WORDS, _TELLING_WORDS, _LONGEST = 3, 8, 2000


def telling(result: Result) -> str:
    """A provider's wrapping comes first, and varies with the way that the error took."""
    text = _WHERE.sub("", _ADVICE.sub("", result.message))
    if result.kind != "error":
        return text.partition("\n")[0]
    kept = ""
    for clause in reversed(_CLAUSE.findall(" ".join(text.split())[-_LONGEST:])):
        if _WRAPPING.search(clause) and len(kept.split()) >= _FEWEST_WORDS:
            break
        kept = clause + kept
    return re.sub("^[A-Z_]+ : ", "", kept)


def gist(result: Result, operators: frozenset[str]) -> str:
    """Without numbers, and the names of tensors and `operators`."""
    text = telling(result)
    plain = _PARTICULARS.sub("", _INNER_BRACKETS.sub("", text))
    words = [word for word in re.findall(r"[^\W\d][\w'-]*", plain) if word not in operators]
    # "No support for: Abs" and "No support for: subgraph_3" are about different things.
    names_one = text.rpartition(": ")[2].rpartition(" ")[2] in operators and "name: " not in text
    return " ".join(words[-_TELLING_WORDS:]) + " an operator" * names_one or re.sub(r"\d", "", text)


def is_refusal(result: Result) -> bool:
    return result.kind == "error" and bool(_REFUSAL.search(telling(result)))
