"""Puts stub libraries where a provider will look for its vendor's."""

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
# than the one it names. So this library holds them all, and the vendor's sonames are empty shells.
SONAME = "libepcheck_dry.so"

_Method = TypeVar("_Method", bound=Callable[..., int | None])


def exports(*symbols: str) -> Callable[[_Method], _Method]:
    """Mark a method as the body of these C functions. Returning None means success."""

    def mark(method: _Method) -> _Method:
        vars(method)["symbols"] = symbols
        return method

    return mark


def fail_with(status: int) -> OnFailure:
    """How a C library fails: a line on stderr and a status code."""

    def fail(message: str) -> int:
        write_stderr(f"{LOG_TAG} {message}\n")
        return status

    return fail


def is_loaded(name: str | Path) -> bool:
    try:
        ctypes.CDLL(str(name), os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


class Stubs:
    """The loaded stub library. A function that is given no body reports a limit and fails."""

    def __init__(
        self, sonames: Iterable[str], symbols: Iterable[str], ledger: CallCounts, failure: int
    ) -> None:
        names = sorted(set(symbols))
        image = write_library(SONAME, names)
        shells = {name: write_library(name, needs=[SONAME]).data for name in sonames}
        library = _load({SONAME: image.data, **shells})[0]
        _check_precedence(library, names)

        base = _address(library, names[0]) - image.functions[names[0]]
        self.callbacks = Callbacks(ledger, base + image.return_zero)
        self._slots = {name: base + offset for name, offset in image.slots.items()}
        self._on_failure = fail_with(failure)
        for name in names:
            self._connect(name, _not_modelled(name), [], self._on_failure)

    def ignore(self, patterns: Sequence[str]) -> None:
        """Make the matching functions succeed without doing anything."""
        for name in self._matching(patterns):
            self.callbacks.ignore(self._slots[name])

    def route(self, patterns: Sequence[str], method: Callable[..., int | None]) -> None:
        """Give all the matching functions one body."""
        types = parameter_types(method)
        for name in self._matching(patterns):
            self._connect(name, method, types, self._on_failure)

    def implement(self, api: object, on_failure: OnFailure | None = None) -> None:
        """Connect the methods of `api` that are marked with `exports`."""
        for attribute in dir(type(api)):
            method = getattr(api, attribute)
            for name in getattr(method, "symbols", ()):
                if name in self._slots:
                    types = parameter_types(method)
                    self._connect(name, method, types, on_failure or self._on_failure)

    def _connect(
        self, name: str, body: Callable[..., int | None], types: list[Any], on_failure: OnFailure
    ) -> None:
        self.callbacks.connect(self._slots[name], name, body, types, on_failure)

    def _matching(self, patterns: Sequence[str]) -> list[str]:
        return list(filter(re.compile("|".join(patterns)).fullmatch, self._slots))


def _not_modelled(name: str) -> Callable[[], None]:
    def fail() -> None:
        raise LimitError(f"The dry driver does not model {name}.")

    return fail


def _load(files: dict[str, bytes]) -> list[ctypes.CDLL]:
    """Once a soname is loaded, the loader no longer searches its path for the real one."""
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
    process = ctypes.CDLL(None)
    for name in names:
        if _address(process, name) != _address(library, name):
            raise DryUnavailable(
                f"a real library that defines {name} is already loaded and would win over the "
                "dry driver; remove it from LD_PRELOAD, or install the dry driver before it"
            )


def _address(library: ctypes.CDLL, name: str) -> int:
    return ctypes.cast(library[name], ctypes.c_void_p).value or 0
