"""Reads how this process's threads use the machine's cores, and pins threads, for timing runs.

Only Linux supports this. Elsewhere nothing is read and nothing is pinned.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

_TASKS = Path("/proc/self/task")
_MAX_VISITED = 4
_PROCESSOR_FIELD = 36
"""The index of the last-used core in a thread's `stat`, counted from after its name."""


def thread_times() -> dict[int, tuple[int, int]]:
    """For each thread id: its nanoseconds on a core, and its nanoseconds waiting for one."""
    if not _TASKS.is_dir():
        return {}
    times = {}
    for task in _TASKS.iterdir():
        with contextlib.suppress(OSError, ValueError):  # the thread has just ended
            busy, waiting, _ = (task / "schedstat").read_bytes().split()
            times[int(task.name)] = int(busy), int(waiting)
    return times


def clock_of(thread: int) -> int:
    """The id of a thread's CPU clock. The process's clock lags a tick behind other threads."""
    return ~thread << 3 | 6


def visit_cores_of(threads: Iterable[int]) -> Iterator[None]:
    """Moves the calling thread to the cores on which `threads` last ran, and yields on each.

    The calling thread's own core comes last.
    """
    home = _core_of(threading.get_native_id())
    others = sorted({core for core in map(_core_of, threads) if core is not None and core != home})
    if sys.platform != "linux" or home is None or not others:
        yield
        return
    allowed = os.sched_getaffinity(0)
    try:
        for core in (*others[: _MAX_VISITED - 1], home):
            with contextlib.suppress(OSError):
                os.sched_setaffinity(0, {core})
            yield
    finally:
        os.sched_setaffinity(0, allowed)


def _core_of(thread: int) -> int | None:
    """The core on which a thread last ran."""
    try:
        fields = (_TASKS / str(thread) / "stat").read_bytes().rpartition(b")")[2].split()
        return int(fields[_PROCESSOR_FIELD])
    except (OSError, IndexError):
        return None


@contextlib.contextmanager
def pinned_outside_pool(turn: int | None) -> Iterator[None]:
    """Keeps the calling thread off the cores that ONNX Runtime's thread pool is pinned to.

    ONNX Runtime leaves a core for the calling thread, but on a busy machine the scheduler may put
    that thread on one of the pool's cores, and keep it there.

    With `turn`, the thread is pinned to one free core, another at each turn. That is for sessions
    with a single thread: a hypervisor may slow one core of a virtual machine for seconds.
    """
    if sys.platform != "linux":
        yield
        return
    allowed = os.sched_getaffinity(0)
    free = set(allowed)
    for thread in thread_times().keys() - {threading.get_native_id()}:
        with contextlib.suppress(OSError):
            cores = os.sched_getaffinity(thread)
            if cores < allowed:
                free -= cores
    choices = sorted(free or allowed)
    os.sched_setaffinity(0, choices if turn is None else [choices[turn % len(choices)]])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)
