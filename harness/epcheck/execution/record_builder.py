"""Takes one session through a worker, request by request, and builds its `SessionRecord`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from epcheck.execution import evidence
from epcheck.execution.build_log import BuildLog
from epcheck.execution.engine_cache import EngineFolder
from epcheck.processes import native_log
from epcheck.processes.worker import Batch, Response, TimedRequest, request
from epcheck.records.messages import CANNOT_CARRY, DriverActivity, Options, Request
from epcheck.records.observations import (
    Build,
    CallRecord,
    Phase,
    Placement,
    SessionRecord,
    SuspectedBuild,
    WorkerFailure,
)

if TYPE_CHECKING:
    from epcheck.execution.target_worker import TargetWorker

Feeds = Mapping[str, Any]
Script = Callable[["RecordBuilder"], None]
"""A function that makes its own requests on an open session, in place of the plain runs."""

# A run could hide a build if it was busy for this long, and for this share of a logged build.
_SUSPECT_SECONDS, _SUSPECT_SHARE = 0.01, 0.25


@dataclass(frozen=True)
class Timeouts:
    """The time limits in seconds: for one run, and for anything that may build an engine."""

    run: float = 120.0
    build: float = 1800.0
    evaluation: float = 1800.0
    """The limit for the oracle's float64 evaluation of one run, which takes far longer."""
    suite_build: float = 300.0
    """The limit for building a generated case, which has only a few nodes."""

    def for_case(self, generated: bool) -> Timeouts:
        return replace(self, build=min(self.build, self.suite_build)) if generated else self


def placement_of(response: Response) -> Placement | None:
    """The node placement in the response to a session's creation. None if the log lacks it."""
    placements = evidence.placements(response.log)
    return replace(placements[0], taken=response.value.taken) if placements else None


def _placement_without_log(response: Response) -> Placement:
    """The node placement as the session itself recorded it."""
    taken = response.value.taken
    return Placement({provider: len(ops) for provider, ops in taken.items() if ops}, taken=taken)


def lost_provider(worker: TargetWorker, response: Response, phase: Phase) -> WorkerFailure | None:
    """The failure of a session that no longer has all of the target's providers, else None."""
    present = getattr(response.value, "providers", worker.provider_names)
    dropped = next((name for name in worker.provider_names if name not in present), None)
    if dropped is None:
        return None
    text = f"ONNX Runtime dropped {dropped} and fell back to {present[0]}"
    log = worker.secrets.hide(response.log)
    problems = [entry for entry in native_log.entries(log) if entry.level in "WE"]
    if problems:
        text += f": {min(problems, key=lambda entry: entry.level).text}"  # "E" sorts first
    return WorkerFailure("error", phase, text, log_tail=native_log.tail(log))


class SessionStoppedError(Exception):
    """The session can't go on. The reason is the `failure` of the builder's record."""


