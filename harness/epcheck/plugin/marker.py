"""The `ep` marker: a test's check, and what it needs of a target."""

from dataclasses import dataclass
from typing import get_args

import pytest

from epcheck import shipped
from epcheck.checks.parity.judge import DRY
from epcheck.checks.rebuilds.cache_verdicts import NO_CACHE
from epcheck.checks.registry import CHECKS
from epcheck.errors import InputError
from epcheck.records.targets import Need, TargetInfo
from epcheck.textfiles import unknown_name

_LACKING: dict[Need, str] = {
    "real_numbers": DRY,
    "device_memory": "needs a provider with device memory",
    "explicit_profiles": "needs a target with explicit profiles",
    "build_evidence": "needs a provider that gives evidence of its builds",
    "engine_cache": NO_CACHE,
    "plugin": "needs a provider in a plugin library",
}
_NEEDS = frozenset(get_args(Need))
_NEED_NUMBERS = ("parity", "latency")


@dataclass(frozen=True)
class Requirements:
    check: str
    needs: frozenset[str]

    def unmet_by(self, info: TargetInfo) -> str | None:
        if not info.available:
            return "the target can't be opened"
        lacking = self.needs - set(info.offers)
        return next((why for need, why in _LACKING.items() if need in lacking), None)


def requirements_of(node: pytest.Item) -> Requirements:
    """Needs add up over a test's markers; the closest one that names a check gives it."""
    check, needs = None, set[str]()
    for marker in node.iter_markers("ep"):
        given = dict(zip(("check", "needs"), marker.args, strict=False)) | dict(marker.kwargs)
        for key in given.keys() - {"check", "needs"}:
            raise InputError(unknown_name("argument of the ep marker", key, ("check", "needs")))
        check = check or given.get("check")
        asked = given.get("needs", ())
        needs.update([asked] if isinstance(asked, str) else asked)
    if check is not None and check not in CHECKS:
        raise InputError(unknown_name("check", check, CHECKS))
    for need in needs - _NEEDS:
        raise InputError(unknown_name("need", need, get_args(Need)))
    # The parity that every model gets knows dry targets, and takes placement from them.
    if check in _NEED_NUMBERS and node.path != shipped.EVERY_MODEL:
        needs.add("real_numbers")
    return Requirements(check or "custom", frozenset(needs))
