"""Handles the requests of the `state` check, each of which makes many runs."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from epcheck.records.gpu import DeviceMeter
from epcheck.records.messages import LOG_ERROR, ResourceUsage, Stack
from epcheck.records.state_runs import MAIN, OTHER, GuardedRun, ReplacedSession
from epcheck.worker import heap, live, sessions, values
from epcheck.worker.state import STATE

Tensors = dict[str, Any]

_IDLE = 0
_GUARD_BYTES = 1024


def begin(idle_model: bytes | None, stack: Stack) -> None:
    """Makes the current session the main one. One of `idle_model` then keeps the device open."""
    end()
    STATE.open_sessions[MAIN] = STATE.session
    if idle_model and _IDLE not in STATE.open_sessions:
        STATE.open_sessions[_IDLE] = live.open_quietly(idle_model, stack)


def run_guarded(feeds: dict[int, Tensors], order: Sequence[tuple[int, int]]) -> list[GuardedRun]:
    """Runs the main session on each pair of a key of `feeds` and a guard byte.

    An input is at the same address in every run, as in an application that reuses its buffers. The
    outputs are kept as a caller may keep them, for `live.overwritten`.
    """
    sizes: dict[str, int] = {}
    for tensors in feeds.values():
        for name, value in tensors.items():
            if _is_numpy_tensor(value):
                sizes[name] = max(sizes.get(name, 0), value.nbytes)
    buffers = {name: np.empty(size + 2 * _GUARD_BYTES, np.uint8) for name, size in sizes.items()}
    runs = []
    for index, guard in order:
        fed = dict(feeds[index])
        for name in buffers.keys() & fed.keys():
            fed[name] = _placed_in(buffers[name], fed[name], guard)
        before = {name: buffer.tobytes() for name, buffer in buffers.items()}
        with heap.filling_new_memory():
            outputs, _ = values.run_by_name(STATE.open_sessions[MAIN], fed)
        changed = tuple(name for name in buffers if buffers[name].tobytes() != before[name])
        saved = copy.deepcopy(outputs)
        for name, value in outputs.items():
            if isinstance(value, np.ndarray):
                STATE.kept_outputs.append((f"output {name!r} of run {index}", value, saved[name]))
        runs.append(GuardedRun(saved, changed))
    return runs


def replace_other(
    model: str, stack: Stack, feeds: Tensors, meter: DeviceMeter | None
) -> ReplacedSession:
    """Destroys the other session, if there is one, and creates and runs a new one."""
    STATE.open_sessions.pop(OTHER, None)
    usage = live.resource_usage(meter)
    options = sessions.default_options(LOG_ERROR)
    options.enable_cpu_mem_arena = False  # an arena's spare room would hide a leak
    try:
        STATE.open_sessions[OTHER] = session = sessions.create(model, stack, options)[0]
        return ReplacedSession(usage, values.run_by_name(session, feeds)[0])
    except Exception as error:
        return ReplacedSession(usage, {}, str(error))


def repeat(
    key: int, feeds: Sequence[Tensors], rounds: int, meter: DeviceMeter | None = None
) -> tuple[ResourceUsage, list[Tensors]]:
    """Runs all of `feeds` that many times. Returns what is then held, and the last outputs."""
    session = STATE.open_sessions[key]
    calls = [values.as_call(session, tensors) for tensors in feeds]
    for _ in range(rounds - 1):
        for call in calls:
            call()
    outputs = [values.run_by_name(session, tensors)[0] for tensors in feeds]
    return live.resource_usage(meter), outputs


def end() -> None:
    """Lets go of both sessions and of the kept outputs."""
    STATE.kept_outputs.clear()
    for key in MAIN, OTHER:
        STATE.open_sessions.pop(key, None)


def _is_numpy_tensor(value: Any) -> bool:
    """True for a tensor that onnxruntime reads in place."""
    return (
        isinstance(value, np.ndarray) and value.dtype.kind in "fiub" and value.dtype.isbuiltin == 1
    )


def _placed_in(buffer: Any, value: Any, guard: int) -> Any:
    """Fills a buffer with the guard byte, and returns a copy of `value` that lies inside it."""
    buffer.fill(guard)
    placed = buffer[_GUARD_BYTES : _GUARD_BYTES + value.nbytes].view(value.dtype)
    placed[:] = value.reshape(-1)
    return placed.reshape(value.shape)
