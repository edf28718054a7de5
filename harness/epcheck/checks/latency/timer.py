"""Times several targets in turn, a short block of runs each, in one fresh process after another."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from epcheck.checks.latency.fastest_runs import floor_of, reference_of
from epcheck.execution.engine_cache import EngineCache
from epcheck.execution.record_builder import Timeouts, lost_provider
from epcheck.execution.target_worker import TargetWorker
from epcheck.model.types import Model, Step
from epcheck.processes.worker import Response, request
from epcheck.records.bindings import Memory
from epcheck.records.latency import CALM
from epcheck.records.messages import Options, Request
from epcheck.records.observations import Phase, WorkerFailure
from epcheck.records.timing_samples import SampleBatch, TimedSession

PROCESSES = 6
"""The fewest whose medians span a 95% confidence interval, whatever their distribution."""
_MORE_IN_COMPANY = 2
"""Between the targets of one run, smaller differences are sought."""
_MORE_WHEN_RESTLESS, _CALM_PROCESSES = 4, 4
"""A lone target is compared with another run's, by its calm processes."""
_SLOWED = 1.15
_BLOCK_SECONDS = 0.02
_LEAST_RUNS = 3
_EXTRA_WORK, _EXTRA_TIME = 2, 6
"""The most that a search for an undisturbed run may take, in multiples of the time budget."""
# A GPU takes this long to raise its clocks.
_WARM_UP_SECONDS = {"cpu": 0.02, "device": 0.2}

Key = tuple[str, Memory]


@dataclass
class TimedShape:
    """One shape, with its tensors in one place. The lists have an entry for each process."""

    at: int
    step: Step
    outputs: Mapping[str, Any]
    """Known to be right."""
    opened: list[TimedSession] = field(default_factory=list)
    blocks: list[list[SampleBatch]] = field(default_factory=list)


@dataclass
class TimingJob:
    worker: TargetWorker
    model: Model
    subjects: dict[Key, TimedShape]
    device: str
    options: Options
    """Those that were derived for the model, such as a profile."""
    is_right: Callable[[Key, Mapping[str, Any]], bool]
    failure: WorkerFailure | None = None
    withdrawn: bool = False
    unbound: str | None = None
    """Why it has no times with tensors on the device."""
    best_reference: float = math.inf


