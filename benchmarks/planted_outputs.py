"""Wrong answers, made by changing the right outputs of one run."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from epcheck.oracle.float_types import Array, differs, is_float, is_integer

Outputs = Mapping[str, Any]
Faults = Iterator[tuple[str, Any]]

SCALE = 1.05


def faults(outputs: Outputs, rng: np.random.Generator) -> Iterator[tuple[str, str, Outputs]]:
    """The kind of fault, the output that has it, and all the outputs."""
    for name, value in outputs.items():
        for kind, wrong in _of_value(value, rng):
            yield kind, name, {**outputs, name: wrong}
        if value is not None:
            yield "missing output", name, {k: v for k, v in outputs.items() if k != name}
    if len(outputs) > 1:
        (a, x), (b, y), *_ = outputs.items()
        if _far_apart(x, y):
            yield "outputs swapped", a, {**outputs, a: y, b: x}


def _of_value(value: Any, rng: np.random.Generator) -> Faults:
    if value is None:
        yield "sequence or optional changed", np.zeros(1, np.float32)
    elif isinstance(value, list):
        yield "sequence or optional changed", value[:-1] if value else [np.zeros(1, np.float32)]
        if value and _far_apart(value[0], value[-1]):
            yield "sequence or optional changed", value[::-1]
        for kind, wrong in _of_value(value[-1], rng) if value else ():
            yield kind, [*value[:-1], wrong]
    elif isinstance(value, np.ndarray):
        yield "wrong shape", value[None]
        yield "wrong type", np.zeros(value.shape, "f" if value.dtype == "d" else "d")
        for kind, wrong in _of_elements(value, rng) if value.size else ():
            wrong = np.asarray(wrong).astype(value.dtype)
            # A narrow type may have no such value.
            if differs(wrong, value).any():
                yield kind, wrong


def _of_elements(y: Array, rng: np.random.Generator) -> Faults:
    at = int(rng.integers(y.size))
    if y.dtype == bool:
        yield "one boolean flipped", _with(y, at, not y.flat[at])
    elif is_integer(y.dtype):
        wide = y.astype(np.uint64 if y.dtype == np.uint64 else np.int64)
        yield "one integer off by 1", _with(wide, at, wide.flat[at] ^ wide.dtype.type(1))
        yield "all integers off by 1", wide ^ wide.dtype.type(1)
        yield "zeroed", np.zeros_like(y)
    elif is_float(y.dtype):
        yield from _of_floats(y.astype(float), at)
    elif y.dtype == object:
        yield "one string changed", _with(y, at, f"{y.flat[at]}x")


def _of_floats(y: Array, at: int) -> Faults:
    finite = np.isfinite(y)
    if not finite.all():
        yield "a number for NaN or infinity", _with(y, int(finite.argmin()), 1)
    if finite.flat[at]:
        yield "NaN for a number", _with(y, at, np.nan)
    if not finite.any():
        return
    # An element that is small beside the others may be all rounding.
    top = int(np.where(finite, np.abs(y), -1).argmax())
    far = int(np.where(finite, np.abs(y - y.flat[top]), -1).argmax())
    yield "all 5% off", y * SCALE
    yield "the largest 5% off", _with(y, top, y.flat[top] * SCALE)
    yield "signs flipped", -y
    yield "zeroed", np.where(finite, 0, y)
    if _far_apart(y.flat[top], y.flat[far]):
        yield "two elements swapped", _with(_with(y, top, y.flat[far]), far, y.flat[top])


def _with(y: Array, at: int, element: Any) -> Array:
    changed = y.copy()
    changed.flat[at] = element
    return changed


def _far_apart(x: Any, y: Any) -> bool:
    if not all(isinstance(each, np.ndarray | np.generic) for each in (x, y)):
        return False
    if (x.shape, x.dtype) != (y.shape, y.dtype):
        return True
    if not is_float(x.dtype):
        return bool((x != y).any())
    return not np.allclose(x.astype(float), y.astype(float), SCALE - 1, 0, equal_nan=True)
