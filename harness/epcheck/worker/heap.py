"""The C library's allocator. Only glibc's can be asked or told anything."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from typing import Any

from epcheck.records.messages import UNWRITTEN

PERTURB = -6, UNWRITTEN ^ 0xFF
"""The arguments of `mallopt`."""


class _HeapInfo(ctypes.Structure):
    """glibc's mallinfo2."""

    _fields_ = (
        ("arena", ctypes.c_size_t * 4),
        ("mapped", ctypes.c_size_t),
        ("unused", ctypes.c_size_t * 2),
        ("allocated", ctypes.c_size_t),
        ("rest", ctypes.c_size_t * 2),
    )


def heap_bytes() -> int | None:
    """What malloc has handed out. Unlike resident memory, it is steady to the byte."""
    mallinfo = libc("mallinfo2")
    if mallinfo is None:
        return None
    mallinfo.restype = _HeapInfo
    info = mallinfo()
    return int(info.allocated + info.mapped)


@contextlib.contextmanager
def dirty() -> Iterator[None]:
    """Fresh memory holds zeros, and an output that nothing writes would be right by luck."""
    mallopt = libc("mallopt") or (lambda *_: None)
    mallopt(*PERTURB)
    try:
        yield
    finally:
        mallopt(PERTURB[0], 0)


@functools.cache
def libc(function: str) -> Any:
    try:
        return getattr(ctypes.CDLL(None), function, None)
    except (OSError, TypeError):
        return None
