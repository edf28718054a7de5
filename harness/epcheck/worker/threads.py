"""Helpers that schedule the threads of a race test. Plain stress rarely hits the bad moment."""

from __future__ import annotations

import contextlib
import itertools
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from types import FrameType
from typing import Any
from unittest import SkipTest

# The longest pause. The second thread may be waiting for a lock that the paused thread holds.
_PATIENCE_SECONDS = 0.5


def together(*actions: Callable[[], Any]) -> list[Any]:
    """Run each action on a thread of its own, all starting at once, and return their results."""
    ready = [False] * len(actions)

    def run_when_all_are_ready(index: int) -> Any:
        ready[index] = True
        # Spin, because a barrier wakes its threads one after another.
        while not all(ready):
            time.sleep(0)
        return actions[index]()

    futures = [_start(run_when_all_are_ready, index) for index in range(len(actions))]
    wait(futures)
    return [future.result() for future in futures]


def interleave(
    first: Callable[[], object],
    second: Callable[[], object],
    *,
    within: Callable[..., object],
    line: int,
    lock: threading.Lock | None = None,
) -> bool:
    """Run `first`, and pause it so that `second` runs on another thread.

    The pause comes once the Python function `within`, which `first` calls, has executed `line`
    lines. Returns False if it never did, and `second` then runs afterwards. Both hold `lock`
    if one is given: then `second` gets its turn all the same, and spends it waiting.
    """
    if (code := getattr(within, "__code__", None)) is None:
        raise SkipTest(f"{within} is native code, which can't be paused")
    guard = lock or contextlib.nullcontext()
    may_resume = threading.Event()
    started: list[Future[Any]] = []
    lines = itertools.count()

    def run_second() -> None:
        try:
            if lock and lock.locked():
                may_resume.set()
            with guard:
                second()
        finally:
            may_resume.set()

    def trace(frame: FrameType, event: str, _: object) -> Any:
        if event in ("line", "return") and next(lines) == line:
            started.append(_start(run_second))
            may_resume.wait(_PATIENCE_SECONDS)
        return trace if frame.f_code is code else None

    previous = sys.gettrace()
    try:
        with guard:
            sys.settrace(trace)
            first()
    finally:
        sys.settrace(previous)
        wait(started)
    (started[0] if started else _start(run_second)).result()
    return bool(started)


def _start(action: Callable[..., Any], *args: object) -> Future[Any]:
    """Runs an action on a new thread."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(action, *args)
    pool.shutdown(wait=False)
    return future
