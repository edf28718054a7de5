"""Whether two outputs are the same, bit for bit."""

from __future__ import annotations

from typing import Any

import numpy as np


def identical(one: Any, other: Any) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return list(one) == list(other) and identical([*one.values()], [*other.values()])
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(identical, one, other))
    one, other = np.asarray(one), np.asarray(other)
    if (one.dtype, one.shape) != (other.dtype, other.shape):
        return False
    return bool(
        one.tolist() == other.tolist() if one.dtype == object else one.tobytes() == other.tobytes()
    )
