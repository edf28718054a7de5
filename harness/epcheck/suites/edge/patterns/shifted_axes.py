"""Patterns of two nodes that an optimizer swaps or merges, after which it must renumber axes.

Each pattern returns a subgraph for the edge suite's `fusions` cases, and its name is in their ids.
`fed(*shape)` is an input, `weight(*shape)` an initializer, and `x.then(op)` a node. `pick` returns
one of its arguments, and so gives the pattern several forms. `patterns/__init__.py` says more.
"""

from collections.abc import Callable

import numpy as np

from epcheck.suites.builder.values import positive
from epcheck.suites.edge.patterns.expression import (
    FormPicker,
    Term,
    fed,
    near_misses,
    varying,
    weight,
)
from epcheck.suites.edge.patterns.layers import normalized, quantized

_Move = Callable[[Term], Term]


@near_misses()
def move_then_reduce(pick: FormPicker) -> list[Term]:
    """Data movement before three reductions.

    Each reduction has its own copy of the movement, since an optimizer leaves a shared one alone.
    """
    moves: list[_Move] = [
        lambda x: x.then("Concat", fed(3, 3, 3), axis=2),
        lambda x: x.then("Concat", fed(3, 3, 1), axis=-1),
        lambda x: x.then("Unsqueeze", axes=[2]),
        lambda x: x.then("Reshape", shape=[3, 3, 1, 3]),
        lambda x: x.then("Transpose", perm=[2, 0, 1]),
        lambda x: x.then("Expand", shape=[2, 1, 1, 1]),
    ]
    move = pick(*moves)
    return [
        move(fed(3, 3, 3)).then(op, axes=[axis], keepdims=keep)
        for op, axis, keep in (("ReduceMax", 2, 0), ("ReduceMin", -1, 1), ("ReduceMean", -3, 0))
    ]


@near_misses()
def reduce_then_move(pick: FormPicker) -> list[Term]:
    """Three reductions, each before a node that depends on which axes are left."""
    moves: list[_Move] = [
        lambda x: x.then("Transpose"),
        lambda x: x.then("Reshape", shape=[-1, 1]),
        lambda x: x.then("Unsqueeze", axes=[-1]),
        lambda x: x.then("ReduceSum", axes=[-1], keepdims=0),
        lambda x: x.then("ReduceMax", axes=[-2], keepdims=1),
        lambda x: x + weight(1, 1, 1, 1),
        lambda x: quantized(x, 1 / 16, 128, "uint8"),
    ]
    move = pick(*moves)
    return [
        move(fed(*shape).then(op, axes=[axis], keepdims=keep))
        for shape, op, axis, keep in (
            ((3, 3, 3), "ReduceSum", -1, 0),
            ((1, 3, 3), "ReduceMax", 1, 0),
            ((3, 3, 3), "ReduceMax", -2, 1),
        )
    ]


@near_misses()
def move_then_move(pick: FormPicker) -> list[Term]:
    """One kind of data movement before each of the other kinds, mostly with negative axes."""
    moves: list[_Move] = [
        lambda x: x.then("Unsqueeze", axes=[-2]),
        lambda x: x.then("Squeeze", axes=[-3]),
        lambda x: x.then("Gather", np.array(-1), axis=1),
        lambda x: x.then("Gather", np.array([[0]]), axis=-1),
        lambda x: x.then("Slice", starts=[-1], ends=[-9], axes=[-1], steps=[-2]),
        lambda x: x.then("Concat", x, axis=1),
        lambda x: x.then("Transpose"),
    ]
    first = pick(*moves)
    second_moves = [moves[0], *moves[2:]]  # Squeeze needs the axis of size 1 where it was
    return [second(first(fed(3, 1, 3, 3))) for second in second_moves]


@near_misses()
def scaled_vector_product(pick: FormPicker) -> list[Term]:
    """A product times a vector, which must be folded into the right axis of the weight."""
    a, b = pick(((4, 4), (4,)), ((4, 4), (4, 4)), ((4,), (4, 4)), ((4, 4, 4), (4, 4, 1)))
    return [
        fed(*a) @ weight(*b) * weight(4),
        fed(*a) @ weight(*b) * weight(4, 1),
        weight(*a) @ fed(*b) * weight(4),
    ]


@near_misses(dtype="float16")
def transposed_batch(pick: FormPicker) -> Term:
    """A product with transposed batch axes, whose other operand has another rank.

    A fused product may transpose those axes itself. Where float16 has no kernel, Casts come
    between, and the fusion must pass those too.
    """
    transposed = fed(2, 3, 4).then("Transpose", perm=[1, 0, 2])
    rolled = fed(2, 3, 4, 5).then("Transpose", perm=[1, 2, 3, 0])
    return pick(transposed @ weight(4, 3), fed(1, 1, 3, 2) @ transposed, fed(3, 5) @ rolled)


