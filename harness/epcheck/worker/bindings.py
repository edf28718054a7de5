"""Runs the open session through an IOBinding, and reports what happened to the caller's buffers.

The `outputs` check requests `run`, `measure` and `release`.
"""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np
import onnxruntime as ort

from epcheck.records.bindings import BindingRequest, BoundRun, Memory, PeakMemory
from epcheck.records.gpu import DeviceMeter
from epcheck.worker import memory as meters
from epcheck.worker import values
from epcheck.worker.buffers import Buffer, BufferType, new_buffer
from epcheck.worker.narrow_types import Bits
from epcheck.worker.state import STATE


class BindingSession:
    """Acts as an application that keeps one IOBinding and its buffers for a session's life."""

    def __init__(self, session: Any) -> None:
        self.session, self._binding = session, session.io_binding()
        self._input_types = {value.name: value.type for value in session.get_inputs()}
        self._inputs: dict[tuple[Memory, str], Buffer] = {}
        self._outputs: dict[tuple[Memory, int, str], Buffer] = {}
        self._checksums: dict[Buffer, tuple[int, ...]] = {}
        """The checksum that each output buffer must keep until it is next bound as an output."""
        self._bound_names: list[str] = []

    def run(self, request: BindingRequest) -> BoundRun:
        """Fills and binds the buffers, runs the session, and looks for writes in wrong places."""
        stale = self._stale_writes()
        outputs = {name: self._output_buffer(request, request.slot, name) for name in request.fills}
        for name, buffer in outputs.items():
            buffer.write(request.fills[name], request.room, misaligned=request.slot == 1)
            self._checksums.pop(buffer, None)
        inputs = self._bind_inputs(request)
        before = {name: _checksum(buffer) for name, buffer in inputs.items()}
        error = None
        try:
            self._bind_outputs(outputs, request.allocated)
            self._execute()
        except Exception as exception:
            if not request.may_refuse:
                raise
            error = str(exception)
        changed = [name for name, buffer in inputs.items() if _checksum(buffer) != before[name]]
        for buffer in inputs.values():  # a change to an input is not also a stale write
            self._checksums.pop(buffer, None)
        stale += self._stale_writes()
        contents, overruns = {}, {}
        for name, buffer in outputs.items():
            data, underrun, overrun = buffer.read()
            self._checksums[buffer] = zlib.crc32(data.data), underrun, overrun
            contents[name] = buffer.type.unpack(data)
            if underrun or overrun:
                overruns[name] = underrun, overrun
        results = [] if error else zip(self._bound_names, self._binding.get_outputs(), strict=True)
        moved = []
        for name, result in results:
            if name not in outputs:
                contents[name] = values.from_ort_value(result)
            elif outputs[name].type.size and int(result.data_ptr()) != outputs[name].address:
                moved.append(name)
        return BoundRun(
            contents,
            error,
            tuple(moved),
            overruns,
            tuple(changed),
            tuple(dict.fromkeys(stale)),
            all(buffer.guarded for buffer in outputs.values()),
        )

    def measure(
        self,
        feeds: dict[str, Any],
        types: dict[str, BufferType],
        memory: Memory,
        meter: DeviceMeter | None,
    ) -> PeakMemory:
        """Measures how much memory grows in a run whose outputs are bound to new buffers."""
        self._bind_inputs(BindingRequest(feeds, {}, memory))
        marker = new_buffer(self.session, memory)
        marker.write(np.zeros(1, np.float32))
        if memory == "device" and marker.in_host_ram:
            meter = None  # resident memory counts a software adapter's buffers already
        outputs = {name: new_buffer(self.session, memory) for name in types}
        # The outputs are not filled, since a copy could then reuse the upload's staging buffer.
        with meters.peak_growth(None) as reserving:
            for name, buffer_type in types.items():
                outputs[name].reserve(buffer_type)
        error = None
        with meters.peak_growth(meter) as growth:
            try:
                self._bind_outputs(outputs, ())
                self._execute()
            except Exception as exception:
                error = str(exception)
            marker.read()  # WebGPU waits for its queue only when something is read
        self._binding.clear_binding_outputs()
        self._bound_names = []
        return PeakMemory(
            memory,
            sum(buffer_type.size for buffer_type in types.values()),
            marker.in_host_ram,
            None if growth.host is None else growth.host + (reserving.host or 0),
            growth.device,
            meter.name if meter else None,
            meter is not None and meter.shared,
            error,
            meter.why_none if meter else "",
        )

    def _output_buffer(self, request: BindingRequest, slot: int, name: str) -> Buffer:
        key = request.memory, slot, name
        if key not in self._outputs:
            self._outputs[key] = new_buffer(self.session, request.memory)
        return self._outputs[key]

    def _bind_inputs(self, request: BindingRequest) -> dict[str, Buffer]:
        """Binds the feeds, and returns the buffers that the run must leave unchanged."""
        self._binding.clear_binding_inputs()
        read_only = {}
        for name, value in request.feeds.items():
            if name in request.shared:
                shared = self._output_buffer(request, request.slot, request.shared[name])
                shared.bind_input(self._binding, name)
            elif name in request.carried:
                other_slot = 1 - request.slot
                read_only[name] = self._output_buffer(request, other_slot, request.carried[name])
            elif _is_plain_tensor(value) and "optional" not in self._input_types.get(name, ""):
                if (request.memory, name) not in self._inputs:
                    self._inputs[request.memory, name] = new_buffer(self.session, request.memory)
                read_only[name] = self._inputs[request.memory, name]
                read_only[name].write(value)
            elif value is not None:
                wrapped = values.as_ort_value(value, self._input_types.get(name, ""))
                self._binding.bind_ortvalue_input(name, wrapped)
        for name, buffer in read_only.items():
            buffer.bind_input(self._binding, name)
        return read_only

    def _bind_outputs(self, outputs: dict[str, Buffer], allocated: tuple[str, ...]) -> None:
        # Bind over the earlier buffers where possible, as an application's loop does.
        if self._bound_names != [*outputs, *allocated]:
            self._binding.clear_binding_outputs()
            self._bound_names = [*outputs, *allocated]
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
        """The outputs whose buffer has changed since the run that it was bound for."""
        stale = []
        for (_, _, name), buffer in self._outputs.items():
            if buffer in self._checksums and _checksum(buffer) != self._checksums[buffer]:
                del self._checksums[buffer]
                stale.append(name)
        return stale


