"""Runs the open session through an IOBinding, and tells what became of the caller's buffers."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np
import onnxruntime as ort

from epcheck.records.bindings import BindingRequest, BoundRun, Memory, PeakMemory
from epcheck.worker import memory as meters
from epcheck.worker import values
from epcheck.worker.buffers import Buffer, BufferType, new_buffer
from epcheck.worker.narrow_types import Bits
from epcheck.worker.state import STATE


class BindingSession:
    """An application that keeps one IOBinding and its buffers for as long as the session."""

    def __init__(self, session: Any) -> None:
        self.session, self._binding = session, session.io_binding()
        self._input_types = {value.name: value.type for value in session.get_inputs()}
        self._inputs: dict[tuple[Memory, str], Buffer] = {}
        self._outputs: dict[tuple[Memory, int, str], Buffer] = {}
        self._left_as: dict[Buffer, tuple[int, ...]] = {}
        self._bound: list[str] = []

    def run(self, order: BindingRequest) -> BoundRun:
        stale = self._stale_writes()
        outputs = {name: self._output(order, order.slot, name) for name in order.fills}
        for name, buffer in outputs.items():
            buffer.lay(order.fills[name], order.room, skewed=order.slot == 1)
            self._left_as.pop(buffer, None)
        inputs = self._bind_inputs(order)
        before = {name: _state(buffer) for name, buffer in inputs.items()}
        error = None
        try:
            self._bind_outputs(outputs, order.allocated)
            self._execute()
        except Exception as raised:
            if not order.may_refuse:
                raise
            error = str(raised)
        changed = [name for name, buffer in inputs.items() if _state(buffer) != before[name]]
        self._left_as = {b: s for b, s in self._left_as.items() if b not in inputs.values()}
        stale += self._stale_writes()
        contents, overruns = {}, {}
        for name, buffer in outputs.items():
            data, *guards = buffer.read()
            self._left_as[buffer] = (zlib.crc32(data.data), *guards)
            contents[name] = buffer.form.unpack(data)
            if any(guards):
                overruns[name] = (guards[0], guards[1])
        results = {} if error else dict(zip(self._bound, self._binding.get_outputs(), strict=True))
        return BoundRun(
            contents | {n: values.on_host(results[n]) for n in order.allocated if n in results},
            error,
            tuple(n for n, b in outputs.items() if n in results and _is_elsewhere(results[n], b)),
            overruns,
            tuple(changed),
            tuple(dict.fromkeys(stale)),
            all(buffer.guarded for buffer in outputs.values()),
        )

    def measure(
        self, feeds: dict[str, Any], forms: dict[str, BufferType], memory: Memory
    ) -> PeakMemory:
        self._bind_inputs(BindingRequest(feeds, {}, memory))
        marker = new_buffer(self.session, memory)
        marker.lay(np.zeros(1, np.float32))
        outputs = {name: new_buffer(self.session, memory) for name in forms}
        # They are not filled: the staging buffer of an upload would be there for a copy to reuse.
        with meters.peak_growth() as reserving:
            for name, form in forms.items():
                outputs[name].reserve(form)
        error = None
        with meters.peak_growth() as growth:
            try:
                self._bind_outputs(outputs, ())
                self._execute()
            except Exception as raised:
                error = str(raised)
            marker.read()  # WebGPU waits for its queue only when something is read
        self._binding.clear_binding_outputs()
        self._bound = []
        meter = meters.device_meter()
        return PeakMemory(
            memory,
            sum(form.size for form in forms.values()),
            marker.in_host_ram,
            None if growth.host is None else growth.host + (reserving.host or 0),
            growth.device,
            meter.name if meter else None,
            meter is not None and meter.shared,
            error,
        )

    def _output(self, order: BindingRequest, slot: int, name: str) -> Buffer:
        key = order.memory, slot, name
        if key not in self._outputs:
            self._outputs[key] = new_buffer(self.session, order.memory)
        return self._outputs[key]

    def _bind_inputs(self, order: BindingRequest) -> dict[str, Buffer]:
        """Returns those that the run must leave as they are."""
        self._binding.clear_binding_inputs()
        kept = {}
        for name, value in order.feeds.items():
            if name in order.shared:
                self._output(order, order.slot, order.shared[name]).bind_input(self._binding, name)
            elif name in order.carried:
                kept[name] = self._output(order, 1 - order.slot, order.carried[name])
            elif _is_plain_tensor(value) and "optional" not in self._input_types.get(name, ""):
                if (order.memory, name) not in self._inputs:
                    self._inputs[order.memory, name] = new_buffer(self.session, order.memory)
                kept[name] = self._inputs[order.memory, name]
                kept[name].lay(value)
            elif value is not None:
                wrapped = values.as_ort_value(value, self._input_types.get(name, ""))
                self._binding.bind_ortvalue_input(name, wrapped)
        for name, buffer in kept.items():
            buffer.bind_input(self._binding, name)
        return kept

    def _bind_outputs(self, outputs: dict[str, Buffer], allocated: tuple[str, ...]) -> None:
        # Where it can, it binds over the earlier buffers, as an application's loop does.
        if self._bound != [*outputs, *allocated]:
            self._binding.clear_binding_outputs()
            self._bound = [*outputs, *allocated]
        for name, buffer in outputs.items():
            buffer.bind_output(self._binding, name)
        for name in allocated:
            self._binding.bind_output(name)

    def _execute(self) -> None:
        options = ort.RunOptions()
        options.log_severity_level = STATE.run_log_severity
        self._binding.synchronize_inputs()
        self.session.run_with_iobinding(self._binding, options)
        self._binding.synchronize_outputs()

    def _stale_writes(self) -> list[str]:
        stale = []
        for (_, _, name), buffer in self._outputs.items():
            if buffer in self._left_as and _state(buffer) != self._left_as[buffer]:
                del self._left_as[buffer]
                stale.append(name)
        return stale


_CALLERS: list[BindingSession] = []
"""That of the open session, from its first bound run until `release`."""


def run(order: BindingRequest) -> BoundRun:
    return _caller().run(order)


def measure(
    feeds: dict[str, Any], forms: dict[str, tuple[str, tuple[int, ...]]], memory: Memory
) -> PeakMemory:
    return _caller().measure(
        feeds, {name: BufferType(*form) for name, form in forms.items()}, memory
    )


def release() -> None:
    _CALLERS.clear()


def _caller() -> BindingSession:
    if not _CALLERS or _CALLERS[0].session is not STATE.session:
        _CALLERS[:] = [BindingSession(STATE.session)]
    return _CALLERS[0]


def _state(buffer: Buffer) -> tuple[int, ...]:
    data, before, after = buffer.read()
    return zlib.crc32(data.data), before, after


def _is_plain_tensor(value: Any) -> bool:
    is_array = isinstance(value, (np.ndarray, np.generic))
    return isinstance(value, Bits) or (is_array and value.dtype.kind not in "OUS")


def _is_elsewhere(result: Any, buffer: Buffer) -> bool:
    return buffer.form.size > 0 and int(result.data_ptr()) != buffer.address
