"""Patterns whose operators match a rewrite rule, but which are wired otherwise than it expects.

Each pattern returns a subgraph for the edge suite's `fusions` cases, and its name is in their ids.
`fed(*shape)` is an input, `weight(*shape)` an initializer, and `x.then(op)` a node. `pick` returns
one of its arguments, and so gives the pattern several forms. `patterns/__init__.py` says more.
"""

from dataclasses import replace

from epcheck.suites.edge.patterns.expression import (
    CASE_TYPE,
    FormPicker,
    Term,
    apply,
    fed,
    near_misses,
    weight,
)
from epcheck.suites.edge.patterns.layers import normalized


@near_misses()
def tapped_chain(pick: FormPicker) -> list[Term]:
    """A long chain whose last inner result is an output too."""
    last = pick(
        fed(4, 4).then("Transpose").then("Gemm", weight(4, 4)).then("Transpose"),
        normalized((fed(4, 3) @ weight(3, 4)).then("Reshape", shape=[-1, 4]), 4, None),
        fed(4, 4, dtype="float16").then("Transpose").then("Cast", to=CASE_TYPE) @ weight(4, 4),
        fed(1, 2, 4, 4, dtype="float16")
        .then("Pad", pads=[0, 0, 1, 1] * 2)
        .then("Cast", to=CASE_TYPE)
        .then("Conv", weight(2, 2, 3, 3)),
    )
    inner = last.operands[0]
    assert inner is not None
    return [last, inner]


@near_misses()
def other_operand(pick: FormPicker) -> Term:
    """A producer that feeds another input of its consumer than the one that the rule expects."""
    sizes = fed(1, 2, constrain=lambda x: x * 0 + [4, 3], dtype="int64")
    x, y = fed(2, 6), fed(4, 4)
    return pick(
        replace(x.then("Reshape", sizes.then("Reshape", shape=[2])), declared_shape=(4, 3)),
        x.then("Reshape", sizes.then("Squeeze", axes=[0])).then("Reshape", shape=[2, 6]),
        y.then("Gemm", weight(4, 4), fed(4, 4).then("Transpose")),
        fed(1, 2, 6, 6).then("Conv", fed(2, 2, 1, 1).then("Pad", pads=[0, 0, 1, 1] * 2)),
        y.then("Clip", fed().then("Relu"), 9),
        y.then("LayerNormalization", fed(4) + fed(4)),
    )


@near_misses()
def both_operands(pick: FormPicker) -> Term:
    """A producer that feeds several inputs of one consumer."""
    transposed, product = fed(4, 4).then("Transpose"), fed(4, 4) @ weight(4, 4)
    convolved, scaled = fed(1, 8, 2, 2).then("Conv", weight(8, 8, 1, 1)), fed(4, 4) * 3
    return pick(
        transposed @ transposed,
        transposed.then("Gemm", transposed, transposed),
        scaled @ scaled,
        product + product,
        (convolved + convolved).then("Relu"),
    )


@near_misses(opset=17)
def further_outputs(pick: FormPicker) -> list[Term]:
    """A node that is fused or dropped, though more than one of its results is used."""
    total = (fed(2, 3, 4) + fed(2, 3, 4)).then("LayerNormalization", weight(4), weight(4))
    kept, mask = fed(3, 4).then("Neg").then("Dropout").parts(2)
    source = fed(6, 6)
    left, right = source.then("Split", axis=1).parts(2)
    return pick(
        total.parts(3),
        [apply("Where", mask, kept, 1)],
        [right.then("Concat", left, axis=1).then("Neg")],
        [left.then("Concat", right, axis=0).then("Neg")],
        [left.then("Concat", source.then("Split", axis=1).parts(3)[1], axis=1)],
    )


@near_misses()
def idle_parts(pick: FormPicker) -> Term:
    """An input or node that no result needs, from the start or after a rewrite."""
    unused, x, y = fed(3, 4), fed(3, 4), fed(3, 4)
    result = x - y
    result.preceded_by = pick([unused], [unused.then("Neg")], [])
    reshaped = result.then("Reshape", unused.then("Transpose").then("Shape"))
    return result if result.preceded_by else reshaped
