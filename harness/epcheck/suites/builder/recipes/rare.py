"""Recipes for the windows that few models have, and for TensorScatter.

`recipes/__init__.py` explains the notation.
"""

import math

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes.movement import with_size
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.recipes.windows import choose_channels
from epcheck.suites.builder.values import RandomOperand


@recipe("DeformConv", "finite_only", scalable=False)
def deform_conv(d: NodeChoices) -> Call:
    """An image, weights, offsets that may leave the image, a bias and a mask."""
    (group, offset_group), batch = d.picks("groups", 2, (1, 2)), d.pick("batch", (1, 2))
    kernel, strides = d.picks("kernel_shape", 2, (3, 2, 1)), d.picks("strides", 2, (1, 2))
    dilations, pads = d.picks("dilations", 2, (1, 1, 2)), d.picks("pads", 4, (0, 1))
    image, counts = [], []
    for axis in range(2):
        slack = d.small_size(f"size{axis}")
        image.append((kernel[axis] - 1) * dilations[axis] + slack)
        counts.append((slack + pads[axis] + pads[axis + 2] - 1) // strides[axis] + 1)
    channels, outputs = 2 * d.small_size("channels", fixed=True), group * d.pick("outputs", (3, 1))
    taps = offset_group * math.prod(kernel)
    return Call(
        RandomOperand((batch, channels, *image)),
        RandomOperand((outputs, channels // group, *kernel), ordinary=True),
        RandomOperand((batch, 2 * taps, *counts), ordinary=True),
        RandomOperand((outputs,), ordinary=True),
        RandomOperand((batch, taps, *counts), ordinary=True),
        group=group,
        offset_group=offset_group,
        strides=strides,
        dilations=dilations,
        pads=pads,
    )


@recipe("MaxUnpool", "movement", scalable=False)
def max_unpool(d: NodeChoices) -> Call:
    """Values with distinct indices into the unpooled image."""
    rank = d.pick("axes", (2, 1, 3))
    kernel, strides = d.picks("kernel_shape", rank, (3, 2)), d.picks("strides", rank, (2, 3))
    pads, sizes = d.picks("pads", rank, (0, 1)), d.picks("extent", rank, (2, 3, 5))
    image = np.subtract(sizes, 1) * strides + kernel - pads
    shape = (d.pick("batch", (2, 1)), d.small_size("channels"), *sizes)
    positions = d.random("indices").permutation(math.prod((*shape[:2], *image)))
    indices = positions[: math.prod(shape)].reshape(shape).astype(np.int64)
    pads += [0] * rank
    return Call(RandomOperand(shape), indices, kernel_shape=kernel, strides=strides, pads=pads)


@recipe("MaxRoiPool", "finite_only", scalable=False)
def max_roi_pool(d: NodeChoices) -> Call:
    """Regions of whole pixels that divide evenly into bins, since the spec gives no rounding."""
    pooled, count = d.picks("pooled_shape", 2, (2, 1, 4)), d.small_size("regions")
    scale, rng = d.pick("spatial_scale", (None, 0.5)), d.random("regions")
    first = rng.randint(0, 4, (count, 2))
    last = first + rng.randint(1, 3, (count, 2)) * pooled[::-1] - 1
    regions = np.hstack([rng.randint(0, 2, (count, 1)), np.hstack([first, last]) / (scale or 1)])
    image = RandomOperand((2, d.small_size("channels"), 12, 11))
    return Call(image, regions, pooled_shape=pooled, spatial_scale=scale)


@recipe("TensorScatter", "movement")
def tensor_scatter(d: NodeChoices) -> Call:
    """A cache, an update, and for each batch entry a start, from which the update may wrap."""
    shape = d.shape(3, 4, empty=False)
    axis, mode = d.pick("axis", (None, 1, -1, 2)), d.pick("mode", (None, "circular", "linear"))
    capacity = shape[axis or -2]
    length = min(d.pick("length", (1, 2, 5)), capacity)
    limit = 3 * capacity if mode == "circular" else capacity - length + 1
    update = RandomOperand(with_size(shape, axis or -2, length))
    starts = d.random("starts").randint(0, limit, shape[0])
    return Call(RandomOperand(shape), update, starts, axis=axis, mode=mode)


@recipe("com.microsoft.ConvTransposeWithDynamicPads", "finite_only", ("float32",), scalable=False)
def conv_transpose_with_dynamic_pads(d: NodeChoices) -> Call:
    """The arguments of a ConvTranspose of an image, with its pads as an input."""
    kernel, (group, inputs, outputs) = d.picks("kernel_shape", 2, (3, 2, 4)), choose_channels(d)
    strides = d.picks("strides", 2, (2, 1, 3))
    return Call(
        RandomOperand((d.pick("batch", (1, 2)), group * inputs, *map(d.small_size, "hw"))),
        RandomOperand((group * inputs, outputs, *kernel), ordinary=True),
        Pads=[*d.picks("pads", 2, (1, 0)), *(size // 3 for size in kernel)],
        B=RandomOperand((group * outputs,), ordinary=True) if d.flip("B") else None,
        group=group,
        strides=strides,
        dilations=d.picks("dilations", 2, (1, 1, 2)),
        kernel_shape=kernel if d.flip("kernel given") else None,
        output_padding=[stride - 1 for stride in strides] if d.flip("output_padding") else None,
    )
