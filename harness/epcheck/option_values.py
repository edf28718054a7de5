"""Converts an option's value from the text that was typed, or says what the option needs.

`given` holds the typed options by name. An option that wasn't given is None, or its default.
"""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from epcheck.errors import InputError


def yes_or_no(given: Mapping[str, Any], option: str) -> bool:
    """True for "yes", which is also the default."""
    text: str = given.get(option, "yes")
    if text.lower() not in ("yes", "no"):
        raise InputError(f"--{option} needs yes or no, not {text!r}")
    return text.lower() == "yes"


def whole_number(given: Mapping[str, Any], option: str, most: int = 2**63 - 1) -> int | None:
    if (text := given.get(option)) is None:
        return None
    if not str(text).strip().isdecimal():
        raise InputError(f"--{option} needs a whole number, 0 or more, not {text!r}")
    if len(str(text)) > 100 or int(text) > most:  # int() refuses very long numbers
        raise InputError(f"--{option} is over the limit of {most:,}")
    return int(text)


def positive_seconds(given: Mapping[str, Any], option: str) -> float | None:
    """A time above 0, which may be `inf`."""
    return _seconds(given, option, "a number of seconds above 0", lambda value: value > 0)


def finite_seconds(given: Mapping[str, Any], option: str) -> float | None:
    return _seconds(given, option, "a positive number of seconds", lambda value: 0 < value < 1e9)


def time_allowed(given: Mapping[str, Any], option: str, default: float) -> float:
    """A time limit for optional work, which 0 turns off."""
    typed = _seconds(given, option, "a number of seconds, 0 or more", lambda value: value >= 0)
    return default if typed is None else typed


def _seconds(
    given: Mapping[str, Any], option: str, needed: str, allows: Callable[[float], bool]
) -> float | None:
    if (text := given.get(option)) is None:
        return None
    with contextlib.suppress(ValueError):
        if allows(float(text)):
            return float(text)
    raise InputError(f"--{option} needs {needed}, not {text!r}")
