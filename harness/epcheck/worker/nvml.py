"""Reads GPU memory use from NVIDIA's NVML, through ctypes: a vendor's Python has no pynvml."""

from __future__ import annotations

import ctypes
import functools
import os
from ctypes import Structure, byref, c_uint, c_ulonglong, c_void_p
from typing import Any

_MAX_PROCESSES = 1024
_NOT_AVAILABLE = 2**64 - 1
# WebGPU's memory is in the list of graphics processes.
_PROCESS_LISTS = (
    "nvmlDeviceGetComputeRunningProcesses_v3",
    "nvmlDeviceGetGraphicsRunningProcesses_v3",
)


class _ProcessInfo(Structure):
    """NVML's nvmlProcessInfo_t."""

    _fields_ = (("pid", c_uint), ("used", c_ulonglong), ("instances", c_uint * 2))


class _MemoryInfo(Structure):
    """NVML's nvmlMemory_t."""

    _fields_ = (("total", c_ulonglong), ("free", c_ulonglong), ("used", c_ulonglong))


class Nvml:
    """The memory readings of an initialized NVML library, in bytes and summed over all GPUs."""

    def __init__(self, library: Any) -> None:
        self._library = library
        count = c_uint()
        library.nvmlDeviceGetCount_v2(byref(count))
        self._devices = [c_void_p() for _ in range(count.value)]
        for index, handle in enumerate(self._devices):
            library.nvmlDeviceGetHandleByIndex_v2(index, byref(handle))

    def used_by_this_process(self) -> int | None:
        """The memory that this process uses.

        None if NVML doesn't list the process, as in a container with its own process ids.
        """
        # Both lists give the process's whole use of a device.
        listed = [self._sizes_listed_for(device) for device in self._devices]
        return sum(max(sizes) for sizes in listed if sizes) if any(listed) else None

    def used_by_all(self) -> int:
        readings = [_MemoryInfo() for _ in self._devices]
        for device, reading in zip(self._devices, readings, strict=True):
            self._library.nvmlDeviceGetMemoryInfo(device, byref(reading))
        return sum(reading.used for reading in readings)

    def _sizes_listed_for(self, device: c_void_p) -> list[int]:
        """The memory that each of a device's process lists gives for this process."""
        sizes = []
        for name in _PROCESS_LISTS:
            count, entries = c_uint(_MAX_PROCESSES), (_ProcessInfo * _MAX_PROCESSES)()
            function = getattr(self._library, name, None)
            if function and function(device, byref(count), entries) == 0:
                listed = entries[: count.value]
                sizes += [entry.used for entry in listed if entry.pid == os.getpid()]
        return [size for size in sizes if size != _NOT_AVAILABLE]


@functools.cache
def open_nvml() -> Nvml | None:
    """Loads and initializes NVML. Returns None on a machine without NVIDIA's driver."""
    try:
        library = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return None
    return Nvml(library) if library.nvmlInit_v2() == 0 else None
