"""Reads GPU memory use and clocks from NVML, through ctypes: a vendor's Python has no pynvml."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from ctypes import Structure, byref, c_uint, c_ulonglong, c_void_p
from typing import Any

from epcheck.records.gpu import IDLE, POWER_CAP, GpuState

_MAX_PROCESSES, _UUID_BYTES = 1024, 96
_NOT_AVAILABLE = 2**64 - 1
_SM_CLOCK, _MEMORY_CLOCK, _GPU_SENSOR, _UNKNOWN_POWER_STATE = 1, 2, 0, 32
# WebGPU's memory is in the list of graphics processes.
_PROCESS_LISTS = ("GetComputeRunningProcesses_v3", "GetGraphicsRunningProcesses_v3")
_THROTTLE_REASONS = {
    0x01: IDLE,
    0x04: POWER_CAP,
    0x08: "hardware slowdown",
    0x20: "temperature",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
}
"""The bits that are left out stand for settings, such as locked clocks."""


class _ProcessInfo(Structure):
    """NVML's nvmlProcessInfo_t."""

    _fields_ = (("pid", c_uint), ("used", c_ulonglong), ("instances", c_uint * 2))


class _MemoryInfo(Structure):
    """NVML's nvmlMemory_t."""

    _fields_ = (("total", c_ulonglong), ("free", c_ulonglong), ("used", c_ulonglong))


class NvidiaGpu:
    """A GPU, or a MIG instance with the GPU that it is part of. A reading that fails is None."""

    def __init__(self, library: Any, handle: c_void_p, parent: c_void_p | None = None) -> None:
        self._library, self._handle, self._parent = library, handle, parent or handle

    def uuid(self) -> str:
        text = ctypes.create_string_buffer(_UUID_BYTES)
        self._call("GetUUID", self._handle, text, _UUID_BYTES)
        return text.value.decode()

    def mig_instances(self) -> list[NvidiaGpu]:
        instances = []
        for index in range(self._number("GetMaxMigDeviceCount") or 0):
            handle = c_void_p()
            if self._call("GetMigDeviceHandleByIndex", self._handle, index, byref(handle)):
                instances.append(NvidiaGpu(self._library, handle, self._handle))
        return instances

    def used_by_this_process(self) -> int | None:
        """The bytes that NVML lists for this process's id, which are 0 until it has a context."""
        sizes = []
        for name in _PROCESS_LISTS:
            count, entries = c_uint(_MAX_PROCESSES), (_ProcessInfo * _MAX_PROCESSES)()
            if self._call(name, self._handle, byref(count), entries):
                listed = entries[: count.value]
                sizes += [0, *(entry.used for entry in listed if entry.pid == os.getpid())]
        # Both lists give the process's whole use. Under Windows' WDDM, neither gives a size.
        return max(sizes) if sizes and _NOT_AVAILABLE not in sizes else None

    def used_by_all(self) -> int | None:
        info = _MemoryInfo()
        return int(info.used) if self._call("GetMemoryInfo", self._handle, byref(info)) else None

    def state(self) -> GpuState:
        core = self._number("GetClockInfo", _SM_CLOCK)
        reasons = c_ulonglong()
        if not self._call("GetCurrentClocksEventReasons", self._parent, byref(reasons)):
            self._call("GetCurrentClocksThrottleReasons", self._parent, byref(reasons))  # older
        power_state = self._number("GetPerformanceState")
        return GpuState(
            core,
            self._number("GetClockInfo", _MEMORY_CLOCK),
            self._number("GetTemperature", _GPU_SENSOR),
            None if power_state in (None, _UNKNOWN_POWER_STATE) else f"P{power_state}",
            tuple(name for bit, name in _THROTTLE_REASONS.items() if reasons.value & bit),
        )

    def _number(self, name: str, *arguments: int) -> int | None:
        """A figure of the whole GPU, also for a MIG instance."""
        number = c_uint()
        return number.value if self._call(name, self._parent, *arguments, byref(number)) else None

    def _call(self, name: str, *arguments: object) -> bool:
        """Returns True if this driver has the function, and the call succeeds."""
        function = getattr(self._library, f"nvmlDevice{name}", None)
        return function is not None and function(*arguments) == 0


@functools.cache
def gpus() -> dict[str, NvidiaGpu]:
    """The GPUs by UUID, with MIG instances in place of their GPU. Empty without NVIDIA's driver."""
    try:
        library = ctypes.CDLL("nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1")
    except OSError:
        return {}
    count, found = c_uint(), []
    if library.nvmlInit_v2() == 0:
        library.nvmlDeviceGetCount_v2(byref(count))
    for index in range(count.value):
        handle = c_void_p()
        if library.nvmlDeviceGetHandleByIndex_v2(index, byref(handle)) == 0:
            gpu = NvidiaGpu(library, handle)
            found += gpu.mig_instances() or [gpu]
    return {gpu.uuid(): gpu for gpu in found}
