"""C++ objects whose virtual methods are written in Python.

A TensorRT object is {vtable, implementation}, and its inline methods call the implementation's
vtable. Here an object is its own implementation, so one table serves both. Within TensorRT 10,
the tables only grow at the end.
"""

import ctypes
import threading
import typing
from collections.abc import Callable, Mapping
from ctypes import Structure, c_int32, c_int64, c_uint64, c_void_p
from typing import Any, ClassVar, TypeVar

from epcheck.dry import memory
from epcheck.dry.builds import Builds
from epcheck.dry.call_counts import CallCounts
from epcheck.dry.callbacks import Callbacks, parameter_types
from epcheck.dry.errors import LOG_TAG
from epcheck.dry.graphs import Shape
from epcheck.dry.program import Programs
from epcheck.dry.settings import DrySettings

MAX_RANK = 8
_TABLE_SLOTS = 128
_LOGGER_LOG_SLOT = 0
_SEVERITY_ERROR = 1

_Method = TypeVar("_Method", bound=Callable[..., Any])
_Object = TypeVar("_Object", bound="Interface")


class Dims(Structure):
    _fields_ = (("rank", c_int32), ("sizes", c_int64 * MAX_RANK))

    @classmethod
    def of(cls, shape: Shape) -> "Dims":
        return cls(len(shape), shape)

    @classmethod
    def read(cls, address: int) -> Shape:
        dims = cls.from_address(address)
        return tuple(dims.sizes[: max(dims.rank, 0)])


class _Header(Structure):
    _fields_ = (("vtable", c_void_p), ("implementation", c_void_p))


def slot(*numbers: int) -> Callable[[_Method], _Method]:
    """Put a method in its interface's vtable. One that returns `Dims` must not raise."""

    def mark(method: _Method) -> _Method:
        vars(method)["slots"] = numbers
        return method

    return mark


def virtual_method(address: int, number: int, result: Any, *parameters: Any) -> Callable[..., Any]:
    """A method of an object that the provider implements."""
    function = memory.read_pointer(memory.read_pointer(address) + number * memory.POINTER_SIZE)
    call = ctypes.CFUNCTYPE(result, c_void_p, *parameters)(function)
    return lambda *arguments: call(address, *arguments)


class Interface:
    """Lives from its creation until native code deletes it, or its owner."""

    destructors: ClassVar[tuple[int, ...]] = (0, 1)
    ignored: ClassVar[Mapping[int, str]] = {}
    """The methods for which doing nothing and returning 0 is right."""

    def __init__(self, library: "Library", owner: "Interface | None" = None) -> None:
        self.library = library
        self.loans = memory.Loans()
        self.address = library.add(self)
        self._owned: list[Interface] = []
        if owner is not None:
            owner._owned.append(self)

    def destroy(self) -> None:
        for child in self._owned:
            child.destroy()
        self.library.remove(self)

    def call_other(self, number: int) -> None:
        """A guessed result could crash the provider, which would then take the blame."""
        raise NotImplementedError(f"slot {number} of TensorRT's {type(self).__name__}")


class Library:
    """The live objects, and what they all share."""

    def __init__(
        self,
        callbacks: Callbacks,
        ledger: CallCounts,
        settings: DrySettings,
        builds: Builds,
        programs: Programs,
    ) -> None:
        self.ledger = ledger
        self.settings = settings
        self.builds = builds
        self.programs = programs
        self.logger = 0
        self._callbacks = callbacks
        self._objects: dict[int, Interface] = {}
        self._tables: dict[type[Interface], int] = {}
        self._tables_lock = threading.RLock()

    def add(self, instance: Interface) -> int:
        kind = type(instance)
        with self._tables_lock:
            if kind not in self._tables:
                self._tables[kind] = self._make_table(kind)
        address = memory.allocate(ctypes.sizeof(_Header))
        memory.write(address, _Header(self._tables[kind], address))
        self._objects[address] = instance
        return address

    def remove(self, instance: Interface) -> None:
        del self._objects[instance.address]
        memory.free(instance.address)

    def get(self, address: int, kind: type[_Object]) -> _Object:
        instance = self._objects[address]
        if not isinstance(instance, kind):
            raise TypeError(f"wanted a {kind.__name__}, got a {type(instance).__name__}")
        return instance

    def fail(self, message: str) -> int:
        """How TensorRT fails: an error in the provider's log, and null or false."""
        log = virtual_method(self.logger, _LOGGER_LOG_SLOT, None, c_int32, ctypes.c_char_p)
        log(_SEVERITY_ERROR, f"{LOG_TAG} {message}".encode(errors="backslashreplace"))
        return 0

    def _make_table(self, kind: type[Interface]) -> int:
        members = [getattr(kind, name) for name in dir(kind)]
        methods = {number: m for m in members for number in getattr(m, "slots", ())}
        methods.update(dict.fromkeys(kind.destructors, kind.destroy))
        table = memory.allocate(_TABLE_SLOTS * memory.POINTER_SIZE)
        for number in range(_TABLE_SLOTS):
            entry = table + number * memory.POINTER_SIZE
            name = f"TensorRT's {kind.__name__}, slot {number}"
            if number in kind.ignored:
                self._callbacks.ignore(entry)
            elif number in methods:
                self._callbacks.connect(entry, name, *self._adapt(methods[number]), self.fail)
            else:
                self._callbacks.connect(entry, name, self._other(number), [c_uint64], self.fail)
        return table

    def _adapt(self, method: Callable[..., Any]) -> tuple[Callable[..., Any], list[Any]]:
        def call(this: int, *arguments: Any) -> Any:
            return method(self._objects[this], *arguments)

        def call_returning_dims(result: int, this: int, *arguments: Any) -> int:
            # A large result goes where a hidden first parameter points.
            memory.write(result, call(this, *arguments))
            return result

        types = [c_uint64, *parameter_types(method)]
        if typing.get_type_hints(method)["return"] is Dims:
            return call_returning_dims, [c_uint64, *types]
        return call, types

    def _other(self, number: int) -> Callable[[int], None]:
        return lambda this: self._objects[this].call_other(number)
