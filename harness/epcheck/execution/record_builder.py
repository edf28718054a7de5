"""One session's way through a worker, and what is seen on the way."""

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
from epcheck.processes.worker import Ask, Batch, Response, request
from epcheck.records.messages import (
    CANNOT_CARRY,
    DriverActivity,
    Options,
    Request,
)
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

# A run could hide a build if it was busy for this long, and for this share of a logged one.
_SUSPECT_SECONDS, _SUSPECT_SHARE = 0.01, 0.25


@dataclass(frozen=True)
class Timeouts:
    """Seconds for one run, and for anything that may build an engine."""

    run: float = 120.0
    build: float = 1800.0
    evaluation: float = 1800.0
    """For the float64 evaluation of one run, which takes far longer than the run."""


def placement_of(answer: Response) -> Placement | None:
    """From the answer to a request that created a session."""
    placement = next(iter(evidence.placements(answer.log)), None)
    return placement and replace(placement, taken=answer.value.taken)


def _as_recorded(answer: Response) -> Placement:
    taken = answer.value.taken
    return Placement({provider: len(ops) for provider, ops in taken.items() if ops}, taken=taken)


def lost_provider(worker: TargetWorker, answer: Response, phase: Phase) -> WorkerFailure | None:
    have = getattr(answer.value, "providers", worker.provider_names)
    wanted = next((name for name in worker.provider_names if name not in have), None)
    if wanted is None:
        return None
    text = f"ONNX Runtime dropped {wanted} and fell back to {have[0]}"
    log = worker.secrets.hide(answer.log)
    complaints = [entry for entry in native_log.entries(log) if entry.level in "WE"]
    if complaints:
        text += f": {min(complaints, key=lambda entry: entry.level).text}"
    return WorkerFailure("error", phase, text, log_tail=native_log.tail(log))


class SessionStoppedError(Exception):
    """The session can't go on; the reason is in its trial."""


