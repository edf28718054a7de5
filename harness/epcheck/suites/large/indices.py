"""The large suite's indices past 255, 32,767 and 65,535, and its large layouts.

These operators only move values, so their right answers are exact and cheap. Only the family
`axes` varies their attributes: here each has the form that most models use.
"""

from collections.abc import Callable, Iterator

import numpy as np

from epcheck.suites.builder.case_spec import CaseSpec
from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes import Call
from epcheck.suites.builder.values import Array, RandomOperand, Shape
from epcheck.suites.large.calls import call_case

_LENGTHS = (300, 2100, 33000, 70001)
"""Past the largest whole number of uint8, float16, int16 and uint16."""
_PERMUTATIONS: dict[str, list[tuple[Shape, Shape]]] = {
    "matrices": [(shape, (1, 0)) for shape in ((33, 65), (256, 128), (259, 1031), (1031, 1027))],
    "thin": [((65543, 3), (1, 0)), ((3, 65543), (1, 0)), ((65543, 2, 3), (0, 2, 1))],
    "images": [((2, 67, 29, 31), (0, 2, 3, 1)), ((1, 224, 224, 3), (0, 3, 1, 2))],
    "heads": [((2, 131, 12, 64), (0, 2, 1, 3)), ((1, 259, 8, 80), (0, 2, 3, 1))],
}


def case_specs() -> Iterator[CaseSpec]:
    """Yields the cases of the families `indices` and `layouts`."""
    for op, make in _INDEXING.items():
        calls = [make(length) for length in _LENGTHS]
        yield call_case("indices", op, "float32", "far", calls)
        yield call_case("indices", op, "float32", "far_inputs", calls, mode="inputs")
    calls = [_gather(length) for length in _LENGTHS]
    yield call_case("indices", "Gather", "float16", "far_inputs", calls, mode="inputs")
    yield call_case("indices", "Gather", "float32", "embedding", [_embedding], mode="first")
    calls = [Call(RandomOperand((2, 50257), _distinct), k=[k]) for k in (1, 50, 300, 1100)]
    yield call_case("indices", "TopK", "float32", "vocabulary", calls)
    for dtype in "float32", "int64":
        calls = [Call(3, 3 + length, 1) for length in _LENGTHS]
        yield call_case("indices", "Range", dtype, "far", calls)
    for dtype in "float32", "float16", "uint8":
        for label, layouts in _PERMUTATIONS.items():
            calls = [Call(_data(shape), perm=perm) for shape, perm in layouts]
            yield call_case("layouts", "Transpose", dtype, label, calls)
    for op, calls in _layouts().items():
        yield call_case("layouts", op, "float32", "wide", calls)
    # A kernel's arguments have room for only so many tensors.
    calls = [Call(*[_data((2, 3))] * count, axis=1) for count in (33, 70, 260)]
    yield call_case("layouts", "Concat", "float32", "many", calls)
    calls = [Call(_data((2, 3 * n)), axis=1, split=[3] * n, outputs=n) for n in (33, 70)]
    yield call_case("layouts", "Split", "float32", "many", calls)


def _data(shape: Shape) -> RandomOperand:
    """Random data, of which integers cover their type's range."""
    return RandomOperand(shape, usual_kind="full")


def _distinct(values: Array) -> Array:
    """Replaces each value with its rank, so that there are no ties."""
    return np.asarray(values.argsort(-1, kind="stable").argsort(-1) / 8)


def _far_indices(length: int) -> Array:
    """Distinct indices next to the end and to each power of two, of which some are odd."""
    powers = [2**exponent for exponent in range(7, (length - 1).bit_length())]
    return np.array([length - 1, 0, *(power + step for power in powers for step in (1, -1, 0))])


def _gather(length: int) -> Call:
    return Call(_data((length, 3)), _far_indices(length), axis=0)


def _embedding(d: NodeChoices) -> Call:
    """A constant table of a vocabulary, and the ids of a long prompt."""
    ids = RandomOperand((2, 2051), lambda x: x % 151936, dtype="int64", usual_kind="full")
    return Call(_data((151936, 8)), ids, axis=0)


def _by_element(length: int, scatter: bool) -> Call:
    indices = np.stack([_far_indices(length), _far_indices(length)[::-1]])
    updates = [_data(indices.shape)] if scatter else []
    return Call(_data((2, length)), indices, *updates, axis=1)


def _by_tuple(length: int, scatter: bool) -> Call:
    indices = _far_indices(length)
    updates = [_data((len(indices), 2))] if scatter else []
    return Call(_data((2, length, 2)), np.stack([indices % 2, indices], -1), *updates)


def _top_k(length: int) -> Call:
    def with_far_maxima(values: Array) -> Array:
        values = _distinct(values)
        values[:, _far_indices(length)] += length
        return values

    return Call(RandomOperand((2, length), with_far_maxima), k=[len(_far_indices(length))])


_INDEXING: dict[str, Callable[[int], Call]] = {
    "Gather": _gather,
    "GatherElements": lambda length: _by_element(length, scatter=False),
    "ScatterElements": lambda length: _by_element(length, scatter=True),
    "GatherND": lambda length: _by_tuple(length, scatter=False),
    "ScatterND": lambda length: _by_tuple(length, scatter=True),
    "OneHot": lambda length: Call(_far_indices(length)[:5:2], np.array(length), _data((2,))),
    "Slice": lambda length: Call(_data((length, 2)), [length - 9], [length - 2], axes=[0]),
    "TopK": _top_k,
}
"""For each operator, the node that indexes an axis of a given length."""


def _layouts() -> dict[str, list[Call]]:
    """The nodes that copy long runs, or many short ones, as a decoder's cache and masks need."""
    cache, rows = _data((1, 2, 1031, 64)), _data((65543, 3))
    return {
        "Concat": [
            Call(cache, _data((1, 2, 1, 64)), axis=2),
            Call(rows, _data((65543, 2)), axis=1),
            Call(_data((2, 70001)), _data((2, 4099)), _data((2, 259)), axis=1),
        ],
        "Split": [
            Call(_data((1, 17, 6144)), axis=2, split=[4096, 1024, 1024], outputs=3),
            Call(rows, axis=1, split=[1, 2], outputs=2),
        ],
        "Slice": [
            Call(cache, [32], [64], axes=[3]),
            Call(rows, [1], [3], axes=[1]),
            Call(_data((2, 140001)), [1], [140001], axes=[1], steps=[2]),
        ],
        "Gather": [
            Call(_data((7, 4099)), np.array([6, 0, 3]), axis=0),
            Call(rows, np.array([2, 0]), axis=1),
        ],
        "Expand": [
            Call(_data((1, 2, 1, 259, 64)), [1, 2, 4, 259, 64]),
            Call(_data((1031, 1)), [1031, 1027]),
        ],
        "Tile": [Call(_data((3, 5)), [259, 67]), Call(_data((1, 2)), [65543, 1])],
        "Pad": [Call(_data((1, 3, 224, 224)), [0, 0, 3, 3, 0, 0, 259, 2])],
        "Trilu": [Call(_data((1031, 1031)), upper=0), Call(_data((3, 259, 131)), k=67)],
    }