class Timer:
    """`seconds` is for each subject of each entrant, over all the processes."""

    def __init__(
        self, cache: EngineCache, timeouts: Timeouts, seconds: float, threads: int
    ) -> None:
        self._cache, self._timeouts, self._threads = cache, timeouts, threads
        self._seconds = self._share = seconds
        self._alone = True

    def time(self, jobs: Sequence[TimingJob]) -> None:
        """Fills in their subjects."""
        keys = list(dict.fromkeys(key for each in jobs for key in each.subjects))
        processes = PROCESSES + _MORE_IN_COMPANY * (len(jobs) > 1)
        self._share = self._seconds / processes
        for turn in range(processes + _MORE_WHEN_RESTLESS * (len(jobs) == 1)):
            if turn >= processes:
                keys = [key for key in keys if _lacks_calm_processes(jobs[0], key)]
            if not keys:
                break
            order = [*jobs[turn % len(jobs) :], *jobs[: turn % len(jobs)]]
            with self._fresh_processes([each for each in order if not each.withdrawn]):
                for key in keys:
                    self._time_subject(key, order)

    def _time_subject(self, key: Key, jobs: Sequence[TimingJob]) -> None:
        def left() -> list[TimingJob]:
            return [each for each in jobs if key in each.subjects and not each.withdrawn]

        for each in left():
            self._open(each, key)
        for pinned, wants in (False, self._wants_samples), (True, self._wants_calm):
            while due := [each for each in left() if wants(each, each.subjects[key].blocks[-1])]:
                for each in due:
                    self._block(each, key, pinned)
                jobs = jobs[::-1]
        for each in left():
            closing = request("worker.timing.close_session")
            if answer := self._ask(each, key, closing, "run", self._timeouts.run):
                each.withdrawn = not each.is_right(key, answer.value)

    def _wants_samples(self, each: TimingJob, blocks: list[SampleBatch]) -> bool:
        few = sum(len(block.seconds) for block in blocks) < _LEAST_RUNS
        return few or sum(block.wall_seconds for block in blocks) < self._share

    def _wants_calm(self, each: TimingJob, blocks: list[SampleBatch]) -> bool:
        floor, extra = floor_of(blocks), [block for block in blocks if block.pinned]
        work = floor.seconds * sum(len(block.seconds) for block in extra) / _EXTRA_WORK
        wall = sum(block.wall_seconds for block in extra) / _EXTRA_TIME
        return not _is_calm(each, blocks) and max(work, wall) < self._share

    def _open(self, each: TimingJob, key: Key) -> None:
        worker, subject = each.worker, each.subjects[key]
        with self._options(each, key) as options:
            message = request(
                "worker.timing.open_session",
                str(each.model.path),
                worker.stack(options),
                self._threads,
                dict(subject.step.feeds),
                dict(subject.outputs) if key[1] == "device" else None,
                _WARM_UP_SECONDS["cpu" if each.device == "cpu" else "device"],
            )
            answer = self._ask(each, key, message, "load", self._timeouts.build)
        if answer:
            each.withdrawn = not each.is_right(key, answer.value.outputs)
            subject.opened.append(replace(answer.value, outputs={}))
            subject.blocks.append([])

    @contextlib.contextmanager
    def _options(self, each: TimingJob, key: Key) -> Iterator[Options]:
        """An engine takes minutes to build, so the processes share it where that is safe."""
        worker, spec = each.worker, each.worker.spec
        glob = None if spec.cache_glob else worker.provider.engine_glob
        if glob is None:
            yield worker.provider.quietly(worker.options(None) | each.options)
            return
        identity = each.model.digest, spec, each.options, None if each.options else key[0]
        with self._cache.borrow(identity, glob, cold=False) as engines:
            yield worker.provider.quietly(worker.options(engines.folder) | each.options)
            if each.failure:
                engines.discard()

    def _block(self, each: TimingJob, key: Key, pinned: bool) -> None:
        blocks = each.subjects[key].blocks[-1]
        quickest = min((float(block.seconds.min()) for block in blocks), default=math.inf)
        seconds = min(_BLOCK_SECONDS, self._share)
        # On a busy machine the time would be up after a run or two, all on cold caches.
        least = max(1, int(seconds / quickest / 2)) if pinned else 1
        rewarm = not blocks or quickest < _BLOCK_SECONDS
        message = request("worker.timing.block", seconds, least, rewarm, pinned)
        if answer := self._ask(each, key, message, "run", 2 * self._timeouts.run + seconds):
            blocks.append(answer.value)
            each.best_reference = min(each.best_reference, reference_of(blocks[-1:]))

    def _ask(
        self, each: TimingJob, key: Key, message: Request, phase: Phase, limit: float
    ) -> Response | None:
        with self._turn_of(each):
            answer = each.worker.ask(message, phase, limit)
        failure = answer.failure or lost_provider(each.worker, answer, phase)
        if failure is None:
            return answer
        subject = each.subjects[key]
        if key[1] == "device" and failure.kind == "error" and not subject.opened:
            each.unbound = failure.message
            del each.subjects[key]
        else:
            each.failure, each.withdrawn = replace(failure, step=subject.at), True
        each.worker.stop()
        return None

    def _turn_of(self, each: TimingJob) -> contextlib.AbstractContextManager[None]:
        """An idle thread pool spins, and would take cores from whoever is timed next."""
        return contextlib.nullcontext() if self._alone else each.worker.resumed()

    @contextlib.contextmanager
    def _fresh_processes(self, jobs: Sequence[TimingJob]) -> Iterator[None]:
        self._alone = len(jobs) == 1
        try:
            for each in jobs:
                each.worker.launch()
            for each in jobs:
                with self._turn_of(each):
                    each.worker.start()  # any trouble comes again with the first request
            yield
        finally:
            for each in jobs:
                each.worker.stop()


def _is_calm(each: TimingJob, blocks: list[SampleBatch]) -> bool:
    return reference_of(blocks) <= _SLOWED * each.best_reference and floor_of(blocks).delay <= CALM


def _lacks_calm_processes(each: TimingJob, key: Key) -> bool:
    if each.withdrawn or key not in each.subjects:
        return False
    return sum(_is_calm(each, blocks) for blocks in each.subjects[key].blocks) < _CALM_PROCESSES
