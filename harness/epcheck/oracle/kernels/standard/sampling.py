"""Kernels for the operators that sample an image between its pixels, or pool regions of it.

They raise where rounding decides a pixel, or where the spec's versions and its readers differ.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from epcheck.oracle.float_types import FLOAT32, Array, is_float64
from epcheck.oracle.kernels.standard.resizing import filter_weights
from epcheck.oracle.kernels.standard.windows import Windows, with_bias

_RADIUS = {"linear": 1, "bilinear": 1, "nearest": 1, "cubic": 2, "bicubic": 2}
_NEARLY_WHOLE = 1e-5

Fold = Callable[[Array, int], Array]
"""Maps indices into an axis of the given length. An index that stays outside reads zero."""


def sample(image: Array, points: Array, radius: int = 1, fold: Fold | None = None) -> Array:
    """Interpolates each channel of an image at the points, whose last axis has the coordinates."""
    _require_finite(image, points)
    taps_by_axis = []
    for coordinates, length in zip(np.moveaxis(points, -1, 0), image.shape[1:], strict=True):
        taps = []
        for offset in range(1 - radius, 1 + radius):
            position = np.floor(coordinates) + offset
            weight = filter_weights(np.abs(position - coordinates), radius)
            position = fold(position, length) if fold else position
            index = np.clip(position, 0, length - 1)
            taps.append((index.astype(np.int64), weight * (index == position)))
        taps_by_axis.append(taps)
    y = np.zeros((len(image), *points.shape[:-1]))
    for corner in itertools.product(*taps_by_axis):
        indices, weights = zip(*corner, strict=True)
        y += image[:, *indices] * math.prod(weights)
    return y


def _require_finite(*arrays: Array) -> None:
    if not all(is_float64(array) and np.isfinite(array).all() for array in arrays):
        raise NotImplementedError("for integers and non-finite values the algorithm decides")


def grid_sample(op: Any, x: Array, grid: Array) -> tuple[Array]:
    mode, aligned = op.attributes.get("mode", "linear"), op.attributes.get("align_corners", 0)
    padding = op.attributes.get("padding_mode", "zeros")

    def in_pixels(grid: Array) -> Array:
        lengths, shifted = np.array(x.shape[2:], grid.dtype), grid[..., ::-1] + 1
        return np.asarray(shifted / 2 * (lengths - 1) if aligned else (shifted * lengths - 1) / 2)

    def reflect(index: Array, length: int) -> Array:
        period = max(2 * (length - aligned), 1)
        index = index % period
        return np.where(index < length, index, period - index - (1 - aligned))

    points = in_pixels(grid)
    if mode == "nearest":
        points = np.rint(points)
        if (points != np.rint(in_pixels(grid.astype(FLOAT32)))).any():
            raise NotImplementedError("rounding decides which pixel is nearest")
    if mode not in ("linear", "bilinear") and padding != "zeros" and (np.abs(grid) > 1).any():
        raise NotImplementedError("the spec doesn't say whether a point or its pixels are moved")
    folds: dict[str, Fold | None] = {
        "zeros": None,
        "border": lambda index, length: np.clip(index, 0, length - 1),
        "reflection": reflect,
    }
    y = np.zeros((*x.shape[:2], *grid.shape[1:-1]))
    for index, (image, at) in enumerate(zip(x, points, strict=True)):
        y[index] = sample(image, at, _RADIUS[mode], folds[padding])
    return (y,)


def deform_conv(
    op: Any, x: Array, w: Array, offset: Array, bias: Array | None = None, mask: Array | None = None
) -> tuple[Array]:
    windows, rank = Windows(op, x.shape[2:], w.shape[2:]), x.ndim - 2
    groups, offset_groups = op.attributes.get("group", 1), op.attributes.get("offset_group", 1)
    taps, count = math.prod(w.shape[2:]), math.prod(windows.counts)
    starts = np.indices(windows.counts).reshape(rank, -1).T * windows.strides
    starts = starts - [before for before, _ in windows.pads]
    steps = np.indices(w.shape[2:]).reshape(rank, -1, 1).transpose(1, 2, 0) * windows.dilations
    shape = (len(x), offset_groups, taps)
    points = starts + steps + offset.reshape(*shape, rank, count).swapaxes(-1, -2)
    mask = np.ones((*shape, 1)) if mask is None else mask.reshape(*shape, count)
    y = np.zeros((len(x), len(w), *windows.counts))
    for index, image in enumerate(x):
        parts = zip(np.split(image, offset_groups), points[index], mask[index], strict=True)
        columns = np.concatenate([sample(part, at) * factors for part, at, factors in parts])
        products = w.reshape(groups, len(w) // groups, -1) @ columns.reshape(groups, -1, count)
        y[index] = products.reshape(y.shape[1:])
    return (with_bias(y, bias),)


def _bin_weights(start: float, size: float, bins: int, samples: int, length: int) -> Array:
    """For one axis of RoiAlign, the share that each pixel has in each bin's average."""
    if not samples and 0 < abs(size / bins - round(size / bins)) < _NEARLY_WHOLE:
        raise NotImplementedError("rounding decides the number of samples")
    samples = samples or max(math.ceil(size / bins), 0)
    fractions = (np.arange(samples) + 0.5) / max(samples, 1)
    points = (start + (np.arange(bins)[:, None] + fractions) * size / bins)[..., None]
    weights = filter_weights(np.abs(np.clip(points, 0, length - 1) - np.arange(length)), 1)
    return np.asarray((weights * ((points >= -1) & (points <= length))).sum(1) / max(samples, 1))


