"""Tensor buffers that the caller owns and binds to a session, in host or device memory.

Where a device has plain addresses, a buffer is surrounded by guard bytes that show an overrun.
"""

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

_GUARD_BYTES = 4096
_ALIGNMENT = 256
_LEAST_BYTES = 16 << 10
_PROVIDERS_WITH_ADDRESSES = ("CUDA", "Tensorrt", "ROCM", "MIGraphX")
# Random and without zeros, so that no run of equal bytes can overwrite it unnoticed.
_GUARD_PATTERN = np.random.default_rng(0).integers(1, 255, 251, np.uint8)


@dataclass(frozen=True)
class BufferType:
    """The element type and shape of the tensor in a buffer."""

    dtype: str
    shape: tuple[int, ...]
    narrow: NarrowType | None = None
    """Set for a type that numpy lacks. `dtype` is then the integer type that stores it."""

    @classmethod
    def of(cls, value: Any) -> BufferType:
        if bits := Bits.of(value):
            return cls(bits.kind.storage, bits.array.shape, bits.kind)
        return cls(value.dtype.name, value.shape)

    @property
    def element_type(self) -> Any:
        """The element type as onnxruntime takes it: a numpy type, or ONNX's code."""
        return self.narrow.code if self.narrow else np.dtype(self.dtype).type

    @property
    def size(self) -> int:
        """The tensor's size in bytes."""
        width = self.narrow.width if self.narrow else 8 * np.dtype(self.dtype).itemsize
        return (math.prod(self.shape) * width + 7) // 8

    def pack(self, value: Any) -> Bytes:
        """The bytes of `value` as ONNX Runtime lays them out."""
        bits = Bits.of(value)
        array = bits.packed() if bits else np.asarray(value, order="C")
        return array.reshape(-1).view(np.uint8)[: self.size]

    def unpack(self, data: Bytes) -> Any:
        """The tensor that `data` holds: the inverse of `pack`."""
        if self.narrow:
            return Bits.unpacked(self.narrow, self.shape, bytearray(data.data))
        return data.view(self.dtype).reshape(self.shape)


class Buffer(Protocol):
    """Memory for one tensor, which can be bound as an input or an output."""

    type: BufferType
    guarded: bool
    """True if guard bytes surround the tensor."""
    in_host_ram: bool

    @property
    def address(self) -> int: ...

    def reserve(self, buffer_type: BufferType) -> None:
        """Makes room for a tensor of this type, and writes nothing."""

    def write(self, value: Any, room: int = 0, misaligned: bool = False) -> None:
        """Stores `value`, in an allocation of at least `room` bytes if the buffer is guarded.

        `misaligned` asks for an address that is aligned only to one element.
        """

    def read(self) -> tuple[Bytes, int, int]:
        """The tensor's bytes, and how many guard bytes have changed before and after them."""

    def reader(self) -> Callable[[], object]:
        """A function that copies the buffer to the host and does nothing else."""

    def bind_input(self, binding: Any, name: str) -> None: ...

    def bind_output(self, binding: Any, name: str) -> None: ...


