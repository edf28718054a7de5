"""What changed between two runs or targets, and over the nights of a history."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

ChangeKind = Literal[
    "new_failure",
    "lost_coverage",
    "more_copies",
    "more_builds",
    "slower",
    "fixed",
    "gained_coverage",
    "fewer_copies",
    "fewer_builds",
    "faster",
    "remark",
]
Measure = Literal["latency", "build"]

WORSE: tuple[ChangeKind, ...] = (
    "new_failure",
    "lost_coverage",
    "more_copies",
    "more_builds",
    "slower",
)
TITLES: dict[ChangeKind, str] = {
    "new_failure": "New failures",
    "lost_coverage": "Lost coverage",
    "more_copies": "More copies",
    "more_builds": "More builds",
    "slower": "Slowdowns",
    "fixed": "Fixes",
    "gained_coverage": "Gained coverage",
    "fewer_copies": "Fewer copies",
    "fewer_builds": "Fewer builds",
    "faster": "Speed-ups",
    "remark": "Changed, but no alarm",
}
"""In the order in which reports list them."""
LEAST_NIGHTS = 3
"""For which a level must last, to make a `Step`."""


@dataclass(frozen=True)
class Change:
    kind: ChangeKind
    case: str | None
    """None, with `check`, where it is about a whole target."""
    target: str | None
    check: str | None
    before: str
    after: str
    """In words, such as `pass`, `fail (crash)`, `2 copies` or `1.25 ms`."""
    detail: str = ""
    dry: bool = False
    ratio: float | None = None
    """Of a time: after over before."""
    label: str = ""
    """Of a time: what was timed, as in `Series`. `detail` names it too."""

    @property
    def worse(self) -> bool:
        return self.kind in WORSE


@dataclass(frozen=True)
class VersionChange:
    name: str
    before: str | None
    after: str | None
    target: str | None = None
    """None for epcheck's own environment."""


@dataclass(frozen=True)
class Comparison:
    old: str
    new: str
    """What was compared, in words: two files, two nights or two targets."""
    compared: int = 0
    """Results that both sides have, and that at least one of them checked."""
    times_compared: int = 0
    changes: tuple[Change, ...] = ()
    """In the order of `TITLES`."""
    versions: tuple[VersionChange, ...] = ()
    notes: tuple[str, ...] = ()
    """What was not compared, and why."""
    times_refused: int = 0
    """Times that both sides have, from unlike hardware."""
    times_unclear: int = 0
    """Of `times_compared`, those too uncertain to rule a slowdown out."""
    still_failing: int = 0
    """Results that fail alike on both sides, and that no baseline expects."""
    still_gone: tuple[str, ...] = ()
    """In a history: targets that were lost on an earlier night, and are not back."""
    unreadable: int = 0
    """In a history: the files that can't be read."""

    @property
    def worse(self) -> tuple[Change, ...]:
        return tuple(change for change in self.changes if change.worse)


@dataclass(frozen=True)
class Night:
    started: str
    """ISO 8601, in UTC."""
    complete: bool = True
    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    """By target ("" for none), then by status; a known failure counts as `known`, not `fail`."""
    versions: tuple[VersionChange, ...] = ()
    """Since the night before."""


@dataclass(frozen=True)
class Step:
    """A lasting change of level."""

    night: int
    """The index in `Trends.nights` of the first night at the new level."""
    before: float
    after: float
    """The median seconds of each level."""
    versions: tuple[VersionChange, ...] = ()


@dataclass(frozen=True)
class Series:
    """One time, night by night, on one kind of hardware."""

    measure: Measure
    case: str
    target: str
    label: str
    """The shape, and where the tensors lie."""
    hardware: str
    seconds: tuple[float | None, ...]
    """One for each of `Trends.nights`; None where it wasn't measured."""
    steps: tuple[Step, ...] = ()


@dataclass(frozen=True)
class Trends:
    nights: tuple[Night, ...]
    """The oldest first. The last is this run."""
    series: tuple[Series, ...] = ()
    """Those with the latest steps first."""
    notes: tuple[str, ...] = ()
    """What was left out, and why."""
