"""Shortens the numbers in a mismatch's message for a reader. results.json keeps every digit."""

import math
import re

_FLOAT = r"-?\d+(?:\.\d+(?:e[-+]\d+)?|e[-+]\d+)"
_NUMBER = rf"{_FLOAT}|-?\d+|-?inf|nan"
_GOT_AND_WANTED = re.compile(rf"\bgot ({_NUMBER}), wanted ({_NUMBER})(?!\w|\.\d)")
_LEAST_DIGITS, _DIGITS_OF_DIFFERENCE = 4, 2


def rounded(message: str) -> str:
    """Rounds each `got X, wanted Y`, but keeps two digits of their difference."""
    return _GOT_AND_WANTED.sub(_rounded_pair, message)


def _rounded_pair(match: re.Match[str]) -> str:
    got, wanted = map(float, match.groups())
    if got == wanted:
        return match[0]
    digits = _LEAST_DIGITS
    if math.isfinite(got - wanted):
        shared = math.log10(max(abs(got), abs(wanted)) / abs(got - wanted))
        digits = max(digits, math.ceil(shared) + _DIGITS_OF_DIFFERENCE)
    return f"got {_shortened(match[1], digits)}, wanted {_shortened(match[2], digits)}"


def _shortened(number: str, digits: int) -> str:
    """A float to so many significant digits, if that is shorter. An integer stays exact."""
    if not re.fullmatch(_FLOAT, number):
        return number
    return min(number, f"{float(number):.{digits}g}", key=len)
