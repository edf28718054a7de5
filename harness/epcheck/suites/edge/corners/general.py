"""Corners that many operators share: extreme values, high ranks and every broadcast.

A corner is an edge suite case for a rarely used part of an operator's spec. Its arguments are the
label in the case's id, and the operators. `overrides` replaces the options of a recipe's named
choices. A function under `@corner` replaces the recipe: it returns one node's arguments, and draws
its seeded choices from `d`.
"""

from epcheck.suites.builder.choices import NodeChoices, ShapeKind
from epcheck.suites.builder.recipes import Call
from epcheck.suites.builder.values import RandomOperand, Shape
from epcheck.suites.edge.corners.registry import add_corner, corner

_APPROXIMATED = """Round Sqrt Reciprocal Exp Log Erf Atan Sinh Cosh Tanh Asinh Acosh Atanh Sigmoid
    Softplus Softsign Elu Mish Gelu"""
_SEEKING_AN_EXTREME = "ArgMax ArgMin TopK MaxPool ReduceMax ReduceMin Softmax LogSoftmax"
_INDEXING_BY_AXIS = "Add Where Transpose Slice Pad Tile Expand Gather ReduceSum GlobalAveragePool"
_VALUES_AT_LIMITS = ("brinks", "tiny", "vast", "lowest")
_BROADCASTS = 6
"""The number of shapes that `_broadcastable_shapes` returns."""

# Values at the limits of the type. Sums are left out, since a correct one may overflow on the way.
add_corner("ends", _APPROXIMATED, value_kinds=_VALUES_AT_LIMITS, node_count=2)
add_corner(
    "ends",
    _SEEKING_AN_EXTREME,
    value_kinds=_VALUES_AT_LIMITS,
    overrides={"dilated": (False,), "sorted": (None,)},
)
# Floats beyond the range of int32, cast to int64.
add_corner("wide", "Cast", opset=21, value_kinds=("ties", "whole"), overrides={"to": ("int64",)})
add_corner(
    "rank7", _INDEXING_BY_AXIS, overrides={"rank": (7,), "size": (2, 3, 1, 2), "listed": (False,)}
)
# Many inputs or outputs.
add_corner("many", "Concat Split Max", overrides={"count": (17, 40)}, node_count=2)
# An empty tensor of bools.
add_corner(
    "nothing",
    "ReduceMax ReduceMin",
    opset=20,
    dtype="bool",
    shape_kind=ShapeKind("empty", 1),
    node_count=2,
)


def _broadcastable_shapes(full: Shape) -> list[Shape]:
    """Shapes that broadcast to an NCHW shape, each along other axes."""
    n, c, h, w = full
    return [(n, c, h, 1), (w,), (c, 1, 1), (n, 1, h, w), (1, c, 1, w), (h, 1)]


@corner(
    "square", "Add Sub Mul Div Less And Where", node_count=2 * _BROADCASTS, overrides={"size": (4,)}
)
@corner("square", "PRelu Expand", node_count=_BROADCASTS, overrides={"size": (4,)})
@corner("square", "Or", node_count=2 * _BROADCASTS, overrides={"size": (3,)})
@corner("square", "Expand", dtype="bool", node_count=_BROADCASTS, overrides={"size": (4,)})
def every_broadcast(d: NodeChoices) -> Call:
    """One node for each broadcast, first of the second operand and then of the first.

    All sizes are equal, so that an operand that is spread along the wrong axis still fits.
    """
    full = (d.size("size"),) * 4
    side, index = divmod(d.index, _BROADCASTS)
    narrow = _broadcastable_shapes(full)[index]
    if d.op == "Expand":
        return Call(RandomOperand(narrow), shape=list(full))
    shapes = [narrow, full] if side else [full, narrow]
    if d.op == "Where":
        shapes.append(d.broadcastable(full, "third"))
    return Call(*map(RandomOperand, shapes))
