"""Calls into a provider from several threads, which go on until they have overlapped enough."""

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
from epcheck.worker import buffers, live
from epcheck.worker.bit_equality import identical
from epcheck.worker.state import STATE
from epcheck.worker.threads import together

Call = Callable[[], dict[str, Any]]

_OVERLAPS, _CALLS_EACH = 200, 4
# Slow calls make do with fewer. Calls that never overlap are given longer to do so.
_ENOUGH_SECONDS, _MOST_SECONDS = 0.15, 5.0
_MOST_ODD_ANSWERS = 4
_LONGEST_PAUSE = 200e-6


def alone(job: RaceJob) -> tuple[dict[str, Any], float]:
    started = time.monotonic()
    return _call_for(job)(), time.monotonic() - started


def attempt(
    seed: int, jobs: Sequence[RaceJob], expected: Sequence[dict[str, Any]], locked: bool
) -> RaceAttempt:
    race = _Race(len(jobs), locked)
    threads = [
        functools.partial(race.repeat, at, _call_for(job), expected[at], f"{seed}.{at}")
        for at, job in enumerate(jobs)
    ]
    odd = together(*threads)
    return RaceAttempt(sum(race.calls), race.overlaps, tuple(odd))


class _Race:
    def __init__(self, threads: int, locked: bool) -> None:
        self.calls, self.overlaps = [0] * threads, 0
        self._guard = threading.Lock() if locked else contextlib.nullcontext()
        self._tally, self._inside = threading.Lock(), 0
        self._started, self._stopped = time.monotonic(), False

    def repeat(
        self, at: int, call: Call, expected: dict[str, Any], seed: str
    ) -> list[dict[str, Any]]:
        """Returns some of the answers that differ from the expected one."""
        odd: list[dict[str, Any]] = []
        pauses = random.Random(seed)
        try:
            while not self._is_over():
                answer = self._make(at, call)
                if not any(identical(answer, known) for known in (expected, *odd)):
                    odd = sorted([*odd, answer], key=functools.partial(_distance, expected))
                    del odd[:-_MOST_ODD_ANSWERS]
                # Threads in step would meet at the same points every time.
                if pauses.random() < 0.25:
                    time.sleep(pauses.uniform(0, _LONGEST_PAUSE))
        finally:
            self._stopped = True
        return odd

    def _make(self, at: int, call: Call) -> dict[str, Any]:
        with self._tally:
            self.overlaps += self._inside > 0
            self._inside += 1
        try:
            with self._guard:
                return call()
        finally:
            with self._tally:
                self._inside -= 1
                self.calls[at] += 1

    def _is_over(self) -> bool:
        seconds, fewest = time.monotonic() - self._started, min(self.calls)
        return (
            self._stopped
            or (self.overlaps >= _OVERLAPS and fewest >= _CALLS_EACH)
            or (fewest > 0 and seconds > (_ENOUGH_SECONDS if self.overlaps else _MOST_SECONDS))
        )


def _distance(expected: dict[str, Any], answer: dict[str, Any]) -> float:
    """On a device that rounds differently each time, a wrong answer must not be crowded out."""
    try:
        gaps = [float(abs(answer[name] * 1.0 - value).max()) for name, value in expected.items()]
    except (TypeError, ValueError):
        return math.inf
    return math.inf if math.isnan(sum(gaps)) else sum(gaps)


def _call_for(job: RaceJob) -> Call:
    if job.kind == "open":
        return lambda: live.outputs_of(live.open_quietly(job.model, job.stack), job.feeds)
    session = STATE.live[job.session]
    if job.kind == "run":
        return lambda: live.outputs_of(session, job.feeds)
    return lambda: {name: _there_and_back(session, value) for name, value in job.feeds.items()}


def _there_and_back(session: Any, value: Any) -> Any:
    buffer = buffers.new_buffer(session, "device")
    buffer.lay(value)
    return buffer.read()[0].view(value.dtype).reshape(value.shape)
