"""Renders results.json for other programs. Each format's module has `render(run) -> str`."""

import re

from epcheck.lines import ORT_FAULT
from epcheck.records.results import Result

# What XML can't hold, what steers a terminal, and what reverses or hides text.
_UNSAFE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def visible(text: str) -> str:
    """Escapes each control character, except for tabs and line feeds."""
    return text if text.isprintable() else _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def status_word(result: Result) -> str:
    if result.ort_fault:
        return ORT_FAULT
    return "known failure" if result.known else result.status.replace("_", " ")
