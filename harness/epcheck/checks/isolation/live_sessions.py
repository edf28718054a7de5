"""Keeps several sessions alive in one process, and judges everything that each of them does.

Every answer is compared with the oracle's, and a wrong one is tried again in a process of its own.
After each event, the outputs that were returned earlier are checked for changes.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

from epcheck.checks import verdicts
from epcheck.checks.context import CheckContext
from epcheck.checks.isolation import comparison
from epcheck.checks.isolation.session_group import SessionGroup, SessionSpec, open_group
from epcheck.checks.outcomes import stop
from epcheck.checks.parity.observe import compare_with_oracle
from epcheck.errors import InputError
from epcheck.model.types import Model, Step
from epcheck.processes.worker import Response
from epcheck.records.observations import SessionRecord, WorkerFailure
from epcheck.records.results import Verdict

__tracebackhide__ = True


@dataclass(frozen=True, eq=False)
class TrackedSession:
    """A session that was created, with the inputs that it can be run on."""

    spec: SessionSpec
    model: Model
    """The model whose answers it must give. For a compiled model, this is the original."""
    steps: Sequence[Step]
    opened: SessionRecord
    """The record of its creation."""

    def __str__(self) -> str:
        return f"session {self.spec.key} ({self.model.name})"


class SessionTracker:
    """Opens, runs and closes the sessions of one process, and adds a verdict for each step."""

    def __init__(self, context: CheckContext, group: SessionGroup) -> None:
        self.context, self.group, self.pending = context, group, context.pending
        self.dry = group.worker.spec.dry
        self.sessions: list[TrackedSession] = []
        """The sessions that are open, oldest first."""
        self.events: list[str] = []
        """What has happened in the process, in words, for the messages of failures."""

    def open(self, spec: SessionSpec, model: Model, steps: Sequence[Step]) -> TrackedSession:
        """Creates a session. If that fails, the test ends."""
        opened = self.group.open(spec)
        session = TrackedSession(spec, model, steps, opened)
        if opened.failure:
            self._stop_on_session_failure(opened.failure, session, 0)
        self.sessions.append(session)
        self.events.append(str(session))
        self._check_returned_outputs(f"the creation of {session}")
        self.pending.add(verdicts.unless_provider_ran(opened, Verdict("pass")))
        return session

    def run(self, session: TrackedSession, step: int) -> dict[str, Any]:
        """Runs the step with this index, judges the outputs, and returns them."""
        self.require_open(session, step)
        label = f"step {step} of {session}"
        record = self.group.run(session.spec, session.opened, session.steps[step].feeds, label)
        if record.failure:
            self._stop_on_session_failure(record.failure, session, step)
        self.pending.add(self.judge_run(session, step, record))
        self._check_returned_outputs(label)
        return record.runs[0].outputs

    def close(self, session: TrackedSession) -> None:
        self.require_open(session)
        self.sessions.remove(session)
        self.value_of(self.group.close(session.spec))
        self._check_returned_outputs(f"the destruction of {session}")

    def close_all(self) -> None:
        """Closes the sessions, newest first, and drops the outputs that the worker has kept."""
        for session in self.sessions[::-1]:
            self.close(session)
        self.value_of(self.group.forget())

    def require_open(self, session: TrackedSession, step: int = 0) -> None:
        """Raises `InputError` unless the session is open in this process and has this step."""
        if session not in self.sessions:
            raise InputError(f"{session} is closed, or belongs to another process")
        if not 0 <= step < len(session.steps):
            raise InputError(f"{session} has {len(session.steps)} step(s), so no step {step}")

    def judge_run(self, session: TrackedSession, step: int, record: SessionRecord) -> Verdict:
        """Judges one run. A wrong answer fails only if the same run is right in its own process."""
        if self.dry:
            verdict = Verdict("pass", "the sessions open and run, with no numbers to compare")
            return verdicts.unless_provider_ran(record, verdict)
        verdict = self.parity(session, step, record)
        if verdict.status == "pass":
            return replace(verdict, message="the answers are right, and stay as they were returned")
        if verdict.status != "fail":
            return verdict
        self.group.tainted = True
        alone = self._run_alone(session, step)
        if alone.failure:
            verdict_alone = verdicts.failed_verdict(alone.failure)
        else:
            verdict_alone = self.parity(session, step, alone)
        return comparison.wrong_in_group(verdict, verdict_alone, self._circumstances(session))

    def parity(self, session: TrackedSession, step: int, record: SessionRecord) -> Verdict:
        """The parity of a record whose only run is of the step with this index."""
        ran, name = slice(step, step + 1), f"step {step}"
        model, steps = session.model, session.steps
        return compare_with_oracle(self.context, model, steps, record, ran, first_run=name)

    def new_folder(self) -> Path:
        return self.context.run.new_folder("process-")

    def value_of(self, response: Response) -> Any:
        """The value of a worker's response. A failure ends the test."""
        if response.failure:
            self.stop_on(response.failure)
        return response.value

    def stop_on(self, failure: WorkerFailure) -> NoReturn:
        """Ends the test with the verdict on a failure, which names the event before it."""
        verdict = verdicts.of_failure(self.group.record, failure)
        if verdict.status == "fail" and self.events:
            verdict = replace(verdict, message=f"after {self.events[-1]}: {verdict.message}")
        stop(verdict)

    def _stop_on_session_failure(
        self, failure: WorkerFailure, session: TrackedSession, step: int
    ) -> NoReturn:
        """Ends the test. An error that the session also gets alone is not about isolation."""
        verdict = verdicts.of_failure(self.group.record, failure)
        if verdict.kind == "error" and self._run_alone(session, step).failure:
            stop(comparison.fails_alone(verdict))
        self.stop_on(failure)

    def _run_alone(self, session: TrackedSession, step: int) -> SessionRecord:
        """Runs a step in a process of its own, on the original model if this one is compiled."""
        spec = replace(session.spec, model=session.model.session_path)
        return self.group.run_alone(spec, session.steps[step].feeds)

    def _circumstances(self, session: TrackedSession) -> str:
        """Names a session and the last few events before its run, for a message."""
        if session.spec.model != session.model.session_path:
            return f"as {session}, from its compiled model"
        others = [event for event in self.events if event != str(session)]
        return f"as {session}" + (f", after {', '.join(others[-3:])}" if others else "")

    def _check_returned_outputs(self, during: str) -> None:
        """Ends the test if an output has changed since it was returned."""
        if labels := self.value_of(self.group.overwritten()):
            stop(comparison.overwritten(labels, during))


@contextlib.contextmanager
def track_sessions(context: CheckContext, fresh: bool) -> Iterator[SessionTracker]:
    """Lends a process on the target, and closes its sessions if the block ends normally."""
    with open_group(context, fresh) as group:
        tracker = SessionTracker(context, group)
        yield tracker
        tracker.close_all()
