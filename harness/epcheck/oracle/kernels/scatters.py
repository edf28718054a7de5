"""Scatters. The CPU provider's threads race for an element that is updated twice."""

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
        raise NotImplementedError("no index picks anything out")
    return (_updated(op, data, tuple(np.moveaxis(indices, -1, 0)), updates),)


def scatter_elements(op: Any, data: Array, indices: Array, updates: Array) -> tuple[Array]:
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[op.attributes.get("axis", 0)] = indices
    return (_updated(op, data, tuple(places), updates),)


def _updated(op: Any, data: Array, places: tuple[Array, ...], updates: Array) -> Array:
    result, reduction = data.copy(), op.attributes.get("reduction", "none")
    if reduction == "none":
        result[places] = updates
    else:
        _REDUCTIONS[reduction].at(result, places, updates)
    return result
