"""Chains that a rule matches by their operators, but that are wired otherwise."""

from dataclasses import replace

from epcheck.suites.edge.patterns.expression import Choices, Term, apply, assortment, fed, weight
from epcheck.suites.edge.patterns.layers import normalized


@assortment()
def tapped_chain(pick: Choices) -> list[Term]:
    """The last link of a long chain is an output too."""
    last = pick(
        fed(4, 4).then("Transpose").then("Gemm", weight(4, 4)).then("Transpose"),
        normalized((fed(4, 3) @ weight(3, 4)).then("Reshape", shape=[-1, 4]), 4, None),
        fed(4, 4, dtype="float16").then("Transpose").then("Cast", to="own") @ weight(4, 4),
        fed(1, 2, 4, 4, dtype="float16")
        .then("Pad", pads=[0, 0, 1, 1] * 2)
        .then("Cast", to="own")
        .then("Conv", weight(2, 2, 3, 3)),
    )
    return [last, *filter(None, last.operands[:1])]


@assortment()
def other_operand(pick: Choices) -> Term:
    """The producer feeds another input than the one that the rule has in mind."""
    sizes = fed(1, 2, within=lambda x: x * 0 + [4, 3], dtype="int64")
    x, y = fed(2, 6), fed(4, 4)
    return pick(
        replace(x.then("Reshape", sizes.then("Reshape", shape=[2])), stated=(4, 3)),
        x.then("Reshape", sizes.then("Squeeze", axes=[0])).then("Reshape", shape=[2, 6]),
        y.then("Gemm", weight(4, 4), fed(4, 4).then("Transpose")),
        fed(1, 2, 6, 6).then("Conv", fed(2, 2, 1, 1).then("Pad", pads=[0, 0, 1, 1] * 2)),
        y.then("Clip", fed().then("Relu"), 9),
        y.then("LayerNormalization", fed(4) + fed(4)),
    )


@assortment()
def both_operands(pick: Choices) -> Term:
    turned, product = fed(4, 4).then("Transpose"), fed(4, 4) @ weight(4, 4)
    convolved, scaled = fed(1, 8, 2, 2).then("Conv", weight(8, 8, 1, 1)), fed(4, 4) * 3
    return pick(
        turned @ turned,
        turned.then("Gemm", turned, turned),
        scaled @ scaled,
        product + product,
        (convolved + convolved).then("Relu"),
    )


@assortment(opset=17)
def further_outputs(pick: Choices) -> list[Term]:
    """The node that is fused or dropped has more results than one."""
    total = (fed(2, 3, 4) + fed(2, 3, 4)).then("LayerNormalization", weight(4), weight(4))
    kept, mask = fed(3, 4).then("Neg").then("Dropout").parts(2)
    whole = fed(6, 6)
    left, right = whole.then("Split", axis=1).parts(2)
    return pick(
        total.parts(3),
        [apply("Where", mask, kept, 1)],
        [right.then("Concat", left, axis=1).then("Neg")],
        [left.then("Concat", right, axis=0).then("Neg")],
        [left.then("Concat", whole.then("Split", axis=1).parts(3)[1], axis=1)],
    )


@assortment()
def idle_parts(pick: Choices) -> Term:
    """What no result needs, from the start or after a rewrite."""
    spare, x, y = fed(3, 4), fed(3, 4), fed(3, 4)
    result = x - y
    result.after = pick([spare], [spare.then("Neg")], [])
    sized = result.then("Reshape", spare.then("Transpose").then("Shape"))
    return result if result.after else sized
