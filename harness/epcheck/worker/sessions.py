"""Sessions that can't fall back to another provider unseen."""

from __future__ import annotations

import contextlib
import gc
import os
import time
from collections.abc import Callable
from typing import Any

import onnxruntime as ort

from epcheck.records.messages import CPU, LoadReply, Options, RunReply, Stack
from epcheck.worker import heap, session_entries, values
from epcheck.worker.state import STATE

_VERBOSE, _WARNING, _FATAL = 0, 2, 4
_SPINS = "session.intra_op.allow_spinning"
_ASSIGNMENT = "get_provider_graph_assignment_info"


def load(
    model: str | bytes,
    stack: Stack,
    optimize: bool,
    disabled: tuple[str, ...] = (),
    anchor: bytes | None = None,
    quiet: bool = False,
) -> LoadReply:
    # Node placement is logged at no other level, and older releases don't record it.
    quiet = quiet and hasattr(ort.InferenceSession, _ASSIGNMENT)
    options = usual_options(_WARNING if quiet else _VERBOSE)
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    STATE.session = None
    if anchor is None:
        STATE.anchor = None
    elif STATE.anchor is None:
        STATE.anchor = _create(anchor, stack, usual_options(_FATAL))
    STATE.session, loaded = create(model, stack, options, disabled)
    return loaded


def create(
    model: str | bytes, stack: Stack, options: Any, disabled: tuple[str, ...] = ()
) -> tuple[Any, LoadReply]:
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    started = time.perf_counter()
    session = _create(model, stack, options, disabled)
    seconds = time.perf_counter() - started
    return session, LoadReply(tuple(session.get_providers()), seconds, _taken(session))


def _taken(session: Any) -> dict[str, tuple[str, ...]] | None:
    if not hasattr(session, _ASSIGNMENT):
        return None
    taken: dict[str, list[str]] = {}
    for part in session.get_provider_graph_assignment_info():
        taken.setdefault(part.ep_name, []).extend(node.op_type for node in part.get_nodes())
    return {provider: tuple(ops) for provider, ops in taken.items()}


def run(feeds: dict[str, Any]) -> RunReply:
    session = STATE.session
    run_options = ort.RunOptions()
    run_options.log_severity_level = STATE.run_log_severity
    began = _cpu_seconds()
    # A dry driver skips kernels, and what follows must not read their outputs as huge sizes.
    with contextlib.nullcontext() if STATE.driver else heap.dirty():
        outputs, seconds = values.run(session, feeds, run_options, typed=False)
    cpu_seconds = _cpu_seconds() - began
    names = [output.name for output in session.get_outputs()]
    by_name = dict(zip(names, outputs, strict=True))
    return RunReply(tuple(session.get_providers()), seconds, by_name, cpu_seconds)


def _cpu_seconds() -> float:
    times = os.times()  # a compiler may be a child process
    return time.process_time() + times.children_user + times.children_system


def unload() -> None:
    STATE.session = None
    gc.collect(0)


def open_session(
    model: str | bytes | os.PathLike[str],
    options: Any = None,
    provider_options: Options | None = None,
) -> Any:
    """An `onnxruntime.InferenceSession` on the target, for functions run by `target.call`.

    `provider_options` are laid over the target's, which in a stack are the first member's.
    """
    if not STATE.stack_for_calls:
        raise RuntimeError("open_session works only in a function that target.call runs")
    options = options or usual_options(_VERBOSE)
    options.log_severity_level = _VERBOSE
    source = os.fspath(model) if isinstance(model, os.PathLike) else model
    (lead, own), *behind = STATE.stack_for_calls
    session = _create(source, ((lead, own | (provider_options or {})), *behind), options)
    asked = [STATE.provider_of(entry) for entry, _ in STATE.stack_for_calls]
    for provider in (asked[0], *(name for name in STATE.behind if name in asked)):
        if provider not in session.get_providers():
            raise RuntimeError(f"asked for {provider}, got {session.get_providers()}")
    return session


def compile_silently(model: bytes) -> Callable[[dict[str, Any]], list[Any]]:
    """How a dry driver evaluates its engines. It must add nothing to the log."""
    options = usual_options(_FATAL)
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda feeds: values.run(session, feeds)[0]


def usual_options(log_severity: int) -> Any:
    options = ort.SessionOptions()
    options.log_severity_level = log_severity
    # Two threads take the parallel code paths; a pool of one a core is slow to create.
    options.intra_op_num_threads = 2
    options.add_session_config_entry(_SPINS, STATE.session_options.get(_SPINS, "0"))
    return options


def _create(model: str | bytes, stack: Stack, options: Any, disabled: tuple[str, ...] = ()) -> Any:
    with session_entries.laid_under(options, model):
        providers = add_providers(stack, options)
        session = ort.InferenceSession(
            model, options, providers=providers, enable_fallback=0, disabled_optimizers=disabled
        )
    session.disable_fallback()  # onnxruntime 1.20 ignores the keyword
    return session


def add_providers(stack: Stack, options: Any) -> list[tuple[str, Options]] | None:
    """Puts them in `options`, or else returns the session's `providers`. The two don't mix."""
    plugins = {entry: STATE.plugins[entry] for entry, _ in stack if entry in STATE.plugins}
    if not plugins:
        return list(stack)
    named = [(STATE.provider_of(entry), own) for entry, own in stack]
    built_in = {entry for entry, _ in stack} - plugins.keys() - {CPU}
    # CUDA and TensorRT can only be listed. Newer releases list plugins too, on their first device.
    listable = {name for name, _ in named} <= set(ort.get_available_providers())
    if built_in and listable and not any(plugin.setup.device for plugin in plugins.values()):
        return named
    for entry, own in stack[:-1] if stack[-1] == (CPU, {}) else stack:
        if entry in plugins:
            options.add_provider_for_devices([plugins[entry].device], own)
        elif entry == CPU:
            cpu = [device for device in ort.get_ep_devices() if device.ep_name == CPU]
            options.add_provider_for_devices(cpu[:1], own)
        else:
            options.add_provider(entry, own)
    return None
