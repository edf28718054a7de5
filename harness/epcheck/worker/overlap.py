"""Looks for races by calling a provider from several threads at once.

Each thread repeats its job until the calls have overlapped often enough, and keeps the outputs that
differ from those which the job gives alone.
"""

from __future__ import annotations

import contextlib
import functools
import math
import random
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from epcheck.records.messages import RaceAttempt, RaceJob
from epcheck.worker import buffers, live, values
from epcheck.worker.bit_equality import identical
from epcheck.worker.state import STATE
from epcheck.worker.threads import together

Call = Callable[[], dict[str, Any]]

_ENOUGH_OVERLAPS, _ENOUGH_CALLS_PER_THREAD = 200, 4
# Slow calls stop at the first limit with fewer overlaps. Calls that haven't overlapped get longer.
_ENOUGH_SECONDS, _MAX_SECONDS = 0.15, 5.0
_MAX_DIFFERING = 4
_MAX_PAUSE = 200e-6


def alone(job: RaceJob) -> tuple[dict[str, Any], float]:
    """Does a job once with no other thread at work. Returns its outputs and seconds."""
    started = time.monotonic()
    return _call_for(job)(), time.monotonic() - started


def attempt(
    seed: int, jobs: Sequence[RaceJob], expected: Sequence[dict[str, Any]], locked: bool
) -> RaceAttempt:
    """Repeats each job on a thread of its own. With `locked`, a lock serializes the calls."""
    return _attempt(_Race(len(jobs), locked), seed, jobs, expected)


def interrupt(
    seed: int, jobs: Sequence[RaceJob], expected: Sequence[dict[str, Any]], times: int
) -> RaceAttempt:
    """Like `attempt`, but the first job never pauses, and the others wake that many times."""
    return _attempt(_Interruptions(len(jobs), times), seed, jobs, expected)


def _attempt(
    race: _Race, seed: int, jobs: Sequence[RaceJob], expected: Sequence[dict[str, Any]]
) -> RaceAttempt:
    threads = [
        functools.partial(race.repeat, index, _call_for(job), expected[index], f"{seed}.{index}")
        for index, job in enumerate(jobs)
    ]
    differing = together(*threads)
    return RaceAttempt(sum(race.calls), race.overlaps, tuple(differing))


class _Race:
    """The state that the threads of one attempt share: their counts, and when to stop."""

    def __init__(self, threads: int, locked: bool) -> None:
        self.calls, self.overlaps = [0] * threads, 0
        self._call_lock = threading.Lock() if locked else contextlib.nullcontext()
        self._counter_lock, self._active_calls = threading.Lock(), 0
        self._started, self._stopped = time.monotonic(), False

    def repeat(
        self, index: int, call: Call, expected: dict[str, Any], seed: str
    ) -> list[dict[str, Any]]:
        """Repeats one thread's call until the race ends. Returns the outputs that differ most."""
        differing: list[dict[str, Any]] = []
        pauses = random.Random(seed)
        try:
            while not self._is_over():
                outputs = self._counted_call(index, call)
                if not any(identical(outputs, known) for known in (expected, *differing)):
                    differing.append(outputs)
                    differing.sort(key=functools.partial(_distance, expected))
                    del differing[:-_MAX_DIFFERING]
                self._pause(index, pauses)
        finally:
            self._stopped = True
        return differing

    def _counted_call(self, index: int, call: Call) -> dict[str, Any]:
        with self._counter_lock:
            if self._active_calls:
                self.overlaps += 1
            self._active_calls += 1
        try:
            with self._call_lock:
                return call()
        finally:
            with self._counter_lock:
                self._active_calls -= 1
                self.calls[index] += 1

    def _is_over(self) -> bool:
        seconds, fewest = time.monotonic() - self._started, min(self.calls)
        return (
            self._stopped
            or (self._has_enough_overlaps() and fewest >= _ENOUGH_CALLS_PER_THREAD)
            or (fewest > 0 and seconds > (_ENOUGH_SECONDS if self.overlaps else _MAX_SECONDS))
        )

    def _pause(self, index: int, pauses: random.Random) -> None:
        """Sleeps now and then. Threads in step would meet at the same points every time."""
        if pauses.random() < 0.25:
            time.sleep(pauses.uniform(0, _MAX_PAUSE))

    def _has_enough_overlaps(self) -> bool:
        return self.overlaps >= _ENOUGH_OVERLAPS


class _Interruptions(_Race):
    """A race in which the first thread is always at work.

    Busy threads that share a core swap only every few milliseconds, or where one releases the GIL,
    which is before its kernels. A thread that wakes from sleep takes the core at any point.
    """

    def __init__(self, threads: int, times: int) -> None:
        super().__init__(threads, locked=False)
        self._times = times

    def _pause(self, index: int, pauses: random.Random) -> None:
        if index:
            time.sleep(pauses.uniform(0, _MAX_PAUSE))

    def _has_enough_overlaps(self) -> bool:
        return min(self.overlaps, *self.calls) >= self._times


def _distance(expected: dict[str, Any], outputs: dict[str, Any]) -> float:
    """The largest error of each output, summed.

    Differing outputs are ranked by it. On a device that rounds differently each time, the harmless
    ones would otherwise crowd out a wrong one.
    """
    try:
        errors = [float(abs(outputs[name] * 1.0 - value).max()) for name, value in expected.items()]
    except (TypeError, ValueError):
        return math.inf
    return math.inf if math.isnan(sum(errors)) else sum(errors)


def _call_for(job: RaceJob) -> Call:
    """The function that does a job once and returns its outputs."""
    if job.kind == "open":
        return lambda: values.run_by_name(live.open_quietly(job.model, job.stack), job.feeds)[0]
    session = STATE.open_sessions[job.session]
    if job.kind == "run":
        return values.as_call_by_name(session, job.feeds)
    return lambda: {name: _device_round_trip(session, value) for name, value in job.feeds.items()}


def _device_round_trip(session: Any, value: Any) -> Any:
    """Copies a tensor to the session's device and back."""
    buffer = buffers.new_buffer(session, "device")
    buffer.write(value)
    return buffer.read()[0].view(value.dtype).reshape(value.shape)