@near_misses()
def activation_with_axes(pick: FormPicker) -> Term:
    """PRelu or Clip written out, with constants that broadcast from the last axis.

    A fused kernel may apply them by channel instead.
    """
    x, shape = fed(3, 3, 3), pick((3,), (1, 1, 1, 1))
    slope, rectified = weight(*shape), x.then("Relu")
    low, high = weight(*shape, constrain=lambda w: -positive(w)), weight(*shape, constrain=positive)
    return pick(
        rectified - x.then("Neg").then("Relu") * slope,
        rectified + x.then("Min", 0) * slope,
        x.then("Max", low).then("Min", high),
    )


@near_misses(opset=19)
def padding_that_shows(pick: FormPicker) -> Term:
    """Pad before a pool, on negative data, so that zeros differ from the pool's own padding."""
    x = fed(1, 2, 4, 4, constrain=lambda x: -positive(x))
    padded = x.then("Pad", pads=[0, 0, 1, 1] * 2)
    return pick(
        padded.then("MaxPool", kernel_shape=[2, 2]),
        padded.then("Cast", to="float16").then("MaxPool", kernel_shape=[2, 2], pads=[0] * 4),
        x.then("Pad", pads=[0, 0, 2, 0] * 2).then("AveragePool", kernel_shape=[2, 2]),
        padded.then("AveragePool", kernel_shape=[2, 2], dilations=[2, 2]),
    )


@near_misses()
def empty_neighbours(pick: FormPicker) -> Term:
    """Nodes with empty operands.

    A rewrite rule may take an empty constant for all zeros, and a size of 0 for one to copy.
    """
    empty = fed(0, 6, 2).then("Reshape", shape=[3, -1, 4])
    return pick(
        (fed(3, 1).then("Neg") + weight(0)).then("Abs"),
        fed(2, 0, 4) @ weight(4, 3) + weight(3),
        empty.then("Reshape", shape=[2, 0, 0], allowzero=1),
        fed(2, 0).then("Concat", fed(2, 3), axis=1).then("ReduceMax", axes=[1]),
    )


@near_misses()
def other_windows(pick: FormPicker) -> Term:
    """Unusual convolutions and a pool, before BatchNormalization and Clip.

    Each has a kernel of its own, which must apply what was fused into it.
    """
    y = pick(
        fed(1, 4, 4).then("Conv", weight(4, 4, 3), pads=[1, 1]),
        fed(1, 4, 4, 4).then("Conv", weight(4, 4, 1, 1), weight(4)),
        fed(1, 4, 4, 4).then("Conv", weight(4, 4, 4, 4)),
        fed(1, 4, 2, 2, 2).then("Conv", weight(4, 4, 1, 1, 1), weight(4)),
        fed(1, 4, 2, 2).then("ConvTranspose", weight(4, 2, 2, 2), group=2, strides=[2, 2]),
        fed(3, 4, 4).then("GlobalMaxPool"),
    )
    return normalized(y, 4, None).then("Clip", -1, 2)


@near_misses()
def late_stride(pick: FormPicker) -> Term:
    """A strided pointwise convolution, whose stride an optimizer may move to an earlier node."""
    y = fed(1, 3, 4, 4).then("Conv", weight(3, 3, 3, 3), pads=[1] * 4)
    y, pads = pick((y.then("Relu"), [1] * 4), (y + weight(4, 4), None))
    return y.then("Conv", weight(3, 3, 1, 1), strides=[2, 2], pads=pads)


@near_misses()
def unknown_sizes(pick: FormPicker) -> Term:
    """Symbolic sizes that look alike to an optimizer, but broadcast in one of the runs."""
    image, other = varying((1, 4, 1, 1), (1, 4, 2, 2)), varying((1, 4, 3, 3), (1, 4, 2, 2))
    rows, more = varying((1, 1, 4), (1, 2, 4)), varying((1, 3, 4), (1, 2, 4))
    columns = varying((4, 3), (1, 3))
    return pick(
        (image.then("Conv", weight(4, 4, 1, 1), weight(4)) + other).then("Relu"),
        other.then("Conv", varying((2, 4, 1, 1), (3, 4, 2, 2))),
        (rows + more).then("LayerNormalization", weight(4), weight(4)),
        varying((1, 3), (2, 3)) @ weight(3, 4) + varying((5, 4), (2, 4)),
        fed(2, 3).then("Gemm", columns, transB=1, alpha=2.0) * weight(4),
        rows.then("Flatten", axis=-3).then("Transpose").then("Tile", repeats=[2, 1]),
    )