class RecordBuilder:
    """Makes the requests of one session, and adds what each response shows to `record`.

    A request that fails raises `SessionStoppedError`. With `prefetched`, the worker has run the
    session already, and those responses are used up in order.
    """

    def __init__(
        self,
        worker: TargetWorker,
        timeouts: Timeouts,
        engines: EngineFolder | None,
        prefetched: list[Response] | None = None,
        suite_case: bool = False,
        skip_if_declined: bool = False,
    ) -> None:
        self._skip_if_declined = skip_if_declined
        self._prefetched, self._suite_case = prefetched, suite_case
        self._quiet = suite_case and worker.needs_no_log
        self._worker, self._timeouts, self._engines = worker, timeouts, engines
        self._previous_shapes: object = None
        self._build_log = BuildLog(worker.provider, worker.spec)
        self._steps_logging_uses: set[int] = set()
        self.record = SessionRecord("", worker.spec.dry, cold=engines is None or engines.empty)

    def as_batch(self, model: str, feeds: Sequence[Feeds], options: Options) -> Batch:
        """The requests that `load`, `run` and `unload` would make, for prefetching."""
        runs = [self._run_request(values) for values in feeds]
        return Batch([self._load_request(model, options, True, ()), *runs, self._unload_request()])

    def load(
        self, model: str | bytes, options: Options, optimize: bool, disabled: tuple[str, ...]
    ) -> None:
        """Creates the session, and records its node placement, copies and builds."""
        response = self._ask(*self._load_request(model, options, optimize, disabled))
        if self._quiet and response.value.taken is not None:
            placement: Placement | None = _placement_without_log(response)
        else:
            placement = placement_of(response)
        self.record = self.record.but(
            load=self._call_record(response),
            placement=placement,
            copies=evidence.copies(response.log),
            ignored_options=self._worker.provider.ignored_options(options, response.log),
            skipped_runs=response.value.skips_runs,
        )
        if self.record.skipped_runs and self._prefetched:
            del self._prefetched[:-1]  # the runs' responses, which are empty
        if placement and not placement.ran_on(self._worker.active_provider(placement)):
            log = self._worker.secrets.hide(response.log)
            self.record = self.record.but(logged=native_log.errors(log))

    def run(self, step: int, feeds: Feeds) -> None:
        """Runs the session once, and repeats a run that was slow enough to hide a build."""
        shapes_before = self._previous_shapes
        response = self._run(step, feeds)
        call = replace(self._call_record(response), outputs=response.value.outputs)
        if self._logs_uses(response):
            self._steps_logging_uses.add(step)
        busy = min(call.seconds, response.value.cpu_seconds)
        # The first run is never suspected, since it has other first-time work to do.
        shapes_changed = step > 0 and self._previous_shapes != shapes_before
        if shapes_changed and self._could_hide_a_build(call, busy):
            repeat_seconds = self._run(step, feeds).value.seconds
            call = replace(call, suspected_build=SuspectedBuild(busy, repeat_seconds))
        self.record = self.record.but(runs=(*self.record.runs, call))

    def ask(
        self, message: Request, step: int, may_build: bool = False, limit: float | None = None
    ) -> Response:
        """Makes a script's request on the open session. `limit` can only shorten the run limit."""
        if limit is not None:
            limit = min(limit, self._timeouts.run)
        elif may_build and self._worker.provider.may_compile:
            limit = self._timeouts.build
        else:
            limit = self._timeouts.run
        return self._ask(message, "run", limit, step)

    def time_again(self, feeds: Sequence[Feeds]) -> None:
        """Repeats every step to get its steady time, from which build times are estimated."""
        runs, steady = [], []
        for step, (values, run) in enumerate(zip(feeds, self.record.runs, strict=True)):
            # Twice each, as a provider may remember only the last shape.
            responses = [self._run(step, values) for _ in range(2)]
            steady.append(min(response.value.seconds for response in responses))
            if step in self._steps_logging_uses and not all(map(self._logs_uses, responses)):
                run = replace(run, contradiction="the log names what ran, but not in its repeat")
            runs.append(_with_build_times(run, steady[-1]))
        self.record = self.record.but(runs=tuple(runs), steady_seconds=tuple(steady))

    def unload(self) -> None:
        self._ask(*self._unload_request())

    def _run(self, step: int, feeds: Feeds) -> Response:
        return self._ask(*self._run_request(feeds), step)

    def _load_request(
        self, model: str | bytes, options: Options, optimize: bool, disabled: tuple[str, ...]
    ) -> TimedRequest:
        stack = self._worker.stack(options)
        keep_device_open = self._suite_case and self._worker.keeps_device_open
        idle_model = trivial_model() if keep_device_open else None
        settings = optimize, disabled, idle_model, self._quiet, self._skip_if_declined
        message = request("worker.sessions.load", model, stack, *settings)
        return message, "load", self._timeouts.build

    def _unload_request(self) -> TimedRequest:
        return request("worker.sessions.unload"), "teardown", self._timeouts.run

    def _run_request(self, feeds: Feeds) -> TimedRequest:
        """The request for a run. It gets the build limit if a change of shape may cause a build."""
        shapes = {name: _build_key(value) for name, value in feeds.items()}
        may_build = self._worker.provider.may_compile and shapes != self._previous_shapes
        self._previous_shapes = shapes
        limit = self._timeouts.build if may_build else self._timeouts.run
        return request("worker.sessions.run", dict(feeds)), "run", limit

    def _ask(
        self, message: Request, phase: Phase, limit: float, step: int | None = None
    ) -> Response:
        """Gets one response. A failure is put in the record, and raises `SessionStoppedError`."""
        if self._prefetched:
            response = self._prefetched.pop(0)
        else:
            response = self._worker.ask(message, phase, limit)
        if phase == "load" and not self._suite_case:  # the blame reads the passes of its reruns
            self.record = self.record.but(passes=evidence.passes(response.log))
        if self.record.dry:
            activity = response.driver or DriverActivity()
            self.record = self.record.but(driver=(*self.record.driver, activity))
        failure = response.failure or lost_provider(self._worker, response, phase)
        if failure and failure.exception == CANNOT_CARRY:
            # The model's signature is refused, and the provider has run nothing.
            failure, step = replace(failure, phase="load"), None
        if failure and failure.kind == "error" and not failure.is_clean_refusal:
            log = self._worker.secrets.hide(response.log)
            failure = replace(failure, logged=native_log.complaints(log, failure.message))
        if failure:
            self.record = self.record.but(failure=replace(failure, step=step))
            if phase == "load" and (placements := evidence.placements(response.log)):
                self.record = self.record.but(placement_before_failure=placements[0])
            raise SessionStoppedError
        return response

    def _call_record(self, response: Response) -> CallRecord:
        """Records a call's time and builds: those in the log, or else the engine files written."""
        written = self._engines.take_written() if self._engines else None
        mentions = self._build_log.mentions(response.log)
        if mentions is None and written is not None:
            mentions = (Build(None, None),) * written
        builds = None if mentions is None else self._build_log.new_builds(mentions)
        contradiction = self._build_log.contradiction(response.log)
        return CallRecord(response.value.seconds, builds, written, contradiction=contradiction)

    def _logs_uses(self, response: Response) -> bool:
        """True if the response's log names the compiled programs that the run used."""
        return any(build.key for build in self._build_log.mentions(response.log) or ())

    def _could_hide_a_build(self, call: CallRecord, busy: float) -> bool:
        """True if a run logged no build, but was busy long enough for one.

        Time is the evidence of last resort, so this is False wherever there is other evidence.
        """
        has_other_evidence = self.record.dry or self._engines or self._steps_logging_uses
        # A batch is over by now, so there is no session to run again.
        if has_other_evidence or call.builds != () or self._prefetched is not None:
            return False
        # A built-in provider that compiled a dynamic model at creation is done with it.
        earlier = self.record.stages if self._worker.spec.build_log else self.record.runs
        logged = [build.seconds or past.seconds for past in earlier for build in past.builds or ()]
        return bool(logged) and busy > max(_SUSPECT_SECONDS, _SUSPECT_SHARE * min(logged))


@functools.cache
def trivial_model(ir_version: int = 7, opset: int = 13, size: int | str = 1) -> bytes:
    """A model that every build has a kernel for: `Not` hasn't changed since the first opset."""
    import onnx.parser

    header = f'<ir_version: {ir_version}, opset_import: ["": {opset}]>'
    graph = f"idle (bool[{size}] x) => (bool[{size}] y) {{ y = Not(x) }}"
    proto = onnx.parser.parse_model(f"{header} {graph}")
    return bytes(proto.SerializeToString())


def _with_build_times(run: CallRecord, steady: float) -> CallRecord:
    """Gives builds that the log doesn't time equal shares of the run's time beyond `steady`."""
    if not run.builds or any(build.seconds is not None for build in run.builds):
        return run
    share = max(0.0, run.seconds - steady) / len(run.builds)
    return replace(run, builds=tuple(replace(build, seconds=share) for build in run.builds))


def _build_key(value: Any) -> object:
    """The part of an input whose change may cause a build: its shape, or its values."""
    if not isinstance(value, np.ndarray):
        return None
    # The values of a small integer tensor may be a shape.
    is_shape = value.dtype.kind == "i" and value.ndim <= 1 and value.size <= 8
    return value.tolist() if is_shape else value.shape
