"""The records of what changed between two runs or targets, and over the nights of a history."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

ChangeKind = Literal[
    "new_failure",
    "lost_coverage",
    "more_copies",
    "replaced_copies",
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
    "replaced_copies",
    "more_builds",
    "slower",
)
"""The kinds of change that are regressions."""
TITLES: dict[ChangeKind, str] = {
    "new_failure": "New failures",
    "lost_coverage": "Lost coverage",
    "more_copies": "More copies",
    "replaced_copies": "Replaced copies",
    "more_builds": "More builds",
    "slower": "Slowdowns",
    "fixed": "Fixes",
    "gained_coverage": "Gained coverage",
    "fewer_copies": "Fewer copies",
    "fewer_builds": "Fewer builds",
    "faster": "Speed-ups",
    "remark": "Changed, but no alarm",
}
"""The heading for each kind of change, in the order in which reports list them."""
TrendKind = Literal["slower", "faster", "too_noisy", "too_few", "steady"]
TREND_WORDS: dict[TrendKind, str] = {
    "slower": "slower",
    "faster": "faster",
    "too_noisy": "too noisy",
    "too_few": "with too few nights",
    "steady": "steady",
}
"""What follows a count of series with each verdict, in the order in which reports list them."""
LEAST_NIGHTS = 3
"""How many nights a new level must last to count as a `Step`."""


@dataclass(frozen=True)
class Change:
    """One difference between the old side and the new side of a comparison."""

    kind: ChangeKind
    case: str | None
    """None, like `check`, if the change is about a whole target."""
    target: str | None
    check: str | None
    before: str
    after: str
    """Like `before`, a state in words, such as `pass`, `fail (crash)`, `2 copies` or `1.25 ms`."""
    detail: str = ""
    dry: bool = False
    ratio: float | None = None
    """For a change of time: the new median divided by the old."""
    label: str = ""
    """For a change of time: what was timed, as in `Series`. `detail` names it too."""

    @property
    def worse(self) -> bool:
        return self.kind in WORSE


@dataclass(frozen=True)
class VersionChange:
    """A component whose version differs between two runs."""

    name: str
    before: str | None
    after: str | None
    target: str | None = None
    """None for epcheck's own environment."""


@dataclass(frozen=True)
class Comparison:
    """All the differences between two runs, two nights or two targets."""

    old: str
    new: str
    """Like `old`, one side of the comparison in words: a file, a night or a target."""
    compared: int = 0
    """The number of results that both sides have, and that at least one side checked."""
    times_compared: int = 0
    changes: tuple[Change, ...] = ()
    """In the order of `TITLES`."""
    versions: tuple[VersionChange, ...] = ()
    notes: tuple[str, ...] = ()
    """What was not compared, and why."""
    times_refused: int = 0
    """The number of times that both sides have, but from different hardware."""
    times_unclear: int = 0
    """How many of `times_compared` are too uncertain to rule out a slowdown."""
    still_failing: int = 0
    """The number of results that fail alike on both sides, and that no baseline expects."""
    still_gone: tuple[str, ...] = ()
    """In a history: targets that were lost on an earlier night, and are not back."""
    unreadable: int = 0
    """In a history: the number of files that can't be read."""

    @property
    def worse(self) -> tuple[Change, ...]:
        return tuple(change for change in self.changes if change.worse)


@dataclass(frozen=True)
class Night:
    """The summary of one run in a history."""

    started: str
    """When the run started, in ISO 8601 and UTC."""
    complete: bool = True
    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    """The number of results by target ("" for none), then by status.

    A known failure counts as `known`, not as `fail`.
    """
    versions: tuple[VersionChange, ...] = ()
    """The versions that changed since the night before."""


@dataclass(frozen=True)
class Step:
    """A lasting change in the level of a timing series."""

    night: int
    """The index in `Trends.nights` of the first night at the new level."""
    before: float
    after: float
    """The median seconds at the new level, as `before` is at the old."""
    versions: tuple[VersionChange, ...] = ()


@dataclass(frozen=True)
class TrendVerdict:
    """Whether a timing series has moved."""

    kind: TrendKind
    why: str
    since: int | None = None
    """For `slower` and `faster`: the index in `Trends.nights` of the first night that was."""


@dataclass(frozen=True)
class Series:
    """One timing, night by night, on one kind of hardware."""

    measure: Measure
    case: str
    target: str
    label: str
    """The input shape, and whether the tensors are on the device."""
    hardware: str
    seconds: tuple[float | None, ...]
    """An entry for each of `Trends.nights`. None for a night without the measurement."""
    steps: tuple[Step, ...] = ()
    unusual_gpu: tuple[tuple[int, str], ...] = ()
    """Each night with other clocks than usual, or throttling, and the GPU's state in words."""
    verdict: TrendVerdict | None = None
    """None in the files of releases that gave none."""


@dataclass(frozen=True)
class Trends:
    """The nights of a history, and the timings over them."""

    nights: tuple[Night, ...]
    """The oldest first. The last is this run."""
    series: tuple[Series, ...] = ()
    """The slower series come first and the steady ones last, each with the latest steps first."""
    notes: tuple[str, ...] = ()
    """What was left out, and why."""

    @property
    def tally(self) -> str:
        """Counts the series by verdict, as in `1 slower, 3 steady`."""
        kinds = [series.verdict.kind for series in self.series if series.verdict]
        counts = ((kinds.count(kind), words) for kind, words in TREND_WORDS.items())
        return ", ".join(f"{count:,} {words}" for count, words in counts if count)
