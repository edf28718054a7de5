"""Finds a provider's engine builds in a session's log.

The log lines are those that the provider is known to write, or those that match the target's
`build_log` pattern.
"""

import contextlib
import math
import re
from collections.abc import Sequence

from epcheck.providers.base import Provider
from epcheck.records.observations import Build
from epcheck.records.targets import TargetSpec

_SECONDS_PER_UNIT = {"seconds": 1.0, "ms": 1e-3}


class BuildLog:
    """Reads the builds of one session. It must be given the parts of the log in order."""

    def __init__(self, provider: Provider, spec: TargetSpec) -> None:
        self._provider = provider
        self._pattern = re.compile(spec.build_log) if spec.build_log else None
        self._keys: set[str] = set()

    @property
    def shows_builds(self) -> bool:
        """True if the provider logs its builds, or the target declares a pattern for them."""
        return self.mentions("") is not None

    def mentions(self, log: str) -> tuple[Build, ...] | None:
        """A `Build` for each line about a build or its use. None if the provider logs neither."""
        if self._pattern is None:
            return self._provider.builds(log)
        # Whole lines, since a vendor's compiler may print without ONNX Runtime's logger.
        matches = map(self._pattern.search, log.splitlines())
        return tuple(_build_of(match) for match in matches if match)

    def new_builds(self, mentions: Sequence[Build]) -> tuple[Build, ...]:
        """The mentions that are builds. A mention whose key came up before is only a use."""
        builds = []
        for build in mentions:
            if build.key not in self._keys:
                builds.append(build)
            if build.key is not None:
                self._keys.add(build.key)
        return tuple(builds)

    def contradiction(self, log: str) -> str | None:
        """How the log shows that lines about builds are missing from it, if it does."""
        return None if self._pattern else self._provider.contradiction(log)


def _build_of(match: re.Match[str]) -> Build:
    groups = match.groupdict()
    return Build(groups.get("engine"), _seconds(groups), groups.get("key"))


def _seconds(groups: dict[str, str | None]) -> float | None:
    """The build time in a match's `seconds` or `ms` group, if that is a valid duration."""
    for name, unit in _SECONDS_PER_UNIT.items():
        with contextlib.suppress(ValueError):
            if 0 <= (number := float(groups.get(name) or "")) < math.inf:
                return number * unit
    return None
