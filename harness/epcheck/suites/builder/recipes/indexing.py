"""Recipes for the operators that take or return indices, for the edge suite.

Each recipe returns the arguments of one valid node as a `Call`, and draws its named, seeded choices
from `d`. `recipes/__init__.py` explains the notation.
"""

import math

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes.movement import with_size
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.schemas import FLOATS
from epcheck.suites.builder.values import Array, RandomOperand, Shape


def _some_negative(d: NodeChoices, indices: Array, sizes: int | Shape) -> Array:
    """Chooses whether about half of the indices count from the back, as allowed since opset 11."""
    if d.opset < 11 or not d.flip("negative indices"):
        return indices
    return np.asarray(indices - np.asarray(sizes) * d.random("signs").randint(0, 2, indices.shape))


def _reduction(d: NodeChoices) -> str | None:
    """Chooses a scatter's `reduction`, or None for plain assignment."""
    if not d.has("reduction") or d.dtype == "bool" or d.common:
        return None
    since_18 = ("max", "min") if d.opset >= 18 else ()
    return d.pick("reduction", (None, "add", "mul", *since_18))


@recipe("Gather", "movement")
def gather(d: NodeChoices) -> Call:
    """Data, and indices of rank 0 to 2 along an axis that isn't empty."""
    shape = d.shape(2 if d.shape_kind.name == "empty" else 1, 5)
    axis, count = d.axis(shape, nonempty=True), d.size("count", long=False)
    layouts: list[Shape] = [(count,), (2, count)]
    if count:
        layouts += [(), (1,)]
    layout = d.pick("layout", layouts)
    indices = d.random("indices").randint(0, shape[axis], layout)
    return Call(
        RandomOperand(shape), _some_negative(d, np.asarray(indices), shape[axis]), axis=axis
    )


@recipe("GatherElements ScatterElements Scatter", "movement")
def by_element(d: NodeChoices) -> Call:
    """Data, indices of the same rank, and for a scatter the updates."""
    shape = d.shape(1, 5, empty=False)
    axis, reduction = d.axis(shape), _reduction(d)
    cuts = d.picks("smaller", len(shape), (0, 0, 1))
    layout = tuple(max(size - cut, 1) for size, cut in zip(shape, cuts, strict=True))
    count, rng = d.size("count", long=False), d.random("indices")
    if d.op == "GatherElements" or reduction:
        indices = rng.randint(0, shape[axis], with_size(layout, axis, count))
    else:  # without a reduction no index may repeat
        order = rng.rand(*with_size(layout, axis, shape[axis])).argsort(axis)
        indices = order.take(np.arange(min(count, shape[axis])), axis)
    indices = _some_negative(d, indices, shape[axis])
    data = RandomOperand(shape, ordinary=bool(reduction))
    if d.op == "GatherElements":
        return Call(data, indices, axis=axis)
    updates = RandomOperand(indices.shape, ordinary=bool(reduction))
    return Call(data, indices, updates, axis=axis, reduction=reduction)


@recipe("GatherND", "movement")
def gather_nd(d: NodeChoices) -> Call:
    """Data, and index tuples into one to three of its axes after the batch axes."""
    shape = d.shape(1, 5, empty=False)
    batch = d.pick("batch_dims", range(min(len(shape), 3))) if d.has("batch_dims") else 0
    sizes = shape[batch:][: d.pick("depth", (1, 2, 3))]
    count = d.size("count", long=False)
    layouts: list[Shape] = [(count,), (2, count)]
    if count:
        layouts.append(())
    layout = d.pick("layout", layouts)
    indices = d.random("indices").randint(0, sizes, (*shape[:batch], *layout, len(sizes)))
    return Call(RandomOperand(shape), _some_negative(d, indices, sizes), batch_dims=batch or None)


@recipe("ScatterND", "movement")
def scatter_nd(d: NodeChoices) -> Call:
    """Data, index tuples and updates. An index repeats only with a reduction."""
    shape, reduction = d.shape(1, 5, empty=False), _reduction(d)
    sizes = shape[: d.pick("depth", (1, 2, 3))]
    count, rng = d.size("count", long=False), d.random("indices")
    positions = rng.permutation(math.prod(sizes))[:count]
    if reduction and count:
        positions = np.append(positions, positions[:2])
    indices = _some_negative(d, np.stack(np.unravel_index(positions, sizes), -1), sizes)
    indices = indices[None] if d.flip("layout") else indices
    updates = RandomOperand((*indices.shape[:-1], *shape[len(sizes) :]), ordinary=bool(reduction))
    return Call(
        RandomOperand(shape, ordinary=bool(reduction)), indices, updates, reduction=reduction
    )


@recipe("OneHot", "movement", ("float32", "int64", "int32", "float16"), main_input=2)
def one_hot(d: NodeChoices) -> Call:
    """Indices, a depth, and the values for off and on."""
    shape, depth = d.shape(1, 3), d.pick("depth", (1, 3, 5))
    # An index out of range gives a row that is all off.
    index_range = (-depth - 1, depth + 2) if d.opset >= 11 else (0, depth)
    indices = d.random("indices").randint(*index_range, shape).astype(np.int64)
    axis = d.pick("axis", (None, *range(-1 if d.opset < 11 else -len(shape) - 1, len(shape) + 1)))
    return Call(indices, np.array(depth, np.int64), RandomOperand((2,)), axis=axis)


@recipe("Compress", "movement")
def compress(d: NodeChoices) -> Call:
    """Data, and a condition that may be one element shorter than the axis."""
    shape = d.shape(1, 4)
    axis = d.axis(shape) if d.flip("along an axis") else None
    length = math.prod(shape) if axis is None else shape[axis]
    if d.flip("shorter"):
        length = max(length - 1, 0)
    return Call(RandomOperand(shape), RandomOperand((length,)), axis=axis)


@recipe("NonZero", "movement")
def non_zero(d: NodeChoices) -> Call:
    """Data whose values below 1 in magnitude are set to 0."""
    return Call(
        RandomOperand(d.shape(1, 5), lambda x: np.where(np.abs(x) < 1, np.zeros_like(x), x))
    )


@recipe("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", "finite_only", FLOATS[:3])
def loss(d: NodeChoices) -> Call:
    """Scores, labels and positive class weights. The first label may be the ignored one."""
    batch, classes, *rest = d.shape(2, 4, empty=False)
    labels = d.random("labels").randint(0, classes, (batch, *rest))
    ignored = d.pick("ignore_index", (None, -100, classes)) if labels.size > 1 else None
    if ignored is not None:
        labels.flat[0] = ignored
    weights = RandomOperand((classes,), lambda x: np.abs(x) + 0.5, ordinary=True)
    return Call(RandomOperand((batch, classes, *rest)), labels, weights, ignore_index=ignored)
