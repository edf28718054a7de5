"""Corners that many operators have alike."""

from epcheck.suites.builder.choices import NodeChoices, ShapeKind
from epcheck.suites.builder.recipes import Call
from epcheck.suites.builder.values import RandomOperand, Shape
from epcheck.suites.edge.corners.registry import corner, vary

_APPROXIMATED = """Round Sqrt Reciprocal Exp Log Erf Atan Sinh Cosh Tanh Asinh Acosh Atanh Sigmoid
    Softplus Softsign Elu Mish Gelu"""
_SEEKING_AN_EXTREME = "ArgMax ArgMin TopK MaxPool ReduceMax ReduceMin Softmax LogSoftmax"
_INDEXING_BY_AXIS = "Add Where Transpose Slice Pad Tile Expand Gather ReduceSum GlobalAveragePool"
_ENDS = ("brinks", "tiny", "vast", "lowest")
_EVERY_BROADCAST = 12

# No sums, which may honestly overflow on the way.
vary("ends", _APPROXIMATED, kinds=_ENDS, count=2)
vary("ends", _SEEKING_AN_EXTREME, kinds=_ENDS, offered={"dilated": (False,), "sorted": (None,)})
vary("wide", "Cast", opset=21, kinds=("ties", "whole"), offered={"to": ("int64",)})
vary("rank7", _INDEXING_BY_AXIS, offered={"rank": (7,), "size": (2, 3, 1, 2), "listed": (False,)})
vary("many", "Concat Split Max", offered={"count": (17, 40)}, count=2)
vary("nothing", "ReduceMax ReduceMin", opset=20, dtype="bool", form=ShapeKind("empty", 1), count=2)


def _narrowings(full: Shape) -> list[Shape]:
    n, c, h, w = full
    return [(n, c, h, 1), (w,), (c, 1, 1), (n, 1, h, w), (1, c, 1, w), (h, 1)]


@corner("square", "Add Less And Where", count=_EVERY_BROADCAST, offered={"size": (4,)})
@corner("square", "PRelu Expand", count=_EVERY_BROADCAST // 2, offered={"size": (4,)})
@corner("square", "Or", count=_EVERY_BROADCAST, offered={"size": (3,)})
@corner("square", "Expand", dtype="bool", count=_EVERY_BROADCAST // 2, offered={"size": (4,)})
def every_broadcast(d: NodeChoices) -> Call:
    """All sizes are equal, so that an operand spread along the wrong axis still fits."""
    full = (d.size("size"),) * 4
    side, at = divmod(d.index, _EVERY_BROADCAST // 2)
    narrow = _narrowings(full)[at]
    if d.op == "Expand":
        return Call(RandomOperand(narrow), shape=list(full))
    shapes = [narrow, full] if side else [full, narrow]
    shapes += [d.narrowed(full, "third")] * (d.op == "Where")
    return Call(*map(RandomOperand, shapes))
