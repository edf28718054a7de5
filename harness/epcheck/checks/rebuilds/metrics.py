"""What `rebuilds` writes to results.json.

A list of builds, or of their seconds, has an entry for the session's creation and then one a run.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from epcheck.checks.metrics import Metrics
from epcheck.checks.verdicts import run_named
from epcheck.records.observations import StoredProfile

_MAX_CAUSE_LINES = 10


class RebuildCause(Metrics):
    """The sizes that made one run rebuild."""

    step: int
    rebuilds: int
    dims: list[str]
    why: str
    line: int | None = None
    """The line of the shape log that the run's sizes came from."""


class BuildTiming(Metrics):
    """How long a user of the session would wait."""

    stalled_seconds: float
    """The time of all the builds that happened during runs."""
    worst_step_seconds: float
    first_answer_seconds: float
    """The time of the session's creation and of its first run."""
    steady_seconds: list[float | None]
    """Each run's time without a build. None where that wasn't measured."""


class ProfileAdvice(Metrics):
    """The provider options under which each engine is built once, and how they did when tried."""

    options: dict[str, str]
    verified: bool
    why_not: str | None = None
    """Why the options are not verified. If they are, `builds` and `timing` are set instead."""
    builds: list[int] | None = None
    timing: BuildTiming | None = None
    caveats: list[str]
    guessed_dims: Sequence[str] = ()
    """The dimensions whose range is only a guess, as no real sizes were given. A caveat says so."""
    model_limits: Mapping[str, int] | None = None
    """The dimensions whose range goes up to the most that the model takes, with that size."""


class ShapeLogSummary(Metrics):
    """The shape log that the runs' sizes came from."""

    file: str
    rows: int
    lines: list[int]
    """The line of the log for each run."""
    ignored_columns: list[str]
    predicted_rebuilds: int | None
    """The rebuilds that all the log's rows would cause, including those that didn't run."""
    lacking_dims: Sequence[str] = ()


class SuspectedStall(Metrics):
    """A run that took much longer than its repeat, on a provider that doesn't report builds."""

    step: int
    seconds: float
    steady_seconds: float


class CacheStartMetrics(Metrics):
    """One process's session on an engine cache, with the cache's profiles afterwards."""

    builds: list[int]
    profiles: dict[str, StoredProfile]


class RebuildsMetrics(Metrics):
    """The engines that a session built. The counts are None if they can't be believed."""

    builds: list[int] | None = None
    build_seconds: list[float] | None = None
    rebuilds: int | None = None
    """The builds after each engine's first."""
    causes: Sequence[RebuildCause] = ()
    timing: BuildTiming | None = None
    suspected_stalls: Sequence[SuspectedStall] = ()
    dims: dict[str, list[int | None]] | None = None
    """Each dimension's size in each run."""
    predicted_builds: list[int] | None = None
    shape_log: ShapeLogSummary | None = None
    ignored_options: dict[str, str] | None = None
    """Each option that the provider was seen to ignore, with the evidence."""
    profile: dict[str, str] | None = None
    """The session's explicit profile, as provider options."""
    cautions: list[str] | None = None
    """Warnings about a profile that the user gave. None if the user gave none."""
    parity_after_rebuilds: str | None = None
    cure: str | None = None
    advice: ProfileAdvice | None = None
    starts: Sequence[CacheStartMetrics] = ()

    @property
    def cause_lines(self) -> list[str]:
        """A line of text for each of the first causes."""
        lines = [
            f"{run_named(cause.step, cause.line)}: {cause.why}"
            for cause in self.causes[:_MAX_CAUSE_LINES]
        ]
        if more := len(self.causes) - len(lines):
            lines.append(f"... and {more} more runs")
        return lines
