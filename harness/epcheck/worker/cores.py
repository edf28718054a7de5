"""How this process's threads fare on the machine's cores. Only Linux tells."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

_TASKS = Path("/proc/self/task")
_MOST_VISITED = 4
_PROCESSOR_FIELD = 36
"""In a thread's `stat`, after its name."""


def thread_times() -> dict[int, tuple[int, int]]:
    """By thread: its nanoseconds on a core, and those in the queue for one."""
    times = {}
    for task in _TASKS.iterdir() if _TASKS.is_dir() else ():
        with contextlib.suppress(OSError, ValueError):  # it has just ended
            busy, waiting, _ = (task / "schedstat").read_bytes().split()
            times[int(task.name)] = int(busy), int(waiting)
    return times


def clock_of(thread: int) -> int:
    """The id of its CPU clock. The process's own clock lags a tick behind the other threads."""
    return ~thread << 3 | 6


def visit(threads: Iterable[int]) -> Iterator[None]:
    """Moves the calling thread to the cores on which those last ran, and last to its own."""
    home = _core_of(threading.get_native_id())
    others = sorted({core for core in map(_core_of, threads) if core is not None and core != home})
    if sys.platform != "linux" or home is None or not others:
        yield
        return
    allowed = os.sched_getaffinity(0)
    try:
        for core in (*others[: _MOST_VISITED - 1], home):
            with contextlib.suppress(OSError):
                os.sched_setaffinity(0, {core})
            yield
    finally:
        os.sched_setaffinity(0, allowed)


def _core_of(thread: int) -> int | None:
    try:
        fields = (_TASKS / str(thread) / "stat").read_bytes().rpartition(b")")[2].split()
        return int(fields[_PROCESSOR_FIELD])
    except (OSError, IndexError):
        return None


@contextlib.contextmanager
def apart_from_the_pool(turn: int | None) -> Iterator[None]:
    """ONNX Runtime pins its pool, and leaves a core for the calling thread. On a busy machine the
    scheduler may put that thread on one of the pool's instead, and keep it there.

    A lone thread tries another core at each `turn`: a host may slow one of a guest's for seconds.
    """
    if sys.platform != "linux":
        yield
        return
    allowed = os.sched_getaffinity(0)
    free = set(allowed)
    for thread in thread_times().keys() - {threading.get_native_id()}:
        with contextlib.suppress(OSError):
            cores = os.sched_getaffinity(thread)
            free -= cores if cores < allowed else set()
    choices = sorted(free or allowed)
    os.sched_setaffinity(0, choices if turn is None else [choices[turn % len(choices)]])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)
