"""Creates sessions only to see what ONNX Runtime makes of a graph. None of them is run."""

from __future__ import annotations

import contextlib
from typing import Any

import onnxruntime as ort

from epcheck.records.messages import CPU, LOG_INFO, Stack
from epcheck.worker import session_entries, sessions
from epcheck.worker.state import STATE

_WEIGHTS_FILE_KEY = "session.optimized_model_external_initializers_file_name"
# The last is from "Provider type for X node with name Y is not set".
_REFUSALS = ("fallback to CPU EP", "Could not find an implementation", "is not set")
_MAX_CACHED = 4096

Answer = tuple[bool | None, tuple[bool, ...] | None, tuple[bool, ...] | None]
"""What came of offering a graph to a provider.

The first item says whether the provider takes the graph, and is None if the graph is invalid. The
others say which inputs and outputs are on the host, and are None if this release doesn't say.
"""

_cache: dict[tuple[bytes, str], Answer] = {}


def create(path: str, stack: Stack, save_as: str | None) -> str | None:
    """Creates a session, saving its graph as `save_as`. Returns the error if it is refused."""
    try:
        _open(path, stack, _options(save_as))
    except Exception as error:
        return str(error)
    return None


def save_unpartitioned(path: str, save_as: str) -> None:
    """Saves the graph as providers are offered it: after the basic optimizations alone."""
    options = _options(save_as)
    options.log_severity_level = LOG_INFO
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with session_entries.applied(options, path):
        ort.InferenceSession(path, options, providers=[CPU])


def first_that_loads(models: list[bytes]) -> int | None:
    """The index of the first model that this build of ONNX Runtime loads on the CPU."""
    for index, model in enumerate(models):
        with contextlib.suppress(Exception):  # onnxruntime's exceptions share no other base
            sessions.compile_silently(model)
            return index
    return None


def offer(models: list[bytes], stack: Stack) -> list[Answer]:
    """Offers each small graph to the providers of `stack`, with no CPU to fall back on."""
    if len(_cache) > _MAX_CACHED:
        _cache.clear()
    keys = [(bytes(model), repr(stack)) for model in models]
    # One session stays alive, as a provider may set its device up again whenever it has none left.
    first = None
    for key in keys:
        if key not in _cache:
            session, _cache[key] = _offer(key[0], stack)
            first = first or session
    return [_cache[key] for key in keys]


def _offer(model: bytes, stack: Stack) -> tuple[Any, Answer]:
    """Offers one graph. Returns its session, if one could be created, and the outcome."""
    options = _options(None)
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    try:
        session = _open(model, stack, options)
    except Exception as error:
        refused = any(text in str(error) for text in _REFUSALS)
        takes_it = False if refused else None
        return None, (takes_it, None, None)
    if not hasattr(session, "get_input_memory_infos"):
        return session, (True, None, None)
    inputs, outputs = session.get_input_memory_infos(), session.get_output_memory_infos()
    return session, (True, tuple(map(_is_on_host, inputs)), tuple(map(_is_on_host, outputs)))


def _is_on_host(memory: Any) -> bool:
    return bool(
        memory.name == "Cpu"
        or memory.mem_type != ort.OrtMemType.DEFAULT
        or memory.device_mem_type != ort.OrtDeviceMemoryType.DEFAULT
    )


def _options(save_as: str | None) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    if save_as:
        options.optimized_model_filepath = save_as
        options.add_session_config_entry(_WEIGHTS_FILE_KEY, "weights")
    return options


def _open(model: str | bytes, stack: Stack, options: Any) -> Any:
    """Creates a session on `stack`, which may differ from the target's own."""
    before = STATE.stack_for_calls, STATE.provider
    STATE.stack_for_calls = stack
    if STATE.first_plugin is None or STATE.first_plugin.device is None:
        # A built-in provider's stack may start with another one here, as CUDA for TensorRT.
        STATE.provider = stack[0][0]
    try:
        return sessions.open_session(model, options)
    finally:
        STATE.stack_for_calls, STATE.provider = before
