"""The kernel for linear and cubic Resize.

The CPU provider skips an axis that keeps its size, even if its scale or region moves the samples.
"""

from typing import Any

import numpy as np

from epcheck.oracle.float_types import Array, is_float64

_ON_THE_BORDER = 1e-4


def resize(
    op: Any,
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
) -> tuple[Array]:
    """Interpolates along one axis after another. Raises for the modes that it doesn't cover."""
    attributes = op.attributes
    stretches = attributes.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    nearest = attributes.get("mode", "nearest") == "nearest"
    if nearest or attributes.get("antialias") or not stretches or op.version < 11:
        raise NotImplementedError("this mode is left to the other evaluators")
    if not (is_float64(x) and np.isfinite(x).all()):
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
        if transform == "tf_crop_and_resize":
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
            x = _interpolate(attributes, x, axis % x.ndim, coordinates)
    return (np.where(outside, attributes.get("extrapolation_value", 0.0), x),)


def _coordinates(transform: str | None, length: int, width: float) -> Array:
    """Where each output sample lies in the input. `width` is the output's unrounded length."""
    count, scale = int(width), width / length
    steps = np.arange(count)
    if transform == "asymmetric":
        return steps / scale
    if transform == "pytorch_half_pixel" and width == 1:
        return np.zeros(1)
    if transform in (None, "half_pixel") or (transform == "pytorch_half_pixel" and count > 1):
        return (steps + 0.5) / scale - 0.5
    if transform == "align_corners" and count == width > 1:
        return steps * (length - 1) / (count - 1)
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


def _interpolate(attributes: dict[str, Any], x: Array, axis: int, coordinates: Array) -> Array:
    """Samples one axis of `x` at the coordinates, from 2 (linear) or 4 (cubic) neighbours."""
    radius = 1 if attributes["mode"] == "linear" else 2
    taps = np.floor(coordinates).astype(np.int64) + np.arange(1 - radius, 1 + radius)[:, None]
    distances, a = np.abs(taps - coordinates), attributes.get("cubic_coeff_a", -0.75)
    if radius == 1:
        weights = 1 - distances
    else:
        near = ((a + 2) * distances - (a + 3)) * distances**2 + 1
        weights = np.where(distances <= 1, near, a * (distances - 1) * (distances - 2) ** 2)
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
