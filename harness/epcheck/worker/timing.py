"""Times runs of a session for the `latency` check, one batch of runs per request.

The session has ONNX Runtime's default options. The requests are `open_session`, then `block` for
each batch, then `close_session`.
"""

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

from epcheck.records.gpu import DeviceMeter
from epcheck.records.messages import LOG_ERROR, Stack
from epcheck.records.timing_samples import SampleBatch, TimedSession
from epcheck.worker import cores, gpu_meters, memory, sessions, values
from epcheck.worker.buffers import BufferType, new_buffer

_SMALL_OUTPUT_BYTES = 64 << 10
_WARM_UP_RUNS = 2
_REFERENCE_SAMPLES, _REFERENCE_PRODUCTS, _REFERENCE_SIZE = 12, 16, 48


class _HostRun:
    """A plain `session.run` on host tensors."""

    def __init__(self, session: Any, feeds: dict[str, Any]) -> None:
        self._session, self._feeds = session, feeds
        self.call = values.as_call(session, feeds)

    def run_once(self) -> tuple[dict[str, Any], float]:
        """Returns the outputs and the seconds of one run."""
        return values.run_by_name(self._session, self._feeds, typed=False)


class _DeviceRun:
    """A run whose inputs and outputs stay on the device. `call` returns once the device is done.

    `like` has a tensor of each output's type and shape.
    """

    def __init__(self, session: Any, feeds: dict[str, Any], like: dict[str, Any]) -> None:
        binding = session.io_binding()
        self._inputs = {name: new_buffer(session, "device") for name in feeds}
        for name, buffer in self._inputs.items():
            buffer.write(feeds[name])
            buffer.bind_input(binding, name)
        self._outputs = {name: new_buffer(session, "device") for name in like}
        for name, buffer in self._outputs.items():
            buffer.reserve(BufferType.of(like[name]))
            buffer.bind_output(binding, name)
        binding.synchronize_inputs()
        # WebGPU waits for its queue only when something is read. Reading a large output would
        # put back the copy that binding saves, so then a marker is read behind it in the queue.
        self._marker = min(self._outputs.values(), key=lambda buffer: buffer.type.size)
        if self._marker.type.size > _SMALL_OUTPUT_BYTES:
            self._marker = new_buffer(session, "device")
            self._marker.write(np.zeros(1, np.float32))
        read_marker = self._marker.reader()

        def call() -> None:
            session.run_with_iobinding(binding)
            binding.synchronize_outputs()
            read_marker()

        self.call: Callable[[], object] = call

    def run_once(self) -> tuple[dict[str, Any], float]:
        """Returns the outputs and the seconds of one run."""
        for buffer in self._outputs.values():  # or an earlier run's outputs would pass for these
            buffer.write(buffer.type.unpack(np.full(buffer.type.size, 0x7F, np.uint8)))
        started = time.perf_counter()
        self.call()
        seconds = time.perf_counter() - started
        outputs = self._outputs.items()
        return {name: buffer.type.unpack(buffer.read()[0]) for name, buffer in outputs}, seconds


@dataclass
class _OpenSession:
    """The session that is being timed."""

    run: _HostRun | _DeviceRun
    threads: set[int]
    """The ids of the threads that the runs keep busy."""
    meter: DeviceMeter | None
    batches: int = 0


_OPEN: list[_OpenSession] = []
_DEVICE_CHANGES: list[int] = []
"""What each opening and closing of a session did to the device memory in use. Between those, a
shared meter moves with the other targets' sessions."""


def open_session(
    model: str,
    stack: Stack,
    threads: int,
    feeds: dict[str, Any],
    device_outputs: dict[str, Any] | None,
    warm_up_seconds: float,
    meter: DeviceMeter | None,
) -> TimedSession:
    """Creates the session to be timed, runs it once, and warms it up.

    With `device_outputs`, tensors of the outputs' types and shapes, all tensors stay on the device.
    """
    ort.set_default_logger_severity(LOG_ERROR)
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = LOG_ERROR, threads
    at_start, now = _host_bytes_at_start(), memory.host_bytes()
    with memory.peak_growth(meter) as growth:
        session, loaded = sessions.create(model, stack, options)
        if device_outputs:
            run: _HostRun | _DeviceRun = _DeviceRun(session, feeds, device_outputs)
        else:
            run = _HostRun(session, feeds)
        outputs, first_run = run.run_once()
        before = cores.thread_times()
        _repeat(run.call, warm_up_seconds, _WARM_UP_RUNS, [])
    _OPEN[:] = [_OpenSession(run, _active_threads(before, cores.thread_times()), meter)]
    host = _peak_bytes(growth.host, (now or 0) - (at_start or 0))
    device = _peak_bytes(growth.device, sum(_DEVICE_CHANGES))
    _DEVICE_CHANGES.append(growth.device_at_end)
    return TimedSession(
        loaded.providers, loaded.taken, loaded.seconds, first_run, outputs, host, device
    )


