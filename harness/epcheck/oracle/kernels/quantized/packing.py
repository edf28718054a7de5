"""Unpacks integers of 2, 4 or 8 bits from bytes, and dequantizes weights that are stored so."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from epcheck.oracle.float_types import Array

_WEIGHTS_PER_TILE = 1 << 17
"""A tile of this many float64 weights stays in the processor's cache."""
_MIN_ROWS_PER_TILE = 64
_MAX_KEPT_WEIGHTS = 1 << 22
"""Reading a larger float64 matrix from memory takes about as long as unpacking it again."""


def unpack(packed: Array, bits: int, minus: int = 0) -> Array:
    """Unpacks the last axis, low bits first, and subtracts `minus`. The result is float64."""
    if packed.dtype != np.uint8 or bits not in (2, 4, 8):
        raise NotImplementedError(f"integers of {bits} bits, packed in {packed.dtype}")
    values = _values_of_each_byte(bits, minus).take(packed, axis=0, mode="clip")
    return values.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


@functools.cache
def _values_of_each_byte(bits: int, minus: int) -> Array:
    codes = np.arange(256)[:, None] >> np.arange(0, 8, bits) & (1 << bits) - 1
    return np.asarray(codes - minus, np.float64)


@dataclass(frozen=True)
class PackedMatrix:
    """A matrix of weights with one row for each output, quantized in blocks along the rows."""

    packed: Array
    """The bytes, of shape [rows, blocks, bytes in a block]."""
    bits: int
    columns: int
    """The length of a row, without the padding of its last block."""
    scales: Array
    """Of shape [rows, blocks]."""
    zeros: Array | None = None
    """Of shape [rows, blocks]. The default is the middle of the integers' range."""
    groups: Array | None = None
    """For each column, the block whose scale and zero point apply, if that isn't its own."""

    @property
    def block_size(self) -> int:
        return int(self.packed.shape[2]) * 8 // self.bits

    def tiles(self) -> Iterator[tuple[slice, Array]]:
        """Yields a few rows at a time, and their weights. A large matrix is never held whole."""
        if len(self.packed) * self.columns <= _MAX_KEPT_WEIGHTS:
            yield slice(None), self._whole
            return
        step = max(_MIN_ROWS_PER_TILE, _WEIGHTS_PER_TILE // self.columns)
        for start in range(0, len(self.packed), step):
            rows = slice(start, start + step)
            yield rows, self._dequantize(rows)

    def project(self, x: Array) -> Array:
        """Multiplies the matrix `x` by the transposed weights."""
        y = np.empty((len(x), len(self.packed)))
        for rows, weights in self.tiles():
            np.matmul(x, weights.T, out=y[:, rows])
        return y

    def offsets(self) -> Array:
        """Each block's zero point times its scale."""
        return self.scales * (1 << self.bits - 1 if self.zeros is None else self.zeros)

    @functools.cached_property
    def _whole(self) -> Array:
        return self._dequantize(slice(None))

    def _dequantize(self, rows: slice) -> Array:
        middle = 1 << self.bits - 1 if self.zeros is None else 0
        weights = unpack(self.packed[rows], self.bits, middle)
        count = len(weights)
        if self.groups is None:
            by_block: tuple[slice, slice | Array, None] = (rows, slice(None), None)
        else:
            weights = weights.reshape(count, -1, 1)[:, : self.columns]
            by_block = (rows, self.groups, None)
        if self.zeros is not None:
            weights -= self.zeros[by_block]
        weights *= self.scales[by_block]
        return weights.reshape(count, -1)[:, : self.columns]
