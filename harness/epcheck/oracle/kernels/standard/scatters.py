"""Kernels for ScatterND and ScatterElements, which apply their updates in order.

The CPU provider can't be trusted here: its threads race for an element that is updated twice.
"""

from typing import Any

import numpy as np

from epcheck.oracle.float_types import Array

_REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def scatter_nd(op: Any, data: Array, indices: Array, updates: Array) -> tuple[Array]:
    if not indices.shape[-1]:
        raise NotImplementedError("the index tuples are empty")
    return (_scatter(op, data, tuple(np.moveaxis(indices, -1, 0)), updates),)


def scatter_elements(op: Any, data: Array, indices: Array, updates: Array) -> tuple[Array]:
    coordinates: list[Array] = list(np.indices(indices.shape, sparse=True))
    coordinates[op.attributes.get("axis", 0)] = indices
    return (_scatter(op, data, tuple(coordinates), updates),)


def _scatter(op: Any, data: Array, coordinates: tuple[Array, ...], updates: Array) -> Array:
    """A copy of `data` with the updates written in, or combined by the node's `reduction`."""
    result, reduction = data.copy(), op.attributes.get("reduction", "none")
    if reduction == "none":
        result[coordinates] = updates
    else:
        _REDUCTIONS[reduction].at(result, coordinates, updates)
    return result
