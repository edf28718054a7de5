"""What a session's log tells of builds: by the provider's own lines, or by a declared pattern."""

import contextlib
import math
import re
from collections.abc import Sequence

from epcheck.providers.base import Provider
from epcheck.records.observations import Build
from epcheck.records.targets import TargetSpec

_UNITS = {"seconds": 1.0, "ms": 1e-3}


class BuildLog:
    """For one session, whose pieces of log it is shown in order."""

    def __init__(self, provider: Provider, spec: TargetSpec) -> None:
        self._provider = provider
        self._pattern = re.compile(spec.build_log) if spec.build_log else None
        self._keys: set[str] = set()

    @property
    def shows_builds(self) -> bool:
        """True if the provider logs its builds, or the target declares a pattern for them."""
        return self.told("") is not None

    def told(self, log: str) -> tuple[Build, ...] | None:
        """Every line that tells of a build, or of its use. None if there are no such lines."""
        if self._pattern is None:
            return self._provider.builds(log)
        # Whole lines, since a vendor's compiler may print without ONNX Runtime's logger.
        return tuple(
            _build(found) for found in map(self._pattern.search, log.splitlines()) if found
        )

    def new(self, told: Sequence[Build]) -> tuple[Build, ...]:
        """A line with a key that was seen before tells of a use, not of a build."""
        builds = []
        for build in told:
            if build.key not in self._keys:
                builds.append(build)
            if build.key is not None:
                self._keys.add(build.key)
        return tuple(builds)

    def contradiction(self, log: str) -> str | None:
        return None if self._pattern else self._provider.contradiction(log)


def _build(found: re.Match[str]) -> Build:
    groups = found.groupdict()
    return Build(groups.get("engine"), _seconds(groups), groups.get("key"))


def _seconds(groups: dict[str, str | None]) -> float | None:
    for name, unit in _UNITS.items():
        with contextlib.suppress(ValueError):
            if 0 <= (number := float(groups.get(name) or "")) < math.inf:
                return number * unit
    return None
