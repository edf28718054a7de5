"""Recipes for the operators that resample an image or select boxes, for the edge suite.

Each recipe returns the arguments of one valid node as a `Call`, and draws its named, seeded choices
from `d`. `recipes/__init__.py` explains the notation.
"""

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.recipes.windows import batch_size
from epcheck.suites.builder.schemas import FLOATS
from epcheck.suites.builder.values import Array, RandomOperand, Shape

_TRANSFORMS = (None, "half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")


def _image_shape(d: NodeChoices, multiple: int = 1) -> Shape:
    """Chooses an NCHW shape that isn't empty, whose height and width divide by `multiple`."""
    height, width = d.small_size("height"), d.size("width", empty=False)
    channels = d.small_size("channels")
    return max(batch_size(d), 1), channels, height * multiple, width * multiple


@recipe("Upsample", "finite_only", FLOATS)
def upsample(d: NodeChoices) -> Call:
    """Whole scales in nearest mode. The spec gives no formula, and only these are unambiguous."""
    return Call(
        RandomOperand(_image_shape(d)), scales=[1.0, 1.0, *d.picks("scales", 2, (2.0, 1.0, 3.0))]
    )


@recipe("Resize", "finite_only", (*FLOATS, "uint8", "int8", "int32"), min_opset=11)
def resize(d: NodeChoices) -> Call:
    """Resizes an image's height and width, by scales or to sizes, in any mode."""
    mode = d.pick("mode", (None, "linear", "cubic", "nearest", "linear")) if d.is_float else None
    nearest = mode is None or mode == "nearest"
    transforms = [*_TRANSFORMS, "tf_crop_and_resize"]
    if d.opset >= 19:
        transforms.append("half_pixel_symmetric")
    transform = d.pick("coordinate_transformation_mode", transforms)
    # In nearest mode every coordinate must be exact, so that no rounding error picks the pixel.
    factors = d.picks("scales", 2, (2.0, 0.5, 1.0, 4.0) if nearest else (2.0, 0.5, 1.5, 0.75, 1.0))
    if nearest and transform in ("align_corners", "tf_crop_and_resize"):
        transform = "asymmetric"
    # The sizes are multiples of the factors' denominators, so that they scale to whole numbers.
    shape = _image_shape(d, max(factor.as_integer_ratio()[1] for factor in factors))
    axes = d.pick("axes", (None, None, [2, 3], [3, 2], [-2, -1])) if d.has("axes") else None
    listed = axes or range(4)
    scales = [[1.0, 1.0, *factors][axis] for axis in listed]
    sizes = [int(shape[axis] * scale) for axis, scale in zip(listed, scales, strict=True)]
    by_size, cropped = d.flip("by size"), transform == "tf_crop_and_resize"
    region = [(0, 1), (0, 1), (0.13, 0.82), (0.21, 1.137)]
    roi = [region[axis][0] for axis in listed] + [region[axis][1] for axis in listed]
    policy = None
    if by_size and axes and not nearest and not cropped:
        policy = d.pick("keep_aspect_ratio_policy", (None, "not_larger", "not_smaller"))
    absent = None if d.opset >= 13 else np.zeros(0, np.float32)  # required before opset 13
    if (transform == "align_corners" or cropped) and 1 in sizes[-2:]:
        transform, cropped = None, False  # their formulas divide by the size less 1
    return Call(
        RandomOperand(shape),
        roi=np.array(roi, np.float32) if cropped else absent,
        scales=absent if by_size or cropped else scales,
        sizes=sizes if by_size or cropped else None,
        axes=axes,
        mode=mode,
        coordinate_transformation_mode=transform,
        keep_aspect_ratio_policy=policy,
        antialias=1 if not (nearest or cropped) and d.rarely("antialias") else None,
        exclude_outside=d.attribute("exclude_outside") if mode == "cubic" else None,
    )


@recipe("GridSample", "finite_only", FLOATS)
def grid_sample(d: NodeChoices) -> Call:
    """An image of at least 2 by 2, and a grid that lies mostly inside it."""
    modes = ("linear", "cubic") if d.opset >= 20 else ("bilinear", "bicubic")
    shape = _image_shape(d)
    shape = (*shape[:2], max(shape[2], 2), max(shape[3], 2))
    grid = RandomOperand((shape[0], 3, 4, 2), lambda x: x / 2, ordinary=True)
    return Call(RandomOperand(shape), grid, mode=d.pick("mode", (None, "nearest", *modes)))


@recipe("AffineGrid", "finite_only")
def affine_grid(d: NodeChoices) -> Call:
    """Two affine matrices, and the size of a grid in two or three dimensions."""
    spatial = d.picks("extent", d.pick("axes", (2, 3)), (2, 3, 5))
    return Call(RandomOperand((2, len(spatial), len(spatial) + 1)), [2, 3, *spatial])


def _box_corners(values: Array) -> Array:
    """Maps rows of four values to boxes whose second corner lies beyond the first."""
    low = np.abs(values[..., :2])
    return np.concatenate([low, low + 1 + np.abs(values[..., 2:])], -1)


@recipe("RoiAlign", "finite_only", min_opset=16)
def roi_align(d: NodeChoices) -> Call:
    """Two images, some regions, and the image that each region is in."""
    count = d.size("regions", long=False)
    transform = d.pick("coordinate_transformation_mode", (None, "half_pixel", "output_half_pixel"))
    return Call(
        RandomOperand((2, d.small_size("channels"), 12, 11)),
        RandomOperand((count, 4), _box_corners, ordinary=True),
        d.random("batches").randint(0, 2, count),
        coordinate_transformation_mode=transform,
    )


@recipe("NonMaxSuppression", "movement")
def non_max_suppression(d: NodeChoices) -> Call:
    """Overlapping boxes with scores, and the limits that select among them."""
    count, batches, classes = d.size("boxes", long=False) * 2, *d.picks("extent", 2, (1, 2))
    return Call(
        RandomOperand((batches, count, 4), _box_corners, ordinary=True),
        RandomOperand((batches, classes, count), ordinary=True),
        max_output_boxes_per_class=[d.pick("most", (2, 100, 0))],
        iou_threshold=[d.pick("iou", (0.3, 0.0, 0.7))],
        score_threshold=d.pick("score", (None, [0.5], [-9.0])),
    )
