"""The call that is timed: a run on host tensors, or one on tensors that stay on the device."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from epcheck.worker import values
from epcheck.worker.buffers import BufferType, new_buffer

_SMALL_BYTES = 64 << 10


class TimedRun(Protocol):
    call: Callable[[], object]
    """It returns only once the device has finished."""

    def answer(self) -> tuple[dict[str, Any], float]:
        """One more call's outputs and seconds."""


class OnHost:
    def __init__(self, session: Any, feeds: dict[str, Any]) -> None:
        self._session, self._feeds = session, feeds
        self.call: Callable[[], object] = values.as_call(session, feeds)

    def answer(self) -> tuple[dict[str, Any], float]:
        outputs, seconds = values.run(self._session, self._feeds, typed=False)
        names = [output.name for output in self._session.get_outputs()]
        return dict(zip(names, outputs, strict=True)), seconds


class OnDevice:
    """`like` gives each output's type and shape."""

    def __init__(self, session: Any, feeds: dict[str, Any], like: dict[str, Any]) -> None:
        binding = session.io_binding()
        self._inputs = {name: new_buffer(session, "device") for name in feeds}
        for name, buffer in self._inputs.items():
            buffer.lay(feeds[name])
            buffer.bind_input(binding, name)
        self._outputs = {name: new_buffer(session, "device") for name in like}
        for name, buffer in self._outputs.items():
            buffer.reserve(BufferType.of(like[name]))
            buffer.bind_output(binding, name)
        binding.synchronize_inputs()
        # WebGPU waits for its queue only when something is read. Reading a large output would
        # put back the copy that binding saves, so then a marker is read behind it in the queue.
        self._witness = min(self._outputs.values(), key=lambda buffer: buffer.form.size)
        if self._witness.form.size > _SMALL_BYTES:
            self._witness = new_buffer(session, "device")
            self._witness.lay(np.zeros(1, np.float32))
        read_back = self._witness.reader()

        def call() -> None:
            session.run_with_iobinding(binding)
            binding.synchronize_outputs()
            read_back()

        self.call: Callable[[], object] = call

    def answer(self) -> tuple[dict[str, Any], float]:
        for buffer in self._outputs.values():  # or an earlier answer would pass for this one
            buffer.lay(buffer.form.unpack(np.full(buffer.form.size, 0x7F, np.uint8)))
        started = time.perf_counter()
        self.call()
        seconds = time.perf_counter() - started
        return {n: b.form.unpack(b.read()[0]) for n, b in self._outputs.items()}, seconds
