"""Operators that work along axes."""

import math

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.schemas import FLOATS
from epcheck.suites.builder.values import Array, RandomOperand, Within, positive


@recipe("ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceSumSquare", "computes")
@recipe("ReduceL2 ReduceLogSum ReduceLogSumExp", "computes", FLOATS)
def reduce(d: NodeChoices) -> Call:
    shape = d.shape(empty=d.opset >= 13)
    # The mean of nothing is undefined, so only the other axes may be empty.
    filled = d.op == "ReduceMean"
    how = d.pick("which", ("some", "some", "some", "some", "absent", "none")) if shape else "absent"
    how = "some" if 0 in shape and filled else how
    if how == "none" and "axes" in d.signature.attributes:
        how = "absent"
    axes = d.axes(shape, filled) if how == "some" else [] if how == "none" else None
    noop = None if d.common else d.pick("noop_with_empty_axes", (None, 0, 1))
    within: Within | None = positive if d.op == "ReduceLogSum" else None
    if d.op == "ReduceMean" and not d.is_float:
        within = _with_a_whole_mean(math.prod(shape[a] for a in axes or range(len(shape))))
    return Call(RandomOperand(shape, within), axes=axes, noop_with_empty_axes=noop)


def _with_a_whole_mean(count: int) -> Within:
    """The spec says neither how an integer mean is rounded, nor where its sum may overflow."""

    def within(values: Array) -> Array:
        most = np.iinfo(values.dtype).max // count**2
        return np.asarray(np.clip(values, -most if values.dtype.kind == "i" else 0, most) * count)

    return within


@recipe("ArgMax ArgMin", "ranks")
def position(d: NodeChoices) -> Call:
    shape = d.shape(2 if d.form.kind == "empty" else 1)
    return Call(RandomOperand(shape), axis=d.axis(shape, filled=True))


@recipe("Softmax LogSoftmax", "computes")
@recipe("Hardmax", "ranks")
@recipe("LpNormalization", "blends")
def along_an_axis(d: NodeChoices) -> Call:
    shape = d.shape(1)
    by_default = len(shape) > 1 and not d.pick("axis given", (True, True, True, False))
    return Call(RandomOperand(shape), axis=None if by_default else d.axis(shape))


@recipe("CumSum", "computes")
def running_sum(d: NodeChoices) -> Call:
    shape = d.shape(1)
    return Call(RandomOperand(shape), axis=d.axis(shape))


@recipe("TopK", "ranks")
def top(d: NodeChoices) -> Call:
    shape = d.shape(2 if d.form.kind == "empty" else 1)
    axis = d.axis(shape, filled=True)
    k = min(d.pick("k", (1, 2, 3, shape[axis])), shape[axis])
    return Call(RandomOperand(shape), k=[k], axis=axis)


@recipe("Unique", "blends")
def unique(d: NodeChoices) -> Call:
    shape = d.shape(1, 3, empty=False)
    # Adding 0 turns -0 into 0: the spec doesn't say which of the two would be kept.
    data = RandomOperand(shape, (lambda x: np.rint(x) + 0) if d.is_float else None)
    return Call(data, axis=d.axis(shape) if d.flip("along an axis") else None)


@recipe("GlobalAveragePool GlobalMaxPool GlobalLpPool", "computes")
def global_pool(d: NodeChoices) -> Call:
    batch, channels = d.size("batch", long=False), d.size("channels", False, False)
    spatial = [d.size(f"size{axis}", empty=False) for axis in range(d.rank(3, 5) - 2)]
    return Call(RandomOperand((batch, channels, *spatial)))