class GuardedBuffer:
    """A buffer inside a larger allocation, the rest of which is guard bytes."""

    guarded = True

    def __init__(self, device: str, index: int) -> None:
        self._device, self._index = device, index
        self.in_host_ram = device == "cpu"
        self._allocation: Any = None
        self._start = 0
        self.type = BufferType("uint8", (0,))

    @property
    def address(self) -> int:
        return int(self._allocation.data_ptr()) + self._start

    def reserve(self, buffer_type: BufferType, room: int = 0) -> None:
        needed = max(buffer_type.size, room, _LEAST_BYTES) + 2 * _GUARD_BYTES + 2 * _ALIGNMENT
        if self._allocation is None or self._allocation.shape()[0] < needed:
            self._allocation = ort.OrtValue.ortvalue_from_shape_and_type(
                [needed], np.uint8, self._device, self._index
            )
        padding = -self._allocation.data_ptr() % _ALIGNMENT
        self.type, self._start = buffer_type, _GUARD_BYTES + padding

    def write(self, value: Any, room: int = 0, misaligned: bool = False) -> None:
        buffer_type = BufferType.of(value)
        self.reserve(buffer_type, room)
        if misaligned and self.in_host_ram:  # a device's kernels may count on more alignment
            self._start += np.dtype(buffer_type.dtype).itemsize
        allocation_bytes = _guard_bytes(self._allocation.shape()[0])
        allocation_bytes[self._start : self._start + buffer_type.size] = buffer_type.pack(value)
        self._allocation.update_inplace(allocation_bytes)

    def read(self) -> tuple[Bytes, int, int]:
        allocation_bytes = self._allocation.numpy()
        start, end = self._start, self._start + self.type.size
        changed = allocation_bytes != _guard_bytes(allocation_bytes.size)
        before, after = np.count_nonzero(changed[:start]), np.count_nonzero(changed[end:])
        return allocation_bytes[start:end].copy(), int(before), int(after)

    def reader(self) -> Callable[[], object]:
        return partial(self._allocation.numpy)

    def bind_input(self, binding: Any, name: str) -> None:
        binding.bind_input(name, *self._binding_arguments())

    def bind_output(self, binding: Any, name: str) -> None:
        binding.bind_output(name, *self._binding_arguments())

    def _binding_arguments(self) -> tuple[Any, ...]:
        shape = list(self.type.shape)
        return self._device, self._index, self.type.element_type, shape, self.address


class HandleBuffer:
    """A buffer on a plugin's device. Its address may be a handle, so it has no guard bytes."""

    guarded = False

    def __init__(self, device: Any) -> None:
        self._memory_info = device.memory_info(ort.OrtDeviceMemoryType.DEFAULT)
        self.in_host_ram = device.device.type == ort.OrtHardwareDeviceType.CPU
        self._value: Any = None
        self.type = BufferType("uint8", (0,))

    @property
    def address(self) -> int:
        return int(self._value.data_ptr())

    def reserve(self, buffer_type: BufferType) -> None:
        if self._value is None or buffer_type != self.type:
            self._value = ort.OrtValue.ortvalue_from_shape_and_type(
                list(buffer_type.shape), buffer_type.element_type, memory_info=self._memory_info
            )
        self.type = buffer_type

    def write(self, value: Any, room: int = 0, misaligned: bool = False) -> None:
        self.reserve(BufferType.of(value))
        data, on_host = self._staging()
        data[:] = self.type.pack(value)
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
        """A new host tensor of the buffer's type: a view of its bytes, and its OrtValue."""
        array = np.zeros(self.type.shape, self.type.dtype)
        data = array.reshape(-1).view(np.uint8)[: self.type.size]
        if narrow := self.type.narrow:
            return data, ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array, narrow.code)
        return data, ort.OrtValue.ortvalue_from_numpy(array)


def new_buffer(session: Any, memory: Memory) -> Buffer:
    """An empty buffer on the host, or on the device of the session's first provider with one."""
    if memory == "host":
        return GuardedBuffer("cpu", 0)
    plugins = {plugin.device.ep_name: plugin.device for plugin in STATE.plugins.values()}
    for provider in session.get_providers():
        if provider in plugins:
            if plugins[provider].memory_info(ort.OrtDeviceMemoryType.DEFAULT) is not None:
                return HandleBuffer(plugins[provider])
        elif provider.removesuffix("ExecutionProvider") in _PROVIDERS_WITH_ADDRESSES:
            index = int(session.get_provider_options().get(provider, {}).get("device_id", 0))
            # In AMD's older builds, "cuda" means their own GPU.
            if provider.startswith("MIGraphX") and hasattr(ort.capi._pybind_state.OrtDevice, "gpu"):
                return GuardedBuffer("gpu", index)
            return GuardedBuffer("cuda", index)
    raise CannotCarryError(f"a buffer in the device memory of {STATE.provider}")


def _guard_bytes(size: int) -> Bytes:
    return np.tile(_GUARD_PATTERN, size // _GUARD_PATTERN.size + 1)[:size]
