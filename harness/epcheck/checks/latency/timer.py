"""Times a model on several targets, which take turns so that the machine's load is alike for all.

In each round, every target gets a fresh process. For each shape it opens a session there, and the
targets alternate short batches of runs. A process that was disturbed then gets extra batches,
*pinned* to cores, in search of one undisturbed run.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from epcheck.checks.latency.fastest_runs import fastest_run, reference_seconds
from epcheck.execution.engine_cache import EngineCache
from epcheck.execution.record_builder import Timeouts, lost_provider
from epcheck.execution.target_worker import TargetWorker
from epcheck.model.types import Model, Step
from epcheck.processes.worker import Response, request
from epcheck.records.bindings import Memory
from epcheck.records.gpu import DeviceMeter
from epcheck.records.latency import CALM
from epcheck.records.messages import Options, Request
from epcheck.records.observations import Phase, WorkerFailure
from epcheck.records.timing_samples import SampleBatch, TimedSession

PROCESSES = 6
"""The fewest processes whose medians span a 95% confidence interval, for any distribution."""
ENGINES = 3
"""How many separately built engines the processes share, if builds are slow and can be cached."""
_EXTRA_ROUNDS_FOR_SEVERAL_TARGETS = 2
"""The targets of one run are compared with a narrower margin, which takes more processes."""
_MAX_EXTRA_ROUNDS_FOR_CALM, _CALM_PROCESSES_NEEDED = 4, 4
"""A target that is timed alone gets extra rounds until enough of its processes were calm."""
_SLOWED_MACHINE = 1.15
"""The machine is not calm while the fixed workload takes more than this times its best."""
_BATCH_SECONDS = 0.02
_LEAST_RUNS = 3
_EXTRA_WORK, _EXTRA_TIME = 2, 6
"""The most that a search for an undisturbed run may take, in multiples of the time budget."""
_WARM_UP_SECONDS = {"cpu": 0.02, "device": 0.2}
"""A GPU takes this long to raise its clocks."""

ShapeKey = tuple[str, Memory]
"""A shape's name, and where its tensors are."""


@dataclass
class TimedShape:
    """One shape, with its tensors in one place. The lists have an entry for each process."""

    step_index: int
    step: Step
    outputs: Mapping[str, Any]
    """The outputs of an untimed session, which are known to be right."""
    sessions: list[TimedSession] = field(default_factory=list)
    batches: list[list[SampleBatch]] = field(default_factory=list)
    engines: list[int] = field(default_factory=list)
    """Which of the `ENGINES` the process ran. Empty if the provider isn't timed that way."""


@dataclass
class TimingJob:
    """One model to time on one target. The `Timer` adds its samples, or its failure."""

    worker: TargetWorker
    model: Model
    shapes: dict[ShapeKey, TimedShape]
    device: str
    options: Options
    """The provider options that were derived for the model, such as a profile."""
    is_right: Callable[[ShapeKey, Mapping[str, Any]], bool]
    """Judges the outputs of a timed session's first run, and of its last."""
    meter: DeviceMeter | None = None
    failure: WorkerFailure | None = None
    stopped: bool = False
    """True once the target has failed or answered wrongly. It is then timed no further."""
    binding_error: str | None = None
    """The error that kept a shape from being timed with its tensors on the device."""
    best_reference: float = math.inf


