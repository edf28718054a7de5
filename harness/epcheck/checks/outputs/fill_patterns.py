"""What a caller's buffer holds before a run. It all goes by bits, so it serves every type."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from epcheck.worker.narrow_types import BY_DTYPE

Array = NDArray[Any]


def can_be_bound(value: Any) -> bool:
    """Strings, sequences, maps and empty optionals have no buffer that a caller could supply."""
    return isinstance(value, np.ndarray) and value.dtype.kind not in "OUS"


def width(array: Array) -> int:
    narrow = BY_DTYPE.get(array.dtype.name)
    return narrow.width if narrow else 8 * array.itemsize


def fill(right: Array, attempt: int) -> Array:
    """First the right answer with every bit flipped, which no written element can equal.

    Then all ones, a NaN that spoils any sum with the old contents. Then noise.
    """
    data = _bytes(right)
    if attempt < 2:
        data = ~data if attempt == 0 else np.full_like(data, 0xFF)
    else:
        data = np.random.default_rng(attempt).integers(0, 256, data.shape, np.uint8)
    data &= (1 << min(8, width(right))) - 1
    return data.view(right.dtype).reshape(right.shape)


def same_bits(one: Array, other: Array) -> Array:
    """For each element."""
    word = f"u{min(one.itemsize, 8)}"
    same = _bytes(one).view(word) == _bytes(other).view(word)
    return np.asarray(same.all(axis=1)).reshape(one.shape)


def equal(one: Any, other: Any) -> bool:
    if not (can_be_bound(one) and can_be_bound(other)):
        return False
    alike = (one.dtype, one.shape) == (other.dtype, other.shape)
    return alike and bool(same_bits(one, other).all())


def misfits(right: Array, open_axes: Sequence[int] = ()) -> Iterator[Array]:
    """Buffers that are too small, too large, of the same size in another shape, of other types.

    A size that the model declares is checked before the run, so an open one is changed instead.
    """
    shape = right.shape
    shapes = [shape[::-1], (right.size,) if len(shape) != 1 else (1, right.size)]
    if right.size == 1:
        shapes = [] if shape else [(2,)]  # ONNX Runtime means to take a scalar for a [1]
    if shape:
        axis = max(open_axes or range(len(shape)), key=shape.__getitem__)
        sizes = [size for size in (shape[axis] - 1, shape[axis] + 1) if size >= 0]
        shapes = [(*shape[:axis], size, *shape[axis + 1 :]) for size in sizes] + shapes
    forms = [(each, right.dtype) for each in dict.fromkeys(shapes) if each != shape]
    as_wide = np.dtype(f"{'u' if right.dtype.kind == 'i' else 'i'}{min(right.itemsize, 8)}")
    forms += [(shape, as_wide), (shape, np.dtype("u1" if right.itemsize > 1 else "u2"))]
    for each, dtype in forms:
        yield fill(np.empty(each, dtype), 2)


def describe(array: Array) -> str:
    return f"{array.dtype.name}{list(array.shape)}"


def _bytes(array: Array) -> Array:
    flat = np.ascontiguousarray(array).reshape(-1)
    return flat.view(np.uint8).reshape(array.size, array.itemsize)
