"""Runs a worker in a Windows job object, which holds it and every process that it starts.

The system ends a job when the harness does, however that ends. In a virtual environment, the
process that the harness starts is only a launcher, so limits must apply to the job too.
"""

import contextlib
import ctypes
import functools
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterator
from ctypes import c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

assert sys.platform == "win32"

_KERNEL = ctypes.WinDLL("kernel32", use_last_error=True)
_KERNEL.CreateJobObjectW.restype = _KERNEL.OpenProcess.restype = c_void_p
_CREATE_SUSPENDED = 0x4
_PROCESS_ID_LIST, _EXTENDED_LIMITS = 3, 9
_DIE_ON_UNHANDLED_EXCEPTION, _KILL_ON_JOB_CLOSE = 0x400, 0x2000
_QUERY_READ_AND_WAIT = 0x1000 | 0x10 | 0x100000
_MILLISECONDS_TO_END = 5000
_SIGNAL_OF_CONSOLE_EVENT = {0: signal.SIGINT, 1: signal.SIGBREAK}
_SECONDS_TO_NOTE_INTERRUPT = 0.2


class _Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION."""

    _fields_ = (
        ("times", c_int64 * 2),
        ("flags", c_uint32),
        ("other_basic_limits", c_size_t * 4),
        ("classes", c_uint32 * 2),
        ("io_counters", c_uint64 * 6),
        ("memory", c_size_t * 4),
    )


class _ProcessIds(ctypes.Structure):
    """JOBOBJECT_BASIC_PROCESS_ID_LIST."""

    _fields_ = (("assigned", c_uint32), ("listed", c_uint32), ("ids", c_size_t * 256))


class _ProcessMemory(ctypes.Structure):
    """PROCESS_MEMORY_COUNTERS."""

    _fields_ = (
        ("size_and_faults", c_uint32 * 2),
        ("peak_working_set", c_size_t),
        ("working_set", c_size_t),
        ("quotas", c_size_t * 4),
        ("committed", c_size_t),
        ("peak_committed", c_size_t),
    )


class _MachineMemory(ctypes.Structure):
    """MEMORYSTATUSEX."""

    _fields_ = (
        ("size", c_uint32),
        ("load", c_uint32),
        ("total", c_uint64),
        ("available", c_uint64),
        ("virtual", c_uint64 * 5),
    )


class Job(subprocess.Popen[bytes]):
    """A process in a job of its own, which Ctrl-C doesn't reach and which shows no crash dialog."""

    def __init__(self, command: list[str], **options: Any) -> None:
        self._job = job = c_void_p(_checked(_KERNEL.CreateJobObjectW(None, None)))
        weakref.finalize(self, _KERNEL.CloseHandle, job)
        limits = _Limits(flags=_DIE_ON_UNHANDLED_EXCEPTION | _KILL_ON_JOB_CLOSE)
        _checked(_KERNEL.SetInformationJobObject(job, _EXTENDED_LIMITS, *_buffer(limits)))
        # Suspended, or a launcher could start the interpreter before it is in the job.
        flags = _CREATE_SUSPENDED | subprocess.CREATE_NEW_PROCESS_GROUP
        super().__init__(command, creationflags=flags, **options)
        process = c_void_p(self._handle)  # type: ignore[attr-defined]
        try:
            _checked(_KERNEL.AssignProcessToJobObject(job, process))
        except OSError:
            super().kill()
            raise
        ctypes.WinDLL("ntdll").NtResumeProcess(process)
        _JOBS.add(self)
        _handle_interrupts()

    def kill(self) -> None:
        """Kills every process of the job, and waits until their files can be deleted."""
        with self._processes() as processes:
            _KERNEL.TerminateJobObject(self._job, 1)
            for process in processes:
                _KERNEL.WaitForSingleObject(process, _MILLISECONDS_TO_END)

    def resident_bytes(self) -> int:
        """The memory that the job's processes hold."""
        with self._processes() as processes:
            return sum(map(_resident_bytes, processes))

    @contextlib.contextmanager
    def _processes(self) -> Iterator[list[c_void_p]]:
        """Opens a handle of each of the job's processes."""
        listing = _ProcessIds()
        _KERNEL.QueryInformationJobObject(self._job, _PROCESS_ID_LIST, *_buffer(listing), None)
        ids = listing.ids[: listing.listed]
        opened = (_KERNEL.OpenProcess(_QUERY_READ_AND_WAIT, False, pid) for pid in ids)
        handles = [c_void_p(handle) for handle in opened if handle]
        try:
            yield handles
        finally:
            for handle in handles:
                _KERNEL.CloseHandle(handle)


_JOBS: weakref.WeakSet[Job] = weakref.WeakSet()


def machine_memory() -> tuple[int, int]:
    """The machine's total and available bytes."""
    status = _MachineMemory(size=ctypes.sizeof(_MachineMemory))
    _checked(_KERNEL.GlobalMemoryStatusEx(ctypes.byref(status)))
    return status.total, status.available


def _resident_bytes(process: c_void_p) -> int:
    counters = _ProcessMemory()
    _KERNEL.K32GetProcessMemoryInfo(process, *_buffer(counters))
    # The working set includes mapped weights, and committed memory includes untouched pages.
    return int(min(counters.working_set, counters.committed))


@functools.cache
def _handle_interrupts() -> object:
    """Has Ctrl-C kill the workers. Python raises KeyboardInterrupt only once a pipe's read returns.

    Returns the handler, which the cache keeps alive.
    """

    def kill_all() -> None:
        for job in list(_JOBS):
            job.kill()

    def on_console_event(event: int) -> bool:
        number = _SIGNAL_OF_CONSOLE_EVENT.get(event)
        if number and signal.getsignal(number) is signal.default_int_handler:
            # Python's own handler runs next. If a worker died before that, it would be a crash.
            threading.Timer(_SECONDS_TO_NOTE_INTERRUPT, kill_all).start()
        return False

    handler = ctypes.WINFUNCTYPE(ctypes.c_int, c_uint32)(on_console_event)
    _KERNEL.SetConsoleCtrlHandler(handler, True)
    return handler


def _buffer(structure: ctypes.Structure) -> tuple[Any, int]:
    return ctypes.byref(structure), ctypes.sizeof(structure)


def _checked(result: int | None) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result
