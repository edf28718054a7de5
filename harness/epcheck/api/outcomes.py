"""How a verdict reaches pytest."""

from dataclasses import dataclass, field
from typing import Any, NoReturn

import pytest

from epcheck.api.rivals import Rivals
from epcheck.diagnose.failure import Failure
from epcheck.records.latency import Timing
from epcheck.records.results import Status, Verdict

# A test passes only if every verdict that it reached is a pass.
_WORST_FIRST: tuple[Status, ...] = ("not_run", "inconclusive", "unsupported", "fallback", "pass")


class CheckFailed(pytest.fail.Exception):  # type: ignore[misc, name-defined]
    """The provider failed. `kind` is the result's kind, such as "crash"."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict.message, pytrace=False)
        self.verdict = verdict
        self.kind = verdict.kind


class NotChecked(pytest.skip.Exception):  # type: ignore[misc, name-defined]
    """The test can't go on, through no fault of the provider's."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict.message)
        self.verdict = verdict


def stop(verdict: Verdict) -> NoReturn:
    __tracebackhide__ = True
    raise CheckFailed(verdict) if verdict.status == "fail" else NotChecked(verdict)


@dataclass
class Notes:
    """What one test has found out so far."""

    verdicts: list[Verdict] = field(default_factory=list)
    ops: dict[str, None] = field(default_factory=dict)
    metrics: dict[str, Any] = field(default_factory=dict)
    """Recorded whatever the verdict."""
    versions: dict[str, str] = field(default_factory=dict)
    """Of the libraries that it tested in another interpreter, for the baselines."""
    failure: Failure | None = None
    """The last failure of a model, for blame once the baselines have had their say."""
    rivals: Rivals = field(default_factory=Rivals)
    timings: dict[str, tuple[Timing, Any]] = field(default_factory=dict)
    """By label, each with the seconds of all its runs."""
    first_timed: str | None = None
    """That model's digest."""

    one_of_the_model_checks: bool = False
    """Then a failed session that a sibling has reported isn't reported again."""
    needs_proof: bool = False
    """It can't pass unless the provider was seen to take a node."""
    has_target: bool = False
    used_target: bool = False
    """Something ran in the target's worker. Without that, a test that has a target can't pass."""
    subject_on_cpu: str | None = None
    """In words, if the provider took nodes of a suite's case, but not the one that it tests."""

    def add(self, verdict: Verdict) -> None:
        """Only a failure ends the test: what follows a fallback may still fail."""
        __tracebackhide__ = True
        self.used_target = True
        if verdict.status == "fail":
            stop(verdict)
        self.verdicts.append(verdict)

    def conclusion(self) -> Verdict:
        if not self.verdicts:
            if self.needs_proof or (self.has_target and not self.used_target):
                return Verdict("inconclusive", "the test ran nothing on the provider")
            return Verdict("pass")
        # Among equals, a check's verdict says more than a bare note of placement.
        latest_first = reversed(self.verdicts)
        worst = min(latest_first, key=lambda v: (_WORST_FIRST.index(v.status), not v.message))
        if worst.status == "pass" and self.subject_on_cpu:
            return Verdict("fallback", self.subject_on_cpu, metrics=worst.metrics)
        return worst
