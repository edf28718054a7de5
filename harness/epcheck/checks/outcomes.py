"""Collects the verdicts of one test, and ends the test when one of them calls for it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

import pytest

from epcheck.records.results import Status, Verdict

if TYPE_CHECKING:
    from epcheck.checks.latency.observe import TimingGroup
    from epcheck.execution.executor import Depth, SessionRequest
    from epcheck.model.types import Model, Step
    from epcheck.records.latency import Timing
    from epcheck.records.observations import SessionRecord

# A test's status is the first of these that any of its verdicts has. A failure ends the test.
_WORST_FIRST: tuple[Status, ...] = ("not_run", "inconclusive", "unsupported", "fallback", "pass")


class CheckFailed(pytest.fail.Exception):  # type: ignore[misc, name-defined]
    """The provider failed. `kind` is the result's kind, such as "crash"."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict.message, pytrace=False)
        self.verdict = verdict
        self.kind = verdict.kind


class NotChecked(pytest.skip.Exception):  # type: ignore[misc, name-defined]
    """Ends a test with a status other than `pass` or `fail`. pytest shows it as a skip."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict.message)
        self.verdict = verdict


def stop(verdict: Verdict) -> NoReturn:
    """Ends the test with this verdict."""
    __tracebackhide__ = True
    raise CheckFailed(verdict) if verdict.status == "fail" else NotChecked(verdict)


@dataclass(frozen=True)
class ModelFailure:
    """A mismatch, error, crash or timeout, with all that is needed to run it again."""

    model: Model
    steps: Sequence[Step]
    depth: Depth
    record: SessionRecord
    verdict: Verdict
    earlier: tuple[SessionRequest, ...] = ()
    """The last sessions that the worker ran before the failed one."""
    reported: Verdict | None = None
    """The verdict that the test reports. It is another one if `model` is only the wrong part."""

    @property
    def step(self) -> int | None:
        """The run that failed. None for the session's creation or teardown."""
        return self.verdict.metrics.get("step")

    @property
    def output(self) -> str | None:
        """The output that is wrong, in a mismatch."""
        return self.verdict.metrics.get("output")


@dataclass
class PendingResult:
    """What one test has found out so far. The plugin turns this into the test's result."""

    verdicts: list[Verdict] = field(default_factory=list)
    ops: dict[str, None] = field(default_factory=dict)
    """The operator types of the test's models, as an ordered set."""
    metrics: dict[str, Any] = field(default_factory=dict)
    """Metrics that are recorded whatever the verdict."""
    versions: dict[str, str] = field(default_factory=dict)
    """The versions of libraries that the test used in another interpreter, for the baselines."""
    failure_to_blame: ModelFailure | None = None
    """The last session that failed. Unless a baseline lists that, it is rerun to find the blame."""
    failed_verdict: Verdict | None = None
    """The last failing verdict. It is reported even if the test catches the `CheckFailed`."""
    timing_group: TimingGroup | None = None
    """The targets that take turns with this test's target while it is timed."""
    timings: dict[str, tuple[Timing, Any]] = field(default_factory=dict)
    """The test's timings by label, each with the seconds of all its runs."""
    first_timed_digest: str | None = None
    """The digest of the first model that the test timed."""
    is_model_check: bool = False
    """True for the shipped tests that run a check on each model of the run."""
    needs_proof: bool = False
    """True if the test can't pass unless the provider was seen to take a node."""
    has_target: bool = False
    """True if the test has the fixture `target`."""
    used_target: bool = False
    """True once something ran in the target's worker. A test with a target needs that to pass."""
    subject_fallback_message: str | None = None
    """A message, if the provider took nodes of a suite's case but not the operator under test."""

    def add(self, verdict: Verdict) -> None:
        """Records a verdict and that the target was used. A failure raises `CheckFailed`.

        Any other status lets the test go on, since a later step of it may still fail.
        """
        __tracebackhide__ = True
        self.used_target = True
        if verdict.status == "fail":
            self.failed_verdict = verdict
            stop(verdict)
        self.verdicts.append(verdict)

    def add_ops(self, model: Model) -> None:
        """Records the model's operator types for the result."""
        self.ops.update(dict.fromkeys(model.ops))

    def conclusion(self) -> Verdict:
        """The worst verdict of a test that ran to its end.

        With no verdict, the test passes unless it should have run something on the provider. A
        pass becomes a `fallback` if the operator under test was left to the CPU.
        """
        if not self.verdicts:
            if self.needs_proof or (self.has_target and not self.used_target):
                return Verdict("inconclusive", "the test ran nothing on the provider")
            return Verdict("pass")
        # Among verdicts of one status, prefer the latest one that has a message.
        latest_first = reversed(self.verdicts)
        worst = min(latest_first, key=lambda v: (_WORST_FIRST.index(v.status), not v.message))
        if worst.status == "pass" and self.subject_fallback_message:
            return Verdict("fallback", self.subject_fallback_message, metrics=worst.metrics)
        return worst
