"""Ends the edge suite's exploration when `--edge-time` is spent."""

import time
from collections.abc import Mapping
from typing import Any

from epcheck.plugin.result_id import ResultId
from epcheck.suites import edge_seconds


class TimeBudget:
    """The cases that it doesn't reach leave no result."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._seconds = edge_seconds(given)
        self._deadline: float | None = None
        self._last: str | None = None

    def excludes(self, identity: ResultId | None) -> bool:
        if not (self._seconds and identity and identity.model and identity.model.suite == "edge"):
            return False
        self._deadline = self._deadline or time.monotonic() + self._seconds
        # A case that has begun is finished on every target.
        if identity.case != self._last and time.monotonic() > self._deadline:
            return True
        self._last = identity.case
        return False
