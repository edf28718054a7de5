"""Runs a failed model again in separate workers, and says whether the failure is still there."""

import copy
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from epcheck.checks import verdicts
from epcheck.checks.outcomes import ModelFailure
from epcheck.checks.parity import judge as parity
from epcheck.diagnose.similarity import signature_of
from epcheck.errors import EvaluationError
from epcheck.execution.executor import DEFAULT_OPTIMIZER, Optimizer, SessionRequest
from epcheck.lines import first_line
from epcheck.model.types import Model, Step
from epcheck.oracle.expected import Answer, ExpectedOutput, LayerComparison
from epcheck.records.messages import Options
from epcheck.records.observations import SessionRecord
from epcheck.records.results import Verdict
from epcheck.run_context import RunContext
from epcheck.targets.pool import Side, new_rerun_workers


@dataclass(frozen=True)
class Rerun:
    """What became of a failure in another session."""

    outcome: Literal["same", "gone", "other", "untried"]
    """One of these:

    - `same`: the session shows the original failure.
    - `gone`: it doesn't, and it ran to its end. Its outputs may still be wrong elsewhere.
    - `other`: it ended in another error, crash or timeout.
    - `untried`: the time ran out, or the worker didn't start.
    """
    record: SessionRecord
    verdict: Verdict | None = None
    """The verdict on the session, if the outcome is `same` or `other`."""

    @property
    def same(self) -> bool:
        return self.outcome == "same"

    @property
    def gone(self) -> bool:
        return self.outcome == "gone"


