"""Makes wrong outputs of many kinds from the right outputs of one run, for false_passes.py."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from epcheck.oracle.float_types import Array, differs, is_float, is_integer

Outputs = Mapping[str, Any]
Faults = Iterator[tuple[str, Any]]
"""Pairs of a kind of fault and a value that has it."""

SCALE = 1.05


def faults(outputs: Outputs, rng: np.random.Generator) -> Iterator[tuple[str, str, Outputs]]:
    """Yields the kind of each fault, the name of the output that has it, and all the outputs."""
    for name, value in outputs.items():
        for kind, wrong in _wrong_values(value, rng):
            yield kind, name, {**outputs, name: wrong}
        if value is not None:
            yield "missing output", name, {k: v for k, v in outputs.items() if k != name}
    if len(outputs) > 1:
        (a, x), (b, y), *_ = outputs.items()
        if _far_apart(x, y):
            yield "outputs swapped", a, {**outputs, a: y, b: x}


def _wrong_values(value: Any, rng: np.random.Generator) -> Faults:
    """Wrong versions of a tensor, a sequence or an empty optional."""
    if value is None:
        yield "sequence or optional changed", np.zeros(1, np.float32)
    elif isinstance(value, list):
        yield "sequence or optional changed", value[:-1] if value else [np.zeros(1, np.float32)]
        if not value:
            return
        if _far_apart(value[0], value[-1]):
            yield "sequence or optional changed", value[::-1]
        for kind, wrong in _wrong_values(value[-1], rng):
            yield kind, [*value[:-1], wrong]
    elif isinstance(value, np.ndarray):
        yield "wrong shape", value[None]
        yield "wrong type", np.zeros(value.shape, "f" if value.dtype == "d" else "d")
        if not value.size:
            return
        for kind, wrong in _wrong_elements(value, rng):
            wrong = np.asarray(wrong).astype(value.dtype)
            # A narrow type may have no such value.
            if differs(wrong, value).any():
                yield kind, wrong


def _wrong_elements(y: Array, rng: np.random.Generator) -> Faults:
    """Versions of a tensor that have the right shape but wrong elements."""
    index = int(rng.integers(y.size))
    if y.dtype == bool:
        yield "one boolean flipped", _with_element(y, index, not y.flat[index])
    elif is_integer(y.dtype):
        wide = y.astype(np.uint64 if y.dtype == np.uint64 else np.int64)
        yield (
            "one integer off by 1",
            _with_element(wide, index, wide.flat[index] ^ wide.dtype.type(1)),
        )
        yield "all integers off by 1", wide ^ wide.dtype.type(1)
        yield "zeroed", np.zeros_like(y)
    elif is_float(y.dtype):
        yield from _wrong_floats(y.astype(float), index)
    elif y.dtype == object:
        yield "one string changed", _with_element(y, index, f"{y.flat[index]}x")


def _wrong_floats(y: Array, index: int) -> Faults:
    finite = np.isfinite(y)
    if not finite.all():
        yield "a number for NaN or infinity", _with_element(y, int(finite.argmin()), 1)
    if finite.flat[index]:
        yield "NaN for a number", _with_element(y, index, np.nan)
    if not finite.any():
        return
    # An element that is small beside the others may be all rounding.
    largest = int(np.where(finite, np.abs(y), -1).argmax())
    farthest = int(np.where(finite, np.abs(y - y.flat[largest]), -1).argmax())
    yield "all 5% off", y * SCALE
    yield "the largest 5% off", _with_element(y, largest, y.flat[largest] * SCALE)
    yield "signs flipped", -y
    yield "zeroed", np.where(finite, 0, y)
    if _far_apart(y.flat[largest], y.flat[farthest]):
        half_swapped = _with_element(y, largest, y.flat[farthest])
        yield "two elements swapped", _with_element(half_swapped, farthest, y.flat[largest])


def _with_element(y: Array, index: int, element: Any) -> Array:
    changed = y.copy()
    changed.flat[index] = element
    return changed


def _far_apart(x: Any, y: Any) -> bool:
    """True if two values differ by enough that swapping them must count as a fault."""
    if not all(isinstance(value, np.ndarray | np.generic) for value in (x, y)):
        return False
    if (x.shape, x.dtype) != (y.shape, y.dtype):
        return True
    if not is_float(x.dtype):
        return bool((x != y).any())
    return not np.allclose(x.astype(float), y.astype(float), SCALE - 1, 0, equal_nan=True)
