"""Reads the `ep` marker, which names a test's check and what the test needs of a target."""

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

_MESSAGE_IF_UNMET: dict[Need, str] = {
    "real_numbers": DRY,
    "device_memory": "needs a provider with device memory",
    "explicit_profiles": "needs a target with explicit profiles",
    "build_evidence": "needs a provider that gives evidence of its builds",
    "engine_cache": NO_CACHE,
    "plugin": "needs a provider in a plugin library",
}
_NEEDS = frozenset(get_args(Need))
_ARGUMENTS = ("check", "needs")


@dataclass(frozen=True)
class Requirements:
    """A test's check, and the features that a target must have for the test to run."""

    check: str
    needs: frozenset[str]

    def unmet_by(self, info: TargetInfo) -> str | None:
        """The reason why the test can't run on this target, or None if it can."""
        if not info.available:
            return "the target can't be opened"
        for need, message in _MESSAGE_IF_UNMET.items():
            if need in self.needs and need not in info.offers:
                return message
        return None


def requirements_of(node: pytest.Item) -> Requirements:
    """Combines a test's markers. Their needs add up, and the closest that names a check wins."""
    check = None
    needs: set[str] = set()
    for marker in node.iter_markers("ep"):
        given = dict(zip(_ARGUMENTS, marker.args, strict=False)) | dict(marker.kwargs)
        if unknown := given.keys() - set(_ARGUMENTS):
            raise InputError(unknown_name("argument of the ep marker", min(unknown), _ARGUMENTS))
        check = check or given.get("check")
        named = given.get("needs", ())
        needs.update([named] if isinstance(named, str) else named)
    if check is not None and check not in CHECKS:
        raise InputError(unknown_name("check", check, CHECKS))
    if unknown := needs - _NEEDS:
        raise InputError(unknown_name("need", unknown.pop(), get_args(Need)))
    # The shipped test of every model handles a dry target itself, and records its placement.
    if check in ("parity", "latency") and node.path != shipped.EVERY_MODEL:
        needs.add("real_numbers")
    return Requirements(check or "custom", frozenset(needs))
