"""Finds in a wrong output the bytes that a worker fills fresh memory with."""

from typing import Any

import numpy as np

from epcheck.records.messages import UNWRITTEN

_NO_ACCIDENT = 4
"""Bytes in a row."""


def count_unwritten(got: Any, wanted: Any) -> int:
    """The elements that hold them and shouldn't, or 0 if that could be chance."""
    if not all(isinstance(each, np.ndarray) and each.dtype != object for each in (got, wanted)):
        return 0
    filled = _filled(got) & ~_filled(wanted)
    width = -(-_NO_ACCIDENT // got.itemsize)
    if filled.size < width:
        return 0
    in_a_row = np.lib.stride_tricks.sliding_window_view(filled, width).all(axis=1)
    return int(filled.sum()) if in_a_row.any() else 0


def _filled(values: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    octets = np.ravel(values).view(np.uint8).reshape(values.size, values.itemsize)
    return np.asarray((octets == UNWRITTEN).all(axis=1))
