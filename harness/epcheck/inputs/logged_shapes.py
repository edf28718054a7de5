"""The sizes that a model is asked to serve, from a log or a profile, and which of them to run."""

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
from epcheck.inputs.profile_fit import with_values
from epcheck.inputs.shape_log import Record, ShapeLog, match, shape_in, size_in
from epcheck.model.expressions import expressions
from epcheck.model.profile_syntax import Profiles
from epcheck.model.types import Model, Step, TensorSpec

MOST_RUNS = 64
"""A longer log is sampled, since each run may cost an engine build."""

_PROFILE_POINTS = ("opt", "opt", "max", "min"), ("opt", "opt", "min")
_FIRST_ROWS, _WIDENING_ROWS = 8, 40


@dataclass(frozen=True)
class LoggedShapes:
    """A shape log, as one model reads it."""

    path: Path
    model: Model
    """With a name, such as `x[1]`, for each unnamed axis that the log gives."""
    names: tuple[str, ...]
    sizes: NDArray[np.int64]
    """A row for each request, and a column for each name."""
    lines: tuple[int, ...]
    ignored: tuple[str, ...]
    """The columns that the model has no use for."""
    resting: Mapping[str, int] = field(default_factory=dict)
    """Sizes for the dimensions that the log lacks."""

    def dims(self, rows: Sequence[int]) -> dict[str, list[int]]:
        logged = dict(zip(self.names, self.sizes[list(rows)].T.tolist(), strict=True))
        return logged | {name: [size] * len(rows) for name, size in self.resting.items()}

    @functools.cached_property
    def commonest(self) -> int:
        _, firsts, counts = np.unique(self.sizes, axis=0, return_index=True, return_counts=True)
        return int(firsts[counts == counts.max()][-1])

    @property
    def lacking(self) -> list[str]:
        """The dimensions and unnamed axes to which neither the log nor `--dim` gives a size."""
        known = {*self.names, *self.resting, *expressions(self.model.dims)}
        axes = (dim for spec in self.model.inputs for dim in _named_axes(spec, 0))
        return [dim for dim in dict.fromkeys(axes) if isinstance(dim, str) and dim not in known]

    @functools.cached_property
    def distinct(self) -> list[int]:
        """The rows with sizes that no earlier row has."""
        return sorted(map(int, np.unique(self.sizes, axis=0, return_index=True)[1]))

    @functools.cached_property
    def replayed(self) -> list[int]:
        """The rows to run: all of a short log, else its start and those that bring a new size."""
        sizes = self.sizes
        if len(sizes) <= MOST_RUNS:
            return list(range(len(sizes)))
        if len(rows := {*range(_FIRST_ROWS), *self.distinct}) <= MOST_RUNS:
            return sorted(rows)
        bounds = np.hstack([np.minimum.accumulate(sizes), np.maximum.accumulate(sizes)])
        widening = 1 + np.flatnonzero(np.diff(bounds, axis=0).any(axis=1))
        extremes = (*sizes.argmin(axis=0), *sizes.argmax(axis=0), self.commonest)
        return sorted(map(int, {*range(_FIRST_ROWS), *widening[:_WIDENING_ROWS], *extremes}))

    @property
    def replays_every_shape(self) -> bool:
        return {*self.distinct} <= {*self.replayed}

    def frontier(self, most: int) -> list[int] | None:
        """The rows at which a size that grows with the dimensions, such as their product, can
        reach a new high or low. None if there are more than `most`.
        """
        rows: set[int] = set()
        for signed in self.sizes, -self.sizes:
            left = np.array(self.distinct)
            while len(left) and len(rows) <= most:
                rows.add(int(left[0]))
                left = left[(signed[left] > signed[left[0]]).any(axis=1)]
        return sorted(rows) if len(rows) <= most else None


def of_log(log: ShapeLog, model: Model) -> LoggedShapes | None:
    """None if the log has none of the model's dimensions and inputs."""
    specs = {spec.name: spec for spec in model.inputs}
    known = (*model.dims, *specs)
    with blaming(log.path):
        records = log.records(known)
        headings = dict.fromkeys(heading for _, record in records for heading in record)
        meaning = {heading: match(heading, known) for heading in headings}
        columns = {heading: name for heading, name in meaning.items() if name}
        if not columns:
            return None
        reader = _RowReader(model, columns)
        rows = [reader.sizes(record) for record in records]
    names = tuple(rows[0])
    return LoggedShapes(
        log.path,
        _with_named_axes(model, reader.ranks),
        names,
        np.array([[row[name] for name in names] for row in rows], np.int64),
        tuple(number for number, _ in records),
        tuple(heading for heading in headings if heading and heading not in columns),
    )


