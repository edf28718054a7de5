"""How much memory this process uses. A reading is None where the platform can't give it."""

from __future__ import annotations

import contextlib
import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from epcheck.worker.heap import libc
from epcheck.worker.nvml import open_nvml
from epcheck.worker.state import STATE

_SAMPLE_SECONDS = 0.001


@dataclass(frozen=True)
class DeviceMeter:
    name: str
    read: Callable[[], int]
    shared: bool = False
    """It counts other processes' memory too."""


@dataclass
class Growth:
    """The most bytes in use during a block of code, beyond those in use at its start."""

    host: int | None = None
    device: int | None = None


def resident_bytes() -> int | None:
    return _status("VmRSS")


def device_bytes() -> int | None:
    """This process's own device memory."""
    meter = device_meter()
    return None if meter is None or meter.shared else meter.read()


def held() -> tuple[int | None, int | None]:
    """Now, on the host and on the device."""
    if trim := libc("malloc_trim"):
        trim(0)
    meter = device_meter()
    return resident_bytes(), meter.read() if meter else None


def device_meter() -> DeviceMeter | None:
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
    """Filled in when the block ends."""
    growth = Growth()
    with _host_peak(growth), _device_peak(growth):
        yield growth


@contextlib.contextmanager
def _host_peak(growth: Growth) -> Iterator[None]:
    # Freed pages that malloc has kept would serve an allocation without any growth.
    if trim := libc("malloc_trim"):
        trim(0)
    try:
        Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM
        before = resident_bytes()
    except OSError:
        before = None
    yield
    peak = _status("VmHWM")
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


def _status(field: str) -> int | None:
    try:
        found = re.search(rf"^{field}:\s+(\d+) kB", Path("/proc/self/status").read_text(), re.M)
    except OSError:
        return None
    return int(found[1]) << 10 if found else None
