"""Operators that take indices, or give them."""

import math

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes.movement import resized
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.schemas import FLOATS
from epcheck.suites.builder.values import Array, RandomOperand, Shape


def _some_negative(d: NodeChoices, indices: Array, sizes: int | Shape) -> Array:
    if d.opset < 11 or not d.flip("negative indices"):
        return indices
    return np.asarray(indices - np.asarray(sizes) * d.random("signs").randint(0, 2, indices.shape))


def _reduction(d: NodeChoices) -> str | None:
    if not d.has("reduction") or d.dtype == "bool" or d.common:
        return None
    return d.pick("reduction", (None, "add", "mul", *["max", "min"] * (d.opset >= 18)))


@recipe("Gather", "moves")
def gather(d: NodeChoices) -> Call:
    shape = d.shape(2 if d.form.kind == "empty" else 1, 5)
    axis, count = d.axis(shape, filled=True), d.size("count", long=False)
    layout = d.pick("layout", ((count,), (2, count), *[(), (1,)] * bool(count)))
    indices = d.random("indices").randint(0, shape[axis], layout)
    return Call(
        RandomOperand(shape), _some_negative(d, np.asarray(indices), shape[axis]), axis=axis
    )


@recipe("GatherElements ScatterElements Scatter", "moves")
def elements(d: NodeChoices) -> Call:
    shape = d.shape(1, 5, empty=False)
    axis, reduction = d.axis(shape), _reduction(d)
    less = d.each("smaller", len(shape), (0, 0, 1))
    layout = tuple(max(size - cut, 1) for size, cut in zip(shape, less, strict=True))
    count, rng = d.size("count", long=False), d.random("indices")
    if d.op == "GatherElements" or reduction:
        indices = rng.randint(0, shape[axis], resized(layout, axis, count))
    else:  # without a reduction no index may repeat
        order = rng.rand(*resized(layout, axis, shape[axis])).argsort(axis)
        indices = order.take(np.arange(min(count, shape[axis])), axis)
    updates = (
        [] if d.op == "GatherElements" else [RandomOperand(indices.shape, tame=bool(reduction))]
    )
    indices = _some_negative(d, indices, shape[axis])
    data = RandomOperand(shape, tame=bool(reduction))
    return Call(data, indices, *updates, axis=axis, reduction=reduction)


@recipe("GatherND", "moves")
def gather_nd(d: NodeChoices) -> Call:
    shape = d.shape(1, 5, empty=False)
    batch = d.pick("batch_dims", range(min(len(shape), 3))) if d.has("batch_dims") else 0
    sizes = shape[batch:][: d.pick("depth", (1, 2, 3))]
    count = d.size("count", long=False)
    layout = d.pick("layout", ((count,), (2, count), *[()] * bool(count)))
    indices = d.random("indices").randint(0, sizes, (*shape[:batch], *layout, len(sizes)))
    return Call(RandomOperand(shape), _some_negative(d, indices, sizes), batch_dims=batch or None)


@recipe("ScatterND", "moves")
def scatter_nd(d: NodeChoices) -> Call:
    shape, reduction = d.shape(1, 5, empty=False), _reduction(d)
    sizes = shape[: d.pick("depth", (1, 2, 3))]
    count, rng = d.size("count", long=False), d.random("indices")
    places = rng.permutation(math.prod(sizes))[:count]
    if reduction and count:
        places = np.append(places, places[:2])
    indices = _some_negative(d, np.stack(np.unravel_index(places, sizes), -1), sizes)
    indices = indices[None] if d.flip("layout") else indices
    updates = RandomOperand((*indices.shape[:-1], *shape[len(sizes) :]), tame=bool(reduction))
    return Call(RandomOperand(shape, tame=bool(reduction)), indices, updates, reduction=reduction)


@recipe("OneHot", "moves", ("float32", "int64", "int32", "float16"), typed_by=2)
def one_hot(d: NodeChoices) -> Call:
    shape, depth = d.shape(1, 3), d.pick("depth", (1, 3, 5))
    # An index out of range gives a row that is all off.
    reach = (-depth - 1, depth + 2) if d.opset >= 11 else (0, depth)
    indices = d.random("indices").randint(*reach, shape).astype(np.int64)
    axis = d.pick("axis", (None, *range(-1 if d.opset < 11 else -len(shape) - 1, len(shape) + 1)))
    return Call(indices, np.array(depth, np.int64), RandomOperand((2,)), axis=axis)


@recipe("Compress", "moves")
def compress(d: NodeChoices) -> Call:
    shape = d.shape(1, 4)
    axis = d.axis(shape) if d.flip("along an axis") else None
    length = math.prod(shape) if axis is None else shape[axis]
    return Call(
        RandomOperand(shape), RandomOperand((max(length - d.flip("shorter"), 0),)), axis=axis
    )


@recipe("NonZero", "moves")
def non_zero(d: NodeChoices) -> Call:
    return Call(
        RandomOperand(d.shape(1, 5), lambda x: np.where(np.abs(x) < 1, np.zeros_like(x), x))
    )


@recipe("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", "blends", FLOATS[:3])
def loss(d: NodeChoices) -> Call:
    batch, classes, *rest = d.shape(2, 4, empty=False)
    labels = d.random("labels").randint(0, classes, (batch, *rest))
    ignored = d.pick("ignore_index", (None, -100, classes)) if labels.size > 1 else None
    if ignored is not None:
        labels.flat[0] = ignored
    weights = RandomOperand((classes,), lambda x: np.abs(x) + 0.5, tame=True)
    return Call(RandomOperand((batch, classes, *rest)), labels, weights, ignore_index=ignored)
