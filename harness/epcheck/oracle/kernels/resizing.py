"""Linear and cubic Resize. The CPU provider skips an axis that keeps its size, whatever else."""

from typing import Any

import numpy as np

from epcheck.oracle.float_types import Array, is_wide

_ON_THE_BORDER = 1e-4


def resize(
    op: Any,
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
) -> tuple[Array]:
    given = op.attributes
    plain = given.get("keep_aspect_ratio_policy", "stretch") == "stretch" and op.version >= 11
    if not plain or given.get("antialias") or given.get("mode", "nearest") == "nearest":
        raise NotImplementedError("left to the other sources")
    if not (is_wide(x) and np.isfinite(x).all()):
        raise NotImplementedError("the algorithm decides")
    axes, outside = given.get("axes") or range(x.ndim), np.zeros((1,) * x.ndim, bool)
    for at, axis in enumerate(axes):
        length = x.shape[axis]
        if sizes is not None and sizes.size:
            width = float(sizes[at])
        else:
            assert scales is not None
            width = length * float(scales[at])
        if given.get("coordinate_transformation_mode") == "tf_crop_and_resize":
            assert roi is not None
            assert sizes is not None  # with scales, the spec's size is not shape inference's
            places = _in_region(length, int(sizes[at]), roi[at], roi[len(axes) + at])
            beyond = (places < 0) | (places > length - 1)
            outside = outside | _along(beyond, axis % x.ndim, x.ndim)
        else:
            places = _places(given.get("coordinate_transformation_mode"), length, width)
        if not np.array_equal(places, np.arange(length)):
            x = _interpolated(given, x, axis % x.ndim, places)
    return (np.where(outside, given.get("extrapolation_value", 0.0), x),)


def _places(transform: str | None, length: int, width: float) -> Array:
    """Where each output lies in the input. `width` is the output's length, before rounding."""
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
    raise NotImplementedError("left to the other sources")


def _in_region(length: int, count: int, start: float, end: float) -> Array:
    if count < 2:
        raise NotImplementedError("versions differ on a single sample")
    if (start, end) == (0, 1):
        return np.arange(count) * (length - 1) / (count - 1)
    shares = np.linspace(start, end, count)
    if (np.abs(shares[int(start == 0) :, None] - [0, 1]) < _ON_THE_BORDER).any():
        raise NotImplementedError("rounding decides whether a sample is outside")
    return shares * (length - 1)


def _interpolated(given: dict[str, Any], x: Array, axis: int, places: Array) -> Array:
    reach = 1 if given["mode"] == "linear" else 2
    taps = np.floor(places).astype(np.int64) + np.arange(1 - reach, 1 + reach)[:, None]
    gaps, a = np.abs(taps - places), given.get("cubic_coeff_a", -0.75)
    if reach == 1:
        weights = 1 - gaps
    else:
        near = ((a + 2) * gaps - (a + 3)) * gaps**2 + 1
        weights = np.where(gaps <= 1, near, a * (gaps - 1) * (gaps - 2) ** 2)
    if given.get("exclude_outside"):
        weights = weights * ((taps >= 0) & (taps < x.shape[axis]))
        weights = weights / weights.sum(0)
    terms = zip(taps, weights, strict=True)
    return np.asarray(sum(x.take(t, axis, mode="clip") * _along(w, axis, x.ndim) for t, w in terms))


def _along(values: Array, axis: int, rank: int) -> Array:
    return values.reshape(-1, *[1] * (rank - axis - 1))
