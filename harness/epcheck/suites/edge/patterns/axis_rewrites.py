"""Two steps that an optimizer swaps or merges, after which it must count the axes anew."""

from collections.abc import Callable

import numpy as np

from epcheck.suites.builder.values import positive
from epcheck.suites.edge.patterns.expression import Choices, Term, assortment, fed, varying, weight
from epcheck.suites.edge.patterns.layers import normalized, quantized

Step = Callable[[Term], Term]


@assortment()
def move_then_reduce(pick: Choices) -> list[Term]:
    """Each reduction has a move of its own, since a shared one is left alone."""
    moves: list[Step] = [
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


@assortment()
def reduce_then_move(pick: Choices) -> list[Term]:
    moves: list[Step] = [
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


@assortment()
def move_then_move(pick: Choices) -> list[Term]:
    moves: list[Step] = [
        lambda x: x.then("Unsqueeze", axes=[-2]),
        lambda x: x.then("Squeeze", axes=[-3]),
        lambda x: x.then("Gather", np.array(-1), axis=1),
        lambda x: x.then("Gather", np.array([[0]]), axis=-1),
        lambda x: x.then("Slice", starts=[-1], ends=[-9], axes=[-1], steps=[-2]),
        lambda x: x.then("Concat", x, axis=1),
        lambda x: x.then("Transpose"),
    ]
    first = pick(*moves)
    seconds = (step for step in moves if step is not moves[1])
    return [second(first(fed(3, 1, 3, 3))) for second in seconds]


@assortment()
def scaled_vector_product(pick: Choices) -> list[Term]:
    """A factor that is folded into a weight must meet the right axis of it."""
    a, b = pick(((4, 4), (4,)), ((4, 4), (4, 4)), ((4,), (4, 4)), ((4, 4, 4), (4, 4, 1)))
    return [
        fed(*a) @ weight(*b) * weight(4),
        fed(*a) @ weight(*b) * weight(4, 1),
        weight(*a) @ fed(*b) * weight(4),
    ]


@assortment(dtype="float16")
def transposed_batch(pick: Choices) -> Term:
    """A fused product may transpose the batch axes itself, but the other operand has fewer.

    Where float16 has no kernel, Casts come between, and the fusion must pass those too."""
    turned = fed(2, 3, 4).then("Transpose", perm=[1, 0, 2])
    rolled = fed(2, 3, 4, 5).then("Transpose", perm=[1, 2, 3, 0])
    return pick(turned @ weight(4, 3), fed(1, 1, 3, 2) @ turned, fed(3, 5) @ rolled)


@assortment()
def activation_with_axes(pick: Choices) -> Term:
    """Its constants broadcast from the last axis; a fused kernel may take them for channels."""
    x, shape = fed(3, 3, 3), pick((3,), (1, 1, 1, 1))
    slope, rectified = weight(*shape), x.then("Relu")
    low, high = weight(*shape, within=lambda w: -positive(w)), weight(*shape, within=positive)
    return pick(
        rectified - x.then("Neg").then("Relu") * slope,
        rectified + x.then("Min", 0) * slope,
        x.then("Max", low).then("Min", high),
    )


@assortment(opset=19)
def padding_that_shows(pick: Choices) -> Term:
    """The data is below zero, so that padding with zeros differs from a pool's own."""
    x = fed(1, 2, 4, 4, within=lambda x: -positive(x))
    padded = x.then("Pad", pads=[0, 0, 1, 1] * 2)
    return pick(
        padded.then("MaxPool", kernel_shape=[2, 2]),
        padded.then("Cast", to="float16").then("MaxPool", kernel_shape=[2, 2], pads=[0] * 4),
        x.then("Pad", pads=[0, 0, 2, 0] * 2).then("AveragePool", kernel_shape=[2, 2]),
        padded.then("AveragePool", kernel_shape=[2, 2], dilations=[2, 2]),
    )


@assortment()
def empty_neighbours(pick: Choices) -> Term:
    """To a rule, a constant without elements is all zeros, and a size of 0 is one to copy."""
    nothing = fed(0, 6, 2).then("Reshape", shape=[3, -1, 4])
    return pick(
        (fed(3, 1).then("Neg") + weight(0)).then("Abs"),
        fed(2, 0, 4) @ weight(4, 3) + weight(3),
        nothing.then("Reshape", shape=[2, 0, 0], allowzero=1),
        fed(2, 0).then("Concat", fed(2, 3), axis=1).then("ReduceMax", axes=[1]),
    )


@assortment()
def other_windows(pick: Choices) -> Term:
    """Each has a kernel of its own, which must apply what was fused into it."""
    y = pick(
        fed(1, 4, 4).then("Conv", weight(4, 4, 3), pads=[1, 1]),
        fed(1, 4, 4, 4).then("Conv", weight(4, 4, 1, 1), weight(4)),
        fed(1, 4, 4, 4).then("Conv", weight(4, 4, 4, 4)),
        fed(1, 4, 2, 2, 2).then("Conv", weight(4, 4, 1, 1, 1), weight(4)),
        fed(1, 4, 2, 2).then("ConvTranspose", weight(4, 2, 2, 2), group=2, strides=[2, 2]),
        fed(3, 4, 4).then("GlobalMaxPool"),
    )
    return normalized(y, 4, None).then("Clip", -1, 2)


@assortment()
def late_stride(pick: Choices) -> Term:
    """A pointwise convolution's stride can be taken earlier, to save work."""
    y = fed(1, 3, 4, 4).then("Conv", weight(3, 3, 3, 3), pads=[1] * 4)
    y, pads = pick((y.then("Relu"), [1] * 4), (y + weight(4, 4), None))
    return y.then("Conv", weight(3, 3, 1, 1), strides=[2, 2], pads=pads)


@assortment()
def unknown_sizes(pick: Choices) -> Term:
    """Sizes that look alike, as symbols, but broadcast in one of the runs."""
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
