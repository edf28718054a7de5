"""Emulates in numpy the algorithms that GPU libraries use in place of plain arithmetic.

`operand` is what a matrix unit does to its inputs: `as_float32`, `rounded`, `truncated` or
`as_float16`. Convolutions are 2-D, with an odd square filter and the padding that keeps the size.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial import polynomial

Array = np.ndarray[Any, Any]
Operand = Callable[[Array], Array]

_POINTS = (0, 1, -1, 2, -2, 1 / 2, -1 / 2, 3 / 2, -3 / 2, 2 / 3, -2 / 3, 1 / 4)
"""Winograd's algorithm interpolates at the first of these, and at infinity. cuDNN's points for
F(9x9, 5x5) are not published. These give the error that is reported of it, 4e-3."""
_LOG2_E = np.float32(np.log2(np.e))


def as_float32(x: Array) -> Array:
    return np.asarray(x, np.float32)


def as_float16(x: Array) -> Array:
    return as_float32(x.astype(np.float16))


def truncated(x: Array) -> Array:
    """TF32, by cutting off the last 13 bits."""
    return (as_float32(x).view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)


def rounded(x: Array) -> Array:
    """TF32, by rounding to the nearest."""
    return truncated((as_float32(x).view(np.uint32) + np.uint32(0x1000)).view(np.float32))


def direct(x: Array, w: Array, operand: Operand = as_float32) -> Array:
    """A convolution as a matrix product."""
    windows = _tiles(operand(x), w.shape[-1], 1)
    return np.asarray(np.einsum("nchwij,kcij->nkhw", windows, operand(w), optimize=True))


def winograd(x: Array, w: Array, outputs: int, operand: Operand = as_float32) -> Array:
    """A convolution by F(outputs x outputs, r x r), as in Lavin and Gray, arXiv:1509.09308."""
    of_output, of_filter, of_input = _transforms(outputs, w.shape[-1])
    tiles = operand(of_input @ _tiles(x, w.shape[-1], outputs) @ of_input.T)
    filters = operand(of_filter @ w @ of_filter.T)
    products = np.zeros((len(x), len(w), *tiles.shape[2:]), np.float32)
    for channel in range(x.shape[1]):
        products += tiles[:, channel, None] * filters[:, channel, None, None]
    if operand is as_float16:  # a non-fused kernel stores them
        products = as_float16(products)
    return _untiled(of_output @ products @ of_output.T, x)


def fft(x: Array, w: Array, tile: int = 32) -> Array:
    """A convolution by float32 FFTs of tiles."""
    outputs = tile - w.shape[-1] + 1
    tiles = scipy.fft.rfft2(_tiles(x, w.shape[-1], outputs))
    filters = scipy.fft.rfft2(w, (tile, tile)).conj()
    products = np.einsum("nchwij,kcij->nkhwij", tiles, filters)
    return _untiled(scipy.fft.irfft2(products, (tile, tile))[..., :outputs, :outputs], x)


def _tiles(x: Array, filter_size: int, outputs: int) -> Array:
    """The overlapping tiles of the padded input, each for `outputs` rows and columns."""
    pads = [(filter_size // 2, filter_size // 2 + -size % outputs) for size in x.shape[2:]]
    size = outputs + filter_size - 1
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), *pads]), (size, size), (2, 3))
    return windows[:, :, ::outputs, ::outputs]


def _untiled(tiles: Array, x: Array) -> Array:
    batch, channels, rows, _, outputs, _ = tiles.shape
    image = tiles.swapaxes(3, 4).reshape(batch, channels, rows * outputs, -1)
    return image[..., : x.shape[2], : x.shape[3]]


def _transforms(outputs: int, filter_size: int) -> tuple[Array, Array, Array]:
    """The Toom-Cook matrices for the output, the filter and the input."""
    points = np.array(_POINTS[: outputs + filter_size - 2], float)
    others = [np.delete(points, index) for index in range(len(points))]
    of_output = np.vstack([np.vander(points, outputs, True), np.eye(outputs)[-1]]).T
    scales = np.array([[np.prod(p - rest)] for p, rest in zip(points, others, strict=True)])
    of_filter = np.vstack([np.vander(points, filter_size, True) / scales, np.eye(filter_size)[-1]])
    rows = [np.append(polynomial.polyfromroots(rest), 0) for rest in others]
    of_input = np.vstack([*rows, polynomial.polyfromroots(points)])
    return as_float32(of_output), as_float32(of_filter), as_float32(of_input)


def atomic_sum(terms: Array, rng: np.random.Generator) -> Array:
    """Adds along the first axis in a random order, and rounds each sum to the terms' type."""
    return np.asarray(np.cumsum(rng.permutation(terms), 0, terms.dtype)[-1])


