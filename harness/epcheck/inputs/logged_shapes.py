"""Makes a model's steps from the sizes that it must serve: a shape log's, or a profile's.

A shape log has one row of sizes for each request to a deployed model. A long log is sampled.
"""

import contextlib
import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from epcheck.errors import InputError
from epcheck.files import blaming
from epcheck.inputs.generate import generate
from epcheck.inputs.given import UserInput
from epcheck.inputs.profile_fit import with_shape_tensors_at
from epcheck.inputs.shape_log import LogRow, ShapeLog, match_heading, parse_shape, parse_size
from epcheck.model.expressions import parse_expressions
from epcheck.model.profile_syntax import Profiles
from epcheck.model.types import Model, Step, TensorSpec

MAX_RUNS = 64
"""A longer log is sampled, since each run may cost an engine build."""

# The second sequence is for when the maximum doesn't fit in memory.
_PROFILE_POINTS = ("opt", "opt", "max", "min"), ("opt", "opt", "min")
_FIRST_ROWS, _WIDENING_ROWS = 8, 40


@dataclass(frozen=True)
class LoggedShapes:
    """The sizes of one model's dimensions in each row of a shape log."""

    path: Path
    model: Model
    """The model, with a name such as `x[1]` for each unnamed axis that the log sizes."""
    names: tuple[str, ...]
    """The dimensions that the log sizes."""
    sizes: NDArray[np.int64]
    """A row for each request, and a column for each name."""
    lines: tuple[int, ...]
    """Each row's line number in the file."""
    ignored: tuple[str, ...]
    """The columns that the model has no use for."""
    constant_dims: Mapping[str, int] = field(default_factory=dict)
    """The size from `--dim` for dimensions that the log lacks."""

    def dims(self, rows: Sequence[int]) -> dict[str, list[int]]:
        """Each dimension's size in each of these rows."""
        logged = dict(zip(self.names, self.sizes[list(rows)].T.tolist(), strict=True))
        return logged | {name: [size] * len(rows) for name, size in self.constant_dims.items()}

    @functools.cached_property
    def commonest_row(self) -> int:
        """The first row that has the most frequent sizes."""
        _, firsts, counts = np.unique(self.sizes, axis=0, return_index=True, return_counts=True)
        return int(firsts[counts == counts.max()][-1])

    @property
    def lacking(self) -> list[str]:
        """The dimensions and unnamed axes to which neither the log nor `--dim` gives a size."""
        known = {*self.names, *self.constant_dims, *parse_expressions(self.model.dims)}
        axes = (dim for spec in self.model.inputs for dim in _named_axes(spec, 0))
        return [dim for dim in dict.fromkeys(axes) if isinstance(dim, str) and dim not in known]

    @functools.cached_property
    def distinct(self) -> list[int]:
        """The indices of the rows whose sizes no earlier row has."""
        return sorted(map(int, np.unique(self.sizes, axis=0, return_index=True)[1]))

    @functools.cached_property
    def replayed(self) -> list[int]:
        """The indices of the rows to run.

        A short log runs in full. A longer one runs its first rows and each distinct row. If those
        are still too many, the latter shrink to the rows that widen a range, the extremes and the
        commonest row.
        """
        sizes = self.sizes
        if len(sizes) <= MAX_RUNS:
            return list(range(len(sizes)))
        if len(rows := {*range(_FIRST_ROWS), *self.distinct}) <= MAX_RUNS:
            return sorted(rows)
        bounds = np.hstack([np.minimum.accumulate(sizes), np.maximum.accumulate(sizes)])
        widening = 1 + np.flatnonzero(np.diff(bounds, axis=0).any(axis=1))
        extremes = (*sizes.argmin(axis=0), *sizes.argmax(axis=0), self.commonest_row)
        return sorted(map(int, {*range(_FIRST_ROWS), *widening[:_WIDENING_ROWS], *extremes}))

    @property
    def replays_every_shape(self) -> bool:
        return {*self.distinct} <= {*self.replayed}

    def frontier(self, most: int) -> list[int] | None:
        """The rows at which a size that grows with the dimensions can reach a new high or low.

        Their product is such a size. Returns None if there are more than `most` rows.
        """
        rows: set[int] = set()
        for signed in self.sizes, -self.sizes:
            left = np.array(self.distinct)
            # Take the next row, then drop the rows that exceed it in no dimension.
            while len(left) and len(rows) <= most:
                rows.add(int(left[0]))
                left = left[(signed[left] > signed[left[0]]).any(axis=1)]
        return sorted(rows) if len(rows) <= most else None


def logged_shapes_of(log: ShapeLog, model: Model) -> LoggedShapes | None:
    """Reads a log for one model. Returns None if it names none of its dimensions and inputs."""
    known = (*model.dims, *dict.fromkeys(spec.name for spec in model.inputs))
    with blaming(log.path):
        rows = log.rows(known)
        headings = dict.fromkeys(heading for _, cells in rows for heading in cells)
        columns = {heading: name for heading in headings if (name := match_heading(heading, known))}
        if not columns:
            return None
        reader = _RowReader(model, columns)
        sizes = [reader.sizes(row) for row in rows]
    names = tuple(sizes[0])
    return LoggedShapes(
        log.path,
        _with_named_axes(model, reader.ranks),
        names,
        np.array([[row[name] for name in names] for row in sizes], np.int64),
        tuple(number for number, _ in rows),
        tuple(heading for heading in headings if heading and heading not in columns),
    )


