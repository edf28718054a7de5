"""Operators that sample an image at other places."""

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.recipes.windows import batch
from epcheck.suites.builder.schemas import FLOATS
from epcheck.suites.builder.values import Array, RandomOperand, Shape

_TRANSFORMS = (None, "half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")


def _image(d: NodeChoices, multiple: int = 1) -> Shape:
    height, width = d.size("height", False, False), d.size("width", False)
    channels = d.size("channels", False, False)
    return max(batch(d), 1), channels, height * multiple, width * multiple


@recipe("Upsample", "blends", FLOATS)
def upsample(d: NodeChoices) -> Call:
    """The spec gives no formula, and only whole scales in nearest mode leave no doubt."""
    return Call(RandomOperand(_image(d)), scales=[1.0, 1.0, *d.each("scales", 2, (2.0, 1.0, 3.0))])


@recipe("Resize", "blends", (*FLOATS, "uint8", "int8", "int32"), since=11)
def resize(d: NodeChoices) -> Call:
    mode = d.pick("mode", (None, "linear", "cubic", "nearest", "linear")) if d.is_float else None
    nearest = mode in (None, "nearest")
    transforms = (*_TRANSFORMS, "tf_crop_and_resize", *["half_pixel_symmetric"] * (d.opset >= 19))
    transform = d.pick("coordinate_transformation_mode", transforms)
    # Rounding can't decide which pixel is nearest if every coordinate is exact.
    factors = d.each("scales", 2, (2.0, 0.5, 1.0, 4.0) if nearest else (2.0, 0.5, 1.5, 0.75, 1.0))
    if nearest and transform in ("align_corners", "tf_crop_and_resize"):
        transform = "asymmetric"
    shape = _image(d, 4 if 0.75 in factors else 2 if {0.5, 1.5} & set(factors) else 1)
    axes = d.pick("axes", (None, None, [2, 3], [3, 2], [-2, -1])) if d.has("axes") else None
    scales = [[1.0, 1.0, *factors][axis] for axis in axes or range(4)]
    sizes = [int(shape[axis] * scale) for axis, scale in zip(axes or range(4), scales, strict=True)]
    by_size, cropped = d.flip("by size"), transform == "tf_crop_and_resize"
    region = [(0, 1), (0, 1), (0.13, 0.82), (0.21, 1.137)]
    roi = [region[axis][end] for end in (0, 1) for axis in axes or range(4)]
    policy = None
    if by_size and axes and not nearest and not cropped:
        policy = d.pick("keep_aspect_ratio_policy", (None, "not_larger", "not_smaller"))
    absent = None if d.opset >= 13 else np.zeros(0, np.float32)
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
        exclude_outside=d.setting("exclude_outside") if mode == "cubic" else None,
    )


@recipe("GridSample", "blends", FLOATS)
def grid_sample(d: NodeChoices) -> Call:
    modes = ("linear", "cubic") if d.opset >= 20 else ("bilinear", "bicubic")
    shape = _image(d)
    shape = (*shape[:2], max(shape[2], 2), max(shape[3], 2))
    grid = RandomOperand((shape[0], 3, 4, 2), lambda x: x / 2, tame=True)
    return Call(RandomOperand(shape), grid, mode=d.pick("mode", (None, "nearest", *modes)))


@recipe("AffineGrid", "blends")
def affine_grid(d: NodeChoices) -> Call:
    spatial = d.each("extent", d.pick("axes", (2, 3)), (2, 3, 5))
    return Call(RandomOperand((2, len(spatial), len(spatial) + 1)), [2, 3, *spatial])


def _corners(values: Array) -> Array:
    low = np.abs(values[..., :2])
    return np.concatenate([low, low + 1 + np.abs(values[..., 2:])], -1)


@recipe("RoiAlign", "blends", since=16)
def roi_align(d: NodeChoices) -> Call:
    count = d.size("regions", long=False)
    transform = d.pick("coordinate_transformation_mode", (None, "half_pixel", "output_half_pixel"))
    return Call(
        RandomOperand((2, d.size("channels", False, False), 12, 11)),
        RandomOperand((count, 4), _corners, tame=True),
        d.random("batches").randint(0, 2, count),
        coordinate_transformation_mode=transform,
    )


@recipe("NonMaxSuppression", "moves")
def suppression(d: NodeChoices) -> Call:
    count, batches, classes = d.size("boxes", long=False) * 2, *d.each("extent", 2, (1, 2))
    return Call(
        RandomOperand((batches, count, 4), _corners, tame=True),
        RandomOperand((batches, classes, count), tame=True),
        max_output_boxes_per_class=[d.pick("most", (2, 100, 0))],
        iou_threshold=[d.pick("iou", (0.3, 0.0, 0.7))],
        score_threshold=d.pick("score", (None, [0.5], [-9.0])),
    )
