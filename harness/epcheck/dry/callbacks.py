"""Lets native code call Python, and keeps every Python exception from reaching native code."""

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
"""Says why a call failed in the manner of its library, and gives the value to return."""


def parameter_types(method: Callable[..., Any]) -> list[Any]:
    """The ctypes of a method's parameters after `self`. Unused trailing ones may be left out."""
    hints = typing.get_type_hints(method, include_extras=True)
    ctype_of = {int: ctypes.c_uint64, Int32: ctypes.c_int32, str: ctypes.c_char_p}
    names = [name for name in inspect.signature(method).parameters if name != "self"]
    return [ctype_of[hints[name]] for name in names]


class Callbacks:
    """Points function pointers at Python, until the interpreter exits."""

    def __init__(self, ledger: CallCounts, return_zero: int) -> None:
        self._ledger = ledger
        self._return_zero = return_zero
        self._live: dict[int, object] = {}
        atexit.register(self._disconnect)

    def ignore(self, slot: int) -> None:
        """Make calls through `slot` return 0 without entering Python."""
        memory.write_int64(slot, self._return_zero)

    def connect(
        self,
        slot: int,
        name: str,
        function: Callable[..., int | None],
        types: Sequence[Any],
        on_failure: OnFailure,
    ) -> None:
        """Make calls through `slot` reach `function`. A result of None is returned as 0."""

        def guarded(*arguments: int | bytes | None) -> int:
            # A collection could destroy another session while this one holds the provider's locks.
            collecting = gc.isenabled()
            gc.disable()
            try:
                return self._call(function, arguments, on_failure)
            except KeyboardInterrupt:
                _die_of_interrupt()
            except BaseException:
                exit_with_fault(name)
            finally:
                if collecting:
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
        try:
            return int(function(*map(_decode, arguments)) or 0)
        except LimitError as error:
            self._ledger.add_limit(str(error))
            return on_failure(str(error))
        except RefusalError as error:
            return on_failure(str(error))

    def _disconnect(self) -> None:
        """C++ destructors run after the interpreter has gone."""
        for slot in self._live:
            self.ignore(slot)


def _decode(argument: int | bytes | None) -> int | str:
    if isinstance(argument, int):
        return argument
    return (argument or b"").decode(errors="surrogateescape")


def _die_of_interrupt() -> typing.NoReturn:
    """Ctrl-C is no fault, but it can't unwind native frames either."""
    os._exit(128 + signal.SIGINT)
