"""Corners of the Fourier transforms DFT and STFT, which have no other cases.

A corner is an edge suite case for a rarely used part of an operator's spec. Its arguments are the
label in the case's id, and the operators. `overrides` replaces the options of a recipe's named
choices. A function under `@corner` replaces the recipe: it returns one node's arguments, and draws
its seeded choices from `d`.
"""

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes import Call
from epcheck.suites.builder.values import RandomOperand
from epcheck.suites.edge.corners.registry import corner


@corner("lengths", "DFT", node_count=6)
@corner("lengths", "DFT", node_count=6, opset=20)
def dft(d: NodeChoices) -> Call:
    """Real or complex signals, perhaps cut or padded. Only a real forward DFT is one-sided."""
    parts, inverse = d.pick("parts", (1, 2)), d.pick("inverse", (None, 1))
    return Call(
        RandomOperand((2, *d.picks("extent", 2, (8, 7, 6, 1)), parts)),
        dft_length=d.pick("dft_length", (None, 4, 9)),
        axis=d.pick("axis", (1, 2, -2)),
        inverse=inverse,
        onesided=None if parts == 2 or inverse else d.pick("onesided", (None, 1)),
    )


@corner("frames", "STFT")
def stft(d: NodeChoices) -> Call:
    """Real or complex signals in frames, which overlap or leave gaps, with or without a window."""
    parts, length = d.pick("parts", (1, 2)), d.pick("length", (8, 6, 5))
    return Call(
        RandomOperand((2, 23, parts)),
        frame_step=d.pick("step", (1, 3, 9)),
        window=RandomOperand((length,), ordinary=True) if d.flip("windowed") else None,
        frame_length=length,
        onesided=0 if parts == 2 else d.pick("onesided", (0, 1)),
    )
