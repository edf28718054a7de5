"""Lists this machine's meters of device memory, and finds one that sees a provider's buffers."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from epcheck.records.gpu import DRY_METER, HEAP_METER, MAPPINGS_METER, DeviceMeter, GpuState
from epcheck.records.messages import LOG_ERROR, Stack
from epcheck.worker import gpu_files, heap, nvml, sessions
from epcheck.worker.buffers import Buffer, new_buffer

_PROBE_BYTES = 30 << 20, 60 << 20
"""Two sizes, so that another process's allocation is not taken for the probe."""
_LEAST_SEEN, _MOST_SEEN = 0.9, 4.0
"""In multiples of a buffer's size. A pool rounds it up, and an upload may keep a staging copy."""
_SOFTWARE_METERS = [DeviceMeter(HEAP_METER), DeviceMeter(MAPPINGS_METER)]


def find(model: bytes, stack: Stack) -> DeviceMeter:
    """Allocates buffers on the device of a session, and returns the best meter that sees them.

    That also finds the right GPU, however the provider numbers them. The buffers enlarge the
    provider's pool, so this process must not measure anything afterwards.
    """
    session = sessions.create(model, stack, sessions.default_options(LOG_ERROR))[0]
    buffers: list[Buffer] = []

    def allocate(size: int) -> None:
        buffers.append(new_buffer(session, "device"))
        buffers[-1].write(np.zeros(size // 4, np.float32))

    allocate(4)  # creates the device's context
    tried = _SOFTWARE_METERS if buffers[0].in_host_ram else list(_gpu_meters())
    meter = best_of(tried, allocate)
    buffers.clear()  # before the session, which keeps the device open
    return meter


def best_of(tried: list[DeviceMeter], allocate: Callable[[int], None]) -> DeviceMeter:
    """The first meter that rises with each allocation. One for this process beats a shared one."""
    if not tried:
        return DeviceMeter(why_none="NVML finds no GPU, and only Linux has other meters")
    meters = sorted(tried, key=lambda meter: meter.shared)
    for size in _PROBE_BYTES:
        before = [read(meter) for meter in meters]
        allocate(size)
        rises = [(read(meter) or 0) - (old or 0) for meter, old in zip(meters, before, strict=True)]
        seen = [_LEAST_SEEN <= rise / size <= _MOST_SEEN for rise in rises]
        meters = [meter for meter, has_seen in zip(meters, seen, strict=True) if has_seen]
        if not meters:
            names = ", ".join(dict.fromkeys(meter.name for meter in tried))
            return DeviceMeter(
                why_none=f"no meter saw a buffer of {size >> 20} MiB (tried {names})"
            )
    return replace(meters[0], gpu=next((meter.gpu for meter in meters if meter.gpu), ""))


def read(meter: DeviceMeter) -> int | None:
    """The bytes in use now. None if there is no meter, or the reading fails."""
    if meter.name == DRY_METER:
        from epcheck.dry.usage import USAGE

        return USAGE.now
    if meter.name == HEAP_METER:
        return heap.heap_bytes()
    if meter.name == MAPPINGS_METER:
        return gpu_files.shared_mapping_bytes()
    if meter.name:
        for known, reader in _gpu_meters().items():
            if known.name == meter.name and known.gpu in ("", meter.gpu):
                return reader()
    return None


def state_of(gpu: str) -> GpuState | None:
    """The clocks and temperature of a `DeviceMeter`'s GPU."""
    if not gpu:
        return None
    return nvml.gpus()[gpu].state() if gpu in nvml.gpus() else gpu_files.amd_state(gpu)


@functools.cache
def _gpu_meters() -> dict[DeviceMeter, Callable[[], int | None]]:
    meters: dict[DeviceMeter, Callable[[], int | None]] = {}
    for uuid, gpu in nvml.gpus().items():
        meters[DeviceMeter("NVML", uuid)] = gpu.used_by_this_process
        meters[DeviceMeter("NVML for the whole GPU", uuid, shared=True)] = gpu.used_by_all
    if sys.platform == "linux":
        meters[DeviceMeter("KFD")] = gpu_files.kfd_bytes
        meters[DeviceMeter("DRM fdinfo")] = gpu_files.drm_bytes
    for address in gpu_files.amd_gpus():
        meter = DeviceMeter("amdgpu for the whole GPU", address, shared=True)
        meters[meter] = functools.partial(gpu_files.amd_used_by_all, address)
    return meters
