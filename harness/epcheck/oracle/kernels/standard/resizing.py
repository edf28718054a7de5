"""The kernels for Resize and Upsample.

The CPU provider skips an axis that keeps its size, even if its scale or region moves the samples.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from epcheck.oracle.float_types import FLOAT32, FLOAT64, Array, DType, is_float64

_ON_THE_BORDER = 1e-4
_TO_NEAREST: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def upsample(op: Any, x: Array, scales: Array | None = None) -> tuple[Array]:
    """Computes Upsample, or Resize in opset 10. The spec gives no formula, so this is ORT's."""
    scales = np.array(op.attributes["scales"]) if scales is None else scales
    mode = op.attributes.get("mode", "nearest")
    if mode == "nearest" and (scales < 1).any():
        raise NotImplementedError("implementations differ on the pixels that remain")
    attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return _resize({**attributes, "mode": mode}, x, None, scales, None)


def resize(op: Any, x: Array, *operands: Array | None) -> tuple[Array]:
    if op.version < 11:
        return upsample(op, x, *operands)
    return _resize(op.attributes, x, *operands)


def _resize(
    attributes: dict[str, Any],
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
) -> tuple[Array]:
    """Samples along one axis after another. Raises for the modes that it doesn't cover."""
    nearest = attributes.get("mode", "nearest") == "nearest"
    if attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise NotImplementedError("this policy is left to the other evaluators")
    if not (nearest or (is_float64(x) and np.isfinite(x).all())):
        raise NotImplementedError("for integers and non-finite values the algorithm decides")
    transform = attributes.get("coordinate_transformation_mode")
    axes, outside = attributes.get("axes") or range(x.ndim), np.zeros((1,) * x.ndim, bool)
    for index, axis in enumerate(axes):
        length = x.shape[axis]
        if sizes is not None and sizes.size:
            width = float(sizes[index])
        else:
            assert scales is not None
            width = length * float(scales[index])
        if nearest:
            x = x.take(_nearest_indices(attributes, length, width), axis, mode="clip")
            continue
        if transform == "tf_crop_and_resize" and not attributes.get("antialias"):
            assert roi is not None
            assert sizes is not None  # with scales, the spec's size is not shape inference's
            coordinates = _coordinates_in_roi(
                length, int(sizes[index]), roi[index], roi[len(axes) + index]
            )
            beyond = (coordinates < 0) | (coordinates > length - 1)
            outside = outside | _along_axis(beyond, axis % x.ndim, x.ndim)
        else:
            coordinates = _coordinates(transform, length, width)
        if not np.array_equal(coordinates, np.arange(length)):
            x = _interpolate(attributes, x, axis % x.ndim, coordinates, width / length)
    return (
        np.where(outside, attributes.get("extrapolation_value", 0.0), x) if outside.any() else x,
    )


def _nearest_indices(attributes: dict[str, Any], length: int, width: float) -> Array:
    """The pixel that each output sample copies, which may lie just outside the input."""
    transform = attributes.get("coordinate_transformation_mode")
    pick = _TO_NEAREST[attributes.get("nearest_mode", "round_prefer_floor")]
    exact, rounded = (pick(_coordinates(transform, length, width, t)) for t in (FLOAT64, FLOAT32))
    if (exact != rounded).any():
        raise NotImplementedError("rounding decides which pixel is nearest")
    return exact.astype(np.int64)


def _coordinates(transform: str | None, length: int, width: float, dtype: DType = FLOAT64) -> Array:
    """Where each output sample lies in the input. `width` is the output's unrounded length."""
    count, scale = int(width), width / length
    steps: Array = np.arange(count).astype(dtype)
    if transform == "asymmetric":
        return steps / scale
    if transform == "pytorch_half_pixel" and width == 1:
        return np.zeros(1)
    if transform in (None, "half_pixel") or (transform == "pytorch_half_pixel" and count > 1):
        return (steps + 0.5) / scale - 0.5
    if transform == "half_pixel_symmetric":
        return length / 2 * (1 - count / width) + (steps + 0.5) / scale - 0.5
    if transform == "align_corners" and count == width > 1:
        return np.asarray(steps * (length - 1) / (count - 1))
    if transform == "align_corners" and length == width == 1:  # such as a batch of one
        return steps
    raise NotImplementedError("this transformation is left to the other evaluators")


def _coordinates_in_roi(length: int, count: int, start: float, end: float) -> Array:
    """Where each output sample lies in the input, for `tf_crop_and_resize`."""
    if count < 2:
        raise NotImplementedError("versions differ on a single sample")
    if (start, end) == (0, 1):
        return np.arange(count) * (length - 1) / (count - 1)
    fractions = np.linspace(start, end, count)
    inexact = fractions[1:] if start == 0 else fractions
    if (np.abs(inexact[:, None] - [0, 1]) < _ON_THE_BORDER).any():
        raise NotImplementedError("rounding decides whether a sample is outside")
    return fractions * (length - 1)


def filter_weights(distances: Array, radius: int, a: float = -0.75) -> Array:
    """The weight of a pixel at each distance: linear for a radius of 1, and cubic for 2."""
    if radius == 1:
        return np.asarray(np.maximum(1 - distances, 0))
    near = ((a + 2) * distances - (a + 3)) * distances**2 + 1
    far = a * (distances - 1) * np.minimum(distances - 2, 0) ** 2
    return np.asarray(np.where(distances <= 1, near, far))


def _interpolate(
    attributes: dict[str, Any], x: Array, axis: int, coordinates: Array, scale: float
) -> Array:
    """Samples one axis of `x` at the coordinates. Antialiasing widens the filter by 1 / `scale`."""
    radius = {"linear": 1, "cubic": 2}[attributes["mode"]]
    narrowing = min(scale, 1) if attributes.get("antialias") else 1
    reach = math.ceil(radius / narrowing)
    taps = np.floor(coordinates).astype(np.int64) + np.arange(1 - reach, 1 + reach)[:, None]
    distances = np.abs(taps - coordinates) * narrowing
    weights = filter_weights(distances, radius, attributes.get("cubic_coeff_a", -0.75))
    if attributes.get("exclude_outside"):
        weights = weights * ((taps >= 0) & (taps < x.shape[axis]))
    weights = weights / weights.sum(0)
    terms = (
        x.take(tap, axis, mode="clip") * _along_axis(weight, axis, x.ndim)
        for tap, weight in zip(taps, weights, strict=True)
    )
    return np.asarray(sum(terms))


def _along_axis(values: Array, axis: int, rank: int) -> Array:
    """Reshapes a vector so that it broadcasts along `axis`."""
    return values.reshape(-1, *[1] * (rank - axis - 1))
