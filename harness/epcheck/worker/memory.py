"""Measures this process's host and device memory. A reading is None if the platform has none."""

from __future__ import annotations

import contextlib
import re
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from epcheck.records.gpu import DRY_METER, HEAP_METER, DeviceMeter
from epcheck.worker import gpu_meters, heap

_SAMPLE_SECONDS = 0.001
_MAX_IDLE_SECONDS = 2.0
_LAST_SHARED: dict[DeviceMeter, tuple[int | None, float]] = {}
"""The last reading of a shared meter, and when it was taken."""


@dataclass
class Growth:
    """The most bytes in use during a block of code, beyond those in use at its start."""

    host: int | None = None
    device: int | None = None
    device_at_end: int = 0
    """The device's growth at the end of the block. It is negative if memory was freed."""


def device_bytes(meter: DeviceMeter | None) -> int | None:
    """The device memory in use. None if there is no meter, or it is part of the host's heap."""
    return gpu_meters.read(meter) if meter and meter.name != HEAP_METER else None


def device_bytes_and_disturbance(meter: DeviceMeter | None) -> tuple[int | None, bool]:
    """The device memory in use, and whether other processes were seen to change it.

    If a shared meter has moved, this process idles as long as it has worked, and reads it again.
    """
    reading = after_idling = device_bytes(meter)
    if meter and meter.shared:
        last, then = _LAST_SHARED.get(meter, (reading, 0.0))
        if reading != last:
            time.sleep(min(time.monotonic() - then, _MAX_IDLE_SECONDS))
            after_idling = device_bytes(meter)
        _LAST_SHARED[meter] = after_idling, time.monotonic()
    return after_idling, after_idling != reading


def host_bytes() -> int | None:
    """The resident memory now."""
    heap.trim()
    return _status_bytes("VmRSS")


@contextlib.contextmanager
def peak_growth(meter: DeviceMeter | None) -> Iterator[Growth]:
    """Measures a block's peak memory. The yielded `Growth` is filled in when the block ends."""
    growth = Growth()
    with _host_peak(growth), _device_peak(growth, meter):
        yield growth


@contextlib.contextmanager
def _host_peak(growth: Growth) -> Iterator[None]:
    # Freed pages that malloc has kept would serve an allocation without any growth.
    heap.trim()
    try:
        Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM
        before = _status_bytes("VmRSS")
    except OSError:
        before = None
    yield
    peak = _status_bytes("VmHWM")
    if before is not None and peak is not None:
        growth.host = max(0, peak - before)


@contextlib.contextmanager
def _device_peak(growth: Growth, meter: DeviceMeter | None) -> Iterator[None]:
    if meter is None or device_bytes(meter) is None:
        yield
    elif meter.name == DRY_METER:
        from epcheck.dry.usage import USAGE

        USAGE.reset_peak()
        before = USAGE.now
        yield
        growth.device, growth.device_at_end = USAGE.peak - before, USAGE.now - before
    else:
        with _sampled(lambda: device_bytes(meter)) as readings:  # drivers keep no peak
            yield
        known = [reading for reading in readings if reading is not None]
        if len(known) == len(readings):
            growth.device, growth.device_at_end = max(known) - known[0], known[-1] - known[0]


@contextlib.contextmanager
def _sampled(read: Callable[[], int | None]) -> Iterator[list[int | None]]:
    """Collects readings before, during and after the block, on another thread."""
    readings, done = [read()], threading.Event()

    def sample() -> None:
        while not done.wait(_SAMPLE_SECONDS):
            readings.append(read())

    thread = threading.Thread(target=sample, daemon=True)
    thread.start()
    try:
        yield readings
    finally:
        done.set()
        thread.join()
    readings.append(read())


def _status_bytes(field: str) -> int | None:
    """A field of /proc/self/status, in bytes."""
    try:
        match = re.search(rf"^{field}:\s+(\d+) kB", Path("/proc/self/status").read_text(), re.M)
    except OSError:
        return None
    return int(match[1]) << 10 if match else None
