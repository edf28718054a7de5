"""Times a session that has ONNX Runtime's own defaults, a block of runs at a time."""

from __future__ import annotations

import contextlib
import functools
import gc
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime as ort

from epcheck.records.messages import Stack
from epcheck.records.timing_samples import SampleBatch, TimedSession
from epcheck.worker import cores, memory, sessions
from epcheck.worker.runs import OnDevice, OnHost, TimedRun

_ERROR = 3
_WARM_UP_RUNS = 2
_REFERENCE_SAMPLES, _REFERENCE_PRODUCTS, _REFERENCE_SIZE = 12, 16, 48


@dataclass
class _Timed:
    run: TimedRun
    threads: set[int]
    """Those that the runs keep busy."""
    blocks: int = 0


_OPEN: list[_Timed] = []


def open_session(
    model: str,
    stack: Stack,
    threads: int,
    feeds: dict[str, Any],
    bound_like: dict[str, Any] | None,
    warm_up_seconds: float,
) -> TimedSession:
    """With `bound_like`, outputs of those types and shapes, all tensors are on the device."""
    ort.set_default_logger_severity(_ERROR)
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = _ERROR, threads
    at_start, now = _held_at_start(), memory.held()
    with memory.peak_growth() as growth:
        session, loaded = sessions.create(model, stack, options)
        run: TimedRun = (
            OnDevice(session, feeds, bound_like) if bound_like else OnHost(session, feeds)
        )
        outputs, first_run = run.answer()
        before = cores.thread_times()
        _repeat(run.call, warm_up_seconds, _WARM_UP_RUNS, [])
    _OPEN[:] = [_Timed(run, _active(before, cores.thread_times()))]
    # What a provider sets up once belongs to each shape, not only to the first.
    host, device = (
        None if grown is None else grown + max(0, (held or 0) - (base or 0))
        for grown, held, base in zip((growth.host, growth.device), now, at_start, strict=True)
    )
    return TimedSession(
        loaded.providers, loaded.taken, loaded.seconds, first_run, outputs, host, device
    )


def block(seconds: float, least_runs: int, rewarm: bool, pinned: bool) -> SampleBatch:
    (timed,) = _OPEN
    timed.blocks += 1
    turn = timed.blocks if len(timed.threads) == 1 else None
    with cores.apart_from_the_pool(turn) if pinned else contextlib.nullcontext():
        before, started = cores.thread_times(), time.perf_counter()
        clocks = [cores.clock_of(thread) for thread in timed.threads & before.keys()]
        # Another target has had the caches and the cores, so the first run may be left out.
        begun, ended, cpu = _repeat(timed.run.call, seconds, least_runs + rewarm, clocks)
        wall, after = time.perf_counter() - started, cores.thread_times()
        # A host slows a guest's cores one by one, and a run waits for its slowest thread.
        reference = max((_reference() for _ in cores.visit(timed.threads)), key=np.min)
    timed.threads |= _active(before, after)
    waiting = sum(after[thread][1] - before.get(thread, (0, 0))[1] for thread in after) / 1e9
    used = np.maximum(0, np.diff(cpu))
    runs, busy = (ended - begun[:-1])[rewarm:], (used / np.diff(begun))[rewarm:]
    return SampleBatch(
        runs, busy, wall, float(used.sum()), waiting, reference, len(timed.threads), pinned
    )


def close_session() -> dict[str, Any]:
    """The outputs of one last run."""
    outputs = _OPEN.pop().run.answer()[0]
    gc.collect()
    return outputs


def _repeat(call: Callable[[], object], seconds: float, least: int, clocks: list[int]) -> Any:
    """When each run began and ended, and the CPU time then. One more begins, and never ends."""
    now, begun, ended, cpu = time.perf_counter, [], [], []  # type: ignore[var-annotated]
    deadline, collecting = now() + seconds, gc.isenabled()
    gc.disable()
    try:
        while True:
            cpu.append(_cpu_seconds(clocks))
            start = now()
            if start >= deadline and len(ended) >= least:
                return np.array([*begun, start]), np.array(ended), np.array(cpu)
            call()
            end = now()
            begun.append(start)
            ended.append(end)
    finally:
        if collecting:
            gc.enable()


def _cpu_seconds(clocks: list[int]) -> float:
    try:
        return sum(map(time.clock_gettime, clocks)) if clocks else 0.0
    except OSError:  # a thread has ended
        return 0.0


def _active(before: Mapping[int, object], after: Mapping[int, object]) -> set[int]:
    return {thread for thread, times in after.items() if times != before.get(thread)}


def _reference() -> Any:
    """Arithmetic in one core's cache, which slows down when the machine itself does."""
    square = np.ones((_REFERENCE_SIZE, _REFERENCE_SIZE), np.float32)
    product = np.empty_like(square)

    def work() -> None:
        for _ in range(_REFERENCE_PRODUCTS):
            np.dot(square, square, out=product)

    begun, ended, _ = _repeat(work, 0.0, _REFERENCE_SAMPLES, [])
    return ended - begun[:-1]


_held_at_start = functools.cache(memory.held)
