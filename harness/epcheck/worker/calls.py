"""Run a function from a user's test file."""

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


def load(excerpt: FunctionSource) -> Any:
    """The function, once the imports and definitions around it have run."""
    folder = str(Path(excerpt.path).parent)
    if folder not in sys.path:
        sys.path.append(folder)
    module = sys.modules["epcheck_excerpt"] = types.ModuleType("epcheck_excerpt")
    module.__file__ = excerpt.path
    exec(compile(excerpt.source, excerpt.path, "exec", dont_inherit=True), vars(module))
    return getattr(module, excerpt.function)


def warm_up(excerpt: FunctionSource) -> None:
    """Do the function's imports ahead of a call that has little time."""
    load(excerpt)


def call(
    excerpt: FunctionSource,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    stack: Stack,
    cpu_limit: float | None = None,
    without_gil: bool = False,
) -> Any:
    STATE.stack_for_calls = stack
    function = load(excerpt)
    with _gil_off() if without_gil else contextlib.nullcontext(), _at_most(cpu_limit):
        return function(*args, **kwargs)


@contextlib.contextmanager
def _at_most(cpu_seconds: float | None) -> Iterator[None]:
    """The kernel ends the process with SIGPROF, wherever it spins."""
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
    """Looked at again afterwards, as any import may turn the GIL back on."""

    def verify() -> None:
        if getattr(sys, "_is_gil_enabled", lambda: True)():
            why = "PYTHON_GIL or an import turned it on"
            if "t" not in getattr(sys, "abiflags", "t"):
                why = "it isn't a free-threaded build"
            raise SkipTest(f"the GIL is on in {sys.executable}: {why}")

    verify()
    yield
    verify()
