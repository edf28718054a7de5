"""Sessions that keep each other company in one process, each seen as a trial of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from epcheck.execution import evidence
from epcheck.execution.record_builder import Feeds, Timeouts, lost_provider, placement_of
from epcheck.execution.target_worker import TargetWorker
from epcheck.processes.worker import Response, request
from epcheck.records.messages import CPU, Options, RaceJob, Stack
from epcheck.records.observations import CallRecord, Phase, SessionRecord

# An attempt at a race that takes this long has hung. A busy machine must fit in it.
_HUNG_SECONDS, _HUNG_CALLS = 30.0, 100


@dataclass(frozen=True)
class SessionSpec:
    """How a session is created."""

    key: int
    model: Path
    options: Options
    optimize: bool = True
    behind_cpu: bool = False


class SessionGroup:
    """Trouble comes back in the trial. Only after an error is the process still there."""

    def __init__(self, worker: TargetWorker, timeouts: Timeouts) -> None:
        self.worker, self._timeouts = worker, timeouts
        self.seen = SessionRecord(worker.provider_name, worker.spec.dry)
        """With the dry driver's account of every request so far."""
        self.spoilt = False
        """What was done in the process may have left damage that hasn't shown yet."""

    def open(self, session_spec: SessionSpec) -> SessionRecord:
        arguments = (
            session_spec.key,
            str(session_spec.model),
            self.stack(session_spec),
            session_spec.optimize,
        )
        answer = self._ask("load", "live.open_", *arguments)
        if failure := answer.failure or lost_provider(self.worker, answer, "load"):
            return replace(self.seen, failure=failure)
        return replace(
            self.worker.placement_record(placement_of(answer)),
            load=CallRecord(answer.value.seconds),
            copies=evidence.copies(answer.log),
        )

    def run(
        self, session_spec: SessionSpec, opened: SessionRecord, feeds: Feeds, label: str
    ) -> SessionRecord:
        answer = self._ask("run", "live.run", session_spec.key, dict(feeds), label)
        if answer.failure:
            return replace(opened, failure=answer.failure, driver=self.seen.driver)
        return with_outputs(opened, answer.value.outputs)

    def alone(self, session_spec: SessionSpec, feeds: Feeds) -> SessionRecord:
        """The same session in a process that has never had another."""
        worker = TargetWorker(self.worker.spec)
        try:
            group = SessionGroup(worker, self._timeouts)
            opened = group.open(session_spec)
            return opened if opened.failure else group.run(session_spec, opened, feeds, "")
        finally:
            worker.stop()

    def overwritten(self) -> Response:
        return self._ask("teardown", "live.overwritten")

    def close(self, session_spec: SessionSpec) -> Response:
        return self._ask("teardown", "live.close", session_spec.key)

    def forget(self) -> Response:
        return self._ask("teardown", "live.forget")

    def cycle(self, session_spec: SessionSpec, feeds: Feeds, times: int) -> Response:
        arguments = str(session_spec.model), self.stack(session_spec), dict(feeds), times
        return self._ask("run", "live.cycle", *arguments)

    def compile(self, session_spec: SessionSpec, path: Path, embed: bool) -> Response:
        return self._ask(
            "load",
            "live.compile_",
            str(session_spec.model),
            self.stack(session_spec),
            str(path),
            embed,
        )

    def register_again(self) -> Response:
        return self._ask("teardown", "live.register_again")

    def lend_plugins(self) -> Response:
        return self._ask("teardown", "live.lend_plugins")

    def rehearse(self, job: RaceJob) -> Response:
        """Its outputs and seconds with no other thread at work."""
        return self._ask("run", "overlap.alone", job)

    def race(
        self, seed: int, jobs: Sequence[RaceJob], rehearsed: Sequence[Response], locked: bool
    ) -> Response:
        expected, seconds = zip(*(answer.value for answer in rehearsed), strict=True)
        limit = min(self._timeouts.run, _HUNG_SECONDS) + _HUNG_CALLS * max(seconds)
        arguments = seed, list(jobs), expected, locked
        return self._ask(
            "run", "overlap.attempt", *arguments, limit=min(limit, self._timeouts.build)
        )

    def stack(self, session_spec: SessionSpec) -> Stack:
        stack = self.worker.stack(session_spec.options)
        if not session_spec.behind_cpu:
            return stack
        return ((CPU, {}), *(entry for entry in stack if entry[0] != CPU))

    def _ask(self, phase: Phase, function: str, *args: object, limit: float = 0.0) -> Response:
        may_build = phase == "load" or (phase == "run" and self.worker.provider.may_compile)
        limit = limit or (self._timeouts.build if may_build else self._timeouts.run)
        # As a run, so that a process which has died is not replaced by one without the sessions.
        answer = self.worker.ask(request(f"worker.{function}", *args), "run", limit)
        if answer.driver:
            self.seen = replace(self.seen, driver=(*self.seen.driver, answer.driver))
        failure = answer.failure
        self.spoilt |= failure is not None
        if failure and failure.phase != "start":
            return replace(answer, failure=replace(failure, phase=phase))
        return answer


def with_outputs(opened: SessionRecord, outputs: dict[str, Any]) -> SessionRecord:
    return replace(opened, runs=(CallRecord(0.0, outputs=outputs),))
