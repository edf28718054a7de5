"""Runs the current session on inputs that repeat a few rows, and checks its outputs in place.

The tensors may have billions of elements, so none of them crosses the pipe. An input maps the same
pages again and again, and takes hardly any memory. This needs Linux.
"""

from __future__ import annotations

import ctypes
import math
import mmap
import os
from typing import Any

import numpy as np

from epcheck.worker import values
from epcheck.worker.state import STATE

Array = np.ndarray[Any, Any]

_MAP_FIXED = 0x10
_LEAST_MAPPING_BYTES = 1 << 22
"""Linux limits the number of a process's mappings."""
_CHUNK_BYTES = 1 << 18


def run(
    feeds: dict[str, Array], period: int, count: int, allowed: dict[str, tuple[Array, Array, Array]]
) -> dict[str, Any] | None:
    """Runs once, with each tensor of `period` rows repeated `count` times.

    `allowed` has three arrays for one period of each output: the lowest and the highest right
    values, and an output that is known to be right. Returns the name and the difference of the
    first wrong output, or None.
    """

    def times(array: Array) -> int:
        return count if array.shape[:1] == (period,) else 1

    large = {name: _repeated(x, count) if times(x) > 1 else x for name, x in feeds.items()}
    for name, got in values.run_by_name(STATE.session, large)[0].items():
        low, high, known = allowed[name]
        if wrong := difference(got, times(known), low, high, known):
            return {"output": name, **wrong}
    return None


def difference(
    got: Array, count: int, low: Array, high: Array, known: Array
) -> dict[str, Any] | None:
    """Compares an output with `count` repeats of the right values. Returns None if it is right.

    Otherwise it gives both `shapes`, or the number of wrong `elements` and the flat `index` and the
    `value` of the first.
    """
    shape = (count * len(known), *known.shape[1:])
    if got.shape != shape:
        return {"shapes": [list(got.shape), list(shape)]}
    periods, (low, high, known) = got.reshape(count, -1), map(np.ravel, (low, high, known))
    step = max(_CHUNK_BYTES // known.nbytes, 1)
    previous, wrong = periods[:0], np.zeros(0, int)
    first, total = 0, 0
    for start in range(0, count, step):
        chunk = periods[start : start + step]
        # Nearly every chunk has the bits of the one before, and so the same wrong elements.
        if not np.array_equal(chunk.view(np.uint8), previous.view(np.uint8)):
            right = ((chunk >= low) & (chunk <= high)) | (chunk == known)
            wrong = np.flatnonzero(~(right | (np.isnan(chunk) & np.isnan(known))))
        if wrong.size and not total:
            first = start * known.size + int(wrong[0])
        previous, total = chunk, total + wrong.size
    return {"elements": total, "index": first, "value": got.item(first)} if total else None


def _repeated(rows: Array, count: int) -> Array:
    """The rows, repeated along the first axis. A page is copied only if something writes to it."""
    size = count * rows.nbytes
    block = math.lcm(rows.nbytes, mmap.PAGESIZE)
    block *= math.ceil(_LEAST_MAPPING_BYTES / block)
    # Pages that are only reserved for reading don't count against the memory that may be committed.
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ)
    array = np.frombuffer(memory, rows.dtype)
    map_pages = ctypes.CDLL(None, use_errno=True).mmap
    map_pages.restype = ctypes.c_void_p
    map_pages.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
    with os.fdopen(os.memfd_create("epcheck"), "wb") as file:
        file.write(rows.tobytes() * min(block // rows.nbytes, count))
        file.flush()
        for offset in range(0, size, block):
            address, length = array.ctypes.data + offset, min(block, size - offset)
            if map_pages(address, length, access, flags, file.fileno(), 0) != address:
                raise MemoryError(f"out of memory: {os.strerror(ctypes.get_errno())}")
    return array.reshape(-1, *rows.shape[1:])