_CURRENT: list[BindingSession] = []
"""Holds the open session's `BindingSession`, from its first bound run until `release`."""


def run(request: BindingRequest) -> BoundRun:
    """Runs the open session once through its IOBinding."""
    return _current().run(request)


def measure(
    feeds: dict[str, Any],
    types: dict[str, tuple[str, tuple[int, ...]]],
    memory: Memory,
    meter: DeviceMeter | None,
) -> PeakMemory:
    """Measures the memory of one bound run. `types` gives each output's dtype and shape."""
    buffer_types = {name: BufferType(dtype, shape) for name, (dtype, shape) in types.items()}
    return _current().measure(feeds, buffer_types, memory, meter)


def release() -> None:
    """Frees the IOBinding and its buffers."""
    _CURRENT.clear()


def _current() -> BindingSession:
    if not _CURRENT or _CURRENT[0].session is not STATE.session:
        _CURRENT[:] = [BindingSession(STATE.session)]
    return _CURRENT[0]


def _checksum(buffer: Buffer) -> tuple[int, ...]:
    """The CRC of a buffer's tensor, and the number of changed guard bytes on each side."""
    data, before, after = buffer.read()
    return zlib.crc32(data.data), before, after


def _is_plain_tensor(value: Any) -> bool:
    """True for a tensor of numbers, which is all that a `Buffer` can hold."""
    is_array = isinstance(value, (np.ndarray, np.generic))
    return isinstance(value, Bits) or (is_array and value.dtype.kind not in "OUS")
