"""Patterns of data movement that cancels or merges, or only seems to.

Each pattern returns a subgraph for the edge suite's `fusions` cases, and its name is in their ids.
`fed(*shape)` is an input, `weight(*shape)` an initializer, and `x.then(op)` a node. `pick` returns
one of its arguments, and so gives the pattern several forms. `patterns/__init__.py` says more.
"""

import numpy as np

from epcheck.suites.edge.patterns.expression import (
    CASE_TYPE,
    FormPicker,
    Term,
    fed,
    pattern,
    weight,
)

_TYPES = "float32 float16 int64"
_END = 2**63 - 1


@pattern(_TYPES)
def transposes(pick: FormPicker) -> Term:
    """Two Transposes that may cancel, perhaps with an elementwise node between them."""
    x = fed(*pick((2, 3, 4), (3, 1, 3))).then("Transpose", perm=[1, 2, 0])
    x = pick(x, x.then("Neg"), x + weight(1, 1))
    return x.then("Transpose", perm=pick([2, 0, 1], [1, 2, 0], None))


@pattern(_TYPES, (18, 14))
def reshapes(pick: FormPicker) -> Term:
    """Two reshapes, of which the second may copy sizes from the first one's result."""
    x = fed(2, 3, 4)
    x = pick(x.then("Reshape", shape=[4, 6]), x.then("Flatten"), x.then("Unsqueeze", axes=[0]))
    x = pick(x, x.then("Transpose"))
    return x.then("Reshape", shape=pick([2, 3, 4], [0, -1], [0, 0, -1]))


@pattern("float32", (18, 14))
def empty_reshapes(pick: FormPicker) -> Term:
    """Two Reshapes of an empty tensor, where `allowzero` decides what a 0 means."""
    x = fed(2, 0, 4).then("Reshape", shape=[0, 4, 2], allowzero=1)
    allow_zero, shape = pick((1, [8, 0]), (0, [0, 8]), (1, [0, 0]))
    return x.then("Reshape", shape=shape, allowzero=allow_zero)


@pattern(_TYPES)
def computed_shape(pick: FormPicker) -> Term:
    """A Reshape to a shape that the graph computes from a tensor's own."""
    x = fed(2, 3, 4)
    source = pick(x, x.then("Transpose"), x.then("Cast", to="int32"))
    size = source.then("Shape").then("Gather", np.array(pick(0, 1, -1))).then("Unsqueeze", axes=[0])
    return x.then("Reshape", size.then("Concat", np.array([-1]), axis=0))


@pattern(_TYPES)
def whole_slice(pick: FormPicker) -> Term:
    """A Slice that keeps a whole axis, or nearly, and perhaps a second Slice."""
    start, end, step = pick((0, _END, 1), (0, _END, 2), (-1, -_END, -1), (0, -1, 1), (1, _END, 1))
    x = fed(4, 5).then("Neg").then("Slice", starts=[start], ends=[end], axes=[1], steps=[step])
    return pick(x, x.then("Slice", starts=[1], ends=[3], axes=[-1])).then("Abs")


@pattern(_TYPES)
def pieces(pick: FormPicker) -> list[Term]:
    """Slices or Gathers that together are a Split, or nearly."""
    x, axis = fed(3, 3, 3).then("Neg"), pick(1, -1)
    indices = pick([0, 1, 2], [2, 0, 1], [0, 1, 1], [0, -2, -1])
    gathered = [x.then("Gather", np.array(index), axis=axis) for index in indices]
    kept = [x.then("Gather", np.array([index]), axis=axis) for index in indices]
    sliced = [x.then("Slice", starts=[i], ends=[i + 1 or _END], axes=[axis]) for i in indices]
    return pick(gathered, kept, sliced, [sliced[0].then("Concat", *sliced[1:], axis=axis)])


@pattern(_TYPES)
def gathered_range(pick: FormPicker) -> Term:
    """A Gather of a Range, which is a Slice unless the indices change sign."""
    bounds = pick((0, 4, 1), (1, 5, 2), (-3, 0, 1), (-2, 2, 1), (3, -1, -1))
    start = pick(Term("literal", value=np.array(bounds[0])), _fed_scalar(bounds[0]))
    return fed(5, 3).then("Gather", start.then("Range", *map(np.array, bounds[1:])))


def _fed_scalar(value: int) -> Term:
    """An int64 input that always has that value, which the optimizer can't know."""
    return fed(constrain=lambda x: x * 0 + value, dtype="int64")


@pattern(_TYPES)
def needless_moves(pick: FormPicker) -> Term:
    """Nodes that change nothing, and lookalikes that do change the shape or the values."""
    x = fed(3, 1).then("Neg")
    return pick(
        x.then("Expand", shape=[3, 1]),
        x.then("Expand", shape=[1, 1, 1]),
        x.then("Expand", shape=[1, 3]),
        x.then("Expand", shape=[0]),
        x.then("Tile", repeats=[1, 1]),
        x.then("Pad", pads=[1, 0, -1, 0]),
        x.then("Squeeze", axes=[1]).then("Unsqueeze", axes=[0]),
        x.then("ReduceSum", axes=[1], keepdims=0),
        x.then("Concat", weight(0, 1), axis=0),
    ) + fed(1)


@pattern("float32 int32")
def reductions(pick: FormPicker) -> Term:
    """Two reductions in a row, which merge only if the operators and axes agree."""
    x = fed(3, 3, 3, 3)
    first, second = pick(("ReduceSum",) * 2, ("ReduceMax",) * 2, ("ReduceMax", "ReduceMin"))
    keep = pick(1, 0)
    return x.then(first, axes=pick([1], [2, 3]), keepdims=keep).then(
        second, axes=[1], keepdims=keep
    )


@pattern("float32")
def pixel_shuffle(pick: FormPicker) -> Term:
    """Reshape, Transpose and Reshape, which are a DepthToSpace for some permutations."""
    x = fed(1, 8, 2, 2).then("Reshape", shape=[1, 2, 2, 2, 2, 2])
    perm = pick([0, 3, 4, 1, 5, 2], [0, 1, 4, 2, 5, 3], [0, 1, 4, 3, 5, 2], [0, 2, 1, 3, 4, 5])
    return x.then("Transpose", perm=perm).then("Reshape", shape=pick([1, 2, 4, 4], [1, 8, 2, 2]))


@pattern(_TYPES)
def shared_outputs(pick: FormPicker) -> list[Term]:
    """An output that may share another tensor's buffer, which a later node must not overwrite."""
    y = fed(3, 4).then("Neg")
    same = pick(y.then("Identity"), y.then("Reshape", shape=[-1]), y.then("Cast", to=CASE_TYPE))
    return pick([same, y.then("Abs")], [y, same], [same, same.then("Identity"), y + y])
