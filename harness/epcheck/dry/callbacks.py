"""Lets a provider's native code call the dry driver, the Python stand-in for its GPU libraries.

A slot is the address of a function pointer, in a stub library or a C++ vtable. No Python exception
is allowed to reach the native caller.
"""

import atexit
import ctypes
import gc
import inspect
import os
import signal
import typing
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeAlias

from epcheck.dry import memory
from epcheck.dry.call_counts import CallCounts
from epcheck.dry.errors import LimitError, RefusalError, exit_with_fault

Int32: TypeAlias = Annotated[int, ctypes.c_int32]
"""A C int or enum; the upper half of its register is junk. A plain `int` is a pointer or a size."""

OnFailure: TypeAlias = Callable[[str], int]
"""Reports a failure's message as the real library would, and gives the call's return value."""


def parameter_types(method: Callable[..., Any]) -> list[Any]:
    """The ctypes types of a method's parameters after `self`, read from its annotations.

    A method may leave out the trailing parameters of its C function if it doesn't use them.
    """
    hints = typing.get_type_hints(method, include_extras=True)
    ctype_of = {int: ctypes.c_uint64, Int32: ctypes.c_int32, str: ctypes.c_char_p}
    names = [name for name in inspect.signature(method).parameters if name != "self"]
    return [ctype_of[hints[name]] for name in names]


class Callbacks:
    """Points function pointers at Python functions, until the interpreter exits.

    `return_zero` is the address of a native function that only returns 0.
    """

    def __init__(self, counts: CallCounts, return_zero: int) -> None:
        self._counts = counts
        self._return_zero = return_zero
        self._live: dict[int, object] = {}
        atexit.register(self._disconnect)

    def ignore(self, slot: int) -> None:
        """Makes calls through `slot` return 0 without entering Python."""
        memory.write_int64(slot, self._return_zero)

    def connect(
        self,
        slot: int,
        name: str,
        function: Callable[..., int | None],
        types: Sequence[Any],
        on_failure: OnFailure,
    ) -> None:
        """Makes calls through `slot` reach `function`. A result of None is returned as 0.

        A `LimitError` or `RefusalError` goes to `on_failure`. Any other exception is a bug in the
        dry driver, and ends the process with a message that gives `name`.
        """

        def guarded(*arguments: int | bytes | None) -> int:
            # A collection could destroy another session while this one holds the provider's locks.
            gc_was_enabled = gc.isenabled()
            gc.disable()
            try:
                return self._call(function, arguments, on_failure)
            except KeyboardInterrupt:
                # Ctrl-C is no fault of the dry driver, but it can't unwind native frames either.
                os._exit(128 + signal.SIGINT)
            except BaseException:
                exit_with_fault(name)
            finally:
                if gc_was_enabled:
                    gc.enable()

        callback = ctypes.CFUNCTYPE(ctypes.c_int64, *types)(guarded)
        self._live[slot] = callback
        memory.write(slot, ctypes.cast(callback, ctypes.c_void_p))

    def _call(
        self,
        function: Callable[..., int | None],
        arguments: Sequence[int | bytes | None],
        on_failure: OnFailure,
    ) -> int:
        """Calls `function`, and turns a limit or a refusal into the library's failure value."""
        try:
            return int(function(*map(_decode, arguments)) or 0)
        except LimitError as error:
            self._counts.add_limit(str(error))
            return on_failure(str(error))
        except RefusalError as error:
            return on_failure(str(error))

    def _disconnect(self) -> None:
        """Detaches every slot from Python: C++ destructors run after the interpreter has gone."""
        for slot in self._live:
            self.ignore(slot)


def _decode(argument: int | bytes | None) -> int | str:
    """Turns a C string into `str`, and a null one into the empty string. Numbers pass through."""
    if isinstance(argument, int):
        return argument
    return (argument or b"").decode(errors="surrogateescape")
