"""Corners of Resize, GridSample and RoiAlign.

A corner is an edge suite case for a rarely used part of an operator's spec. Its arguments are the
label in the case's id, and the operators. `overrides` replaces the options of a recipe's named
choices. A function under `@corner` replaces the recipe: it returns one node's arguments, and draws
its seeded choices from `d`.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes import Call
from epcheck.suites.builder.values import RandomOperand, Shape
from epcheck.suites.edge.corners.registry import add_corner, corner, usual_call

_PLAIN_TRANSFORMS = ("half_pixel", "asymmetric", "pytorch_half_pixel")
_USUAL_MODES = ("linear", "nearest")

# A region of interest in float16.
add_corner(
    "region",
    "Resize",
    dtype="float16",
    overrides={
        "mode": ("linear", "cubic"),
        "coordinate_transformation_mode": ("tf_crop_and_resize",),
    },
    node_count=2,
)


def _resize(d: NodeChoices, shape: Shape, **named: Any) -> Call:
    """A Resize of that shape, with a chosen mode and coordinate transformation."""
    defaults: dict[str, Any] = {
        "mode": d.pick("mode", ("linear", "cubic")),
        "coordinate_transformation_mode": d.pick("transform", _PLAIN_TRANSFORMS),
        "exclude_outside": None,
    }
    return Call(RandomOperand(shape), **(defaults | named))


@corner("ranks", "Resize", overrides={"mode": _USUAL_MODES, "scaled": ("x", "..x", "..xxx")})
@corner("last", "Resize", overrides={"mode": _USUAL_MODES, "scaled": (".xx.",)}, node_count=8)
@corner("cubic", "Resize", overrides={"mode": ("cubic",), "scaled": (".xx.",)}, node_count=2)
@corner("channels", "Resize", node_count=2)
@corner("batch", "Resize", overrides={"mode": ("nearest",)}, node_count=2)
def other_axes(d: NodeChoices) -> Call:
    """Scales other axes than an image's height and width. An `x` marks each scaled axis."""
    scaled = d.pick("scaled", (".xxx", "x..x"))
    factors = d.picks("scales", len(scaled), (2.0, 0.5))
    scales = [factor if mark == "x" else 1.0 for mark, factor in zip(scaled, factors, strict=True)]
    return _resize(d, tuple(d.picks("extent", len(scaled), (2, 4))), scales=scales)


@corner("fractional", "Resize", node_count=6)
@corner(
    "slight",
    "Resize",
    overrides={"scales": (1.1, 1.05), "transform": ("asymmetric",)},
    node_count=2,
)
def fractional(d: NodeChoices) -> Call:
    """Scales that give no whole size.

    The size is rounded down, perhaps to the input's own, but the coordinates still follow the
    scale.
    """
    shape = (1, 2, *d.picks("extent", 2, (7, 9, 8)))
    return _resize(d, shape, scales=[1.0, 1.0, *d.picks("scales", 2, (1.3, 0.7, 2.7, 0.45))])


@corner("point", "Resize", overrides={"transform": ("pytorch_half_pixel", "half_pixel")})
def to_a_point(d: NodeChoices) -> Call:
    """Shrinks the height, the width or both to 1."""
    shape = (1, 2, *d.picks("extent", 2, (4, 5)))
    return _resize(d, shape, sizes=[1, 2, *d.pick("sizes", ((1, 1), (1, 3), (7, 1)))])


@corner(
    "aligned",
    "Resize",
    node_count=5,
    overrides={"mode": ("nearest",), "transform": ("align_corners",)},
)
def aligned(d: NodeChoices) -> Call:
    """Nearest mode with aligned corners. Sizes are 2**n + 1, so that every coordinate is exact."""
    sizes = d.picks("extent", 4, (3, 5, 9))
    return _resize(d, (1, 2, *sizes[:2]), sizes=[1, 2, *sizes[2:]])


@corner(
    "region",
    "Resize",
    overrides={"mode": ("linear",), "transform": ("tf_crop_and_resize",)},
    node_count=2,
)
def same_size(d: NodeChoices) -> Call:
    """Enlarges a region to the input's own size, so that the node only seems to do nothing."""
    shape = (1, 2, *d.picks("extent", 2, (4, 5)))
    roi = np.array([0, 0, 0.13, 0.21, 1, 1, 0.82, 0.9], np.float32)
    return _resize(d, shape, roi=roi, sizes=list(shape))


@corner("outside", "GridSample", node_count=6, overrides={"mode": (None,)})
def far_outside(d: NodeChoices) -> Call:
    """A grid whose points lie mostly outside the image."""
    call = usual_call(d)
    call.operands[1] = RandomOperand(call.operands[1].shape, lambda x: x * 4, ordinary=True)
    return call


@corner("volume", "GridSample", opset=20)
def volume(d: NodeChoices) -> Call:
    """An input with three spatial axes."""
    grid = RandomOperand((1, 2, 3, 2, 3), lambda x: x / 2, ordinary=True)
    return Call(RandomOperand((1, 2, 3, 4, 5)), grid, mode=d.pick("mode", ("linear", "nearest")))


@corner("outside", "RoiAlign", overrides={"regions": (4,)})
def regions_outside(d: NodeChoices) -> Call:
    """Regions that are large, or reach out of the image."""
    call = usual_call(d)
    regions = call.operands[1]
    call.operands[1] = replace(regions, constrain=lambda x: regions.constrain(x) * 4 - 3)
    return call
