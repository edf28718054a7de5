"""Measures and configures the C library's allocator. This works only with glibc."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from typing import Any

from epcheck.records.messages import UNWRITTEN

PERTURB = -6, UNWRITTEN ^ 0xFF
"""The arguments of `mallopt` that make `malloc` fill new memory with the `UNWRITTEN` byte."""
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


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
    """The bytes that malloc has handed out. Unlike resident memory, they are steady to the byte."""
    mallinfo = _libc("mallinfo2")
    if mallinfo is None:
        return None
    mallinfo.restype = _HeapInfo
    info = mallinfo()
    return int(info.allocated + info.mapped)


@contextlib.contextmanager
def filling_new_memory() -> Iterator[None]:
    """Has malloc fill the memory that it hands out during the block.

    Fresh memory holds zeros, so an output that nothing writes could otherwise be right by luck.
    """
    mallopt = _libc("mallopt") or (lambda *_: None)
    mallopt(*PERTURB)
    try:
        yield
    finally:
        mallopt(PERTURB[0], 0)


def reuse_freed_memory() -> None:
    """Has malloc keep some freed memory, since new pages cost more than the arithmetic on them."""
    if mallopt := _libc("mallopt"):
        mallopt(_MMAP_THRESHOLD, 32 << 20)
        mallopt(_TRIM_THRESHOLD, 128 << 20)


def trim() -> None:
    """Returns to the system the freed pages that malloc has kept."""
    if malloc_trim := _libc("malloc_trim"):
        malloc_trim(0)


@functools.cache
def _libc(function: str) -> Any:
    """A function of the C library, or None if this platform lacks it."""
    try:
        return getattr(ctypes.CDLL(None), function, None)
    except (OSError, TypeError):
        return None
