"""Compares two outputs bit for bit."""

from __future__ import annotations

from typing import Any

import numpy as np


def identical(one: Any, other: Any) -> bool:
    """True if two tensors, or lists or dicts of them, have the same types, shapes and bits."""
    if isinstance(one, dict) and isinstance(other, dict):
        return list(one) == list(other) and identical([*one.values()], [*other.values()])
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(identical, one, other))
    one, other = np.asarray(one), np.asarray(other)
    if (one.dtype, one.shape) != (other.dtype, other.shape):
        return False
    if one.dtype == object:
        return bool(one.tolist() == other.tolist())
    return bool(one.tobytes() == other.tobytes())
