"""Live sessions, and what their answers must be."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

from epcheck.checks import verdicts
from epcheck.checks.context import CheckContext
from epcheck.checks.isolation import comparison as isolation
from epcheck.checks.isolation.session_group import SessionGroup, SessionSpec
from epcheck.checks.outcomes import stop
from epcheck.checks.parity.observe import compare_with_oracle
from epcheck.errors import InputError
from epcheck.model.types import Model, Step
from epcheck.processes.worker import Response
from epcheck.records.messages import Options
from epcheck.records.observations import SessionRecord, WorkerFailure
from epcheck.records.results import Verdict

__tracebackhide__ = True


@dataclass(frozen=True, eq=False)
class LiveSession:
    _process: "Sessions"
    _session_spec: SessionSpec
    _model: Model
    _steps: Sequence[Step]
    _opened: SessionRecord

    def __str__(self) -> str:
        return f"session {self._session_spec.key} ({self._model.name})"

    def run(self, step: int = 0) -> dict[str, Any]:
        """Fails if the answer is wrong only in this process, or an earlier output has changed."""
        return self._process._run(self, step)

    def close(self) -> None:
        self._process._close(self)


class Sessions:
    def __init__(self, context: CheckContext, group: SessionGroup) -> None:
        self._context, self._group, self._pending = context, group, context.pending
        self._seed = context.settings.race_seed
        self._dry = group.worker.spec.dry
        self._keys = itertools.count(1)
        self._live: list[LiveSession] = []
        self._events: list[str] = []

    def open(
        self, model: Model, /, *, options: Options | None = None, **dims: int | Sequence[int]
    ) -> LiveSession:
        """`options` are laid over the target's. `dims` give the sizes of its steps."""
        return self._admit(
            self._session_spec(model, options), model, self._context.steps(model, (), dims)
        )

    def _session_spec(self, model: Model, options: Options | None = None) -> SessionSpec:
        worker = self._group.worker
        particular = worker.provider.options_for_one_model
        usual = {key: value for key, value in worker.options(None).items() if key not in particular}
        return SessionSpec(next(self._keys), model.path, usual | (options or {}))

    def _admit(self, session_spec: SessionSpec, model: Model, steps: Sequence[Step]) -> LiveSession:
        opened = self._group.open(session_spec)
        if opened.failure:
            self._stop_session(opened.failure, session_spec, model, steps[0])
        self._live.append(session := LiveSession(self, session_spec, model, steps, opened))
        self._events.append(str(session))
        self._watch(f"the creation of {session}")
        self._pending.add(verdicts.unless_provider_ran(opened, Verdict("pass")))
        return session

    def _run(self, session: LiveSession, step: int) -> dict[str, Any]:
        label = f"step {step} of {session}"
        seen = self._group.run(
            session._session_spec, session._opened, self._feeds(session, step), label
        )
        if seen.failure:
            self._stop_session(
                seen.failure, session._session_spec, session._model, session._steps[step]
            )
        self._pending.add(self._judged(session, step, seen, self._circumstances(session)))
        self._watch(label)
        return seen.runs[0].outputs

    def _close(self, session: LiveSession) -> None:
        self._feeds(session, 0)
        self._live.remove(session)
        self._value(self._group.close(session._session_spec))
        self._watch(f"the destruction of {session}")

    def _finish(self) -> None:
        for session in self._live[::-1]:
            self._close(session)
        self._value(self._group.forget())

    def _feeds(self, session: LiveSession, step: int) -> Mapping[str, Any]:
        if session not in self._live:
            raise InputError(f"{session} is closed, or belongs to another process")
        if not 0 <= step < len(session._steps):
            raise InputError(f"{session} has {len(session._steps)} step(s), so no step {step}")
        return session._steps[step].feeds

    def _judged(
        self, session: LiveSession, step: int, seen: SessionRecord, circumstances: str
    ) -> Verdict:
        if self._dry:
            return verdicts.unless_provider_ran(seen, isolation.right(Verdict("pass"), dry=True))
        verdict = self._parity_of_step(session._model, session._steps, step, seen)
        if verdict.status != "fail":
            return isolation.right(verdict, dry=False)
        self._group.spoilt = True
        alone = self._alone(session._session_spec, session._model, session._steps[step])
        control = (
            verdicts.failed_verdict(alone.failure)
            if alone.failure
            else self._parity_of_step(session._model, session._steps, step, alone)
        )
        return isolation.wrong_in_group(verdict, control, circumstances)

    def _alone(self, session_spec: SessionSpec, model: Model, step: Step) -> SessionRecord:
        # A compiled model is measured against the model that it was compiled from.
        return self._group.alone(replace(session_spec, model=model.path), step.feeds)

    def _stop_session(
        self, failure: WorkerFailure, session_spec: SessionSpec, model: Model, step: Step
    ) -> NoReturn:
        """An error that the model gets anywhere says nothing about isolation."""
        verdict = verdicts.of_failure(self._group.seen, failure)
        if verdict.kind == "error" and self._alone(session_spec, model, step).failure:
            stop(isolation.fails_alone(verdict))
        self._stop(failure)

    def _circumstances(self, session: LiveSession) -> str:
        if session._session_spec.model != session._model.path:
            return f"as {session}, from its compiled model"
        others = [event for event in self._events if event != str(session)]
        return f"as {session}" + (f", after {', '.join(others[-3:])}" if others else "")

    def _parity_of_step(
        self, model: Model, steps: Sequence[Step], step: int, record: SessionRecord
    ) -> Verdict:
        """The parity of a record whose only run is of the step with this index."""
        ran, name = slice(step, step + 1), f"step {step}"
        return compare_with_oracle(self._context, model, steps, record, ran, first_run=name)

    def _new_folder(self) -> Path:
        return self._context.run.new_folder("process-")

    def _watch(self, during: str) -> None:
        if labels := self._value(self._group.overwritten()):
            stop(isolation.overwritten(labels, during))

    def _value(self, answer: Response) -> Any:
        return self._stop(answer.failure) if answer.failure else answer.value

    def _stop(self, failure: WorkerFailure) -> NoReturn:
        verdict = verdicts.of_failure(self._group.seen, failure)
        if verdict.status == "fail" and self._events:
            verdict = replace(verdict, message=f"after {self._events[-1]}: {verdict.message}")
        stop(verdict)