def block(seconds: float, least_runs: int, rewarm: bool, pinned: bool) -> SampleBatch:
    """Times a batch of runs, for at least `seconds` and at least `least_runs` runs.

    `rewarm` adds a first run that isn't counted, as another target has had the caches and cores.
    `pinned` keeps the calling thread off the cores of ONNX Runtime's thread pool.
    """
    (timed,) = _OPEN
    timed.batches += 1
    skipped = 1 if rewarm else 0
    turn = timed.batches if len(timed.threads) == 1 else None
    with cores.pinned_outside_pool(turn) if pinned else contextlib.nullcontext():
        before, started = cores.thread_times(), time.perf_counter()
        clocks = [cores.clock_of(thread) for thread in timed.threads & before.keys()]
        begun, ended, cpu = _repeat(timed.run.call, seconds, least_runs + skipped, clocks)
        wall, after = time.perf_counter() - started, cores.thread_times()
        # The GPU is asked after the runs, since a query during one could delay it.
        gpu = gpu_meters.state_of(timed.meter.gpu) if timed.meter else None
        # A hypervisor slows single cores, and a run waits for its slowest thread: take the worst.
        by_core = [_time_reference() for _ in cores.visit_cores_of(timed.threads)]
        reference = max(by_core, key=np.min)
    timed.threads |= _active_threads(before, after)
    waiting = sum(after[thread][1] - before.get(thread, (0, 0))[1] for thread in after) / 1e9
    used = np.maximum(0, np.diff(cpu))
    runs, busy = (ended - begun[:-1])[skipped:], (used / np.diff(begun))[skipped:]
    return SampleBatch(
        runs, busy, wall, float(used.sum()), waiting, reference, len(timed.threads), pinned, gpu
    )


def close_session() -> dict[str, Any]:
    """Destroys the timed session. Returns the outputs of one last run."""
    with memory.peak_growth(_OPEN[0].meter) as growth:
        outputs = _OPEN.pop().run.run_once()[0]
        gc.collect()
    _DEVICE_CHANGES.append(growth.device_at_end)
    return outputs


def _peak_bytes(growth: int | None, left_allocated: int) -> int | None:
    """Adds to a session's growth what earlier sessions left allocated.

    What a provider sets up once belongs to each shape, not only to the first.
    """
    return None if growth is None else growth + max(0, left_allocated)


def _repeat(call: Callable[[], object], seconds: float, least: int, clocks: list[int]) -> Any:
    """Repeats `call` for at least `seconds` and `least` times, with garbage collection off.

    Returns arrays of the start times, the end times, and the CPU time of `clocks` at each start.
    The first and the third have one more entry, taken after the last call.
    """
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


def _active_threads(before: Mapping[int, object], after: Mapping[int, object]) -> set[int]:
    """The threads whose times changed between two readings of `cores.thread_times`."""
    return {thread for thread, times in after.items() if times != before.get(thread)}


def _time_reference() -> Any:
    """Times arithmetic in one core's cache, which slows down when the machine itself does."""
    square = np.ones((_REFERENCE_SIZE, _REFERENCE_SIZE), np.float32)
    product = np.empty_like(square)

    def work() -> None:
        for _ in range(_REFERENCE_PRODUCTS):
            np.dot(square, square, out=product)

    begun, ended, _ = _repeat(work, 0.0, _REFERENCE_SAMPLES, [])
    return ended - begun[:-1]


_host_bytes_at_start = functools.cache(memory.host_bytes)
"""The resident memory before this process's first timed session."""