def replay(logged_shapes: LoggedShapes, given: Mapping[str, UserInput]) -> tuple[Step, ...]:
    rows = logged_shapes.replayed
    with blaming(logged_shapes.path):
        steps = generate(logged_shapes.model, logged_shapes.dims(rows), given, "the shape log")
    pairs = zip(steps, rows, strict=False)
    return tuple(
        replace(step, commonest=row == logged_shapes.commonest, line=logged_shapes.lines[row])
        for step, row in pairs
    )


def span(profiles: Profiles, model: Model, given: Mapping[str, UserInput]) -> tuple[Step, ...]:
    """Steps at the optimum and both ends of the first profile. Empty if they can't be made."""
    described, bounds = _spanning_dims(profiles, model)
    for points in _PROFILE_POINTS:
        dims = {dim: [each[point] for point in points] for dim, each in bounds.items()}
        # Data that is given in full may settle the sizes, and the maximum may not fit in memory.
        with contextlib.suppress(InputError):
            steps = generate(described, dims, given)
            pairs = zip(steps if dims else itertools.cycle(steps), points, strict=False)
            return tuple(with_values(profiles, model, step, point) for step, point in pairs)
    return ()


def _spanning_dims(profiles: Profiles, model: Model) -> tuple[Model, dict[str, dict[str, int]]]:
    specs = [spec for spec in model.inputs if spec.is_dynamic and spec.name in profiles.ranges]
    model = _with_named_axes(model, {s.name: len(profiles.ranges[s.name][0].min) for s in specs})
    derived, bounds = expressions(model.dims), dict[str, dict[str, int]]()
    for spec in (spec for spec in model.inputs if spec.name in profiles.ranges):
        axes = zip(spec.shape or (), *profiles.ranges[spec.name][0], strict=False)
        for dim, low, opt, high in axes:
            if isinstance(dim, str) and dim not in derived:
                # Two inputs may give one dimension different ranges.
                other = bounds.get(dim, {"min": low, "max": high})
                low, high = max(low, other["min"]), min(high, other["max"])
                bounds[dim] = {"min": low, "opt": min(max(opt, low), high), "max": high}
    return model, bounds


class _RowReader:
    def __init__(self, model: Model, columns: Mapping[str, str]) -> None:
        self._specs = {s.name: s for s in model.inputs if s.name not in model.dims}
        self._columns = columns
        self._read: dict[tuple[str, str], list[tuple[str, int]]] = {}
        self.ranks: dict[str, int] = {}

    def sizes(self, record: Record) -> dict[str, int]:
        number, cells = record
        sizes: dict[str, int] = {}
        for heading, name in self._columns.items():
            cell = cells.get(heading)
            key = name, repr(cell)  # a long log has few distinct cells
            if key not in self._read:
                with blaming(f"line {number}: {heading}"):
                    self._read[key] = self._in_cell(name, cell)
            for dim, size in self._read[key]:
                if sizes.setdefault(dim, size) != size:
                    raise InputError(f"line {number}: {dim} is both {sizes[dim]} and {size}")
        return sizes

    def _in_cell(self, name: str, cell: Any) -> list[tuple[str, int]]:
        if cell is None or cell == "":
            raise InputError("no value; every row needs one")
        if name not in self._specs:
            return [(name, size_in(cell))]
        shape = shape_in(cell)
        declared = _named_axes(self._specs[name], self.ranks.setdefault(name, len(shape)))
        pairs = list(zip(declared, shape, strict=False))
        if len(shape) != len(declared) or any(isinstance(d, int) and d != n for d, n in pairs):
            wanted = ", ".join(map(str, declared))
            raise InputError(f"{list(shape)} doesn't fit the input's shape [{wanted}]")
        return [(dim, size) for dim, size in pairs if isinstance(dim, str)]


def _named_axes(spec: TensorSpec, rank: int) -> tuple[int | str, ...]:
    shape = (None,) * rank if spec.shape is None else spec.shape
    return tuple(f"{spec.name}[{axis}]" if dim is None else dim for axis, dim in enumerate(shape))


def _with_named_axes(model: Model, ranks: Mapping[str, int]) -> Model:
    inputs = tuple(
        replace(spec, shape=_named_axes(spec, ranks[spec.name])) if spec.name in ranks else spec
        for spec in model.inputs
    )
    named = (dim for spec in inputs for dim in spec.shape or () if isinstance(dim, str))
    return replace(model, inputs=inputs, dims=tuple(dict.fromkeys([*model.dims, *named])))
