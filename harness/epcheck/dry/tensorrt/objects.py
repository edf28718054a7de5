"""C++ objects whose virtual methods are written in Python, for the dry driver.

They stand in for the objects of TensorRT's C++ API. A real one is a pair of pointers, {vtable,
implementation}, and its inline methods call through the implementation's vtable. Here an object is
its own implementation, so one vtable serves both. Within TensorRT 10, vtables only grow at the end,
so the slot numbers hold for every release.
"""

import ctypes
import threading
import typing
from collections.abc import Callable, Mapping
from ctypes import Structure, c_int32, c_int64, c_uint64, c_void_p
from typing import Any, ClassVar, TypeVar

from epcheck.dry import memory
from epcheck.dry.builds import BuildSimulator
from epcheck.dry.call_counts import CallCounts
from epcheck.dry.callbacks import Callbacks, parameter_types
from epcheck.dry.errors import LOG_TAG
from epcheck.dry.graphs import Shape
from epcheck.dry.program import ProgramCache
from epcheck.dry.settings import DrySettings

MAX_RANK = 8
_VTABLE_SLOTS = 128
_LOGGER_LOG_SLOT = 0
_SEVERITY_ERROR = 1

_Method = TypeVar("_Method", bound=Callable[..., Any])
_Object = TypeVar("_Object", bound="TensorRTObject")


class Dims(Structure):
    """nvinfer1::Dims: a rank, and the size of each dimension."""

    _fields_ = (("rank", c_int32), ("sizes", c_int64 * MAX_RANK))

    @classmethod
    def of(cls, shape: Shape) -> "Dims":
        return cls(len(shape), shape)

    @classmethod
    def read(cls, address: int) -> Shape:
        dims = cls.from_address(address)
        return tuple(dims.sizes[: max(dims.rank, 0)])


class _ObjectHeader(Structure):
    """The native memory of a TensorRT object."""

    _fields_ = (("vtable", c_void_p), ("implementation", c_void_p))


def slot(*numbers: int) -> Callable[[_Method], _Method]:
    """Puts a method at these indexes of its class's vtable.

    A method that returns `Dims` must not raise, because its C++ caller has no failure value.
    """

    def mark(method: _Method) -> _Method:
        vars(method)["slots"] = numbers
        return method

    return mark


def virtual_method(address: int, number: int, result: Any, *parameters: Any) -> Callable[..., Any]:
    """Returns a callable for vtable slot `number` of the C++ object at `address`."""
    function = memory.read_pointer(memory.read_pointer(address) + number * memory.POINTER_SIZE)
    call = ctypes.CFUNCTYPE(result, c_void_p, *parameters)(function)
    return lambda *arguments: call(address, *arguments)


class TensorRTObject:
    """The base of the Python objects that the provider uses as C++ objects, through `address`.

    An object lives until native code deletes it or its `owner`.
    """

    destructor_slots: ClassVar[tuple[int, ...]] = (0, 1)
    ignored_slots: ClassVar[Mapping[int, str]] = {}
    """The slots that only return 0, each with the name of its C++ method."""

    def __init__(self, library: "TensorRTLibrary", owner: "TensorRTObject | None" = None) -> None:
        self.library = library
        self.buffers = memory.BufferPool()
        self.address = library.add(self)
        self._owned: list[TensorRTObject] = []
        if owner is not None:
            owner._owned.append(self)

    def destroy(self) -> None:
        for child in self._owned:
            child.destroy()
        self.library.remove(self)

    def call_unlisted_slot(self, number: int) -> None:
        """Handles a call to a slot that has no method. By default, that is a dry driver fault.

        A guessed result could crash the provider, which would then take the blame.
        """
        raise NotImplementedError(f"slot {number} of TensorRT's {type(self).__name__}")


class TensorRTLibrary:
    """The live TensorRT objects by address, their vtables, and the state that they all share."""

    def __init__(
        self,
        callbacks: Callbacks,
        counts: CallCounts,
        settings: DrySettings,
        builds: BuildSimulator,
        programs: ProgramCache,
    ) -> None:
        self.counts = counts
        self.settings = settings
        self.builds = builds
        self.programs = programs
        self.logger = 0
        """The address of the provider's ILogger."""
        self._callbacks = callbacks
        self._objects: dict[int, TensorRTObject] = {}
        self._vtables: dict[type[TensorRTObject], int] = {}
        self._vtables_lock = threading.RLock()

    def add(self, instance: TensorRTObject) -> int:
        """Creates the native object for `instance`, and returns its address."""
        kind = type(instance)
        with self._vtables_lock:
            if kind not in self._vtables:
                self._vtables[kind] = self._make_vtable(kind)
        address = memory.allocate(ctypes.sizeof(_ObjectHeader))
        memory.write(address, _ObjectHeader(self._vtables[kind], address))
        self._objects[address] = instance
        return address

    def remove(self, instance: TensorRTObject) -> None:
        del self._objects[instance.address]
        memory.free(instance.address)

    def get(self, address: int, kind: type[_Object]) -> _Object:
        instance = self._objects[address]
        if not isinstance(instance, kind):
            raise TypeError(f"expected a {kind.__name__}, got a {type(instance).__name__}")
        return instance

    def fail(self, message: str) -> int:
        """Fails a call as TensorRT does: logs an error, and returns null or false."""
        log = virtual_method(self.logger, _LOGGER_LOG_SLOT, None, c_int32, ctypes.c_char_p)
        log(_SEVERITY_ERROR, f"{LOG_TAG} {message}".encode(errors="backslashreplace"))
        return 0

    def _make_vtable(self, kind: type[TensorRTObject]) -> int:
        """Builds the vtable of a class from its `@slot` methods, and returns its address."""
        methods = {}
        for attribute in dir(kind):
            member = getattr(kind, attribute)
            for number in getattr(member, "slots", ()):
                methods[number] = member
        methods.update(dict.fromkeys(kind.destructor_slots, kind.destroy))
        table = memory.allocate(_VTABLE_SLOTS * memory.POINTER_SIZE)
        for number in range(_VTABLE_SLOTS):
            entry = table + number * memory.POINTER_SIZE
            name = f"TensorRT's {kind.__name__}, slot {number}"
            if number in kind.ignored_slots:
                self._callbacks.ignore(entry)
            elif number in methods:
                self._callbacks.connect(entry, name, *self._adapt(methods[number]), self.fail)
            else:
                handler = self._unlisted_slot_handler(number)
                self._callbacks.connect(entry, name, handler, [c_uint64], self.fail)
        return table

    def _adapt(self, method: Callable[..., Any]) -> tuple[Callable[..., Any], list[Any]]:
        """Wraps a method for C++'s calling convention. Returns the wrapper and its ctypes."""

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

    def _unlisted_slot_handler(self, number: int) -> Callable[[int], None]:
        return lambda this: self._objects[this].call_unlisted_slot(number)