def roi_align(op: Any, x: Array, rois: Array, images: Array) -> tuple[Array]:
    attributes = op.attributes
    if attributes.get("mode", "avg") != "avg":
        raise NotImplementedError("implementations differ on what the maximum is taken of")
    _require_finite(x, rois)
    transform = attributes.get("coordinate_transformation_mode", "half_pixel")
    shifted = op.version >= 16 and transform == "half_pixel"
    bins = attributes.get("output_height", 1), attributes.get("output_width", 1)
    corners = rois * attributes.get("spatial_scale", 1.0) - 0.5 * shifted
    y = np.zeros((len(rois), x.shape[1], *bins))
    for index, ((left, top, right, bottom), image) in enumerate(zip(corners, images, strict=True)):
        sizes = np.maximum([bottom - top, right - left], -np.inf if shifted else 1)
        rows, columns = (
            _bin_weights(start, size, count, attributes.get("sampling_ratio", 0), length)
            for start, size, count, length in zip(
                (top, left), sizes, bins, x.shape[2:], strict=True
            )
        )
        used_rows, used_columns = np.flatnonzero(rows.any(0)), np.flatnonzero(columns.any(0))
        region = x[image][:, used_rows[:, None], used_columns]
        y[index] = rows[:, used_rows] @ region @ columns[:, used_columns].T
    return (y,)


def _pooled_slices(first: int, last: int, bins: int) -> list[slice]:
    """The pixels of each bin along one axis of MaxRoiPool, by Caffe's float32 arithmetic."""
    edges = np.arange(bins + 1, dtype=FLOAT32) * (np.float32(max(last - first + 1, 1)) / bins)
    return [
        slice(max(first + math.floor(start), 0), max(first + math.ceil(end), 0))
        for start, end in itertools.pairwise(edges)
    ]


def max_roi_pool(op: Any, x: Array, rois: Array) -> tuple[Array]:
    """The spec gives no formula, so this follows Caffe, where the operator comes from."""
    _require_finite(x, rois)
    height, width = op.attributes["pooled_shape"]
    scaled = rois[:, 1:].astype(FLOAT32) * np.float32(op.attributes.get("spatial_scale", 1.0))
    corners = np.trunc(scaled + np.copysign(0.5, scaled, dtype=float)).astype(np.int64).tolist()
    y = np.zeros((len(rois), x.shape[1], height, width))
    for index, (left, top, right, bottom) in enumerate(corners):
        for row, rows in enumerate(_pooled_slices(top, bottom, height)):
            for column, columns in enumerate(_pooled_slices(left, right, width)):
                if (region := x[int(rois[index, 0]), :, rows, columns]).size:
                    y[index, :, row, column] = region.max((1, 2))
    return (y,)
