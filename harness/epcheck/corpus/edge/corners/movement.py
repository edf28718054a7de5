"""Corners of the operators that rearrange a tensor, or make one."""

import numpy as np

from epcheck.corpus.edge.corners.book import corner, vary
from epcheck.corpus.edge.draw import Draw
from epcheck.corpus.edge.recipes import Call
from epcheck.corpus.edge.values import Data

_PAST_32_BITS = (2**32 + 1, 2**31, 2**63 - 1)
_BOTH = ("usual", "inputs")

vary("far", "Trilu", offered={"k": (2**32, -(2**32), 2**31)}, supplies=_BOTH)
vary(
    "types",
    "Cast",
    dtype="int32",
    offered={"to": ("int8", "int16", "uint16", "bool")},
    kinds=("full",),
    count=4,
)
vary(
    "far",
    "Shape",
    offered={"start": (2**32, -(2**32), 3), "end": (2**32 + 1, -(2**32), 1, 0)},
    count=4,
)


@corner("far", "Slice", count=4, supplies=_BOTH, offered={"Tind": ("int64",)})
def far_bounds(d: Draw) -> Call:
    """Bounds that 32 bits don't hold."""
    shape, far, step = d.shape(1), d.pick("far", _PAST_32_BITS), d.pick("step", (1, -1, 2, -2))
    start, end = (
        (d.pick("start", (-far, 1)), far) if step > 0 else (d.pick("start", (far, 1)), -far)
    )
    return Call(Data(shape), starts=[start], ends=[end], axes=[d.axis(shape)], steps=[step])


@corner("leap", "Slice", count=4, supplies=_BOTH, offered={"Tind": ("int64",)})
def far_steps(d: Draw) -> Call:
    shape, sign = d.shape(1), d.pick("sign", (1, -1))
    step = sign * d.pick("far", (100, *_PAST_32_BITS))
    return Call(Data(shape), starts=[1], ends=[sign * 100], axes=[d.axis(shape)], steps=[step])


@corner("against", "Slice", count=4, supplies=_BOTH)
def clamped(d: Draw) -> Call:
    """Going backwards from before the start, or to past the end."""
    shape, far = d.shape(1), int(np.iinfo(d.pick("Tind", ("int32", "int64"))).max)
    start, end = d.pick("bounds", ((-1, far), (-100, -far), (100, 100), (-100, -100)))
    return Call(Data(shape), starts=[start], ends=[end], axes=[d.axis(shape)], steps=[-1])


@corner("wrapped", "Pad", opset=19)
def wide_pads(d: Draw) -> Call:
    """Wider than the axis, which onnx.reference refuses only for `reflect`."""
    shape = tuple(d.each("extent", d.rank(1, 3), (2, 3)))
    return Call(
        Data(shape),
        pads=d.each("pads", 2 * len(shape), (0, 3, 4, 7)),
        mode=d.pick("mode", ("wrap", "edge")),
    )


@corner("cropped", "Pad", count=4)
def cropped(d: Draw) -> Call:
    """One end is cropped, so far from the other that it is the same whichever is first."""
    shape = tuple(d.each("extent", d.rank(1, 4), (5, 6, 8)))
    ends = d.each("pads", len(shape), ((-1, 2), (2, -2), (-1, -1), (0, 0)))
    pads = [each[end] for end in (0, 1) for each in ends]
    return Call(Data(shape), pads=pads, mode=d.pick("mode", ("reflect", "edge")))


@corner("hollow", "Concat", count=4)
def hollow(d: Draw) -> Call:
    """Some of the parts are empty."""
    rows, axis = d.size("rows"), d.pick("axis", (0, 1))
    parts = d.each("parts", 4, (0, 0, 2, 3))
    return Call(*(Data((size, rows)[:: 1 - 2 * axis]) for size in (*parts, 1)), axis=axis)
