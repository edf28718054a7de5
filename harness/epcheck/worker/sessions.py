"""Creates, runs and destroys ONNX Runtime sessions, with fallback to other providers disabled.

`load`, `run` and `unload` are the requests for the worker's one current session.
"""

from __future__ import annotations

import contextlib
import gc
import os
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import onnxruntime as ort

from epcheck.records.messages import (
    CPU,
    LOG_FATAL,
    LOG_VERBOSE,
    LOG_WARNING,
    LoadReply,
    Options,
    RunReply,
    Stack,
)
from epcheck.worker import custom_ops, heap, session_entries, values
from epcheck.worker.state import STATE

_ALLOW_SPINNING = "session.intra_op.allow_spinning"
_ASSIGNMENT = "get_provider_graph_assignment_info"


def load(
    model: str | bytes,
    stack: Stack,
    optimize: bool,
    disabled: tuple[str, ...] = (),
    idle_model: bytes | None = None,
    quiet: bool = False,
    skip_if_declined: bool = False,
) -> LoadReply:
    """Creates the current session. `disabled` names the optimizer passes to turn off.

    With `idle_model`, a session of that model stays open to keep the device open. `quiet` turns the
    verbose log off, if this release reports node placement without it. With `skip_if_declined`,
    `run` does nothing if only the CPU provider took nodes: the runs may have been sent already.
    """
    # Older releases report node placement only in the verbose log.
    quiet = quiet and hasattr(ort.InferenceSession, _ASSIGNMENT)
    options = default_options(LOG_WARNING if quiet else LOG_VERBOSE, optimize)
    STATE.session = None
    if idle_model is None:
        STATE.idle_session = None
    elif STATE.idle_session is None:
        STATE.idle_session = _create(idle_model, stack, default_options(LOG_FATAL))
    STATE.session, loaded = create(model, stack, options, disabled)
    STATE.skips_runs = skip_if_declined and loaded.taken is not None and set(loaded.taken) <= {CPU}
    return replace(loaded, skips_runs=STATE.skips_runs)


def keep_builder(model: bytes, stack: Stack) -> None:
    """Opens a session that is never run, unless there is one already.

    Each TensorRT session has a builder, and TensorRT unloads its kernel library with the last one.
    """
    if STATE.builder_session is None:
        STATE.builder_session = _create(model, stack, default_options(LOG_FATAL))


def create(
    model: str | bytes, stack: Stack, options: Any, disabled: tuple[str, ...] = ()
) -> tuple[Any, LoadReply]:
    """Creates a session. Returns it with its providers, creation time and node assignment."""
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    started = time.perf_counter()
    session = _create(model, stack, options, disabled)
    seconds = time.perf_counter() - started
    providers = tuple(session.get_providers())
    # ONNX Runtime records no assignment for a model in its own format.
    is_ort_file = isinstance(model, str) and model.lower().endswith(".ort")
    taken = None if is_ort_file else _operators_by_provider(session)
    return session, LoadReply(providers, seconds, taken)


def _operators_by_provider(session: Any) -> dict[str, tuple[str, ...]] | None:
    """The operators that each provider was given. None if this release doesn't record them."""
    if not hasattr(session, _ASSIGNMENT):
        return None
    taken: dict[str, list[str]] = {}
    for part in session.get_provider_graph_assignment_info():
        taken.setdefault(part.ep_name, []).extend(node.op_type for node in part.get_nodes())
    return {provider: tuple(ops) for provider, ops in taken.items()}


def run(feeds: dict[str, Any]) -> RunReply:
    """Runs the current session once, and times the run."""
    session = STATE.session
    if STATE.skips_runs:
        return RunReply(tuple(session.get_providers()), 0.0, {})
    run_options = ort.RunOptions()
    run_options.log_severity_level = STATE.run_log_severity
    cpu_before = _cpu_seconds()
    # A dry driver skips kernels, and what follows must not read their outputs as huge sizes.
    with contextlib.nullcontext() if STATE.driver else heap.filling_new_memory():
        outputs, seconds = values.run_by_name(session, feeds, run_options, typed=False)
    cpu_seconds = _cpu_seconds() - cpu_before
    return RunReply(tuple(session.get_providers()), seconds, outputs, cpu_seconds)


