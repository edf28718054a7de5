"""Runs a function from a user's test file in the worker, as `target.call` does."""

from __future__ import annotations

import contextlib
import signal
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import SkipTest

from epcheck.records.messages import FunctionSource, Stack
from epcheck.worker.state import STATE


def _load(source: FunctionSource) -> Any:
    """Executes the function's source, with its imports and helpers, and returns the function."""
    folder = str(Path(source.path).parent)
    if folder not in sys.path:
        sys.path.append(folder)
    module = sys.modules["epcheck_excerpt"] = types.ModuleType("epcheck_excerpt")
    module.__file__ = source.path
    exec(compile(source.source, source.path, "exec", dont_inherit=True), vars(module))
    return getattr(module, source.function)


def warm_up(source: FunctionSource) -> None:
    """Does the function's imports now, ahead of a call that has a short time limit."""
    _load(source)


def call(
    source: FunctionSource,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    stack: Stack,
    cpu_limit: float | None = None,
    without_gil: bool = False,
) -> Any:
    """Calls the function. Sessions that it creates with `open_session` get `stack`."""
    STATE.stack_for_calls = stack
    function = _load(source)
    with _gil_off() if without_gil else contextlib.nullcontext(), _cpu_time_limit(cpu_limit):
        return function(*args, **kwargs)


@contextlib.contextmanager
def _cpu_time_limit(cpu_seconds: float | None) -> Iterator[None]:
    """Has the kernel end the process with SIGPROF after that much CPU time, even in native code."""
    if cpu_seconds is None or sys.platform == "win32":
        yield
        return
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


@contextlib.contextmanager
def _gil_off() -> Iterator[None]:
    """Skips the test unless the GIL is off before and after the block: an import may enable it."""

    def verify() -> None:
        if getattr(sys, "_is_gil_enabled", lambda: True)():
            why = "PYTHON_GIL or an import turned it on"
            if "t" not in getattr(sys, "abiflags", "t"):
                why = "it isn't a free-threaded build"
            raise SkipTest(f"the GIL is on in {sys.executable}: {why}")

    verify()
    yield
    verify()
