"""Recipes for the operators that work along axes, such as reductions, for the edge suite.

Each recipe returns the arguments of one valid node as a `Call`, and draws its named, seeded choices
from `d`. `recipes/__init__.py` explains the notation.
"""

import math

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.schemas import FLOATS
from epcheck.suites.builder.values import Array, Constraint, RandomOperand, positive


@recipe("ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceSumSquare", "general")
@recipe("ReduceL2 ReduceLogSum ReduceLogSumExp", "general", FLOATS)
def reduce(d: NodeChoices) -> Call:
    """A reduction whose `axes` lists some axes, is an empty input, or is absent."""
    shape = d.shape(empty=d.opset >= 13)
    # The mean of nothing is undefined, so only the other axes may be empty.
    nonempty = d.op == "ReduceMean"
    which = (
        d.pick("which", ("some", "some", "some", "some", "absent", "none")) if shape else "absent"
    )
    if 0 in shape and nonempty:
        which = "some"
    axes = None
    if which == "some":
        axes = d.axes(shape, nonempty=nonempty)
    elif which == "none" and "axes" not in d.schema.attributes:
        axes = []
    noop = None if d.common else d.pick("noop_with_empty_axes", (None, 0, 1))
    constrain: Constraint | None = positive if d.op == "ReduceLogSum" else None
    if d.op == "ReduceMean" and not d.is_float:
        constrain = _with_a_whole_mean(math.prod(shape[a] for a in axes or range(len(shape))))
    return Call(RandomOperand(shape, constrain), axes=axes, noop_with_empty_axes=noop)


def _with_a_whole_mean(count: int) -> Constraint:
    """A constraint under which any `count` integers have a whole mean, and a sum that fits.

    The spec says neither how an integer mean is rounded, nor where its sum may overflow.
    """

    def constrain(values: Array) -> Array:
        limit = np.iinfo(values.dtype).max // count**2
        return np.asarray(np.clip(values, -limit if values.dtype.kind == "i" else 0, limit) * count)

    return constrain


@recipe("ArgMax ArgMin", "no_nan")
def arg_extreme(d: NodeChoices) -> Call:
    """An operand, and an axis that isn't empty."""
    shape = d.shape(2 if d.shape_kind.name == "empty" else 1)
    return Call(RandomOperand(shape), axis=d.axis(shape, nonempty=True))


@recipe("Softmax LogSoftmax", "general")
@recipe("Hardmax", "no_nan")
@recipe("LpNormalization", "finite_only")
def along_an_axis(d: NodeChoices) -> Call:
    """An operand and an axis, which is sometimes left to its default."""
    shape = d.shape(1)
    by_default = len(shape) > 1 and not d.pick("axis given", (True, True, True, False))
    return Call(RandomOperand(shape), axis=None if by_default else d.axis(shape))


@recipe("CumSum", "general")
def cumulative_sum(d: NodeChoices) -> Call:
    """An operand and any of its axes."""
    shape = d.shape(1)
    return Call(RandomOperand(shape), axis=d.axis(shape))


@recipe("TopK", "no_nan")
def top_k(d: NodeChoices) -> Call:
    """An operand, an axis that isn't empty, and a `k` of at most that axis's size."""
    shape = d.shape(2 if d.shape_kind.name == "empty" else 1)
    axis = d.axis(shape, nonempty=True)
    k = min(d.pick("k", (1, 2, 3, shape[axis])), shape[axis])
    return Call(RandomOperand(shape), k=[k], axis=axis)


@recipe("Unique", "finite_only")
def unique(d: NodeChoices) -> Call:
    """Whole numbers, so that some repeat, either flattened or along an axis."""
    shape = d.shape(1, 3, empty=False)
    # Adding 0 turns -0 into 0: the spec doesn't say which of the two would be kept.
    data = RandomOperand(shape, (lambda x: np.rint(x) + 0) if d.is_float else None)
    return Call(data, axis=d.axis(shape) if d.flip("along an axis") else None)


@recipe("GlobalAveragePool GlobalMaxPool GlobalLpPool", "general")
def global_pool(d: NodeChoices) -> Call:
    """An image with one to three spatial axes, of which none is empty."""
    batch, channels = d.size("batch", long=False), d.small_size("channels")
    spatial = [d.size(f"size{axis}", empty=False) for axis in range(d.rank(3, 5) - 2)]
    return Call(RandomOperand((batch, channels, *spatial)))