def _cpu_seconds() -> float:
    times = os.times()  # a compiler may be a child process
    return time.process_time() + times.children_user + times.children_system


def unload() -> None:
    """Destroys the current session."""
    STATE.session = None
    gc.collect(0)


def open_session(
    model: str | bytes | os.PathLike[str],
    options: Any = None,
    provider_options: Options | None = None,
) -> Any:
    """An `onnxruntime.InferenceSession` on the target, for functions run by `target.call`.

    `provider_options` override the target's options, which in a stack are the first member's.
    """
    if not STATE.stack_for_calls:
        raise RuntimeError("open_session works only in a function that target.call runs")
    options = options or default_options(LOG_VERBOSE)
    options.log_severity_level = LOG_VERBOSE
    source = os.fspath(model) if isinstance(model, os.PathLike) else model
    (first, own_options), *others = STATE.stack_for_calls
    session = _create(source, ((first, own_options | (provider_options or {})), *others), options)
    asked = [STATE.provider_of(entry) for entry, _ in STATE.stack_for_calls]
    for provider in (asked[0], *(name for name in STATE.other_providers if name in asked)):
        if provider not in session.get_providers():
            raise RuntimeError(f"asked for {provider}, got {session.get_providers()}")
    return session


def compile_silently(model: bytes) -> Callable[[dict[str, Any]], list[Any]]:
    """Returns a function that runs the model on the CPU, unoptimized and without logging.

    A dry driver evaluates its engines this way, and must add nothing to the provider's log.
    """
    options = default_options(LOG_FATAL, optimize=False)
    options.enable_cpu_mem_arena = False  # or each node's session would keep its largest tensors
    custom_ops.register(options)
    session = ort.InferenceSession(model, options, providers=[CPU])
    return lambda feeds: values.run(session, feeds)[0]


def default_options(log_severity: int, optimize: bool = True) -> Any:
    """The session options that checks use unless they measure time."""
    options = ort.SessionOptions()
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = log_severity
    # Two threads take the parallel code paths; a pool with a thread per core is slow to create.
    options.intra_op_num_threads = 2
    spinning = STATE.session_options.get(_ALLOW_SPINNING, "0")
    options.add_session_config_entry(_ALLOW_SPINNING, spinning)
    return options


def _create(model: str | bytes, stack: Stack, options: Any, disabled: tuple[str, ...] = ()) -> Any:
    with session_entries.applied(options, model):
        providers = add_providers(stack, options)
        session = ort.InferenceSession(
            model, options, providers=providers, enable_fallback=0, disabled_optimizers=disabled
        )
    session.disable_fallback()  # onnxruntime 1.20 ignores the keyword
    return session


def add_providers(stack: Stack, options: Any) -> list[tuple[str, Options]] | None:
    """Selects a stack's providers, in one of ONNX Runtime's two ways, which can't be mixed.

    Returns the session's `providers` argument, or None if the providers were added to `options`.
    """
    plugins = {entry: STATE.plugins[entry] for entry, _ in stack if entry in STATE.plugins}
    if not plugins:
        return list(stack)
    named = [(STATE.provider_of(entry), entry_options) for entry, entry_options in stack]
    built_in = {entry for entry, _ in stack} - plugins.keys() - {CPU}
    # CUDA and TensorRT can only be listed. Newer releases list plugins too, on their first device.
    listable = {name for name, _ in named} <= set(ort.get_available_providers())
    if built_in and listable and not any(plugin.setup.device for plugin in plugins.values()):
        return named
    if stack[-1] == (CPU, {}):  # ONNX Runtime adds the CPU provider last by itself
        stack = stack[:-1]
    for entry, entry_options in stack:
        if entry in plugins:
            options.add_provider_for_devices([plugins[entry].device], entry_options)
        elif entry == CPU:
            cpu = [device for device in ort.get_ep_devices() if device.ep_name == CPU]
            options.add_provider_for_devices(cpu[:1], entry_options)
        else:
            options.add_provider(entry, entry_options)
    return None
