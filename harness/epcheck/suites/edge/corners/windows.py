"""Corners of convolutions and pools."""

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes import Call
from epcheck.suites.builder.values import RandomOperand
from epcheck.suites.edge.corners.registry import corner, usual, vary

_POOLS = "MaxPool AveragePool"
_PLANAR = {"axes": (2, 2, 1)}
_DENSE = {"group": (1,), "inputs": (3, 4, 8), "strided": (False,), "dilated": (False,)}
"""Where providers take a convolution for a matrix product."""
_PADDED = {**_PLANAR, "explicit": (True,), "padded": (True,)}
_POINTWISE = _PADDED | _DENSE | {"kernel_shape": (1,), "pads": (0, 0, 1)}

vary("ranks", "Conv", offered={"axes": (4,), "explicit": (True,), "size": (2, 3)}, count=2)
vary("margin", "Conv", offered={**_PADDED, "pads": (0, 4, 5)})
vary("pointwise", "Conv ConvTranspose", offered=_POINTWISE, count=6)
vary("broad", f"Conv ConvTranspose {_POOLS}", offered={**_PADDED, "kernel_shape": (4, 5, 7, 11)})
vary(
    "covering",
    "Conv",
    offered=_PADDED | _DENSE | {"size0": (1,), "size1": (1,), "pads": (0, 0, 1)},
    count=6,
)
vary(
    "thin",
    "Conv ConvTranspose",
    offered={**_PADDED, "inputs": (1, 5, 7, 6), "outputs": (1, 1, 2), "depthwise": (False,)},
)
vary(
    "grouped",
    "Conv ConvTranspose",
    offered={
        **_PLANAR,
        "group": (2, 3),
        "padded": (False,),
        "dilated": (False,),
        "depthwise": (False,),
        "explicit": (True,),
    },
    count=6,
)
vary("even", "LRN", offered={"size of window": (2, 4), "alpha": (0.5,), "bias": (None,)})
vary(
    "rounded",
    _POOLS,
    opset=22,
    offered={**_PADDED, "ceil_mode": (1,), "strided": (True,), "strides": (2, 3)},
    count=6,
)


@corner("overhang", f"Conv {_POOLS}")
def overhang(d: NodeChoices) -> Call:
    """The window is larger than the input, and fits only with the padding."""
    kernel = d.each("kernel_shape", 2, (3, 5))
    x = RandomOperand((2, 4, *d.each("extent", 2, (1, 2))))
    weights = [RandomOperand((4, 4, *kernel), tame=True)] * (d.op == "Conv")
    pads = [size // 2 for size in kernel] * 2
    return Call(x, *weights, kernel_shape=kernel, pads=pads, ceil_mode=None, storage_order=None)


@corner(
    "sized",
    "ConvTranspose",
    offered={
        **_PLANAR,
        "explicit": (True,),
        "padded": (False,),
        "strided": (True,),
        "output_padding": (False,),
        "kernel_shape": (3, 4),
    },
)
def sized(d: NodeChoices) -> Call:
    """`output_shape` decides the padding."""
    call = usual(d)
    (x, w, _), given = call.operands, call.named
    dilations = given["dilations"] or [1] * len(given["strides"])
    axes = zip(x.shape[2:], w.shape[2:], given["strides"], dilations, strict=True)
    full = [
        (size - 1) * stride + (kernel - 1) * dilation + 1 for size, kernel, stride, dilation in axes
    ]
    given["output_shape"] = [
        size - cut for size, cut in zip(full, d.each("cut", len(full), (0, 1, 2)), strict=True)
    ]
    given["auto_pad"] = d.pick("side", (None, "SAME_UPPER", "SAME_LOWER"))
    return call


@corner("ranks", "LRN", count=2)
def local_response(d: NodeChoices) -> Call:
    return Call(RandomOperand(d.pick("shape", ((2, 6, 5), (2, 5, 2, 3, 2)))), size=3)


@corner("plain", "DeformConv", opset=19)
def deformed(d: NodeChoices) -> Call:
    (group, offset_group), kernel = d.each("groups", 2, (1, 2)), d.each("kernel_shape", 2, (2, 3))
    pad, stride = d.pick("pad", (0, 1)), d.pick("stride", (1, 2))
    places = [(5 + 2 * pad - size) // stride + 1 for size in kernel]
    taps = offset_group * kernel[0] * kernel[1]
    return Call(
        RandomOperand((1, 4, 5, 5)),
        RandomOperand((2, 4 // group, *kernel), tame=True),
        RandomOperand((1, 2 * taps, *places), tame=True),
        RandomOperand((2,), tame=True),
        RandomOperand((1, taps, *places), tame=True),
        group=group,
        offset_group=offset_group,
        pads=[pad] * 4,
        strides=[stride] * 2,
    )
