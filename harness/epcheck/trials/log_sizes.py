"""The sizes that engines would take over a shape log that is too long to run."""

from collections.abc import Sequence

import numpy as np

from epcheck.corpus import profile_fit
from epcheck.corpus.inputs import MAX_BYTES
from epcheck.corpus.model import Step
from epcheck.corpus.sizes import plan
from epcheck.corpus.traffic import Traffic
from epcheck.errors import InputError
from epcheck.records.observations import StoredProfile
from epcheck.trials.measuring import Ruler, Seen, has_all

_MOST_ROWS, _MOST_ROWS_ON_CPU, _OTHER_ROWS_ON_CPU = 5000, 256, 128


def measure(traffic: Traffic, like: Step, taken: StoredProfile, ruler: Ruler) -> Seen | None:
    """At the rows that can widen a range, in order. None if those can't all be measured."""
    inner = not taken.keys() <= like.feeds.keys()
    rows = traffic.frontier(_MOST_ROWS_ON_CPU if inner else _MOST_ROWS)
    if rows is None:
        return None
    if inner:
        # A difference or a remainder of dimensions has its extremes at other rows.
        rows = sorted({*rows, *traffic.distinct[:_OTHER_ROWS_ON_CPU]})
    try:
        shapes = [
            each.shapes for each in plan(traffic.model, traffic.dims(rows), {}, "the shape log")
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
    seen = ruler.taken(traffic.model, feeds, taken)
    if not has_all(seen, taken, len(rows)):
        return None
    sampled = inner and len(rows) < len(traffic.distinct)
    return None if sampled and not _grow_with_dims(seen, traffic, rows) else seen


def _grow_with_dims(seen: Seen, traffic: Traffic, rows: Sequence[int]) -> bool:
    """Whether no size fell from one row to another whose dimensions are all at least as large."""
    dims, sizes = traffic.sizes[list(rows)], np.hstack(list(seen.values()))
    pairs = zip(dims, sizes, strict=True)
    return all((sizes[(dims >= at).all(axis=1)] >= size).all() for at, size in pairs)
