"""Corners of the operators that rearrange a tensor or create one.

A corner is an edge suite case for a rarely used part of an operator's spec. Its arguments are the
label in the case's id, and the operators. `overrides` replaces the options of a recipe's named
choices. A function under `@corner` replaces the recipe: it returns one node's arguments, and draws
its seeded choices from `d`.
"""

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes import Call
from epcheck.suites.builder.values import RandomOperand
from epcheck.suites.edge.corners.registry import add_corner, corner

_PAST_32_BITS = (2**32 + 1, 2**31, 2**63 - 1)
_CONSTANT_THEN_FED = ("usual", "inputs")

# Every axis is repeated.
add_corner(
    "everywhere",
    "Tile",
    overrides={"rank": (4,), "repeats": (2, 3)},
    constant_modes=_CONSTANT_THEN_FED,
    node_count=2,
)
# A target shape that is fed, and has a lower rank than the data.
add_corner(
    "fed",
    "Expand",
    overrides={"both ways": (True,), "target": ("scalar", "last")},
    constant_modes=("inputs",),
    node_count=2,
)
# The `far` corners have arguments that 32 bits don't hold.
add_corner(
    "far", "Range", dtype="int64", overrides={"span": ((5, 2**32, 2**30), (2**40, 0, -(2**38)))}
)
add_corner(
    "far", "Trilu", overrides={"k": (2**32, -(2**32), 2**31)}, constant_modes=_CONSTANT_THEN_FED
)
# Casts that narrow, from the whole range of int32.
add_corner(
    "types",
    "Cast",
    dtype="int32",
    overrides={"to": ("int8", "int16", "uint16", "bool")},
    value_kinds=("full",),
)
add_corner(
    "far",
    "Shape",
    overrides={"start": (2**32, -(2**32), 3), "end": (2**32 + 1, -(2**32), 1, 0)},
)


@corner("far", "Slice", constant_modes=_CONSTANT_THEN_FED, overrides={"Tind": ("int64",)})
def far_bounds(d: NodeChoices) -> Call:
    """Bounds that 32 bits don't hold."""
    shape, far, step = d.shape(1), d.pick("far", _PAST_32_BITS), d.pick("step", (1, -1, 2, -2))
    end = far if step > 0 else -far
    start = d.pick("start", (-end, 1))
    return Call(
        RandomOperand(shape), starts=[start], ends=[end], axes=[d.axis(shape)], steps=[step]
    )


@corner("leap", "Slice", constant_modes=_CONSTANT_THEN_FED, overrides={"Tind": ("int64",)})
def far_steps(d: NodeChoices) -> Call:
    """A step that is longer than the axis, or than 32 bits hold."""
    shape, sign = d.shape(1), d.pick("sign", (1, -1))
    step = sign * d.pick("far", (100, *_PAST_32_BITS))
    return Call(
        RandomOperand(shape), starts=[1], ends=[sign * 100], axes=[d.axis(shape)], steps=[step]
    )


@corner("against", "Slice", constant_modes=_CONSTANT_THEN_FED)
def clamped(d: NodeChoices) -> Call:
    """A backward slice whose bounds lie outside the axis, and so are clamped."""
    shape, far = d.shape(1), int(np.iinfo(d.pick("Tind", ("int32", "int64"))).max)
    start, end = d.pick("bounds", ((-1, far), (-100, -far), (100, 100), (-100, -100)))
    return Call(RandomOperand(shape), starts=[start], ends=[end], axes=[d.axis(shape)], steps=[-1])


@corner("wrapped", "Pad", opset=19)
@corner("wrapped", "Pad", opset=21, node_count=2, overrides={"mode": ("wrap",)})
def wide_pads(d: NodeChoices) -> Call:
    """Pads that are wider than the axis. `reflect` is left out, since onnx.reference refuses it."""
    shape = tuple(d.picks("extent", d.rank(1, 3), (2, 3)))
    return Call(
        RandomOperand(shape),
        pads=d.picks("pads", 2 * len(shape), (0, 3, 4, 7)),
        mode=d.pick("mode", ("wrap", "edge")),
    )


@corner("cropped", "Pad")
def cropped(d: NodeChoices) -> Call:
    """Negative pads, on axes so long that cropping first and padding first give the same result."""
    shape = tuple(d.picks("extent", d.rank(1, 4), (5, 6, 8)))
    ends = d.picks("pads", len(shape), ((-1, 2), (2, -2), (-1, -1), (0, 0)))
    pads = [before for before, _ in ends] + [after for _, after in ends]
    return Call(RandomOperand(shape), pads=pads, mode=d.pick("mode", ("reflect", "edge")))


@corner("permuted", "Pad")
def permuted(d: NodeChoices) -> Call:
    """An `axes` input that lists every axis, in another order."""
    shape = d.shape(2, 4)
    axes = np.roll(np.arange(len(shape)), 1)
    return Call(
        RandomOperand(shape), pads=list(range(2 * len(shape))), axes=axes.tolist(), constant_value=1
    )


@corner("hollow", "Concat")
def empty_parts(d: NodeChoices) -> Call:
    """Five operands, of which some are empty."""
    rows, axis = d.size("rows"), d.pick("axis", (0, 1))
    parts = d.picks("parts", 4, (0, 0, 2, 3))
    shapes = [(size, rows) if axis == 0 else (rows, size) for size in (*parts, 1)]
    return Call(*map(RandomOperand, shapes), axis=axis)
