"""Which sizes set off each rebuild."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from epcheck.checks.verdicts import run_named
from epcheck.model.types import Step
from epcheck.records.observations import SessionRecord

_MOST_VALUES, _MOST_LINES = 8, 10


def causes(record: SessionRecord, steps: Sequence[Step], by_range: bool) -> list[dict[str, Any]]:
    """One for each run that rebuilt. `by_range`: the provider keeps the range that it has seen."""
    kinds = [[read(step) for step in steps] for read in (_dims, _axes, _values)]
    found = []
    for at, count in enumerate(rebuilds_by_stage(record)[1:]):
        if not count:
            continue
        moved = next(filter(None, (_moved(sizes[: at + 1], by_range) for sizes in kinds)), {})
        unmoved = "an inner tensor's size moved" if at else "the first run builds again"
        why = "; ".join(moved.values()) or unmoved
        cause = {"step": at, "rebuilds": count, "dims": list(moved), "why": why}
        found.append(cause | ({"line": steps[at].line} if steps[at].line else {}))
    return found


def rebuilds_by_stage(record: SessionRecord) -> list[int]:
    """At creation and in each run, the builds after each engine's first."""
    counts, built = [], set[str | None]()
    for at, stage in enumerate(record.stages):
        # Where the log names no engine, all of them are built together when the first one is.
        unnamed_before, count = None in built, 0
        for build in stage.builds or ():
            if build.engine:
                count += build.engine in built
            else:  # a shader is first-time work up to the end of the first run
                count += at > 1 if build.key else unnamed_before
            built.add(build.engine)
        counts.append(count)
    return counts


def lines(found: Sequence[Mapping[str, Any]]) -> list[str]:
    shown = [
        f"{run_named(cause['step'], cause.get('line'))}: {cause['why']}"
        for cause in found[:_MOST_LINES]
    ]
    more = len(found) - len(shown)
    return shown + [f"... and {more} more runs"] * bool(more)


def _moved(sizes: Sequence[Mapping[str, int]], by_range: bool) -> dict[str, str]:
    *earlier, now = sizes
    moved = {}
    for name, size in now.items():
        before = [each[name] for each in earlier if name in each]
        if not before or size == before[-1]:
            continue
        low, high = min(before), max(before)
        if not by_range:
            moved[name] = f"{name}={size}, after {before[-1]}"
        elif not low <= size <= high:
            seen = f"{low} to {high}" if low < high else f"only {low}"
            moved[name] = f"{name}={size}, having seen {seen}"
    return moved


def _dims(step: Step) -> Mapping[str, int]:
    return step.dims


def _axes(step: Step) -> dict[str, int]:
    return {
        f"{name}[{axis}]": size
        for name, value in step.feeds.items()
        for axis, size in enumerate(getattr(value, "shape", ()))
    }


def _values(step: Step) -> dict[str, int]:
    """Those of the inputs that may be shape tensors."""
    return {
        f"value {index} of {name}": size
        for name, value in step.feeds.items()
        if isinstance(value, np.ndarray) and value.dtype.kind == "i"
        if value.ndim <= 1 and value.size <= _MOST_VALUES
        for index, size in enumerate(value.ravel().tolist())
    }
