"""Corners of the operators that rearrange a tensor, or make one."""

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes import Call
from epcheck.suites.builder.values import RandomOperand
from epcheck.suites.edge.corners.registry import corner, vary

_PAST_32_BITS = (2**32 + 1, 2**31, 2**63 - 1)
_BOTH = ("usual", "inputs")

vary("everywhere", "Tile", offered={"rank": (4,), "repeats": (2, 3)}, supplies=_BOTH, count=2)
vary(
    "fed",
    "Expand",
    offered={"both ways": (True,), "target": ("scalar", "last")},
    supplies=("inputs",),
    count=2,
)
vary("far", "Range", dtype="int64", offered={"span": ((5, 2**32, 2**30), (2**40, 0, -(2**38)))})
vary("far", "Trilu", offered={"k": (2**32, -(2**32), 2**31)}, supplies=_BOTH)
vary(
    "types",
    "Cast",
    dtype="int32",
    offered={"to": ("int8", "int16", "uint16", "bool")},
    kinds=("full",),
)
vary(
    "far",
    "Shape",
    offered={"start": (2**32, -(2**32), 3), "end": (2**32 + 1, -(2**32), 1, 0)},
)


@corner("far", "Slice", supplies=_BOTH, offered={"Tind": ("int64",)})
def far_bounds(d: NodeChoices) -> Call:
    """Bounds that 32 bits don't hold."""
    shape, far, step = d.shape(1), d.pick("far", _PAST_32_BITS), d.pick("step", (1, -1, 2, -2))
    start, end = (
        (d.pick("start", (-far, 1)), far) if step > 0 else (d.pick("start", (far, 1)), -far)
    )
    return Call(
        RandomOperand(shape), starts=[start], ends=[end], axes=[d.axis(shape)], steps=[step]
    )


@corner("leap", "Slice", supplies=_BOTH, offered={"Tind": ("int64",)})
def far_steps(d: NodeChoices) -> Call:
    shape, sign = d.shape(1), d.pick("sign", (1, -1))
    step = sign * d.pick("far", (100, *_PAST_32_BITS))
    return Call(
        RandomOperand(shape), starts=[1], ends=[sign * 100], axes=[d.axis(shape)], steps=[step]
    )


@corner("against", "Slice", supplies=_BOTH)
def clamped(d: NodeChoices) -> Call:
    """Going backwards from before the start, or to past the end."""
    shape, far = d.shape(1), int(np.iinfo(d.pick("Tind", ("int32", "int64"))).max)
    start, end = d.pick("bounds", ((-1, far), (-100, -far), (100, 100), (-100, -100)))
    return Call(RandomOperand(shape), starts=[start], ends=[end], axes=[d.axis(shape)], steps=[-1])


@corner("wrapped", "Pad", opset=19)
@corner("wrapped", "Pad", opset=21, count=2, offered={"mode": ("wrap",)})
def wide_pads(d: NodeChoices) -> Call:
    """Wider than the axis, which onnx.reference refuses only for `reflect`."""
    shape = tuple(d.each("extent", d.rank(1, 3), (2, 3)))
    return Call(
        RandomOperand(shape),
        pads=d.each("pads", 2 * len(shape), (0, 3, 4, 7)),
        mode=d.pick("mode", ("wrap", "edge")),
    )


@corner("cropped", "Pad")
def cropped(d: NodeChoices) -> Call:
    """One end is cropped, so far from the other that it is the same whichever is first."""
    shape = tuple(d.each("extent", d.rank(1, 4), (5, 6, 8)))
    ends = d.each("pads", len(shape), ((-1, 2), (2, -2), (-1, -1), (0, 0)))
    pads = [each[end] for end in (0, 1) for each in ends]
    return Call(RandomOperand(shape), pads=pads, mode=d.pick("mode", ("reflect", "edge")))


@corner("permuted", "Pad")
def permuted(d: NodeChoices) -> Call:
    """Every axis is listed, in another order."""
    shape = d.shape(2, 4)
    axes = np.roll(np.arange(len(shape)), 1)
    return Call(
        RandomOperand(shape), pads=list(range(2 * len(shape))), axes=axes.tolist(), constant_value=1
    )


@corner("hollow", "Concat")
def hollow(d: NodeChoices) -> Call:
    """Some of the parts are empty."""
    rows, axis = d.size("rows"), d.pick("axis", (0, 1))
    parts = d.each("parts", 4, (0, 0, 2, 3))
    return Call(*(RandomOperand((size, rows)[:: 1 - 2 * axis]) for size in (*parts, 1)), axis=axis)
