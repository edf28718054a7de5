"""Corners of the operators that sample an image at other places."""

from typing import Any

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes import Call
from epcheck.suites.builder.values import RandomOperand, Shape
from epcheck.suites.edge.corners.registry import corner, usual, vary

_PLAIN = ("half_pixel", "asymmetric", "pytorch_half_pixel")
_USUAL = ("linear", "nearest")

vary(
    "region",
    "Resize",
    dtype="float16",
    offered={
        "mode": ("linear", "cubic"),
        "coordinate_transformation_mode": ("tf_crop_and_resize",),
    },
    count=2,
)


def _resize(d: NodeChoices, shape: Shape, **named: Any) -> Call:
    chosen: dict[str, Any] = {
        "mode": d.pick("mode", ("linear", "cubic")),
        "coordinate_transformation_mode": d.pick("transform", _PLAIN),
        "exclude_outside": None,
    }
    return Call(RandomOperand(shape), **(chosen | named))


@corner("ranks", "Resize", offered={"mode": _USUAL, "scaled": ("x", "..x", "..xxx")})
@corner("last", "Resize", offered={"mode": _USUAL, "scaled": (".xx.",)}, count=8)
@corner("cubic", "Resize", offered={"mode": ("cubic",), "scaled": (".xx.",)}, count=2)
@corner("channels", "Resize", count=2)
@corner("batch", "Resize", offered={"mode": ("nearest",)}, count=2)
def other_axes(d: NodeChoices) -> Call:
    """An `x` marks an axis that is scaled."""
    scaled = d.pick("scaled", (".xxx", "x..x"))
    factors = d.each("scales", len(scaled), (2.0, 0.5))
    scales = [factor if mark == "x" else 1.0 for mark, factor in zip(scaled, factors, strict=True)]
    return _resize(d, tuple(d.each("extent", len(scaled), (2, 4))), scales=scales)


@corner("fractional", "Resize", count=6)
@corner("slight", "Resize", offered={"scales": (1.1, 1.05), "transform": ("asymmetric",)}, count=2)
def fractional(d: NodeChoices) -> Call:
    """The size is rounded down, perhaps to the input's own, and the scale still holds."""
    shape = (1, 2, *d.each("extent", 2, (7, 9, 8)))
    return _resize(d, shape, scales=[1.0, 1.0, *d.each("scales", 2, (1.3, 0.7, 2.7, 0.45))])


@corner("point", "Resize", offered={"transform": ("pytorch_half_pixel", "half_pixel")})
def to_a_point(d: NodeChoices) -> Call:
    shape = (1, 2, *d.each("extent", 2, (4, 5)))
    return _resize(d, shape, sizes=[1, 2, *d.pick("sizes", ((1, 1), (1, 3), (7, 1)))])


@corner(
    "aligned", "Resize", count=5, offered={"mode": ("nearest",), "transform": ("align_corners",)}
)
def aligned(d: NodeChoices) -> Call:
    """Sizes one over a power of two, so that every coordinate is exact."""
    sizes = d.each("extent", 4, (3, 5, 9))
    return _resize(d, (1, 2, *sizes[:2]), sizes=[1, 2, *sizes[2:]])


@corner(
    "region", "Resize", offered={"mode": ("linear",), "transform": ("tf_crop_and_resize",)}, count=2
)
def same_size(d: NodeChoices) -> Call:
    """A region is blown up to the size of the whole."""
    shape = (1, 2, *d.each("extent", 2, (4, 5)))
    roi = np.array([0, 0, 0.13, 0.21, 1, 1, 0.82, 0.9], np.float32)
    return _resize(d, shape, roi=roi, sizes=list(shape))


@corner("outside", "GridSample", count=6, offered={"mode": (None,)})
def far_outside(d: NodeChoices) -> Call:
    call = usual(d)
    image, grid = call.operands
    call.operands = image, RandomOperand(grid.shape, lambda x: x * 4, tame=True)
    return call


@corner("volume", "GridSample", opset=20)
def volume(d: NodeChoices) -> Call:
    grid = RandomOperand((1, 2, 3, 2, 3), lambda x: x / 2, tame=True)
    return Call(RandomOperand((1, 2, 3, 4, 5)), grid, mode=d.pick("mode", ("linear", "nearest")))


@corner("outside", "RoiAlign", offered={"regions": (4,)})
def regions_outside(d: NodeChoices) -> Call:
    """Regions that are large, or reach out of the image."""
    call = usual(d)
    image, regions, batches = call.operands
    call.operands = (
        image,
        RandomOperand(regions.shape, lambda x: regions.within(x) * 4 - 3, tame=True),
        batches,
    )
    return call
