"""Reads an option's value as it was typed, or says what the option needs."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from epcheck.errors import InputError


def yes(given: Mapping[str, Any], option: str) -> bool:
    text = given.get(option, "yes")
    if text.lower() not in ("yes", "no"):
        raise InputError(f"--{option} needs yes or no, not {text!r}")
    return bool(text.lower() == "yes")


def count(given: Mapping[str, Any], option: str, most: int = 2**63 - 1) -> int | None:
    text = given.get(option)
    if text is not None and not str(text).strip().isdecimal():
        raise InputError(f"--{option} needs a whole number, 0 or more, not {text!r}")
    if text is not None and (len(str(text)) > 100 or int(text) > most):
        raise InputError(f"--{option} is over the limit of {most:,}")
    return None if text is None else int(text)


def seconds(given: Mapping[str, Any], option: str) -> float | None:
    return _seconds(given, option, "a number of seconds above 0", lambda value: value > 0)


def finite_seconds(given: Mapping[str, Any], option: str) -> float | None:
    return _seconds(given, option, "a positive number of seconds", lambda value: 0 < value < 1e9)


def time_allowed(given: Mapping[str, Any], option: str, default: float) -> float:
    """For work that 0 turns off."""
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
