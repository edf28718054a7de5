"""Tries a failure again in workers of its own, within a budget of time."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from epcheck.checks import common, parity
from epcheck.corpus.model import Model, Step
from epcheck.diagnose.failure import Failure, symptom
from epcheck.errors import EvaluationError
from epcheck.oracle.answers import Oracle
from epcheck.oracle.wanted import Answer, Wanted
from epcheck.records.messages import CPU
from epcheck.records.observations import Trial
from epcheck.records.overrides import Override
from epcheck.records.results import Verdict
from epcheck.records.targets import Precision, TargetSpec
from epcheck.trials.attempts import AS_SHIPPED, Optimizer
from epcheck.trials.observer import Observer, Visit
from epcheck.trials.station import Limits, Station

Side = Literal["target", "cpu"]
Outcome = Literal["same", "gone", "other", "untried"]


@dataclass(frozen=True)
class Setting:
    """How a target is run and judged."""

    station: Station
    observer: Observer
    oracle: Oracle
    limits: Limits
    precision: Precision
    override: Override | None
    scratch: Path

    @property
    def spec(self) -> TargetSpec:
        return self.station.spec


@dataclass(frozen=True)
class Rerun:
    """What became of a failure in another session."""

    outcome: Outcome
    trial: Trial
    verdict: Verdict | None = None
    """For `same` and `other`."""

    @property
    def same(self) -> bool:
        return self.outcome == "same"

    @property
    def gone(self) -> bool:
        return self.outcome == "gone"


def stations_for(spec: TargetSpec) -> dict[Side, Station]:
    same_build = TargetSpec(
        "cpu", CPU, python=spec.python, env=spec.env, session_options=spec.session_options
    )
    return {"target": Station(spec), "cpu": Station(same_build)}


class Lab:
    """`lasting` workers serve one failure after another. A suite may have hundreds, and starting
    a process takes far longer than any of its cases."""

    def __init__(
        self, setting: Setting, seconds: float, lasting: dict[Side, Station] | None = None
    ) -> None:
        self.setting = setting
        self._lasting = lasting is not None
        self._stations = lasting or stations_for(setting.spec)
        self._deadline = time.monotonic() + seconds
        self._answered: tuple[Model, Sequence[Step], Answer] | None = None
        self.cut_short = False
        """Some rerun didn't fit in the time."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for station in () if self._lasting else self._stations.values():
            station.close()

    def affords(self, seconds: float = 0.0) -> bool:
        enough = time.monotonic() + seconds < self._deadline
        self.cut_short |= not enough
        return enough

    def restart(self) -> None:
        """The target's next session is the first of its process."""
        self._stations["target"].close()

    def set_apart(self) -> None:
        """The target's next session is away from the run's own worker, and fresh unless that of
        a lasting lab."""
        if not self._lasting:
            self.restart()

    def observe(
        self, visit: Visit, side: Side = "target", optimizer: Optimizer = AS_SHIPPED
    ) -> Trial | None:
        """None if the time ran out, or the worker didn't start."""
        if not self.affords():
            return None
        left, full = self._deadline - time.monotonic(), self.setting.limits
        limits = Limits(min(full.run, left), min(full.build, left))
        observer = self.setting.observer.on(self._stations[side], limits)
        trial = observer.observe(visit.model, visit.steps, visit.depth, optimizer)
        trouble = trial.trouble
        if trouble and trouble.kind == "timeout" and limits != full and not self.affords():
            return None
        return None if trouble and trouble.phase == "start" else trial

    def rerun(
        self, failure: Failure, side: Side = "target", optimizer: Optimizer = AS_SHIPPED
    ) -> Rerun:
        # What took the target minutes, such as an engine build, says nothing of the CPU's time.
        affordable = self.affords(failure.trial.seconds if side == "target" else 0.0)
        visit = Visit(failure.model, failure.steps, failure.depth)
        trial = self.observe(visit, side, optimizer) if affordable else None
        return self.judge(failure, trial) if trial else Rerun("untried", Trial("", False))

    def judge(self, failure: Failure, trial: Trial) -> Rerun:
        """Numbers count only where the failure was a mismatch, so never on a dry target."""
        original = failure.trial.trouble
        if trial.trouble:
            same = original is not None and symptom(original) == symptom(trial.trouble)
            verdict = common.of_trouble(trial, trial.trouble)
            return Rerun("same" if same and verdict.status == "fail" else "other", trial, verdict)
        if original is None and (wrong := self._mismatch(failure, trial)):
            return Rerun("same", trial, wrong)
        return Rerun("gone", trial)

    def answer(self, model: Model, steps: Sequence[Step]) -> Answer:
        last = self._answered
        if last is None or last[0] is not model or last[1] is not steps:
            try:
                answer = self.setting.oracle.answer(model, steps, self.setting.precision)
            except EvaluationError as error:  # the failure stands, and is only explained less
                unknown = Wanted(doubt=str(error).splitlines()[0])
                answer = tuple({output.name: unknown for output in model.outputs} for _ in steps)
            last = self._answered = model, steps, answer
        return last[2]

    def parity(self, trial: Trial, steps: Sequence[Step], answer: Answer) -> Verdict:
        return parity.judge(trial, steps, answer, self.setting.precision, self.setting.override)

    def _mismatch(self, failure: Failure, trial: Trial) -> Verdict | None:
        """At the failure's run and output. Without an output, any will do."""
        answer, at, name = self.answer(failure.model, failure.steps), failure.step, failure.output
        verdict = self.parity(trial, failure.steps, answer)
        if verdict.status != "fail" or at is None:
            return verdict if verdict.status == "fail" else None
        if verdict.metrics["step"] == at and name in (None, verdict.metrics["output"]):
            return verdict
        # The verdict tells only of the first mismatch.
        wanted = {key: value for key, value in answer[at].items() if name in (None, key)}
        one_run = replace(trial, runs=trial.runs[at : at + 1])
        verdict = self.parity(one_run, failure.steps[at : at + 1], (wanted,))
        located = replace(verdict, metrics=verdict.metrics | {"step": at})
        return located if verdict.status == "fail" else None