def split_k(
    a: Array, b: Array, parts: int, rng: np.random.Generator, operand: Operand = as_float32
) -> Array:
    """A matrix product from partial products, which float16 also adds up in float16."""
    pieces = np.array_split(np.arange(len(b)), parts)
    partial = np.array([operand(a[:, piece]) @ operand(b[piece]) for piece in pieces])
    return atomic_sum(partial.astype(np.float16) if operand is as_float16 else partial, rng)


def flash_attention(
    query: Array, key: Array, value: Array, operand: Operand = as_float32, causal: bool = False
) -> Array:
    """Attention by an online softmax in base 2. Operands are (..., tokens, size)."""
    scale = _LOG2_E / np.float32(np.sqrt(query.shape[-1]))
    scores = operand(query) @ operand(key).swapaxes(-1, -2) * scale
    if causal:
        scores = np.where(np.tri(query.shape[-2]) > 0, scores, np.float32(-np.inf))
    highest = np.full_like(scores[..., :1], -np.inf)
    total, output = np.zeros_like(highest), np.zeros_like(query, np.float32)
    for start in range(0, key.shape[-2], 16):
        block = slice(start, start + 16)
        raised = np.maximum(highest, scores[..., block].max(-1, keepdims=True))
        weights, rescale = np.exp2(scores[..., block] - raised), np.exp2(highest - raised)
        total = total * rescale + weights.sum(-1, keepdims=True)
        output = output * rescale + operand(weights) @ operand(value[..., block, :])
        highest = raised
    return np.asarray(output / total)


class Intrinsics:
    """CUDA's approximate float32 functions, with random errors up to their documented bounds."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng

    def exp(self, x: Array) -> Array:
        return self._within(np.exp(x.astype(float)), ulps=2 + np.floor(np.abs(1.173 * x)))

    def log(self, x: Array) -> Array:
        near_one = (x >= 0.5) & (x <= 2)
        return self._within(np.log(x.astype(float)), 3 * ~near_one, 2**-21.41 * near_one)

    def sin(self, x: Array) -> Array:
        return self._within(np.sin(x.astype(float)), absolute=2**-21.41)

    def cos(self, x: Array) -> Array:
        return self._within(np.cos(x.astype(float)), absolute=2**-21.19)

    def divide(self, x: Array | float, y: Array) -> Array:
        return self._within(x / y.astype(float), ulps=2)

    def rsqrt(self, x: Array) -> Array:
        return self._within(x.astype(float) ** -0.5, ulps=2)

    def tanh(self, x: Array) -> Array:
        exact = np.tanh(x.astype(float))
        return self._within(exact, absolute=2**-11 * np.abs(exact))

    def sigmoid(self, x: Array) -> Array:
        return self.divide(1, 1 + self.exp(-x))

    def gelu(self, x: Array) -> Array:
        """The approximation by tanh."""
        return as_float32(x / 2 * (1 + self.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))))

    def softmax(self, x: Array) -> Array:
        powers = self.exp(x - x.max(-1, keepdims=True))
        return self.divide(powers, powers.sum(-1, keepdims=True))

    def _within(self, exact: Array, ulps: Any = 0, absolute: Any = 0) -> Array:
        """The value with such an error, and with subnormals flushed to zero."""
        bound = np.maximum(ulps - 0.5, 0) * np.spacing(np.abs(as_float32(exact))) + absolute
        result = as_float32(exact + bound * self._rng.uniform(-1, 1, exact.shape))
        return np.where(np.abs(result) < np.finfo(np.float32).tiny, np.float32(0), result)
