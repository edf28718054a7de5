"""The rounding error of a product with weights that are quantized in blocks."""

from dataclasses import replace

import numpy as np

from epcheck.oracle.float_types import BFLOAT16, FLOAT16, FLOAT32, Array, magnitude, roundoff
from epcheck.oracle.kernels.kernel import Roundoffs
from epcheck.oracle.kernels.products import sum_error
from epcheck.oracle.kernels.quantized.dynamic import DEVIATIONS, rounding_variances
from epcheck.oracle.kernels.quantized.packing import PackedMatrix

INT8_LEVEL = 4
_LOWERED_TYPES = {2: FLOAT16, 3: BFLOAT16}
_INT8_STEPS = 127
_OPENVINO_BLOCK_SIZE, _WEBGPU_BLOCK_SIZE = 32, 128
_TINY = np.finfo(float).tiny


def projection_error(
    x: Array, matrix: PackedMatrix, y: Array, accuracy_level: int, roundoffs: Roundoffs
) -> Array:
    """The absolute error of each element of `y`, which is `matrix.project(x)`.

    It takes one float32 product: of each activation's squared error with the squared weights.
    """
    if accuracy_level in _LOWERED_TYPES:
        lowered = roundoff(_LOWERED_TYPES[accuracy_level])
        roundoffs = replace(roundoffs, factors=max(roundoffs.factors, lowered))
    # Each row is scaled to at most 1, so that float32 holds the squares.
    largest = magnitude(x).max(1, keepdims=True, initial=_TINY)
    x = np.where(np.isfinite(x), x / largest, 0)
    per_term = float(sum_error(np.ones(()), np.zeros(()), matrix.columns, roundoffs))
    squares, drifts = np.square(x), None
    # A float32 kernel may multiply by the bare integers, and subtract the zero points afterwards.
    by_block = _in_blocks(squares, matrix.block_size).sum(2)
    by_block *= matrix.block_size * (roundoff(FLOAT32) / per_term) ** 2
    # Until the end, variances are in units of `per_term` squared.
    variance = by_block.astype(np.float32) @ np.square(matrix.offsets(), dtype=np.float32).T
    if accuracy_level == INT8_LEVEL:
        variances, residuals = _rounding_to_int8(x, matrix.block_size)
        squares += variances * (DEVIATIONS / per_term) ** 2
        drifts = (_in_blocks(residuals, matrix.block_size).sum(2) / per_term).astype(np.float32)
    squares = squares.astype(np.float32)

    averaging = np.full(matrix.block_size, 1 / matrix.block_size, np.float32)
    for rows, tile in matrix.tiles():
        weights = tile.astype(np.float32)
        means = None if drifts is None else _in_blocks(weights, matrix.block_size) @ averaging
        variance[:, rows] += squares @ np.square(weights, out=weights).T
        if drifts is not None and means is not None:
            # Equal activations are all rounded one way, which adds up unless the weights cancel.
            np.maximum(variance[:, rows], np.square(drifts @ means.T), out=variance[:, rows])
    error = variance * np.square(largest * per_term)
    per_total = sum_error(np.zeros(()), np.ones(()), matrix.columns, roundoffs)
    error += np.square(per_total * y)
    return np.asarray(np.sqrt(error, out=error))


def _rounding_to_int8(x: Array, block_size: int) -> tuple[Array, Array]:
    """The variance of each element's error when it is rounded to int8, and its actual error.

    A block's step comes from its largest magnitude. The CPU provider takes the weights' blocks.
    WebGPU takes blocks of 128 if those divide the row, and OpenVINO's default is 32.
    """
    columns = x.shape[1]
    block_size = max(block_size, _OPENVINO_BLOCK_SIZE)
    if columns % _WEBGPU_BLOCK_SIZE == 0:
        block_size = max(block_size, _WEBGPU_BLOCK_SIZE)
    largest = np.abs(_in_blocks(x, block_size)).max(2)
    steps = np.repeat(largest / _INT8_STEPS + _TINY, block_size, 1)[:, :columns]
    return rounding_variances(x, steps), x - np.rint(x / steps) * steps


def _in_blocks(x: Array, block_size: int) -> Array:
    """Splits each row of a matrix into blocks, and pads the last one with zeros."""
    if padding := -x.shape[1] % block_size:
        x = np.pad(x, [(0, 0), (0, padding)])
    return x.reshape(len(x), x.shape[1] // block_size, block_size)