class Rerunner:
    """Reruns failures for at most `seconds`, on a target or on the CPU provider of its build.

    With `reuse_workers`, the same two workers serve one failure after another. A suite may have
    hundreds of failures, and starting a process takes far longer than any of its cases.
    """

    def __init__(
        self,
        run_context: RunContext,
        target: str,
        model: Model,
        seconds: float,
        reuse_workers: bool = False,
    ) -> None:
        pool, settings = run_context.target_pool, run_context.settings
        self.worker = pool.workers[target]
        """The target's worker in the run itself. Reruns don't use it."""
        self.executor = run_context.second_workers.executor_for(target, model)
        """The executor that met the failure."""
        self.oracle, self.scratch = run_context.oracle, run_context.scratch
        self.timeouts, self.override = settings.timeouts, settings.override_for(model.name, target)
        self.ran_out_of_time = False
        """True if some rerun didn't fit in the time."""
        self._precision = pool.infos[target].precision or "fp32"
        self._arithmetic = self.worker.provider.arithmetic(self.worker.spec)
        self.reuses_workers = reuse_workers
        self._workers = (
            pool.rerun_workers(target) if reuse_workers else new_rerun_workers(self.worker.spec)
        )
        self._deadline = time.monotonic() + seconds
        self._last_answer: tuple[Model, Sequence[Step], Answer] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self.reuses_workers:
            for worker in self._workers.values():
                worker.stop()

    def with_session_options(self, entries: Options) -> Self:
        """A rerunner with the same deadline, whose own workers give each session more entries."""
        spec, other = self.worker.spec, copy.copy(self)
        changed = replace(spec, session_options=spec.session_options | entries)
        other._workers, other.reuses_workers = new_rerun_workers(changed), False
        return other

    def within(self, seconds: float) -> Self:
        """A rerunner with the same workers, and at most that much time from now."""
        other = copy.copy(self)
        other._deadline = min(self._deadline, time.monotonic() + seconds)
        return other

    def check_time(self, seconds: float = 0.0) -> bool:
        """True if more than `seconds` are left. Otherwise this also sets `ran_out_of_time`."""
        enough = time.monotonic() + seconds < self._deadline
        self.ran_out_of_time |= not enough
        return enough

    def restart(self) -> None:
        """Makes the target's next session the first of its process."""
        self._workers["target"].stop()

    def restart_unless_reused(self) -> None:
        """Like `restart`, but keeps a reused worker, which has seen only other failures."""
        if not self.reuses_workers:
            self.restart()

    def observe(
        self,
        session: SessionRequest,
        side: Side = "target",
        optimizer: Optimizer = DEFAULT_OPTIMIZER,
    ) -> SessionRecord | None:
        """Records a session. Returns None if the time ran out, or the worker didn't start."""
        if not self.check_time():
            return None
        left = self._deadline - time.monotonic()
        full = self.timeouts
        timeouts = replace(full, run=min(full.run, left), build=min(full.build, left))
        executor = self.executor.with_worker(self._workers[side], timeouts)
        record = executor.observe(session.model, session.steps, session.depth, optimizer)
        failure = record.failure
        if failure and failure.kind == "timeout" and timeouts != full and not self.check_time():
            return None  # the time for reruns ended it, and not the user's timeout
        if failure and failure.phase == "start":
            return None
        return record

    def rerun(
        self, failure: ModelFailure, side: Side = "target", optimizer: Optimizer = DEFAULT_OPTIMIZER
    ) -> Rerun:
        """Repeats the failure's session, if that is likely to fit in the time."""
        # The first session's time is the estimate for the target. The CPU has no estimate.
        fits = self.check_time(failure.record.seconds if side == "target" else 0.0)
        session = SessionRequest(failure.model, failure.steps, failure.depth)
        record = self.observe(session, side, optimizer) if fits else None
        return self.judge(failure, record) if record else Rerun("untried", SessionRecord("", False))

    def judge(self, failure: ModelFailure, record: SessionRecord) -> Rerun:
        """Says whether a session's record shows the same failure.

        Outputs are compared only if the failure was a mismatch, so never on a dry target.
        """
        original = failure.record.failure
        if record.failure:
            same = original is not None and signature_of(original) == signature_of(record.failure)
            verdict = verdicts.of_failure(record, record.failure)
            return Rerun("same" if same and verdict.status == "fail" else "other", record, verdict)
        if original is None and (mismatch := self._same_mismatch(failure, record)):
            return Rerun("same", record, mismatch)
        return Rerun("gone", record)

    def answer(self, model: Model, steps: Sequence[Step]) -> Answer:
        """The oracle's expected outputs, which are all unknown if its evaluation fails."""
        last = self._last_answer
        if last and last[0] is model and last[1] is steps:
            return last[2]
        try:
            answer = self.oracle.answer(model, steps, self._precision, self._arithmetic)
        except EvaluationError as error:  # the rerun goes on, with no outputs to compare
            unknown = ExpectedOutput(doubt=first_line(str(error)))
            answer = tuple({output.name: unknown for output in model.outputs} for _ in steps)
        self._last_answer = model, steps, answer
        return answer

    def judge_nodes(
        self, model: Model, step: Step, tensors: Mapping[str, Any]
    ) -> dict[str, LayerComparison]:
        """Judges each of one run's inner `tensors`, on the provider's own earlier ones."""
        arguments = self._precision, self._arithmetic, self.override
        return self.oracle.judge_nodes(model, [step], [tensors], *arguments)[0]

    def compare_outputs(
        self, record: SessionRecord, steps: Sequence[Step], answer: Answer, first_run: str = "run 0"
    ) -> Verdict:
        """The parity verdict on a record, at the target's precision and with its override."""
        return parity.compare_outputs(
            record, steps, answer, self._precision, self.override, first_run
        )

    def _same_mismatch(self, failure: ModelFailure, record: SessionRecord) -> Verdict | None:
        """The record's mismatch in the failure's run and output, or None if those are right.

        A failure that names no run matches any mismatch. One that names no output matches any
        output of its run.
        """
        answer = self.answer(failure.model, failure.steps)
        step, name = failure.step, failure.output
        verdict = self.compare_outputs(record, failure.steps, answer)
        if verdict.status != "fail":
            return None
        if step is None:
            return verdict
        if verdict.metrics["step"] == step and (name is None or name == verdict.metrics["output"]):
            return verdict
        # A verdict names only the first mismatch, so the run and output are compared alone.
        expected = {
            key: value for key, value in answer[step].items() if name is None or key == name
        }
        one_run = replace(record, runs=record.runs[step : step + 1])
        verdict = self.compare_outputs(one_run, failure.steps[step : step + 1], (expected,))
        if verdict.status != "fail":
            return None
        return replace(verdict, metrics=verdict.metrics | {"step": step})
