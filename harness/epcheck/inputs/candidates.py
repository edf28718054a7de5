"""Proposes other ranks and sizes for a model's inputs: to replace refused ones, or to vary them."""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from epcheck.inputs.sizes import DimKey, dynamic_axes, longer_and_shorter
from epcheck.model.expressions import parse_expressions
from epcheck.model.types import Model, Step

_RANKS = (2, 1, 3, 4, 0, 5)
_SMALLER = (8, 4, 2)
_LARGER = (32, 64, 128, 256, 384, 512)
_MAX_NUMBERS = 8
_LARGEST_SIZE = 2**20


@dataclass(frozen=True)
class Candidate:
    """A model with a rank for each input, and the sizes to use in place of its default ones."""

    model: Model
    sizes: Mapping[DimKey, int] = field(default_factory=dict)

    def with_sizes(self, keys: Collection[DimKey], size: int) -> "Candidate":
        return Candidate(self.model, {**self.sizes, **dict.fromkeys(keys, size)})


def starting_points(model: Model) -> Iterator[Candidate]:
    """Yields the model as it is, then with other ranks, or taken for a simpler kind of model."""
    yield Candidate(model)
    if model.decoder:
        yield Candidate(replace(model, decoder=replace(model.decoder, needs_past=True)))
        yield Candidate(replace(model, decoder=None))
    names = [
        spec.name for spec in model.inputs if spec.shape is None and "map" not in spec.containers
    ]
    combinations = [(rank,) * len(names) for rank in _RANKS]
    if len(names) <= 3:
        combinations += itertools.product(_RANKS[:4], repeat=len(names))
    for combination in list(dict.fromkeys(combinations))[1:]:
        ranks = dict(zip(names, combination, strict=True))
        inputs = [
            replace(s, shape=(None,) * ranks[s.name]) if s.name in ranks else s
            for s in model.inputs
        ]
        yield Candidate(replace(model, inputs=tuple(inputs)))


def free_axes(model: Model, given: Collection[str]) -> dict[DimKey, tuple[str, int]]:
    """For each dimension that takes a default size, the first input and axis that have it.

    `given` names the dimensions that the user has sized, and the inputs that are given in full.
    """
    taken = {*given, *model.default_dims, *parse_expressions(model.dims)}
    axes: dict[DimKey, tuple[str, int]] = {}
    for spec in model.inputs:
        roles = model.decoder.axes.get(spec.name) if model.decoder else None
        for axis, key in dynamic_axes(spec).items():
            has_role = roles and roles[axis] not in (None, "encoder")
            if not (has_role or key in taken or spec.name in given or "map" in spec.containers):
                axes.setdefault(key, (spec.name, axis))
    return axes


def shorter_loop(candidate: Candidate, refused: Step) -> Candidate | None:
    """A decoder without the step that it refused: at a batch of 1, or with fewer tokens."""
    decoder, tokens = candidate.model.decoder, refused.tokens
    if decoder is None or tokens is None:
        return None
    if tokens.batch > 1 and decoder.has_axis("batch"):
        axes = {n: tuple(1 if r == "batch" else r for r in rs) for n, rs in decoder.axes.items()}
        decoder = replace(decoder, axes=axes)
    elif tokens.total > 4 and tokens.total <= (decoder.max_tokens or tokens.total):
        decoder = replace(decoder, max_tokens=1 << ((tokens.total - 1).bit_length() - 1))
    else:
        return None
    return replace(candidate, model=replace(candidate.model, decoder=decoder))


def from_error(
    candidate: Candidate, refused: Step, error: str, given: Collection[str]
) -> Iterator[Candidate]:
    """Yields the sizes that an error's numbers suggest, as in "C: 3, kernel channels: 1"."""
    sizes = _sizes_in(refused, free_axes(candidate.model, given))
    found = dict.fromkeys(int(digits) for digits in re.findall(r"(?<![\w.])\d{1,9}\b", error))
    numbers = [number for number in found if number][-_MAX_NUMBERS:]
    changes: list[tuple[tuple[DimKey, ...], int]] = []
    # A number that is one of the sizes was probably refused, and another one is what is needed.
    for got, needed in itertools.permutations(numbers, 2):
        if keys := tuple(key for key, size in sizes.items() if size == got):
            changes += [(keys, needed), *(((key,), needed) for key in keys), (keys, needed + 1)]
    # After a stride or a reshape, only their ratio is still the same.
    for got, needed in itertools.permutations(numbers, 2):
        for key, size in sizes.items():
            if size * needed % got == 0:
                changes.append(((key,), size * needed // got))
    # A size of 1 is broadcast, and so hides much.
    for keys, size in sorted(dict.fromkeys(changes), key=lambda change: change[1] == 1):
        if 0 < size <= _LARGEST_SIZE:
            yield candidate.with_sizes(keys, size)


def guesses(candidate: Candidate, given: Collection[str]) -> Iterator[Candidate]:
    """Yields sizes that suit many models: shorter, all equal, longer, and at last all 1."""
    axes = free_axes(candidate.model, given)
    inner = [key for key, (_, axis) in axes.items() if axis]
    sides = [key for key, (_, axis) in axes.items() if axis > 1]
    for size in _SMALLER:
        yield candidate.with_sizes(inner, size)
        yield candidate.with_sizes(axes, size)
    for size in _LARGER:
        yield candidate.with_sizes(sides or inner or axes, size)
    yield candidate.with_sizes(axes.keys() - inner, 1)
    for key in axes:
        yield candidate.with_sizes([key], 1)
    yield candidate.with_sizes(inner, 1)
    yield candidate.with_sizes(axes, 1)


def variations(model: Model, steps: Sequence[Step]) -> list[list[dict[DimKey, int]]]:
    """Other sizes for the dimensions that are the same in all steps, such as a sequence's length.

    Each item has the alternatives for a group of dimensions: first for all of them together, and
    then for those of one axis, or for an image's sides.
    """
    axes = free_axes(model, ())
    by_step = [_sizes_in(step, axes) for step in steps]
    others: dict[DimKey, tuple[int, ...]] = {}
    groups: dict[object, list[DimKey]] = {}
    for key, size in by_step[0].items():
        is_constant = all(sizes[key] == size for sizes in by_step)
        if is_constant and (pair := longer_and_shorter(model, key, size)):
            others[key] = pair
            groups.setdefault((min(axes[key][1], 2), pair), []).append(key)
    together = [list(others)] if len(groups) > 1 else []
    return [
        [{key: others[key][index] for key in keys} for index in (0, 1)]
        for keys in (*together, *groups.values())
    ]


def _sizes_in(step: Step, axes: Mapping[DimKey, tuple[str, int]]) -> dict[DimKey, int]:
    """The size that each dimension has in a step."""
    sizes = {}
    for key, (name, axis) in axes.items():
        value = step.feeds[name]
        while isinstance(value, list):
            value = value[0]
        sizes[key] = np.shape(value)[axis]
    return sizes
