"""The replies to the requests of the `state` check."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from epcheck.records.messages import ResourceUsage

MAIN, OTHER = 1, 2
"""The keys of the check's two sessions: the one that lasts, and the one that is replaced."""


@dataclass(frozen=True)
class GuardedRun:
    """A run whose inputs were fed without a copy, from between guard bytes."""

    outputs: dict[str, Any]
    changed_inputs: tuple[str, ...]
    """The inputs whose memory, or whose guard bytes, the run changed."""


@dataclass(frozen=True)
class ReplacedSession:
    """The first run of a session that took the place of another."""

    usage: ResourceUsage
    """What the process held between the two sessions."""
    outputs: dict[str, Any]
    error: str | None = None
