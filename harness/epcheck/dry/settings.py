"""Reads the `EPCHECK_DRY_*` variables, which plant faults in the dry driver.

Where it stands in for TensorRT or MIGraphX, they make builds slow or fail. For TensorRT, they can
also make the parser decline operators.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from epcheck.dry.errors import DryUnavailable

_MAX_BUILD_SECONDS = 86_400


@dataclass(frozen=True)
class DrySettings:
    """How long each build takes, which operators are declined, and which builds fail (from 0)."""

    build_seconds: float = 0.0
    declined_operators: frozenset[str] = frozenset()
    failing_builds: frozenset[int] = frozenset()


def read_settings(environment: Mapping[str, str]) -> DrySettings:
    """Parses the variables. A bad value raises `DryUnavailable`, with the variable's name."""
    declined = _read_list(environment, "EPCHECK_DRY_DECLINE", r"[A-Za-z_]\w*", "operator types")
    failing = _read_list(environment, "EPCHECK_DRY_FAIL_BUILDS", r"[0-9]+", "0-based build numbers")
    return DrySettings(
        build_seconds=_read_seconds(environment, "EPCHECK_DRY_BUILD_SECONDS"),
        declined_operators=frozenset(declined),
        failing_builds=frozenset(map(int, failing)),
    )


def _read_seconds(environment: Mapping[str, str], name: str) -> float:
    text = environment.get(name, "")
    problem = f"{name}={text!r} is not a number of seconds from 0 to {_MAX_BUILD_SECONDS}"
    try:
        seconds = float(text.strip() or 0)
    except ValueError:
        raise DryUnavailable(problem) from None
    if not 0 <= seconds <= _MAX_BUILD_SECONDS:
        raise DryUnavailable(problem)
    return seconds


def _read_list(environment: Mapping[str, str], name: str, pattern: str, what: str) -> list[str]:
    """The comma-separated items of the variable `name`, which must all match `pattern`."""
    text = environment.get(name, "")
    items = [item.strip() for item in text.split(",") if item.strip()]
    if not all(re.fullmatch(pattern, item) for item in items):
        raise DryUnavailable(f"{name}={text!r} is not a comma-separated list of {what}")
    return items
