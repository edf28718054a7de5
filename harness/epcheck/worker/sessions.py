"""Sessions that can't fall back to another provider unseen."""

from __future__ import annotations

import gc
import os
import time
from collections.abc import Callable
from typing import Any

import onnxruntime as ort

from epcheck.records.messages import Loaded, Ran, Stack
from epcheck.worker import values
from epcheck.worker.state import STATE

_VERBOSE, _FATAL = 0, 4


def load(
    model: str | bytes, stack: Stack, optimize: bool, disabled: tuple[str, ...] = ()
) -> Loaded:
    options = _options(_VERBOSE)  # node placement is logged at no other level
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    STATE.session = None
    started = time.perf_counter()
    STATE.session = _create(model, stack, options, disabled)
    return Loaded(tuple(STATE.session.get_providers()), time.perf_counter() - started)


def run(feeds: dict[str, Any]) -> Ran:
    session = STATE.session
    run_options = ort.RunOptions()
    run_options.log_severity_level = STATE.run_log_severity
    began = _cpu_seconds()
    outputs, seconds = values.run(session, feeds, run_options)
    cpu_seconds = _cpu_seconds() - began
    names = [output.name for output in session.get_outputs()]
    by_name = dict(zip(names, outputs, strict=True))
    return Ran(tuple(session.get_providers()), seconds, by_name, cpu_seconds)


def _cpu_seconds() -> float:
    times = os.times()  # a compiler may be a child process
    return time.process_time() + times.children_user + times.children_system


def unload() -> None:
    STATE.session = None
    gc.collect(0)


def open_session(model: str | bytes | os.PathLike[str], options: Any = None) -> Any:
    """An `onnxruntime.InferenceSession` on the target, for functions run by `target.call`."""
    if not STATE.stack_for_calls:
        raise RuntimeError("open_session works only in a function that target.call runs")
    options = options or _options(_VERBOSE)
    options.log_severity_level = _VERBOSE
    source = os.fspath(model) if isinstance(model, os.PathLike) else model
    session = _create(source, STATE.stack_for_calls, options)
    if STATE.provider not in session.get_providers():
        raise RuntimeError(f"asked for {STATE.provider}, got {session.get_providers()}")
    return session


def compile_silently(model: bytes) -> Callable[[dict[str, Any]], list[Any]]:
    """How a dry driver evaluates its engines. It must add nothing to the log."""
    options = _options(_FATAL)
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda feeds: values.run(session, feeds)[0]


def _options(log_severity: int) -> Any:
    options = ort.SessionOptions()
    options.log_severity_level = log_severity
    # Two threads take the parallel code paths; a pool of one a core is slow to create.
    options.intra_op_num_threads = 2
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def _create(model: str | bytes, stack: Stack, options: Any, disabled: tuple[str, ...] = ()) -> Any:
    providers: list[Any] | None = list(stack)
    if STATE.plugin_device is not None:
        options.add_provider_for_devices([STATE.plugin_device], stack[0][1])
        providers = None
    session = ort.InferenceSession(
        model, options, providers=providers, enable_fallback=0, disabled_optimizers=disabled
    )
    session.disable_fallback()  # onnxruntime 1.20 ignores the keyword
    return session
