"""Buffers as a caller owns them: on the host, at a device's address, or behind a handle."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from epcheck.records.bindings import Memory
from epcheck.worker.narrow_types import Bits, NarrowType
from epcheck.worker.state import STATE
from epcheck.worker.values import CannotCarryError

Bytes = NDArray[np.uint8]

GUARD = 4096
_ALIGNMENT = 256
_LEAST_ROOM = 16 << 10
_ADDRESSED = ("CUDA", "Tensorrt", "ROCM", "MIGraphX")
# No run of equal bytes, zeros included, could be written over it unseen.
_GUARD_PATTERN = np.random.default_rng(0).integers(1, 255, 251, np.uint8)


@dataclass(frozen=True)
class BufferType:
    """A tensor's type and shape."""

    dtype: str
    shape: tuple[int, ...]
    narrow: NarrowType | None = None

    @classmethod
    def of(cls, value: Any) -> BufferType:
        if bits := Bits.of(value):
            return cls(bits.kind.storage, bits.array.shape, bits.kind)
        return cls(value.dtype.name, value.shape)

    @property
    def element_type(self) -> Any:
        return self.narrow.code if self.narrow else np.dtype(self.dtype).type

    @property
    def size(self) -> int:
        width = self.narrow.width if self.narrow else 8 * np.dtype(self.dtype).itemsize
        return (math.prod(self.shape) * width + 7) // 8

    def pack(self, value: Any) -> Bytes:
        bits = Bits.of(value)
        array = bits.packed() if bits else np.asarray(value, order="C")
        return array.reshape(-1).view(np.uint8)[: self.size]

    def unpack(self, data: Bytes) -> Any:
        if self.narrow:
            return Bits.unpacked(self.narrow, self.shape, bytearray(data.data))
        return data.view(self.dtype).reshape(self.shape)


class Buffer(Protocol):
    form: BufferType
    guarded: bool
    in_host_ram: bool

    @property
    def address(self) -> int: ...

    def reserve(self, form: BufferType) -> None:
        """Allocate for `form`, and write nothing."""

    def lay(self, value: Any, room: int = 0, skewed: bool = False) -> None:
        """Hold `value`. `skewed` asks for an address that is aligned to an element only."""

    def read(self) -> tuple[Bytes, int, int]:
        """The tensor's bytes, and how many guard bytes have changed before and after them."""

    def reader(self) -> Callable[[], object]:
        """Copies it to the host, and does nothing else."""

    def bind_input(self, binding: Any, name: str) -> None: ...

    def bind_output(self, binding: Any, name: str) -> None: ...


class GuardedBuffer:
    """Part of a larger allocation, the rest of which is guard bytes."""

    guarded = True

    def __init__(self, device: str, index: int) -> None:
        self._device, self._index = device, index
        self.in_host_ram = device == "cpu"
        self._allocation: Any = None
        self._start = 0
        self.form = BufferType("uint8", (0,))

    @property
    def address(self) -> int:
        return int(self._allocation.data_ptr()) + self._start

    def reserve(self, form: BufferType, room: int = 0) -> None:
        needed = max(form.size, room, _LEAST_ROOM) + 2 * GUARD + 2 * _ALIGNMENT
        if self._allocation is None or self._allocation.shape()[0] < needed:
            self._allocation = ort.OrtValue.ortvalue_from_shape_and_type(
                [needed], np.uint8, self._device, self._index
            )
        self.form, self._start = form, GUARD + -self._allocation.data_ptr() % _ALIGNMENT

    def lay(self, value: Any, room: int = 0, skewed: bool = False) -> None:
        form = BufferType.of(value)
        self.reserve(form, room)
        if skewed and self.in_host_ram:  # a device's kernels may count on more alignment
            self._start += np.dtype(form.dtype).itemsize
        whole = _guards(self._allocation.shape()[0])
        whole[self._start : self._start + form.size] = form.pack(value)
        self._allocation.update_inplace(whole)

    def read(self) -> tuple[Bytes, int, int]:
        whole = self._allocation.numpy()
        start, end = self._start, self._start + self.form.size
        changed = whole != _guards(whole.size)
        before, after = np.count_nonzero(changed[:start]), np.count_nonzero(changed[end:])
        return whole[start:end].copy(), int(before), int(after)

    def reader(self) -> Callable[[], object]:
        return partial(self._allocation.numpy)

    def bind_input(self, binding: Any, name: str) -> None:
        binding.bind_input(name, *self._description())

    def bind_output(self, binding: Any, name: str) -> None:
        binding.bind_output(name, *self._description())

    def _description(self) -> tuple[Any, ...]:
        form = self.form
        return self._device, self._index, form.element_type, list(form.shape), self.address


class HandleBuffer:
    """A plugin's device value. Its address may be a handle, so it can have no guard bytes."""

    guarded = False

    def __init__(self, device: Any) -> None:
        self._memory_info = device.memory_info(ort.OrtDeviceMemoryType.DEFAULT)
        self.in_host_ram = device.device.type == ort.OrtHardwareDeviceType.CPU
        self._value: Any = None
        self.form = BufferType("uint8", (0,))

    @property
    def address(self) -> int:
        return int(self._value.data_ptr())

    def reserve(self, form: BufferType) -> None:
        if self._value is None or form != self.form:
            self._value = ort.OrtValue.ortvalue_from_shape_and_type(
                list(form.shape), form.element_type, memory_info=self._memory_info
            )
        self.form = form

    def lay(self, value: Any, room: int = 0, skewed: bool = False) -> None:
        self.reserve(BufferType.of(value))
        data, on_host = self._staging()
        data[:] = self.form.pack(value)
        ort.copy_tensors([on_host], [self._value])

    def read(self) -> tuple[Bytes, int, int]:
        data, on_host = self._staging()
        ort.copy_tensors([self._value], [on_host])
        return data, 0, 0

    def reader(self) -> Callable[[], object]:
        return partial(ort.copy_tensors, [self._value], [self._staging()[1]])

    def bind_input(self, binding: Any, name: str) -> None:
        binding.bind_ortvalue_input(name, self._value)

    def bind_output(self, binding: Any, name: str) -> None:
        binding.bind_ortvalue_output(name, self._value)

    def _staging(self) -> tuple[Bytes, Any]:
        form = self.form
        array = np.zeros(form.shape, form.dtype)
        data = array.reshape(-1).view(np.uint8)[: form.size]
        if form.narrow:
            return data, ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array, form.narrow.code)
        return data, ort.OrtValue.ortvalue_from_numpy(array)


def new_buffer(session: Any, memory: Memory) -> Buffer:
    if memory == "host":
        return GuardedBuffer("cpu", 0)
    plugins = {plugin.device.ep_name: plugin.device for plugin in STATE.plugins.values()}
    for provider in session.get_providers():
        if provider in plugins:
            if plugins[provider].memory_info(ort.OrtDeviceMemoryType.DEFAULT) is not None:
                return HandleBuffer(plugins[provider])
        elif provider.removesuffix("ExecutionProvider") in _ADDRESSED:
            index = int(session.get_provider_options().get(provider, {}).get("device_id", 0))
            # In AMD's older builds, "cuda" means their own GPU.
            amd = provider.startswith("MIGraphX") and hasattr(
                ort.capi._pybind_state.OrtDevice, "gpu"
            )
            return GuardedBuffer("gpu" if amd else "cuda", index)
    raise CannotCarryError(f"a buffer in the device memory of {STATE.provider}")


def _guards(size: int) -> Bytes:
    return np.tile(_GUARD_PATTERN, size // _GUARD_PATTERN.size + 1)[:size]
