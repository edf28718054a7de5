"""Finds the longest sequence that a model takes, which is the length of its position table.

The graph only suggests lengths. One counts if the CPU provider runs it, and refuses the next.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from epcheck.execution import profiles
from epcheck.execution.record_builder import Feeds
from epcheck.execution.shape_probe import ShapeProbe
from epcheck.inputs import profile_fit
from epcheck.inputs.sizes import dim_label, dynamic_axes
from epcheck.model.expressions import parse_expressions
from epcheck.model.types import Model, Step
from epcheck.model.uses import UseIndex
from epcheck.model.weights import read_structure

_LONGEST_TRIED = 2050
"""A longer sequence takes too long on the CPU."""
_MAX_TABLES = 3
_RESERVED_ROWS = (0, 1, 2)
"""Positions may start after rows that are kept for padding, as in RoBERTa."""
_TABLE_OPERANDS = {"Slice": 0, "Gather": 0, "EmbedLayerNormalization": 3}


class Limit(NamedTuple):
    """The smallest size of a dimension that is known to run, and the largest that can."""

    least: int
    most: int


def find_limits(model: Model, steps: Sequence[Step], probe: ShapeProbe) -> dict[str, Limit]:
    """The limits of the sequence length, under each of its names, if its sizes were guessed."""
    lengths = _guessed_lengths(model, steps)
    if not lengths or model.decoder or parse_expressions(model.dims):
        return {}  # there, other dimensions would have to follow
    sizes = [size for by_step in lengths.values() for size in by_step]
    smallest = _corner(model, steps, {}, largest=False)

    def accepted(*tried: int) -> int:
        corners = (_resized(model, smallest, dict.fromkeys(lengths, size)) for size in tried)
        return probe.count_accepted(
            model, [profile_fit.resized(steps[0].feeds, c) for c in corners]
        )

    tables = sorted(
        {rows for rows in _table_lengths(model) if max(sizes) <= rows <= _LONGEST_TRIED}
    )
    for rows in tables[:_MAX_TABLES]:
        if accepted(rows + 1):
            continue
        for reserved in _RESERVED_ROWS:
            if count := accepted(rows - reserved, 1):
                least = 1 if count == 2 else min(sizes)
                # A length is also refused if it isn't a multiple of something.
                is_limit = not accepted(2 * (rows - reserved))
                return dict.fromkeys(lengths, Limit(least, rows - reserved)) if is_limit else {}
    return {}


def feeds_at_limits(
    model: Model, steps: Sequence[Step], limits: Mapping[str, Limit]
) -> list[Feeds]:
    """Feeds with all inputs at their smallest, then at their largest, within the limits."""
    least = _corner(model, steps, {dim: each.least for dim, each in limits.items()}, largest=False)
    most = _corner(model, steps, {dim: each.most for dim, each in limits.items()}, largest=True)
    return [profile_fit.resized(steps[0].feeds, shapes) for shapes in (least, most)]


def _guessed_lengths(model: Model, steps: Sequence[Step]) -> dict[str, list[int]]:
    """Each step's size of the guessed dimensions that follow the batch in a sequence's input."""
    shapes, lengths = profiles.of_inputs(model, steps), {}
    for spec in model.inputs:
        key = dynamic_axes(spec).get(1)
        is_sequence = spec.name in shapes and len(spec.shape or ()) in (2, 3)
        if key and is_sequence and all(dim_label(key) in step.guessed for step in steps):
            lengths[dim_label(key)] = [shape[1] for shape in shapes[spec.name]]
    return lengths


def _table_lengths(model: Model) -> Iterator[int]:
    """Yields the lengths of the fixed-size tensors that are sliced or looked up in."""
    index = UseIndex(read_structure(model.path))
    for op, position in _TABLE_OPERANDS.items():
        for node in index.nodes(op):
            shape = index.shape(node.input[position]) if position < len(node.input) else None
            if shape and all(isinstance(size, int) for size in shape):
                # A table may have a batch axis of 1 in front.
                yield next((int(size or 0) for size in shape if size != 1), 1)


def _corner(
    model: Model, steps: Sequence[Step], sizes: Mapping[str, int], largest: bool
) -> dict[str, tuple[int, ...]]:
    """Each dynamic input's smallest or largest shape in the steps, but with these `sizes`."""
    ranges = profiles.covering(profiles.of_inputs(model, steps), steps)
    shapes = {name: each.max if largest else each.min for name, (each,) in ranges.items()}
    return _resized(model, shapes, sizes)


def _resized(
    model: Model, shapes: Mapping[str, tuple[int, ...]], sizes: Mapping[str, int]
) -> dict[str, tuple[int, ...]]:
    """The inputs' shapes, with other sizes for some dimensions."""
    resized = {}
    for spec in model.inputs:
        if spec.name in shapes:
            labels = {axis: dim_label(key) for axis, key in dynamic_axes(spec).items()}
            axes = enumerate(shapes[spec.name])
            resized[spec.name] = tuple(sizes.get(labels.get(axis, ""), n) for axis, n in axes)
    return resized
