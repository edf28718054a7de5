"""The verdict of a check, and the records that results.json stores."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from epcheck.records.changes import Comparison, Trends
from epcheck.records.targets import TargetInfo

FORMAT = 1
"""The version of the format of results.json."""

Status = Literal["pass", "fail", "fallback", "unsupported", "inconclusive", "not_run"]
Kind = Literal["mismatch", "error", "crash", "timeout", "budget", "invariant"]
Blame = Literal["provider", "optimizer", "runtime", "model", "unknown"]

STATUSES: tuple[Status, ...] = get_args(Status)


@dataclass(frozen=True)
class Verdict:
    """What a check concluded from one observation."""

    status: Status
    message: str = ""
    kind: Kind | None = None
    blame: Blame | None = None
    metrics: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Result:
    """The outcome of one check of one case on one target."""

    case: str
    target: str | None
    check: str
    status: Status
    known: bool = False
    """True if a baseline expects this failure."""
    kind: Kind | None = None
    blame: Blame | None = None
    message: str = ""
    ops: tuple[str, ...] = ()
    metrics: dict[str, Any] = field(default_factory=dict)
    dry: bool = False
    baseline: str | None = None
    """What a baseline says about the result: a known failure's cause, or that it is fixed."""
    fixed: bool = False
    repeat: str | None = None
    """For a failure, the command that repeats it."""
    accepted: bool = False
    """True if a baseline accepts the status, which is neither `pass` nor `fail`."""
    properties: dict[str, Any] = field(default_factory=dict)
    """The values from `record_property`. In results.json, `metrics` has a copy of any it lacks."""
    ort_fault: bool = False
    """True if a shipped case's failure is ONNX Runtime's own, and not held against the target."""

    @property
    def key(self) -> tuple[str, str, str]:
        return self.case, self.target or "", self.check

    @property
    def state(self) -> str:
        """The status, but `ort_fault` or `known` for a failure that doesn't turn the run red."""
        if self.status != "fail" or self.newly_failed:
            return self.status
        return "ort_fault" if self.ort_fault else "known"

    @property
    def newly_failed(self) -> bool:
        """True for a failure that turns the run red."""
        return self.status == "fail" and not (self.known or self.ort_fault)


@dataclass(frozen=True)
class Results:
    """The contents of results.json."""

    format: int
    environment: dict[str, Any]
    targets: dict[str, TargetInfo]
    results: tuple[Result, ...]
    complete: bool = True
    """False while the run goes on, and afterwards if it was cut short."""
    asked: dict[str, Any] = field(default_factory=dict)
    """The checks and budgets that were asked for by name."""
    shard: dict[str, Any] | None = None
    """For a `--shard` run: its `index` and `count`, and the `plan` that all shards share."""
    gaps: tuple[str, ...] = ()
    """Why the run isn't complete, if that is known: a missing shard, a lost worker."""
    stale: tuple[dict[str, Any], ...] = ()
    """The user's baseline entries that excuse nothing any more."""
    findings: tuple[dict[str, Any], ...] = ()
    """The failures by cause, once the run has ended. See `results.findings`."""
    coverage: dict[str, Any] = field(default_factory=dict)
    """Each target's operator coverage, once the run has ended. See `results.coverage`."""
    changes: Comparison | None = None
    """With a history: what changed since the night before."""
    trends: Trends | None = None
    """With a history: its nights, up to this one."""
    last_good: tuple[Result, ...] = ()
    """With a history: the earlier state of each result that has got worse.

    Later nights must match that state until the change is accepted.
    """

    @property
    def is_vendor_run(self) -> bool:
        """True for a run of `epcheck validate` or `--suite vendor`."""
        return "suite vendor" in self.asked.get("selection", ())
