"""The opaque handles of the MIGraphX C API."""

import itertools
from dataclasses import dataclass, field
from typing import TypeVar

from epcheck.dry import memory
from epcheck.dry.errors import RefusalError
from epcheck.dry.loader import exports

_Value = TypeVar("_Value")


@dataclass
class _Entry:
    value: object
    loans: memory.Loans = field(default_factory=memory.Loans)
    borrowed: dict[int, int] = field(default_factory=dict)
    """The handles of its parts, by the identity of the part."""


class Handles:
    def __init__(self) -> None:
        self._numbers = itertools.count(0x1000, 0x10)
        self._entries: dict[int, _Entry] = {}

    def give(self, out: int, value: object) -> None:
        """Write a handle that the caller will destroy."""
        memory.write_int64(out, self._add(value))

    def lend(self, out: int, value: object, owner: int) -> None:
        """Write a handle that goes with its owner."""
        borrowed = self._entry(owner).borrowed
        if id(value) not in borrowed:
            borrowed[id(value)] = self._add(value)
        memory.write_int64(out, borrowed[id(value)])

    def get(self, handle: int, kind: type[_Value]) -> _Value:
        value = self._entry(handle).value
        if not isinstance(value, kind):
            raise TypeError(f"wanted a {kind.__name__}, got a {type(value).__name__}")
        return value

    def loans(self, handle: int) -> memory.Loans:
        return self._entry(handle).loans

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

    def _entry(self, handle: int) -> _Entry:
        entry = self._entries.get(handle)
        if entry is None:
            # Numbers are never reused, so this is the provider's use after free, made harmless.
            raise RefusalError("The provider used a MIGraphX object that it had destroyed.")
        return entry

    def _add(self, value: object) -> int:
        handle = next(self._numbers)
        self._entries[handle] = _Entry(value)
        return handle
