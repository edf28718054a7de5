"""What a run's verdict doesn't cover. Every report gives the same ones."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from epcheck.checks.registry import CHECKS
from epcheck.records.results import Results
from epcheck.records.targets import DRY_SUFFIX, TargetInfo
from epcheck.results import status

_Item = TypeVar("_Item")


def warnings_of(run: Results) -> list[str]:
    said = [
        *tolerating(lambda: status.cautions(run)),
        *(warning for info in run.targets.values() for warning in info.warnings),
        *tolerating(
            lambda: [text for check in CHECKS.values() for text in check.warnings(run.results)]
        ),
    ]
    return list(dict.fromkeys(map(str, said)))


def missed_targets(infos: dict[str, TargetInfo]) -> dict[str, TargetInfo]:
    """Those that the user wanted and that didn't open."""
    return {
        name: info
        for name, info in infos.items()
        if not info.available
        if info.required or (info.configured and name + DRY_SUFFIX not in infos)
    }


def tolerating(view: Callable[[], Iterable[_Item]]) -> list[_Item]:
    """A vendor's test may have put anything under a metric's name. The metric is still listed."""
    try:
        return list(view())
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return []
