"""Live sessions, and what their answers must be."""

import itertools
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

from epcheck.api.outcomes import Notes, stop
from epcheck.checks import common, isolation
from epcheck.corpus.model import Model, Step
from epcheck.errors import InputError
from epcheck.records.messages import Options
from epcheck.records.observations import Trial, Trouble
from epcheck.records.results import Verdict
from epcheck.runner.worker import Exchange
from epcheck.trials.company import Company, Guest

__tracebackhide__ = True


@dataclass(frozen=True)
class Judges:
    """What a process borrows from its target."""

    steps: Callable[[Model, Mapping[str, int | Sequence[int]]], Sequence[Step]]
    parity: Callable[[Model, Sequence[Step], int, Trial], Verdict]
    """Of a trial with one run, which is of the step with that index."""


@dataclass(frozen=True, eq=False)
class LiveSession:
    _process: "Sessions"
    _guest: Guest
    _model: Model
    _steps: Sequence[Step]
    _opened: Trial

    def __str__(self) -> str:
        return f"session {self._guest.key} ({self._model.name})"

    def run(self, step: int = 0) -> dict[str, Any]:
        """Fails if the answer is wrong only in this process, or an earlier output has changed."""
        return self._process._run(self, step)

    def close(self) -> None:
        self._process._close(self)


class Sessions:
    def __init__(
        self, company: Company, judges: Judges, notes: Notes, scratch: Path, seed: int
    ) -> None:
        self._company, self._judges, self._notes = company, judges, notes
        self._scratch, self._seed = scratch, seed
        self._dry = company.station.spec.dry
        self._keys = itertools.count(1)
        self._live: list[LiveSession] = []
        self._events: list[str] = []

    def open(
        self, model: Model, /, *, options: Options | None = None, **dims: int | Sequence[int]
    ) -> LiveSession:
        """`options` are laid over the target's. `dims` give the sizes of its steps."""
        return self._admit(self._guest(model, options), model, self._judges.steps(model, dims))

    def _guest(self, model: Model, options: Options | None = None) -> Guest:
        station = self._company.station
        particular = station.provider.options_for_one_model
        usual = {
            key: value for key, value in station.options(None).items() if key not in particular
        }
        return Guest(next(self._keys), model.path, usual | (options or {}))

    def _admit(self, guest: Guest, model: Model, steps: Sequence[Step]) -> LiveSession:
        opened = self._company.open(guest)
        if opened.trouble:
            self._stop_session(opened.trouble, guest, model, steps[0])
        self._live.append(session := LiveSession(self, guest, model, steps, opened))
        self._events.append(str(session))
        self._watch(f"the creation of {session}")
        self._notes.add(common.unless_provider_ran(opened, Verdict("pass")))
        return session

    def _run(self, session: LiveSession, step: int) -> dict[str, Any]:
        label = f"step {step} of {session}"
        seen = self._company.run(session._guest, session._opened, self._feeds(session, step), label)
        if seen.trouble:
            self._stop_session(seen.trouble, session._guest, session._model, session._steps[step])
        self._notes.add(self._judged(session, step, seen, self._circumstances(session)))
        self._watch(label)
        return seen.runs[0].outputs

    def _close(self, session: LiveSession) -> None:
        self._feeds(session, 0)
        self._live.remove(session)
        self._value(self._company.close(session._guest))
        self._watch(f"the destruction of {session}")

    def _finish(self) -> None:
        for session in self._live[::-1]:
            self._close(session)
        self._value(self._company.forget())

    def _feeds(self, session: LiveSession, step: int) -> Mapping[str, Any]:
        if session not in self._live:
            raise InputError(f"{session} is closed, or belongs to another process")
        if not 0 <= step < len(session._steps):
            raise InputError(f"{session} has {len(session._steps)} step(s), so no step {step}")
        return session._steps[step].feeds

    def _judged(self, session: LiveSession, step: int, seen: Trial, circumstances: str) -> Verdict:
        if self._dry:
            return common.unless_provider_ran(seen, isolation.right(Verdict("pass"), dry=True))
        verdict = self._judges.parity(session._model, session._steps, step, seen)
        if verdict.status != "fail":
            return isolation.right(verdict, dry=False)
        self._company.spoilt = True
        alone = self._alone(session._guest, session._model, session._steps[step])
        control = (
            common.failure(alone.trouble)
            if alone.trouble
            else self._judges.parity(session._model, session._steps, step, alone)
        )
        return isolation.wrong_in_company(verdict, control, circumstances)

    def _alone(self, guest: Guest, model: Model, step: Step) -> Trial:
        # A compiled model is measured against the model that it was compiled from.
        return self._company.alone(replace(guest, model=model.path), step.feeds)

    def _stop_session(self, trouble: Trouble, guest: Guest, model: Model, step: Step) -> NoReturn:
        """An error that the model gets anywhere says nothing about isolation."""
        verdict = common.of_trouble(self._company.seen, trouble)
        if verdict.kind == "error" and self._alone(guest, model, step).trouble:
            stop(isolation.fails_alone(verdict))
        self._stop(trouble)

    def _circumstances(self, session: LiveSession) -> str:
        if session._guest.model != session._model.path:
            return f"as {session}, from its compiled model"
        others = [event for event in self._events if event != str(session)]
        return f"as {session}" + (f", after {', '.join(others[-3:])}" if others else "")

    def _new_folder(self) -> Path:
        self._scratch.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix="process-", dir=self._scratch))

    def _watch(self, during: str) -> None:
        if labels := self._value(self._company.overwritten()):
            stop(isolation.overwritten(labels, during))

    def _value(self, answer: Exchange) -> Any:
        return self._stop(answer.trouble) if answer.trouble else answer.value

    def _stop(self, trouble: Trouble) -> NoReturn:
        verdict = common.of_trouble(self._company.seen, trouble)
        if verdict.status == "fail" and self._events:
            verdict = replace(verdict, message=f"after {self._events[-1]}: {verdict.message}")
        stop(verdict)
