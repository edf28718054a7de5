"""Sessions that are created only to see what ONNX Runtime makes of a graph. None is run."""

from __future__ import annotations

from typing import Any

import onnxruntime as ort

from epcheck.records.messages import CPU, Stack
from epcheck.worker import session_entries, sessions
from epcheck.worker.state import STATE

_SAVED_APART = "session.optimized_model_external_initializers_file_name"
_NOT_TAKEN = ("fallback to CPU EP", "Could not find an implementation", "is not set")
_MOST_REMEMBERED = 4096

Answer = tuple[bool | None, tuple[bool, ...] | None, tuple[bool, ...] | None]
"""Whether the provider takes a graph (None if it is invalid), and which of its inputs and outputs
are then on the host (None if this release doesn't say)."""

_answers: dict[tuple[bytes, str], Answer] = {}


def create(path: str, stack: Stack, save_as: str | None) -> str | None:
    """Returns the error, if the session is refused."""
    try:
        _open(path, stack, _options(save_as))
    except Exception as error:
        return str(error)
    return None


def save_unpartitioned(path: str, save_as: str) -> None:
    """The graph as the providers are offered it: after the basic optimizations alone."""
    options = _options(save_as)
    options.log_severity_level = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with session_entries.laid_under(options, path):
        ort.InferenceSession(path, options, providers=[CPU])


def offer(models: list[bytes], stack: Stack) -> list[Answer]:
    """Offers each small graph to the providers of `stack`, with no CPU to fall back on."""
    if len(_answers) > _MOST_REMEMBERED:
        _answers.clear()
    keys = [(bytes(model), repr(stack)) for model in models]
    first = None  # a provider may set its device up again whenever it has no session left
    for key in keys:
        if key not in _answers:
            session, _answers[key] = _offer(key[0], stack)
            first = first or session
    return [_answers[key] for key in keys]


def _offer(model: bytes, stack: Stack) -> tuple[Any, Answer]:
    options = _options(None)
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    try:
        session = _open(model, stack, options)
    except Exception as error:
        refused = any(sign in str(error) for sign in _NOT_TAKEN)
        return None, (False if refused else None, None, None)
    if not hasattr(session, "get_input_memory_infos"):
        return session, (True, None, None)
    inputs, outputs = session.get_input_memory_infos(), session.get_output_memory_infos()
    return session, (True, tuple(map(_on_host, inputs)), tuple(map(_on_host, outputs)))


def _on_host(memory: Any) -> bool:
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
        options.add_session_config_entry(_SAVED_APART, "weights")
    return options


def _open(model: str | bytes, stack: Stack, options: Any) -> Any:
    before = STATE.stack_for_calls, STATE.provider
    STATE.stack_for_calls = stack
    if STATE.plugin_device is None:
        STATE.provider = stack[0][0]  # the one that compiles may have been left out
    try:
        return sessions.open_session(model, options)
    finally:
        STATE.stack_for_calls, STATE.provider = before
