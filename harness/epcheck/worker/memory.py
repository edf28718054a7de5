"""Measures this process's host and device memory. A reading is None if the platform has none."""

from __future__ import annotations

import contextlib
import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from epcheck.worker import heap
from epcheck.worker.nvml import open_nvml
from epcheck.worker.state import STATE

_SAMPLE_SECONDS = 0.001


@dataclass(frozen=True)
class DeviceMeter:
    """A source of readings of the device memory in use, in bytes."""

    name: str
    read: Callable[[], int]
    shared: bool = False
    """True if the readings count the memory of other processes too."""


@dataclass
class Growth:
    """The most bytes in use during a block of code, beyond those in use at its start."""

    host: int | None = None
    device: int | None = None


def device_bytes() -> int | None:
    """The device memory that this process uses. None if it can't be told from that of others."""
    meter = device_meter()
    return None if meter is None or meter.shared else meter.read()


def in_use() -> tuple[int | None, int | None]:
    """The bytes in use now, on the host and on the device."""
    heap.trim()
    meter = device_meter()
    return _status_bytes("VmRSS"), meter.read() if meter else None


def device_meter() -> DeviceMeter | None:
    """The dry driver's meter if there is one, else NVML's if the machine has it."""
    if STATE.driver is not None:
        from epcheck.dry.usage import USAGE

        return DeviceMeter("the dry driver", lambda: USAGE.now)
    nvml = open_nvml()
    if nvml is None:
        return None
    if nvml.used_by_this_process() is None:
        return DeviceMeter("NVML", nvml.used_by_all, shared=True)
    return DeviceMeter("NVML", lambda: nvml.used_by_this_process() or 0)


@contextlib.contextmanager
def peak_growth() -> Iterator[Growth]:
    """Measures a block's peak memory. The yielded `Growth` is filled in when the block ends."""
    growth = Growth()
    with _host_peak(growth), _device_peak(growth):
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
def _device_peak(growth: Growth) -> Iterator[None]:
    meter = device_meter()
    if meter is None:
        yield
    elif STATE.driver is not None:
        from epcheck.dry.usage import USAGE

        USAGE.reset_peak()
        before = USAGE.now
        yield
        growth.device = USAGE.peak - before
    else:
        with _sampled(meter.read) as readings:  # NVML keeps no peak
            yield
        growth.device = max(readings) - readings[0]


@contextlib.contextmanager
def _sampled(read: Callable[[], int]) -> Iterator[list[int]]:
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
