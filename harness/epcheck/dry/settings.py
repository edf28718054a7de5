"""Settings that plant slow builds, failed builds and declined operators."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from epcheck.dry.errors import DryUnavailable

_LONGEST_BUILD_SECONDS = 86_400


@dataclass(frozen=True)
class DrySettings:
    build_seconds: float = 0.0
    declined_operators: frozenset[str] = frozenset()
    failing_builds: frozenset[int] = frozenset()


def read_settings(environment: Mapping[str, str]) -> DrySettings:
    declined = _items(environment, "EPCHECK_DRY_DECLINE", r"[A-Za-z_]\w*", "operator types")
    failing = _items(environment, "EPCHECK_DRY_FAIL_BUILDS", r"[0-9]+", "0-based build numbers")
    return DrySettings(
        build_seconds=_seconds(environment, "EPCHECK_DRY_BUILD_SECONDS"),
        declined_operators=frozenset(declined),
        failing_builds=frozenset(map(int, failing)),
    )


def _seconds(environment: Mapping[str, str], name: str) -> float:
    text = environment.get(name, "")
    problem = f"{name}={text!r} is not a number of seconds from 0 to {_LONGEST_BUILD_SECONDS}"
    try:
        seconds = float(text.strip() or 0)
    except ValueError:
        raise DryUnavailable(problem) from None
    if not 0 <= seconds <= _LONGEST_BUILD_SECONDS:
        raise DryUnavailable(problem)
    return seconds


def _items(environment: Mapping[str, str], name: str, pattern: str, what: str) -> list[str]:
    text = environment.get(name, "")
    items = [item.strip() for item in text.split(",") if item.strip()]
    if not all(re.fullmatch(pattern, item) for item in items):
        raise DryUnavailable(f"{name}={text!r} is not a comma-separated list of {what}")
    return items
