"""Loads the dry driver's stub libraries, which stand in for a vendor's shared libraries.

A provider that is loaded afterwards links to the stubs, whose functions call Python methods.
"""

import ctypes
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from epcheck.dry.call_counts import CallCounts
from epcheck.dry.callbacks import Callbacks, OnFailure, parameter_types
from epcheck.dry.elf_writer import write_library
from epcheck.dry.errors import LOG_TAG, DryUnavailable, LimitError, write_stderr

# Unversioned symbols satisfy a provider's versioned imports only if they live under another soname
# than the one that the import names. So this library holds all the symbols, and the libraries with
# the vendor's sonames are empty and only link to it.
SONAME = "libepcheck_dry.so"

_Body = Callable[..., int | None]
_Method = TypeVar("_Method", bound=_Body)


def exports(*symbols: str) -> Callable[[_Method], _Method]:
    """Marks a method as the implementation of these C functions. Returning None means success."""

    def mark(method: _Method) -> _Method:
        vars(method)["symbols"] = symbols
        return method

    return mark


def is_loaded(name: str | Path) -> bool:
    """True if this process has already loaded the shared library with this soname or path."""
    try:
        ctypes.CDLL(str(name), os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


class StubLibrary:
    """A loaded library that exports `symbols`, and answers to each of the vendor's `sonames`.

    Until a function is given an implementation, it reports a limit and returns `failure_status`.
    """

    def __init__(
        self,
        sonames: Iterable[str],
        symbols: Iterable[str],
        counts: CallCounts,
        failure_status: int,
    ) -> None:
        names = sorted(set(symbols))
        image = write_library(SONAME, names)
        empty_libraries = {name: write_library(name, needs=[SONAME]).data for name in sonames}
        library = _load({SONAME: image.data, **empty_libraries})[0]
        _check_precedence(library, names)

        base = _address(library, names[0]) - image.functions[names[0]]
        self.callbacks = Callbacks(counts, base + image.return_zero)
        self._slots = {name: base + offset for name, offset in image.slots.items()}
        self._failure_status = failure_status
        for name in names:
            self._connect(name, _not_modelled(name), [])

    def ignore(self, patterns: Sequence[str]) -> None:
        """Makes the functions that match a pattern succeed without doing anything."""
        for name in self._matching(patterns):
            self.callbacks.ignore(self._slots[name])

    def route(self, patterns: Sequence[str], method: _Body) -> None:
        """Makes `method` the implementation of every function that matches a pattern."""
        types = parameter_types(method)
        for name in self._matching(patterns):
            self._connect(name, method, types)

    def implement(self, api: object, on_failure: OnFailure | None = None) -> None:
        """Connects the methods of `api` that are marked with `exports`."""
        for attribute in dir(type(api)):
            method = getattr(api, attribute)
            for name in getattr(method, "symbols", ()):
                if name in self._slots:
                    self._connect(name, method, parameter_types(method), on_failure)

    def _connect(
        self, name: str, body: _Body, types: list[Any], on_failure: OnFailure | None = None
    ) -> None:
        self.callbacks.connect(self._slots[name], name, body, types, on_failure or self._fail)

    def _fail(self, message: str) -> int:
        """Fails a call as a C library does: with a line on stderr and a status code."""
        write_stderr(f"{LOG_TAG} {message}\n")
        return self._failure_status

    def _matching(self, patterns: Sequence[str]) -> list[str]:
        return list(filter(re.compile("|".join(patterns)).fullmatch, self._slots))


def _not_modelled(name: str) -> Callable[[], None]:
    def fail() -> None:
        raise LimitError(f"The dry driver does not model {name}.")

    return fail


def _load(files: dict[str, bytes]) -> list[ctypes.CDLL]:
    """Writes the libraries to a temporary folder, and loads them globally.

    Once a soname is loaded, the dynamic loader no longer searches for the real library.
    """
    try:
        with tempfile.TemporaryDirectory(prefix="epcheck-dry-") as folder:
            for name, data in files.items():
                Path(folder, name).write_bytes(data)
            return [ctypes.CDLL(str(Path(folder, name)), os.RTLD_GLOBAL) for name in files]
    except OSError as error:
        raise DryUnavailable(
            f"can't load a library from the temporary folder ({error}); "
            "if it is full or mounted noexec, point TMPDIR at another"
        ) from error


def _check_precedence(library: ctypes.CDLL, names: Sequence[str]) -> None:
    """Raises if the process would resolve one of `names` to another library than the stub."""
    process = ctypes.CDLL(None)
    for name in names:
        if _address(process, name) != _address(library, name):
            raise DryUnavailable(
                f"a real library that defines {name} is already loaded and would win over the "
                "dry driver; remove it from LD_PRELOAD, or install the dry driver before it"
            )


def _address(library: ctypes.CDLL, name: str) -> int:
    return ctypes.cast(library[name], ctypes.c_void_p).value or 0
