"""Corners of convolutions and pools.

A corner is an edge suite case for a rarely used part of an operator's spec. Its arguments are the
label in the case's id, and the operators. `overrides` replaces the options of a recipe's named
choices. A function under `@corner` replaces the recipe: it returns one node's arguments, and draws
its seeded choices from `d`.
"""

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes import Call
from epcheck.suites.builder.values import RandomOperand
from epcheck.suites.edge.corners.registry import add_corner, corner, usual_call

_POOLS = "MaxPool AveragePool"
_PLANAR = {"axes": (2, 2, 1)}
_LIKE_MATMUL = {"group": (1,), "inputs": (3, 4, 8), "strided": (False,), "dilated": (False,)}
"""The settings under which providers compute a convolution as a matrix product."""
_PADDED = {**_PLANAR, "explicit": (True,), "padded": (True,)}
_POINTWISE = _PADDED | _LIKE_MATMUL | {"kernel_shape": (1,), "pads": (0, 0, 1)}

# Four spatial axes.
add_corner(
    "ranks", "Conv", overrides={"axes": (4,), "explicit": (True,), "size": (2, 3)}, node_count=2
)
# Padding that is wider than the kernel.
add_corner("margin", "Conv", overrides={**_PADDED, "pads": (0, 4, 5)})
# Kernels of size 1, some with padding.
add_corner("pointwise", "Conv ConvTranspose", overrides=_POINTWISE, node_count=6)
# Large kernels.
add_corner(
    "broad", f"Conv ConvTranspose {_POOLS}", overrides={**_PADDED, "kernel_shape": (4, 5, 7, 11)}
)
# A kernel as large as the image.
add_corner(
    "covering",
    "Conv",
    overrides=_PADDED | _LIKE_MATMUL | {"size0": (1,), "size1": (1,), "pads": (0, 0, 1)},
    node_count=6,
)
# Few output channels, and input channels that fill no vector.
add_corner(
    "thin",
    "Conv ConvTranspose",
    overrides={**_PADDED, "inputs": (1, 5, 7, 6), "outputs": (1, 1, 2), "depthwise": (False,)},
)
# Groups that are not depthwise.
add_corner(
    "grouped",
    "Conv ConvTranspose",
    overrides={
        **_PLANAR,
        "group": (2, 3),
        "padded": (False,),
        "dilated": (False,),
        "depthwise": (False,),
        "explicit": (True,),
    },
    node_count=6,
)
# A window with no middle channel.
add_corner("even", "LRN", overrides={"size of window": (2, 4), "alpha": (0.5,), "bias": (None,)})
# `ceil_mode` with strides and padding.
add_corner(
    "rounded",
    _POOLS,
    opset=22,
    overrides={**_PADDED, "ceil_mode": (1,), "strided": (True,), "strides": (2, 3)},
    node_count=6,
)


@corner("overhang", f"Conv {_POOLS}")
def overhang(d: NodeChoices) -> Call:
    """A window that is larger than the input, and fits only with the padding."""
    kernel = d.picks("kernel_shape", 2, (3, 5))
    x = RandomOperand((2, 4, *d.picks("extent", 2, (1, 2))))
    weights = [RandomOperand((4, 4, *kernel), ordinary=True)] if d.op == "Conv" else []
    pads = [size // 2 for size in kernel] * 2
    return Call(x, *weights, kernel_shape=kernel, pads=pads, ceil_mode=None, storage_order=None)


@corner(
    "sized",
    "ConvTranspose",
    overrides={
        **_PLANAR,
        "explicit": (True,),
        "padded": (False,),
        "strided": (True,),
        "output_padding": (False,),
        "kernel_shape": (3, 4),
    },
)
def output_shape(d: NodeChoices) -> Call:
    """An `output_shape` up to 2 below the full size, from which the padding must be derived."""
    call = usual_call(d)
    (x, w, _), attributes = call.operands, call.named
    dilations = attributes["dilations"] or [1] * len(attributes["strides"])
    axes = zip(x.shape[2:], w.shape[2:], attributes["strides"], dilations, strict=True)
    uncropped = [
        (size - 1) * stride + (kernel - 1) * dilation + 1 for size, kernel, stride, dilation in axes
    ]
    cuts = d.picks("cut", len(uncropped), (0, 1, 2))
    attributes["output_shape"] = [size - cut for size, cut in zip(uncropped, cuts, strict=True)]
    attributes["auto_pad"] = d.pick("side", (None, "SAME_UPPER", "SAME_LOWER"))
    return call


@corner("ranks", "LRN", node_count=2)
def lrn_of_other_ranks(d: NodeChoices) -> Call:
    """An input of rank 3 or 5."""
    return Call(RandomOperand(d.pick("shape", ((2, 6, 5), (2, 5, 2, 3, 2)))), size=3)


@corner("plain", "DeformConv", opset=19)
def deform_conv(d: NodeChoices) -> Call:
    """An image, weights, offsets, a bias and a mask."""
    (group, offset_group), kernel = d.picks("groups", 2, (1, 2)), d.picks("kernel_shape", 2, (2, 3))
    pad, stride = d.pick("pad", (0, 1)), d.pick("stride", (1, 2))
    output_sizes = [(5 + 2 * pad - size) // stride + 1 for size in kernel]
    taps = offset_group * kernel[0] * kernel[1]
    return Call(
        RandomOperand((1, 4, 5, 5)),
        RandomOperand((2, 4 // group, *kernel), ordinary=True),
        RandomOperand((1, 2 * taps, *output_sizes), ordinary=True),
        RandomOperand((2,), ordinary=True),
        RandomOperand((1, taps, *output_sizes), ordinary=True),
        group=group,
        offset_group=offset_group,
        pads=[pad] * 4,
        strides=[stride] * 2,
    )
