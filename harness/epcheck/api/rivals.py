"""The targets that get the same test, so that one of them can time them all in turn."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from epcheck.records.latency import Latency
from epcheck.records.results import Verdict

if TYPE_CHECKING:
    from epcheck.api.outcomes import Notes


@dataclass
class Timed:
    """What came of one model on one target."""

    verdict: Verdict | Exception
    """The exception is bad input, and is raised in that target's own test."""
    notes: "Notes"
    latency: Latency | None = None
    samples: list[Any] = field(default_factory=list)
    """The seconds of every run, for each of its timings."""


@dataclass
class Rivals:
    waiting: list[str] = field(default_factory=list)
    """The targets whose tests haven't begun."""
    timed: dict[tuple[str, str], Timed] = field(default_factory=dict)
    """By target and question."""