def log_steps(logged: LoggedShapes, given: Mapping[str, UserInput]) -> tuple[Step, ...]:
    """Generates a step for each row of the log that is to be replayed."""
    rows = logged.replayed
    with blaming(logged.path):
        steps = generate(logged.model, logged.dims(rows), given, "the shape log")
    return tuple(
        replace(
            step,
            commonest=row == logged.commonest_row,
            line=logged.lines[row],
            guessed=tuple(dim for dim in step.guessed if dim not in logged.names),
        )
        for step, row in zip(steps, rows, strict=False)
    )


def profile_steps(
    profiles: Profiles, model: Model, given: Mapping[str, UserInput]
) -> tuple[Step, ...]:
    """Generates steps at the first profile's optimum and both its ends, or none if it can't."""
    named_model, bounds = _profile_bounds(profiles, model)
    for points in _PROFILE_POINTS:
        dims = {dim: [each[point] for point in points] for dim, each in bounds.items()}
        # This fails if the user's data fixes other sizes, or the inputs don't fit in memory.
        with contextlib.suppress(InputError):
            steps = generate(named_model, dims, given)
            pairs = zip(steps if dims else itertools.cycle(steps), points, strict=False)
            return tuple(with_shape_tensors_at(profiles, model, *pair) for pair in pairs)
    return ()


def _profile_bounds(profiles: Profiles, model: Model) -> tuple[Model, dict[str, dict[str, int]]]:
    """Returns the model with its axes named, and each dimension's "min", "opt" and "max"."""
    first = {name: ranges[0] for name, ranges in profiles.ranges.items()}
    dynamic = [spec.name for spec in model.inputs if spec.is_dynamic and spec.name in first]
    model = _with_named_axes(model, {name: len(first[name].min) for name in dynamic})
    derived = parse_expressions(model.dims)
    bounds: dict[str, dict[str, int]] = {}
    for spec in model.inputs:
        if spec.name not in first:
            continue
        for dim, low, opt, high in zip(spec.shape or (), *first[spec.name], strict=False):
            if isinstance(dim, str) and dim not in derived:
                if dim in bounds:  # two inputs may give one dimension different ranges
                    low, high = max(low, bounds[dim]["min"]), min(high, bounds[dim]["max"])
                bounds[dim] = {"min": low, "opt": min(max(opt, low), high), "max": high}
    return model, bounds


class _RowReader:
    """Reads the sizes in a log's rows. `columns` maps a heading to a dimension or an input."""

    def __init__(self, model: Model, columns: Mapping[str, str]) -> None:
        self._specs = {s.name: s for s in model.inputs if s.name not in model.dims}
        self._columns = columns
        self._parsed: dict[tuple[str, str], list[tuple[str, int]]] = {}
        self.ranks: dict[str, int] = {}
        """The rank of each input whose shape is logged, as the first row has it."""

    def sizes(self, row: LogRow) -> dict[str, int]:
        """The size of each dimension in one row."""
        number, cells = row
        sizes: dict[str, int] = {}
        for heading, name in self._columns.items():
            cell = cells.get(heading)
            key = name, repr(cell)  # a long log has few distinct cells
            if key not in self._parsed:
                with blaming(f"line {number}: {heading}"):
                    self._parsed[key] = self._parse_cell(name, cell)
            for dim, size in self._parsed[key]:
                if sizes.setdefault(dim, size) != size:
                    raise InputError(f"line {number}: {dim} is both {sizes[dim]} and {size}")
        return sizes

    def _parse_cell(self, name: str, cell: Any) -> list[tuple[str, int]]:
        """Parses a dimension's size, or an input's shape, into pairs of dimension and size."""
        if cell is None or cell == "":
            raise InputError("no value; every row needs one")
        if name not in self._specs:
            return [(name, parse_size(cell))]
        shape = parse_shape(cell)
        declared = _named_axes(self._specs[name], self.ranks.setdefault(name, len(shape)))
        pairs = list(zip(declared, shape, strict=False))
        if len(shape) != len(declared) or any(isinstance(d, int) and d != n for d, n in pairs):
            expected = ", ".join(map(str, declared))
            raise InputError(f"{list(shape)} doesn't fit the input's shape [{expected}]")
        return [(dim, size) for dim, size in pairs if isinstance(dim, str)]


def _named_axes(spec: TensorSpec, rank: int) -> tuple[int | str, ...]:
    """An input's shape, with names such as `x[1]` for unnamed axes. `rank` is used if unknown."""
    shape = (None,) * rank if spec.shape is None else spec.shape
    return tuple(f"{spec.name}[{axis}]" if dim is None else dim for axis, dim in enumerate(shape))


def _with_named_axes(model: Model, ranks: Mapping[str, int]) -> Model:
    """Names the unnamed axes of the inputs in `ranks`, so that they can be sized like others."""
    inputs = tuple(
        replace(spec, shape=_named_axes(spec, ranks[spec.name])) if spec.name in ranks else spec
        for spec in model.inputs
    )
    named = (dim for spec in inputs for dim in spec.shape or () if isinstance(dim, str))
    return replace(model, inputs=inputs, dims=tuple(dict.fromkeys([*model.dims, *named])))
