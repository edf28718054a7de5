"""The dry driver's stand-in for the opaque handles of MIGraphX's C API."""

import itertools
from dataclasses import dataclass, field
from typing import TypeVar

from epcheck.dry import memory
from epcheck.dry.errors import RefusalError
from epcheck.dry.stubs import exports

_Value = TypeVar("_Value")


@dataclass
class _HandleEntry:
    """A handle's Python value, with the buffers and handles that are destroyed along with it."""

    value: object
    buffers: memory.BufferPool = field(default_factory=memory.BufferPool)
    borrowed: dict[int, int] = field(default_factory=dict)
    """The handles that were given out for parts of the value, by the `id` of each part."""


class HandleTable:
    """Maps the numbers that the provider holds as handles to Python values."""

    def __init__(self) -> None:
        self._numbers = itertools.count(0x1000, 0x10)
        self._entries: dict[int, _HandleEntry] = {}

    def create(self, out: int, value: object) -> None:
        """Writes to `out` a new handle for `value`, which the provider must destroy."""
        memory.write_int64(out, self._add(value))

    def borrow(self, out: int, value: object, owner: int) -> None:
        """Writes to `out` a handle for `value` that is destroyed along with the handle `owner`."""
        borrowed = self._entry(owner).borrowed
        if id(value) not in borrowed:
            borrowed[id(value)] = self._add(value)
        memory.write_int64(out, borrowed[id(value)])

    def get(self, handle: int, kind: type[_Value]) -> _Value:
        value = self._entry(handle).value
        if not isinstance(value, kind):
            raise TypeError(f"expected a {kind.__name__}, got a {type(value).__name__}")
        return value

    def buffers(self, handle: int) -> memory.BufferPool:
        """The pool for strings and arrays that must live as long as the handle."""
        return self._entry(handle).buffers

    @exports(
        "migraphx_argument_destroy",
        "migraphx_arguments_destroy",
        "migraphx_onnx_options_destroy",
        "migraphx_program_destroy",
        "migraphx_program_parameter_shapes_destroy",
        "migraphx_program_parameters_destroy",
        "migraphx_shape_destroy",
        "migraphx_shapes_destroy",
    )
    def destroy(self, handle: int) -> None:
        if handle:
            for part in self._entry(handle).borrowed.values():
                self.destroy(part)
            del self._entries[handle]

    def _entry(self, handle: int) -> _HandleEntry:
        entry = self._entries.get(handle)
        if entry is None:
            # Numbers are never reused, so this is the provider's use after free, made harmless.
            raise RefusalError("The provider used a MIGraphX object that it had destroyed.")
        return entry

    def _add(self, value: object) -> int:
        handle = next(self._numbers)
        self._entries[handle] = _HandleEntry(value)
        return handle
