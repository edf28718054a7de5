"""Sends the requests for several sessions that live at once in one worker process."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from epcheck.checks.context import CheckContext
from epcheck.checks.outcomes import NotChecked
from epcheck.execution import evidence
from epcheck.execution.build_log import BuildLog
from epcheck.execution.record_builder import Feeds, Timeouts, lost_provider, placement_of
from epcheck.execution.target_worker import TargetWorker
from epcheck.processes.worker import Response, request
from epcheck.records.gpu import DeviceMeter
from epcheck.records.messages import CPU, Options, RaceJob, Stack
from epcheck.records.observations import Build, CallRecord, Phase, SessionRecord

# A race has hung after these seconds plus the time of this many calls. A busy machine must fit.
_HUNG_SECONDS, _HUNG_CALLS = 30.0, 100


@dataclass(frozen=True)
class SessionSpec:
    """How a session is created."""

    key: int
    """The number by which the worker and the messages know the session."""
    model: Path
    options: Options
    optimize: bool = True
    cpu_first: bool = False
    """True if the CPU provider is listed first, so that it takes every node."""
    entries: Options = field(default_factory=dict)
    """Config entries for this session alone."""
    from_bytes: bool = False


class SessionGroup:
    """The sessions of one worker process. This class judges nothing.

    A failure is returned in the record or the response. The process survives an error, but not a
    crash or a timeout.
    """

    def __init__(self, worker: TargetWorker, timeouts: Timeouts) -> None:
        self.worker, self._timeouts = worker, timeouts
        self._keys = itertools.count(1)
        self.record = SessionRecord(worker.provider_name, worker.spec.dry)
        """A record for the whole process, with the dry driver's activity in all requests so far."""
        self._build_log = BuildLog(worker.provider, worker.spec)
        self._logged_builds: list[Build] = []
        self.tainted = False
        """True if the process may have damage that hasn't shown yet, so it must not be reused."""

    @property
    def builds(self) -> int | None:
        """The builds in all requests so far. None if the log doesn't tell them from loads."""
        spec, logged = self.worker.spec, self._logged_builds
        if spec.dry:
            return sum(activity.builds for activity in self.record.driver)
        logs_hits = self.worker.provider.logs_hits_as_builds and not spec.build_log
        if logs_hits or not self._build_log.shows_builds or any(build.key for build in logged):
            return None
        return len(logged)

    def new_spec(self, model: Path, options: Options | None = None) -> SessionSpec:
        """A spec with a new key, and with `options` laid over those that suit any model."""
        per_model = self.worker.provider.options_for_one_model
        usual = {k: v for k, v in self.worker.options(None).items() if k not in per_model}
        return SessionSpec(next(self._keys), model, usual | (options or {}))

    def open(self, spec: SessionSpec) -> SessionRecord:
        """Creates a session, and returns the record of its creation."""
        arguments = spec.key, str(spec.model), self.stack(spec), spec.optimize
        response = self._ask("load", "live.open_", *arguments, spec.entries, spec.from_bytes)
        if failure := response.failure or lost_provider(self.worker, response, "load"):
            return replace(self.record, failure=failure)
        return replace(
            self.worker.placement_record(placement_of(response)),
            load=CallRecord(response.value.seconds),
            copies=evidence.copies(response.log),
        )

    def run(
        self, spec: SessionSpec, opened: SessionRecord, feeds: Feeds, label: str
    ) -> SessionRecord:
        """Runs a session once. The worker keeps the outputs under `label`, for `overwritten`."""
        response = self._ask("run", "live.run", spec.key, dict(feeds), label)
        if response.failure:
            return replace(opened, failure=response.failure, driver=self.record.driver)
        return with_outputs(opened, response.value.outputs)

    def run_alone(self, spec: SessionSpec, feeds: Feeds) -> SessionRecord:
        """Creates and runs the same session in a process that has never had another."""
        worker = TargetWorker(self.worker.spec)
        try:
            group = SessionGroup(worker, self._timeouts)
            opened = group.open(spec)
            return opened if opened.failure else group.run(spec, opened, feeds, "")
        finally:
            worker.stop()

    def overwritten(self) -> Response:
        """Asks for the labels of the runs whose outputs have changed since they were returned."""
        return self._ask("teardown", "live.overwritten")

    def close(self, spec: SessionSpec) -> Response:
        return self._ask("teardown", "live.close", spec.key)

    def forget(self) -> Response:
        """Drops every session and every kept output."""
        return self._ask("teardown", "live.forget")

    def cycle(
        self, spec: SessionSpec, feeds: Feeds, times: int, meter: DeviceMeter | None
    ) -> Response:
        """Creates, runs and destroys that many sessions, and asks for the `ResourceUsage`."""
        arguments = str(spec.model), self.stack(spec), dict(feeds), times, meter
        return self._ask("run", "live.cycle", *arguments)

    def compile(self, spec: SessionSpec, path: Path, embed: bool) -> Response:
        """Has the provider write the model to `path` with EPContext nodes."""
        arguments = str(spec.model), self.stack(spec), str(path), embed
        return self._ask("load", "live.compile_", *arguments)

    def register_again(self) -> Response:
        """Unregisters the plugin libraries, and registers them anew."""
        return self._ask("teardown", "live.register_again")

    def register_second_name(self) -> Response:
        """Registers and drops a second name for each plugin library, and asks for the refusals."""
        return self._ask("teardown", "live.lend_plugins")

    def run_job_alone(self, job: RaceJob) -> Response:
        """Asks for the outputs and the seconds of a race's job, with no other thread at work."""
        return self._ask("run", "overlap.alone", job)

    def race(
        self, seed: int, jobs: Sequence[RaceJob], alone: Sequence[tuple[Any, float]], locked: bool
    ) -> Response:
        """Runs the jobs on a thread each. `alone` has the value of `run_job_alone` for each."""
        expected, seconds = zip(*alone, strict=True)
        limit = min(self._timeouts.run, _HUNG_SECONDS) + _HUNG_CALLS * max(seconds)
        limit = min(limit, self._timeouts.build)
        return self._ask("run", "overlap.attempt", seed, list(jobs), expected, locked, limit=limit)

    def stack(self, spec: SessionSpec) -> Stack:
        """The session's providers in order of priority, each with its options."""
        stack = self.worker.stack(spec.options)
        if not spec.cpu_first:
            return stack
        return ((CPU, {}), *(entry for entry in stack if entry[0] != CPU))

    def _ask(self, phase: Phase, function: str, *args: object, limit: float = 0.0) -> Response:
        """Calls a function of `epcheck.worker`, and puts a failure down to this phase."""
        may_build = phase == "load" or (phase == "run" and self.worker.provider.may_compile)
        limit = limit or (self._timeouts.build if may_build else self._timeouts.run)
        # As a run, so that a process which has died is not replaced by one without the sessions.
        response = self.worker.ask(request(f"worker.{function}", *args), "run", limit)
        self._logged_builds += self._build_log.mentions(response.log) or ()
        if response.driver:
            self.record = replace(self.record, driver=(*self.record.driver, response.driver))
        if failure := response.failure:
            self.tainted = True
            if failure.phase != "start":
                return replace(response, failure=replace(failure, phase=phase))
        return response


@contextlib.contextmanager
def open_group(context: CheckContext, fresh: bool = False, use: str = "") -> Iterator[SessionGroup]:
    """Lends a spare worker of the target, and stops it afterwards if it may have been damaged."""
    worker = context.run.target_pool.spare(context.name, use)
    if fresh:
        worker.stop()
    worker.start()
    group = SessionGroup(worker, context.settings.timeouts)
    try:
        yield group
        if group.tainted:
            worker.stop()
    except NotChecked:
        if group.tainted or group.forget().failure:
            worker.stop()
        raise
    except BaseException:
        worker.stop()
        raise


def with_outputs(opened: SessionRecord, outputs: dict[str, Any]) -> SessionRecord:
    """The record of a session's creation, with one run that gave these outputs."""
    return replace(opened, runs=(CallRecord(0.0, outputs=outputs),))
