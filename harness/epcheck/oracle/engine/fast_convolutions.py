"""Estimates the error of a convolution by Winograd's algorithm or by FFT.

Both transform a tile of the input, multiply, and transform back. So an element's error follows the
largest inputs around it, and not its own terms. Which algorithms serve which node is taken from
cuDNN and MIOpen. The factors are fitted to the emulations in benchmarks/gpu_arithmetic.py.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from epcheck.oracle.engine.evaluators import Evaluate
from epcheck.oracle.engine.operator import Operator
from epcheck.oracle.float_types import FLOAT32, Array, magnitude, roundoff
from epcheck.oracle.systematic import tap_sample


class _Winograd(NamedTuple):
    """The least exact of the Winograd algorithms for some kind of node."""

    tile: int
    """The width of a tile of the input."""
    in_float32: float
    """The error in roundoffs of float32, for each unit of the norm of an element's terms."""
    in_10_bits: float
    """The same in roundoffs of TF32 or float16."""


_SMALL_TILES = _Winograd(4, 6, 4)
"""F(2x2, 3x3), which MIOpen applies piece by piece to any filter, also with a stride of 2."""
_LARGE_TILES = {
    (3, 3): _Winograd(8, 120, 32),  # F(6x6, 3x3), and F(4x4, 3x3)
    (5, 5): _Winograd(13, 50_000, 32),  # F(9x9, 5x5), and F(2x2, 5x5)
}
_WIDEST_TILE_IN_10_BITS = 6
_FFT_ERROR = 4
_SMALLEST_FFT_TILE = 256
_FLOAT32_ROUNDOFF = roundoff(FLOAT32)
_CHANNELS_LAST = "com.microsoft.NhwcConv"


def error(op: Operator, inputs: Sequence[Any], y: Array, factor_roundoff: float) -> Array:
    """Each element's absolute error, if the transformed operands have this roundoff."""
    x, w, shape = _operands(op, inputs, y)
    winograd = _winograd_for(op, w)
    squares = _weighted_channels(op, np.square(magnitude(x)), np.square(magnitude(w)))
    spatial = tuple(range(2, x.ndim))
    # The products of all input channels are added up before they are transformed back.
    unit = _FLOAT32_ROUNDOFF * math.sqrt(1 + x.shape[1] / op.attributes.get("group", 1) / 16)

    def largest_nearby(tile: int) -> Array:
        window = [1, 1, *(2 * max(tile, size + 1) - 1 for size in w.shape[2:])]
        nearby = scipy.ndimage.maximum_filter(squares, window, mode="nearest")
        for axis in spatial:  # the outputs are spread evenly over the input
            nearby = nearby.take(np.linspace(0, x.shape[axis] - 1, shape[axis]).astype(int), axis)
        return np.asarray(np.sqrt(nearby))

    errors = winograd.in_float32 * unit * largest_nearby(winograd.tile)
    if factor_roundoff > _FLOAT32_ROUNDOFF:
        nearby = largest_nearby(min(winograd.tile, _WIDEST_TILE_IN_10_BITS))
        errors = np.maximum(errors, winograd.in_10_bits * factor_roundoff * nearby)
    anywhere = np.minimum(
        squares.max(spatial, keepdims=True),
        squares.sum(spatial, keepdims=True) / min(_SMALLEST_FFT_TILE, math.prod(x.shape[2:])),
    )
    errors = np.maximum(errors, _FFT_ERROR * unit * np.sqrt(anywhere))
    return _in_own_layout(op, magnitude(errors))


def reached_by_non_finite(op: Operator, inputs: Sequence[Any], y: Array) -> Array:
    """The elements that a transform may make NaN or infinite. An FFT reaches the whole image."""
    x, w, shape = _operands(op, inputs, y)
    bad_images = np.where(np.isfinite(x).all(tuple(range(2, x.ndim)), keepdims=True), 0.0, 1.0)
    counts = _weighted_channels(op, bad_images, np.ones(w.shape))
    counts += _weighted_channels(op, np.ones(bad_images.shape), np.where(np.isfinite(w), 0.0, 1.0))
    return _in_own_layout(op, np.broadcast_to(counts > 0, shape))


def applies(op: Operator, inputs: Sequence[Any], y: Array) -> bool:
    """True if a convolution is one that these algorithms can compute."""
    dilated = max(op.attributes.get("dilations") or [1]) > 1
    return bool(y.size and inputs[0].size) and not dilated and _stride(op) <= 2


def tap_terms(op: Operator, inputs: Sequence[Any], evaluate: Evaluate) -> Array | None:
    """What each position in the filter adds to a sample of the output, if large tiles hide that."""
    x, w, *bias = inputs
    if op.domain or _winograd_for(op, w) is _SMALL_TILES:
        return None
    no_bias = [None if each is None else np.zeros_like(each) for each in bias]
    masks = np.eye(math.prod(w.shape[2:])).reshape(-1, *w.shape[2:])
    return np.array([tap_sample(evaluate([x[:1], w * mask, *no_bias])[0]) for mask in masks])


def _stride(op: Operator) -> int:
    return int(max(op.attributes.get("strides") or [1]))


def _winograd_for(op: Operator, w: Array) -> _Winograd:
    return _LARGE_TILES.get(w.shape[2:], _SMALL_TILES) if _stride(op) == 1 else _SMALL_TILES


def _operands(
    op: Operator, inputs: Sequence[Any], y: Array
) -> tuple[Array, Array, tuple[int, ...]]:
    """The input, the weights and the output's shape, with channels on axis 1."""
    x, w = inputs[:2]
    if op.name == _CHANNELS_LAST:
        x, w, y = (np.moveaxis(array, -1, 1) for array in (x, w, y))
    return x, w, y.shape


def _in_own_layout(op: Operator, array: Array) -> Array:
    return np.moveaxis(array, 1, -1) if op.name == _CHANNELS_LAST else array


def _weighted_channels(op: Operator, x: Array, w: Array) -> Array:
    """Convolves `x` with 1x1 filters, each of which is the sum of one of `w`."""
    groups = op.attributes.get("group", 1)
    sums = w.reshape(groups, len(w) // groups, w.shape[1], -1).sum(-1)
    if op.name == "ConvTranspose":
        sums = sums.swapaxes(1, 2)
    mixed = sums @ x.reshape(len(x), groups, x.shape[1] // groups, -1)
    return np.asarray(mixed.reshape(len(x), -1, *x.shape[2:]))
