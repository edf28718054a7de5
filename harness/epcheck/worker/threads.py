"""Ways for a race to schedule its threads. Plain stress rarely hits the moment that matters."""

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

# For a thread that waits on a lock inside the library, which only the paused one can release.
_PATIENCE_SECONDS = 0.5


def together(*actions: Callable[[], Any]) -> list[Any]:
    """Run each action on a thread of its own, all starting at once, and return their results."""
    ready = [False] * len(actions)

    def on_the_mark(index: int) -> Any:
        ready[index] = True
        # A barrier wakes its threads one after another.
        while not all(ready):
            time.sleep(0)
        return actions[index]()

    futures = [_start(on_the_mark, index) for index in range(len(actions))]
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
    turn_is_over = threading.Event()
    started: list[Future[Any]] = []
    lines = itertools.count()

    def take_turn() -> None:
        try:
            if lock and lock.locked():
                turn_is_over.set()
            with guard:
                second()
        finally:
            turn_is_over.set()

    def trace(frame: FrameType, event: str, _: object) -> Any:
        if event in ("line", "return") and next(lines) == line:
            started.append(_start(take_turn))
            turn_is_over.wait(_PATIENCE_SECONDS)
        return trace if frame.f_code is code else None

    previous = sys.gettrace()
    try:
        with guard:
            sys.settrace(trace)
            first()
    finally:
        sys.settrace(previous)
        wait(started)
    (started[0] if started else _start(take_turn)).result()
    return bool(started)


def _start(action: Callable[..., Any], *args: object) -> Future[Any]:
    pool = ThreadPoolExecutor(1)
    future = pool.submit(action, *args)
    pool.shutdown(wait=False)
    return future
