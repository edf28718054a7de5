"""Makes the contents that an output's buffer has before a run, and compares them afterwards.

An element that still holds its fill was never written. Everything here works on bits, so it serves
every element type.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from epcheck.worker.narrow_types import BY_DTYPE

Array = NDArray[Any]


def can_be_bound(value: Any) -> bool:
    """False for strings, sequences, maps and empty optionals, which have no buffer to supply."""
    return isinstance(value, np.ndarray) and value.dtype.kind not in "OUS"


def bits_per_element(array: Array) -> int:
    """The width of the array's element type, which for int4 is less than numpy's item size."""
    narrow = BY_DTYPE.get(array.dtype.name)
    return narrow.width if narrow else 8 * array.itemsize


def fill(right: Array, attempt: int) -> Array:
    """The contents of the buffer for the output `right`, before the given attempt.

    Attempt 0 gets `right` with every bit flipped, which no written element can equal. Attempt 1
    gets all ones, a NaN that shows in any sum with the old contents. Later attempts get noise.
    """
    data = _bytes_by_element(right)
    if attempt == 0:
        data = ~data
    elif attempt == 1:
        data = np.full_like(data, 0xFF)
    else:
        data = np.random.default_rng(attempt).integers(0, 256, data.shape, np.uint8)
    data &= (1 << min(8, bits_per_element(right))) - 1
    return data.view(right.dtype).reshape(right.shape)


def same_bits(one: Array, other: Array) -> Array:
    """A mask of the elements that have the same bits in both arrays."""
    word = f"u{min(one.itemsize, 8)}"
    same = _bytes_by_element(one).view(word) == _bytes_by_element(other).view(word)
    return np.asarray(same.all(axis=1)).reshape(one.shape)


def equal(one: Any, other: Any) -> bool:
    """True for two arrays that could be bound, and have the same type, shape and bits."""
    if not (can_be_bound(one) and can_be_bound(other)):
        return False
    alike = (one.dtype, one.shape) == (other.dtype, other.shape)
    return alike and bool(same_bits(one, other).all())


def wrong_buffers(right: Array, dynamic_axes: Sequence[int] = ()) -> Iterator[Array]:
    """Yields buffers that don't fit `right`: too small, too large, reshaped, and of other types.

    A size that the model declares is checked before the run, so a dynamic axis is changed instead.
    """
    shape = right.shape
    shapes = [shape[::-1], (right.size,) if len(shape) != 1 else (1, right.size)]
    if right.size == 1:
        shapes = [] if shape else [(2,)]  # ONNX Runtime accepts a scalar for a [1] on purpose
    if shape:
        axis = max(dynamic_axes or range(len(shape)), key=shape.__getitem__)
        sizes = [size for size in (shape[axis] - 1, shape[axis] + 1) if size >= 0]
        shapes = [(*shape[:axis], size, *shape[axis + 1 :]) for size in sizes] + shapes
    for wrong_shape in dict.fromkeys(shapes):
        if wrong_shape != shape:
            yield fill(np.empty(wrong_shape, right.dtype), 2)
    same_width = f"{'u' if right.dtype.kind == 'i' else 'i'}{min(right.itemsize, 8)}"
    other_width = "u1" if right.itemsize > 1 else "u2"
    for dtype in same_width, other_width:
        yield fill(np.empty(shape, dtype), 2)


def describe(array: Array) -> str:
    """The array's type and shape, as in `float32[3, 4]`."""
    return f"{array.dtype.name}{list(array.shape)}"


def _bytes_by_element(array: Array) -> Array:
    flat = np.ascontiguousarray(array).reshape(-1)
    return flat.view(np.uint8).reshape(array.size, array.itemsize)
