"""Several sessions that are alive at once, and the plugin libraries under them."""

from __future__ import annotations

import copy
import gc
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from epcheck.records.messages import LoadReply, ResourceUsage, RunReply, Stack
from epcheck.worker import heap, memory, session_entries, sessions, values
from epcheck.worker.bit_equality import identical
from epcheck.worker.state import STATE

_VERBOSE, _ERROR = 0, 3
_SECOND_NAME = "{}.again"


def open_(key: int, model: str, stack: Stack, optimize: bool) -> LoadReply:
    options = sessions.usual_options(_VERBOSE)
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    STATE.live[key], loaded = sessions.create(model, stack, options)
    return loaded


def open_quietly(model: str, stack: Stack) -> Any:
    return sessions.create(model, stack, sessions.usual_options(_ERROR))[0]


def outputs_of(session: Any, feeds: dict[str, Any]) -> dict[str, Any]:
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, values.run(session, feeds)[0], strict=True))


def run(key: int, feeds: dict[str, Any], label: str) -> RunReply:
    """Keeps the outputs, as a caller may, beside a copy that nothing native can reach."""
    outputs = outputs_of(STATE.live[key], feeds)
    for name, value in outputs.items():
        if isinstance(value, np.ndarray):
            STATE.held.append((f"output {name!r} of {label}", value, copy.deepcopy(value)))
    return RunReply(tuple(STATE.live[key].get_providers()), 0.0, outputs)


def overwritten() -> list[str]:
    """The outputs that have changed since their run returned them."""
    return [label for label, value, kept in STATE.held if not identical(value, kept)]


def close(key: int) -> None:
    del STATE.live[key]
    gc.collect(0)


def forget() -> None:
    STATE.held.clear()
    STATE.live.clear()
    gc.collect()


def cycle(model: str, stack: Stack, feeds: dict[str, Any], times: int) -> ResourceUsage:
    """What the process holds after creating, running and destroying that many sessions."""
    for _ in range(times):
        outputs_of(open_quietly(model, stack), feeds)
    gc.collect()
    threads, descriptors = _entries("/proc/self/task"), _entries("/proc/self/fd")
    return ResourceUsage(heap.heap_bytes(), memory.device_bytes(), threads, descriptors)


def _entries(folder: str) -> int | None:
    try:
        return sum(1 for _ in Path(folder).iterdir())
    except OSError:
        return None


def compile_(model: str, stack: Stack, path: str, embed: bool) -> None:
    options = sessions.usual_options(_ERROR)
    if STATE.plugins and sessions.add_providers(stack, options) is None:
        with session_entries.laid_under(options, model):
            compiler = ort.ModelCompiler(options, model, embed_compiled_data_into_model=embed)
            compiler.compile_to_file(path)
        return
    # ModelCompiler can't be given CUDA or TensorRT, and older releases lack it.
    options.add_session_config_entry("ep.context_enable", "1")
    options.add_session_config_entry("ep.context_file_path", path)
    options.add_session_config_entry("ep.context_embed_mode", "1" if embed else "0")
    sessions.create(model, stack, options)


def register_again() -> None:
    forget()
    for plugin in reversed(STATE.plugins.values()):
        plugin.unregister()
    for plugin in STATE.plugins.values():
        plugin.register()


def lend_plugins() -> list[str]:
    """As another component of the process would. Returns the refusals of a second name."""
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
