"""Tries a failure again in workers of its own, within a budget of time."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from epcheck.checks import verdicts
from epcheck.checks.outcomes import ModelFailure
from epcheck.checks.parity import judge as parity
from epcheck.diagnose.failure import symptom
from epcheck.errors import EvaluationError
from epcheck.execution.executor import DEFAULT_OPTIMIZER, Executor, Optimizer, SessionRequest
from epcheck.execution.record_builder import Timeouts
from epcheck.execution.target_worker import TargetWorker
from epcheck.model.types import Model, Step
from epcheck.oracle.answers import Oracle
from epcheck.oracle.expected import Answer, ExpectedOutput
from epcheck.records.observations import SessionRecord
from epcheck.records.overrides import Override
from epcheck.records.results import Verdict
from epcheck.records.targets import Precision, TargetSpec
from epcheck.targets.pool import Side, new_rerun_workers

Outcome = Literal["same", "gone", "other", "untried"]


@dataclass(frozen=True)
class RerunConfig:
    """How a target is run and judged."""

    worker: TargetWorker
    executor: Executor
    oracle: Oracle
    timeouts: Timeouts
    precision: Precision
    override: Override | None
    scratch: Path

    @property
    def spec(self) -> TargetSpec:
        return self.worker.spec


@dataclass(frozen=True)
class Rerun:
    """What became of a failure in another session."""

    outcome: Outcome
    record: SessionRecord
    verdict: Verdict | None = None
    """For `same` and `other`."""

    @property
    def same(self) -> bool:
        return self.outcome == "same"

    @property
    def gone(self) -> bool:
        return self.outcome == "gone"


class Rerunner:
    """`lasting` workers serve one failure after another. A suite may have hundreds, and starting
    a process takes far longer than any of its cases."""

    def __init__(
        self, setting: RerunConfig, seconds: float, lasting: dict[Side, TargetWorker] | None = None
    ) -> None:
        self.setting = setting
        self._lasting = lasting is not None
        self._workers = lasting or new_rerun_workers(setting.spec)
        self._deadline = time.monotonic() + seconds
        self._answered: tuple[Model, Sequence[Step], Answer] | None = None
        self.cut_short = False
        """Some rerun didn't fit in the time."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in () if self._lasting else self._workers.values():
            worker.stop()

    def affords(self, seconds: float = 0.0) -> bool:
        enough = time.monotonic() + seconds < self._deadline
        self.cut_short |= not enough
        return enough

    def restart(self) -> None:
        """The target's next session is the first of its process."""
        self._workers["target"].stop()

    def set_apart(self) -> None:
        """The target's next session is away from the run's own worker, and fresh unless that of
        a lasting lab."""
        if not self._lasting:
            self.restart()

    def observe(
        self, visit: SessionRequest, side: Side = "target", optimizer: Optimizer = DEFAULT_OPTIMIZER
    ) -> SessionRecord | None:
        """None if the time ran out, or the worker didn't start."""
        if not self.affords():
            return None
        left, full = self._deadline - time.monotonic(), self.setting.timeouts
        timeouts = Timeouts(min(full.run, left), min(full.build, left))
        executor = self.setting.executor.with_worker(self._workers[side], timeouts)
        record = executor.observe(visit.model, visit.steps, visit.depth, optimizer)
        failure = record.failure
        if failure and failure.kind == "timeout" and timeouts != full and not self.affords():
            return None
        return None if failure and failure.phase == "start" else record

    def rerun(
        self, failure: ModelFailure, side: Side = "target", optimizer: Optimizer = DEFAULT_OPTIMIZER
    ) -> Rerun:
        # What took the target minutes, such as an engine build, says nothing of the CPU's time.
        affordable = self.affords(failure.record.seconds if side == "target" else 0.0)
        visit = SessionRequest(failure.model, failure.steps, failure.depth)
        record = self.observe(visit, side, optimizer) if affordable else None
        return self.judge(failure, record) if record else Rerun("untried", SessionRecord("", False))

    def judge(self, failure: ModelFailure, record: SessionRecord) -> Rerun:
        """Numbers count only where the failure was a mismatch, so never on a dry target."""
        original = failure.record.failure
        if record.failure:
            same = original is not None and symptom(original) == symptom(record.failure)
            verdict = verdicts.of_failure(record, record.failure)
            return Rerun("same" if same and verdict.status == "fail" else "other", record, verdict)
        if original is None and (wrong := self._mismatch(failure, record)):
            return Rerun("same", record, wrong)
        return Rerun("gone", record)

    def answer(self, model: Model, steps: Sequence[Step]) -> Answer:
        last = self._answered
        if last is None or last[0] is not model or last[1] is not steps:
            try:
                answer = self.setting.oracle.answer(model, steps, self.setting.precision)
            except EvaluationError as error:  # the failure stands, and is only explained less
                unknown = ExpectedOutput(doubt=str(error).splitlines()[0])
                answer = tuple({output.name: unknown for output in model.outputs} for _ in steps)
            last = self._answered = model, steps, answer
        return last[2]

    def parity(
        self, record: SessionRecord, steps: Sequence[Step], answer: Answer, first_run: str = "run 0"
    ) -> Verdict:
        return parity.compare_outputs(
            record, steps, answer, self.setting.precision, self.setting.override, first_run
        )

    def _mismatch(self, failure: ModelFailure, record: SessionRecord) -> Verdict | None:
        """At the failure's run and output. Without an output, any will do."""
        answer, at, name = self.answer(failure.model, failure.steps), failure.step, failure.output
        verdict = self.parity(record, failure.steps, answer)
        if verdict.status != "fail" or at is None:
            return verdict if verdict.status == "fail" else None
        if verdict.metrics["step"] == at and name in (None, verdict.metrics["output"]):
            return verdict
        # The verdict tells only of the first mismatch.
        wanted = {key: value for key, value in answer[at].items() if name in (None, key)}
        one_run = replace(record, runs=record.runs[at : at + 1])
        verdict = self.parity(one_run, failure.steps[at : at + 1], (wanted,))
        located = replace(verdict, metrics=verdict.metrics | {"step": at})
        return located if verdict.status == "fail" else None
