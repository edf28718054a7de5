"""Handles the requests of the `isolation` check, which keeps several sessions open at once.

The harness names each session by an integer key. Other requests here measure leaks, compile a
model, and register the plugin libraries again.
"""

from __future__ import annotations

import copy
import gc
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from epcheck.records.gpu import DeviceMeter
from epcheck.records.messages import (
    LOG_ERROR,
    LOG_VERBOSE,
    LoadReply,
    Options,
    ResourceUsage,
    RunReply,
    Stack,
    saving_entries,
)
from epcheck.worker import heap, memory, session_entries, sessions, values
from epcheck.worker.bit_equality import identical
from epcheck.worker.state import STATE

_SECOND_NAME = "{}.again"


def open_(
    key: int, model: str, stack: Stack, optimize: bool, entries: Options, from_bytes: bool
) -> LoadReply:
    """Creates a session with a verbose log, and keeps it under `key`."""
    options = sessions.default_options(LOG_VERBOSE, optimize)
    for name, value in entries.items():
        options.add_session_config_entry(name, value)
    source = Path(model).read_bytes() if from_bytes else model
    STATE.open_sessions[key], loaded = sessions.create(source, stack, options)
    return loaded


def open_quietly(model: str | bytes, stack: Stack) -> Any:
    """Returns a new session that logs only errors."""
    return sessions.create(model, stack, sessions.default_options(LOG_ERROR))[0]


def run(key: int, feeds: dict[str, Any], label: str) -> RunReply:
    """Runs a session, and keeps its outputs as a caller may, for `overwritten` to check.

    Each output is kept beside a copy that no native code can reach.
    """
    outputs, _ = values.run_by_name(STATE.open_sessions[key], feeds)
    for name, value in outputs.items():
        if isinstance(value, np.ndarray):
            STATE.kept_outputs.append((f"output {name!r} of {label}", value, copy.deepcopy(value)))
    return RunReply(tuple(STATE.open_sessions[key].get_providers()), 0.0, outputs)


def overwritten() -> list[str]:
    """The labels of the outputs that have changed since their run returned them."""
    return [label for label, value, saved in STATE.kept_outputs if not identical(value, saved)]


def close(key: int) -> None:
    """Destroys the session with this key."""
    del STATE.open_sessions[key]
    gc.collect(0)


def forget() -> None:
    """Destroys every open session and every kept output."""
    STATE.kept_outputs.clear()
    STATE.open_sessions.clear()
    gc.collect()


def cycle(
    model: str, stack: Stack, feeds: dict[str, Any], times: int, meter: DeviceMeter | None
) -> ResourceUsage:
    """Creates, runs and destroys a session `times` times. Returns what the process then holds."""
    for _ in range(times):
        values.run_by_name(open_quietly(model, stack), feeds)
    gc.collect()
    return resource_usage(meter)


def resource_usage(meter: DeviceMeter | None) -> ResourceUsage:
    """What the process holds now."""
    threads, descriptors = _count_entries("/proc/self/task"), _count_entries("/proc/self/fd")
    device, disturbed = memory.device_bytes_and_disturbance(meter)
    return ResourceUsage(heap.heap_bytes(), device, threads, descriptors, meter, disturbed)


def _count_entries(folder: str) -> int | None:
    try:
        return sum(1 for _ in Path(folder).iterdir())
    except OSError:
        return None


def compile_(model: str, stack: Stack, path: str, embed: bool) -> None:
    """Compiles the model, and saves it at `path` as a model with EPContext nodes."""
    options = sessions.default_options(LOG_ERROR)
    if STATE.plugins and sessions.add_providers(stack, options) is None:
        with session_entries.applied(options, model):
            compiler = ort.ModelCompiler(options, model, embed_compiled_data_into_model=embed)
            compiler.compile_to_file(path)
        return
    # ModelCompiler can't be given CUDA or TensorRT, and older releases lack it.
    for name, value in saving_entries(path, embed).items():
        options.add_session_config_entry(name, value)
    sessions.create(model, stack, options)


def register_again() -> None:
    """Destroys every session, unregisters the plugin libraries, and registers them again."""
    forget()
    for plugin in reversed(STATE.plugins.values()):
        plugin.unregister()
    for plugin in STATE.plugins.values():
        plugin.register()


def lend_plugins() -> list[str]:
    """Registers each plugin library under a second name, and unregisters that name again.

    Another component of the process might do so. Returns the errors of the refused registrations.
    """
    refusals = []
    for plugin in STATE.plugins.values():
        name = _SECOND_NAME.format(plugin.name)
        try:
            ort.register_execution_provider_library(name, plugin.path)
        except Exception as error:
            refusals.append(str(error))
        else:
            ort.unregister_execution_provider_library(name)
    return refusals