class Timer:
    """Runs timing jobs. Each shape of each job gets `seconds` of runs, over all its processes."""

    def __init__(
        self, cache: EngineCache, timeouts: Timeouts, seconds: float, threads: int
    ) -> None:
        self._cache, self._timeouts, self._threads = cache, timeouts, threads
        self._seconds = self._seconds_per_process = seconds
        self._single_job = True

    def time(self, jobs: Sequence[TimingJob]) -> None:
        """Fills in the samples of each job's shapes."""
        keys = list(dict.fromkeys(key for job in jobs for key in job.shapes))
        rounds, optional_rounds = PROCESSES, _MAX_EXTRA_ROUNDS_FOR_CALM
        if len(jobs) > 1:
            rounds, optional_rounds = PROCESSES + _EXTRA_ROUNDS_FOR_SEVERAL_TARGETS, 0
        self._seconds_per_process = self._seconds / rounds
        for number in range(rounds + optional_rounds):
            if number >= rounds:
                keys = [key for key in keys if _lacks_calm_processes(jobs[0], key)]
            if not keys:
                break
            first = number % len(jobs)  # the targets also take turns at going first
            order = [*jobs[first:], *jobs[:first]]
            with self._fresh_processes([job for job in order if not job.stopped]):
                for key in keys:
                    self._time_shape(key, order)

    def _time_shape(self, key: ShapeKey, jobs: Sequence[TimingJob]) -> None:
        """Opens a session in each job's process, runs batches in turns, and closes the sessions."""

        def active() -> list[TimingJob]:
            return [job for job in jobs if key in job.shapes and not job.stopped]

        for job in active():
            self._open_session(job, key)
        for pinned in False, True:
            while due := [job for job in active() if self._needs_batch(job, key, pinned)]:
                for job in due:
                    self._run_batch(job, key, pinned)
                jobs = jobs[::-1]
        for job in active():
            message = request("worker.timing.close_session")
            if response := self._ask(job, key, message, "run", self._timeouts.run):
                job.stopped = not job.is_right(key, response.value)

    def _needs_batch(self, job: TimingJob, key: ShapeKey, pinned: bool) -> bool:
        """True if the process lacks samples, or with `pinned` lacks an undisturbed run."""
        batches, budget = job.shapes[key].batches[-1], self._seconds_per_process
        if not pinned:
            too_few = sum(len(batch.seconds) for batch in batches) < _LEAST_RUNS
            return too_few or sum(batch.wall_seconds for batch in batches) < budget
        extra = [batch for batch in batches if batch.pinned]
        work = fastest_run(batches).seconds * sum(len(batch.seconds) for batch in extra)
        wall = sum(batch.wall_seconds for batch in extra)
        return not _is_calm(job, batches) and max(work / _EXTRA_WORK, wall / _EXTRA_TIME) < budget

    def _open_session(self, job: TimingJob, key: ShapeKey) -> None:
        """Creates and warms up a session, and has its first outputs judged."""
        shape, (_, memory) = job.shapes[key], key
        with self._options(job, key) as options:
            message = request(
                "worker.timing.open_session",
                str(job.model.session_path),
                job.worker.stack(options),
                self._threads,
                dict(shape.step.feeds),
                dict(shape.outputs) if memory == "device" else None,
                _WARM_UP_SECONDS["cpu" if job.device == "cpu" else "device"],
                job.meter,
            )
            response = self._ask(job, key, message, "load", self._timeouts.build)
        if response:
            job.stopped = not job.is_right(key, response.value.outputs)
            shape.sessions.append(replace(response.value, outputs={}))
            shape.batches.append([])

    @contextlib.contextmanager
    def _options(self, job: TimingJob, key: ShapeKey) -> Iterator[Options]:
        """Yields a session's options. Where it is safe, its engine is cached for later rounds."""
        worker, spec, (shape_name, _) = job.worker, job.worker.spec, key
        glob = None if spec.cache_glob else worker.provider.engine_glob
        if glob is None:
            yield worker.provider.quietly(worker.options(None) | job.options)
            return
        # With a derived profile, one engine serves every shape.
        engine_key: tuple[object, ...]
        engine_key = job.model.digest, spec, job.options, None if job.options else shape_name
        if worker.provider.slow_builds:
            # One engine with unlucky tactics would slow every process, and look like a regression.
            shape = job.shapes[key]
            shape.engines.append(len(shape.engines) % ENGINES)
            engine_key = (*engine_key, shape.engines[-1])
        with self._cache.borrow(engine_key, glob, cold=False) as engines:
            yield worker.provider.quietly(worker.options(engines.folder) | job.options)
            if job.failure:
                engines.discard()

    def _run_batch(self, job: TimingJob, key: ShapeKey, pinned: bool) -> None:
        batches = job.shapes[key].batches[-1]
        fastest = min((float(batch.seconds.min()) for batch in batches), default=math.inf)
        seconds = min(_BATCH_SECONDS, self._seconds_per_process)
        # A pinned batch has a least number of runs, or on a busy machine all would be cold.
        least_runs = max(1, int(seconds / fastest / 2)) if pinned else 1
        warm_up = not batches or fastest < _BATCH_SECONDS
        message = request("worker.timing.block", seconds, least_runs, warm_up, pinned)
        if response := self._ask(job, key, message, "run", 2 * self._timeouts.run + seconds):
            batches.append(response.value)
            job.best_reference = min(job.best_reference, reference_seconds([response.value]))

    def _ask(
        self, job: TimingJob, key: ShapeKey, message: Request, phase: Phase, limit: float
    ) -> Response | None:
        """Sends a request to the job's worker. A failure is recorded in the job, and gives None."""
        with self._turn_of(job):
            response = job.worker.ask(message, phase, limit)
        failure = response.failure or lost_provider(job.worker, response, phase)
        if failure is None:
            return response
        shape, (_, memory) = job.shapes[key], key
        if memory == "device" and failure.kind == "error" and not shape.sessions:
            job.binding_error = failure.message
            del job.shapes[key]
        else:
            job.failure, job.stopped = replace(failure, step=shape.step_index), True
        job.worker.stop()
        return None

    def _turn_of(self, job: TimingJob) -> contextlib.AbstractContextManager[None]:
        """Lets a job's process run, and suspends it afterwards, since an idle thread pool spins."""
        return contextlib.nullcontext() if self._single_job else job.worker.resumed()

    @contextlib.contextmanager
    def _fresh_processes(self, jobs: Sequence[TimingJob]) -> Iterator[None]:
        """Starts a process for each job, all at once, and stops them after the round."""
        self._single_job = len(jobs) == 1
        try:
            for job in jobs:
                job.worker.launch()
            for job in jobs:
                with self._turn_of(job):
                    job.worker.start()  # a failure comes again with the first request
            yield
        finally:
            for job in jobs:
                job.worker.stop()


def _is_calm(job: TimingJob, batches: list[SampleBatch]) -> bool:
    """True if a process has had an undisturbed run, with the machine at about its full speed."""
    full_speed = reference_seconds(batches) <= _SLOWED_MACHINE * job.best_reference
    return full_speed and fastest_run(batches).delay <= CALM


def _lacks_calm_processes(job: TimingJob, key: ShapeKey) -> bool:
    if job.stopped or key not in job.shapes:
        return False
    calm = sum(_is_calm(job, batches) for batches in job.shapes[key].batches)
    return calm < _CALM_PROCESSES_NEEDED