class RecordBuilder:
    """With `answers`, the worker has done it all already, and they are used up in order."""

    def __init__(
        self,
        worker: TargetWorker,
        timeouts: Timeouts,
        engines: EngineFolder | None,
        answers: list[Response] | None = None,
        suite_case: bool = False,
    ) -> None:
        self._answers, self._in_bulk = answers, suite_case
        self._quiet = suite_case and worker.needs_no_log
        self._worker, self._timeouts, self._engines = worker, timeouts, engines
        self._previous_shapes: object = None
        self._build_log = BuildLog(worker.provider, worker.spec)
        self._uses_logged: set[int] = set()
        self.record = SessionRecord("", worker.spec.dry, cold=engines is None or engines.empty)

    def as_batch(self, model: str, feeds: Sequence[Feeds], options: Options) -> Batch:
        runs = [self._to_run(values) for values in feeds]
        return Batch([self._to_load(model, options, True, ()), *runs, self._to_unload()])

    def load(
        self, model: str | bytes, options: Options, optimize: bool, disabled: tuple[str, ...]
    ) -> None:
        answer = self._ask(*self._to_load(model, options, optimize, disabled))
        recorded = answer.value.taken is not None
        self.record = self.record.but(
            load=self._stage(answer),
            placement=_as_recorded(answer) if self._quiet and recorded else placement_of(answer),
            copies=evidence.copies(answer.log),
            ignored_options=self._worker.provider.ignored_options(options, answer.log),
        )
        placement = self.record.placement
        if placement and not placement.ran_on(self._worker.active_provider(placement)):
            log = self._worker.secrets.hide(answer.log)
            self.record = self.record.but(logged=native_log.errors(log))

    def run(self, step: int, feeds: Feeds) -> None:
        shapes_before = self._previous_shapes
        answer = self._run(step, feeds)
        stage = replace(self._stage(answer), outputs=answer.value.outputs)
        if self._logs_uses(answer):
            self._uses_logged.add(step)
        busy = min(stage.seconds, answer.value.cpu_seconds)
        # The first run has other first-time work to do.
        if (
            step
            and self._previous_shapes != shapes_before
            and self._could_hide_a_build(stage, busy)
        ):
            stage = replace(
                stage, suspicion=SuspectedBuild(busy, self._run(step, feeds).value.seconds)
            )
        self.record = self.record.but(runs=(*self.record.runs, stage))

    def ask(
        self, message: Request, step: int, may_build: bool = False, limit: float | None = None
    ) -> Response:
        """A further request on the open session. `limit` can only shorten the run's."""
        if limit is not None:
            return self._ask(message, "run", min(limit, self._timeouts.run), step)
        builds = may_build and self._worker.provider.may_compile
        return self._ask(
            message, "run", self._timeouts.build if builds else self._timeouts.run, step
        )

    def time_again(self, feeds: Sequence[Feeds]) -> None:
        runs, steady = [], []
        for step, (values, run) in enumerate(zip(feeds, self.record.runs, strict=True)):
            # Twice each, as a provider may remember only the last shape.
            answers = [self._run(step, values) for _ in range(2)]
            steady.append(min(answer.value.seconds for answer in answers))
            if step in self._uses_logged and not all(map(self._logs_uses, answers)):
                run = replace(run, contradiction="the log names what ran, but not in its repeat")
            runs.append(_with_build_times(run, steady[-1]))
        self.record = self.record.but(runs=tuple(runs), steady_seconds=tuple(steady))

    def unload(self) -> None:
        self._ask(*self._to_unload())

    def _run(self, step: int, feeds: Feeds) -> Response:
        return self._ask(*self._to_run(feeds), step)

    def _to_load(
        self, model: str | bytes, options: Options, optimize: bool, disabled: tuple[str, ...]
    ) -> Ask:
        stack = self._worker.stack(options)
        anchor = _idle_model() if self._in_bulk and self._worker.keeps_device_open else None
        message = request(
            "worker.sessions.load", model, stack, optimize, disabled, anchor, self._quiet
        )
        return message, "load", self._timeouts.build

    def _to_unload(self) -> Ask:
        return request("worker.sessions.unload"), "teardown", self._timeouts.run

    def _to_run(self, feeds: Feeds) -> Ask:
        shapes = {name: _what_a_build_depends_on(value) for name, value in feeds.items()}
        may_build = self._worker.provider.may_compile and shapes != self._previous_shapes
        self._previous_shapes = shapes
        limit = self._timeouts.build if may_build else self._timeouts.run
        return request("worker.sessions.run", dict(feeds)), "run", limit

    def _ask(
        self, message: Request, phase: Phase, limit: float, step: int | None = None
    ) -> Response:
        ready = self._answers
        answer = ready.pop(0) if ready else self._worker.ask(message, phase, limit)
        if phase == "load":
            self.record = self.record.but(passes=evidence.passes(answer.log))
        if self.record.dry:
            self.record = self.record.but(
                driver=(*self.record.driver, answer.driver or DriverActivity())
            )
        failure = answer.failure or lost_provider(self._worker, answer, phase)
        if failure and failure.exception == CANNOT_CARRY:
            # The model's signature is refused, and the provider has run nothing.
            failure, step = replace(failure, phase="load"), None
        if failure and failure.kind == "error" and not failure.is_clean_refusal:
            log = self._worker.secrets.hide(answer.log)
            failure = replace(failure, logged=native_log.complaints(log, failure.message))
        if failure:
            self.record = self.record.but(failure=replace(failure, step=step))
            raise SessionStoppedError
        return answer

    def _stage(self, answer: Response) -> CallRecord:
        written = self._engines.take_written() if self._engines else None
        told = self._build_log.told(answer.log)
        if told is None and written is not None:
            told = (Build(None, None),) * written
        builds = None if told is None else self._build_log.new(told)
        contradiction = self._build_log.contradiction(answer.log)
        return CallRecord(answer.value.seconds, builds, written, contradiction=contradiction)

    def _logs_uses(self, answer: Response) -> bool:
        return any(build.key for build in self._build_log.told(answer.log) or ())

    def _could_hide_a_build(self, stage: CallRecord, busy: float) -> bool:
        """Time is the witness of last resort, so only a run that needs it is repeated."""
        witnessed = self.record.dry or self._engines or self._uses_logged
        # A batch is over by now, so there is no session to run again.
        if witnessed or stage.builds != () or self._answers is not None:
            return False
        # A built-in provider that compiled a dynamic model at creation is done with it.
        earlier = self.record.stages if self._worker.spec.build_log else self.record.runs
        logged = [build.seconds or each.seconds for each in earlier for build in each.builds or ()]
        return bool(logged) and busy > max(_SUSPECT_SECONDS, _SUSPECT_SHARE * min(logged))


@functools.cache
def _idle_model() -> bytes:
    import onnx.parser

    text = '<ir_version: 7, opset_import: ["": 13]> idle (bool[1] x) => (bool[1] y) { y = Not(x) }'
    return bytes(onnx.parser.parse_model(text).SerializeToString())


def _with_build_times(run: CallRecord, steady: float) -> CallRecord:
    """Builds that the log doesn't time share what the run took beyond its repeat."""
    if not run.builds or any(build.seconds is not None for build in run.builds):
        return run
    each = max(0.0, run.seconds - steady) / len(run.builds)
    return replace(run, builds=tuple(replace(build, seconds=each) for build in run.builds))


def _what_a_build_depends_on(value: Any) -> object:
    if not isinstance(value, np.ndarray):
        return None
    # The values of a small integer tensor may be a shape.
    is_shape = value.dtype.kind == "i" and value.ndim <= 1 and value.size <= 8
    return value.tolist() if is_shape else value.shape
