"""Kernels that read or write by index, and NonMaxSuppression, which selects indices.

A scatter applies its updates in order. The CPU provider can't be trusted with that: its threads
race for an element that is updated twice.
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


def gather_nd(op: Any, data: Array, indices: Array) -> tuple[Array]:
    if not indices.shape[-1]:
        raise NotImplementedError("the index tuples are empty")
    batches = np.indices(indices.shape[:-1], sparse=True)[: op.attributes.get("batch_dims", 0)]
    return (data[*batches, *np.moveaxis(indices, -1, 0), ...],)


def non_max_suppression(
    op: Any, boxes: Array, scores: Array, *limits: Array | None
) -> tuple[Array]:
    given = [*limits, None, None, None][:3]
    most, max_overlap, min_score = (
        default if limit is None else limit.item()
        for limit, default in zip(given, (0, 0, -np.inf), strict=True)
    )
    if not (np.isfinite(boxes).all() and np.isfinite(scores).all()) or (scores == min_score).any():
        raise NotImplementedError("implementations differ on these values")
    first, second = boxes[..., :2], boxes[..., 2:]
    if op.attributes.get("center_point_box"):
        low, high = first - second / 2, first + second / 2
    else:
        low, high = np.minimum(first, second), np.maximum(first, second)
    selected = []
    for batch, kind in np.ndindex(scores.shape[:2]):
        order = np.argsort(-scores[batch, kind], kind="stable")
        remaining = order[scores[batch, kind, order] > min_score]
        for _ in range(int(most)):
            if not remaining.size:
                break
            selected.append((batch, kind, remaining[0]))
            overlaps = _overlaps_with_first(low[batch, remaining], high[batch, remaining])
            remaining = remaining[1:][~(overlaps > max_overlap)]
    return (np.array(selected, np.int64).reshape(-1, 3),)


def _overlaps_with_first(low: Array, high: Array) -> Array:
    """The intersection over the union of the first box with each later one."""
    areas = (high - low).prod(1)
    shared = np.maximum(np.minimum(high[0], high[1:]) - np.maximum(low[0], low[1:]), 0).prod(1)
    return np.asarray(shared / (areas[0] + areas[1:] - shared))
