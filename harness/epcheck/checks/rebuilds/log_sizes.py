"""The sizes that engines would take over a shape log that is too long to run."""

from collections.abc import Sequence

import numpy as np

from epcheck.errors import InputError
from epcheck.execution.shape_probe import Seen, ShapeProbe, has_all
from epcheck.inputs import profile_fit
from epcheck.inputs.generate import MAX_BYTES
from epcheck.inputs.logged_shapes import LoggedShapes
from epcheck.inputs.sizes import plan
from epcheck.model.types import Step
from epcheck.records.observations import StoredProfile

_MOST_ROWS, _MOST_ROWS_ON_CPU, _OTHER_ROWS_ON_CPU = 5000, 256, 128


def measure(
    logged_shapes: LoggedShapes, like: Step, taken: StoredProfile, shape_probe: ShapeProbe
) -> Seen | None:
    """At the rows that can widen a range, in order. None if those can't all be measured."""
    inner = not taken.keys() <= like.feeds.keys()
    rows = logged_shapes.frontier(_MOST_ROWS_ON_CPU if inner else _MOST_ROWS)
    if rows is None:
        return None
    if inner:
        # A difference or a remainder of dimensions has its extremes at other rows.
        rows = sorted({*rows, *logged_shapes.distinct[:_OTHER_ROWS_ON_CPU]})
    try:
        shapes = [
            each.shapes
            for each in plan(logged_shapes.model, logged_shapes.dims(rows), {}, "the shape log")
        ]
    except InputError:
        return None
    # Stand-ins that have the shapes, and take no memory.
    feeds = [
        {
            name: np.broadcast_to(np.zeros((), value.dtype), each[name])
            if isinstance(value, np.ndarray) and value.shape != each[name]
            else value
            for name, value in like.feeds.items()
        }
        for each in shapes
    ]
    if inner:
        if sum(getattr(v, "nbytes", 0) for each in feeds for v in each.values()) > MAX_BYTES:
            return None
        feeds = [profile_fit.resized(like.feeds, each) for each in shapes]
    seen = shape_probe.taken(logged_shapes.model, feeds, taken)
    if not has_all(seen, taken, len(rows)):
        return None
    sampled = inner and len(rows) < len(logged_shapes.distinct)
    return None if sampled and not _grow_with_dims(seen, logged_shapes, rows) else seen


def _grow_with_dims(seen: Seen, logged_shapes: LoggedShapes, rows: Sequence[int]) -> bool:
    """Whether no size fell from one row to another whose dimensions are all at least as large."""
    dims, sizes = logged_shapes.sizes[list(rows)], np.hstack(list(seen.values()))
    pairs = zip(dims, sizes, strict=True)
    return all((sizes[(dims >= at).all(axis=1)] >= size).all() for at, size in pairs)
