"""Fourier transforms and their windows, which have no other cases."""

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes import Call
from epcheck.suites.builder.values import RandomOperand
from epcheck.suites.edge.corners.registry import corner


@corner("lengths", "DFT", count=6)
@corner("lengths", "DFT", count=6, opset=20)
def transform(d: NodeChoices) -> Call:
    parts, inverse = d.pick("parts", (1, 2)), d.pick("inverse", (None, 1))
    return Call(
        RandomOperand((2, *d.each("extent", 2, (8, 7, 6, 1)), parts)),
        dft_length=d.pick("dft_length", (None, 4, 9)),
        axis=d.pick("axis", (1, 2, -2)),
        inverse=inverse,
        onesided=None if parts == 2 or inverse else d.pick("onesided", (None, 1)),
    )


@corner("frames", "STFT")
def frames(d: NodeChoices) -> Call:
    parts, length = d.pick("parts", (1, 2)), d.pick("length", (8, 6, 5))
    return Call(
        RandomOperand((2, 23, parts)),
        frame_step=d.pick("step", (1, 3, 9)),
        window=RandomOperand((length,), tame=True) if d.flip("windowed") else None,
        frame_length=length,
        onesided=0 if parts == 2 else d.pick("onesided", (0, 1)),
    )
