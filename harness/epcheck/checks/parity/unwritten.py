"""Finds the elements of a wrong output that the provider never wrote.

A worker fills fresh memory with the byte `UNWRITTEN`, which such elements still hold.
"""

import math
from typing import Any

import numpy as np

from epcheck.records.messages import UNWRITTEN

_MIN_BYTES_IN_A_ROW = 4
"""A shorter run of that byte could be chance."""


def count_unwritten(got: Any, expected: Any) -> int:
    """The number of elements that hold the fill but should not, or 0 if that could be chance."""
    if not all(isinstance(each, np.ndarray) and each.dtype != object for each in (got, expected)):
        return 0
    unwritten = _holds_fill(got) & ~_holds_fill(expected)
    width = math.ceil(_MIN_BYTES_IN_A_ROW / got.itemsize)
    if unwritten.size < width:
        return 0
    in_a_row = np.lib.stride_tricks.sliding_window_view(unwritten, width).all(axis=1)
    return int(unwritten.sum()) if in_a_row.any() else 0


def _holds_fill(values: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """A flat mask of the elements whose every byte is `UNWRITTEN`."""
    element_bytes = np.ravel(values).view(np.uint8).reshape(values.size, values.itemsize)
    return np.asarray((element_bytes == UNWRITTEN).all(axis=1))
