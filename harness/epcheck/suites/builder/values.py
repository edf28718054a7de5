"""Kinds of values, and tensors filled with them."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from epcheck.suites.builder.schemas import FLOATS

Array = np.ndarray[Any, Any]
Shape = tuple[int, ...]
Random = np.random.RandomState
"""Unlike a Generator's, its stream is the same in every release of numpy."""
Within = Callable[[Array], Array]

ORDINARY = "ordinary"


@dataclass(frozen=True)
class RandomOperand:
    """An operand whose values may be drawn anew for each run."""

    shape: Shape
    within: Within | None = None
    """Moves any values into those that are valid."""
    tame: bool = False
    """It keeps to ordinary values, as weights do."""
    dtype: str | None = None
    """By default the schema decides."""


def number_of(*words: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(words).encode(), digest_size=4).digest())


def random_for(*words: object) -> Random:
    return Random(number_of(*words))


def fill(data: RandomOperand, dtype: str, kind: str, rng: Random) -> Array:
    kind = ORDINARY if data.tame else kind
    with np.errstate(all="ignore"):
        if dtype == "bool":
            values = rng.rand(*data.shape) < 0.5
        elif dtype in FLOATS:
            values = _FLOATS.get(kind, _ordinary)(rng, data.shape, dtype)
        else:
            values = _integers(rng, data.shape, dtype, kind)
        typed = np.asarray(values).astype(dtype)
        return np.asarray(data.within(typed)).astype(dtype) if data.within else typed


def positive(values: Array) -> Array:
    return np.abs(values) + 0.25


def small(values: Array) -> Array:
    return values / 4


def _ordinary(rng: Random, shape: Shape, dtype: str) -> Array:
    return np.asarray(1.5 * rng.standard_normal(shape))


def _among(rng: Random, shape: Shape, choices: Any) -> Array:
    """Each choice occurs, if there is room."""
    size = int(np.prod(shape))
    return rng.permutation(np.resize(rng.permutation(choices), size)).reshape(shape)


def _sprinkled(*choices: float) -> Callable[[Random, Shape, str], Array]:
    """Few enough that most rows of a reduction are spared."""

    def draw(rng: Random, shape: Shape, dtype: str) -> Array:
        values = _ordinary(rng, shape, dtype)
        places = rng.permutation(values.size)[: max(len(choices), values.size // 8)]
        values.flat[places] = np.resize(choices, len(places))
        return values

    return draw


def _masked(rng: Random, shape: Shape, dtype: str) -> Array:
    """Minus infinity here and there, and in the whole first line along each axis."""
    values = _sprinkled(-np.inf)(rng, shape, dtype)
    for axis in range(len(shape) if values.size else 0):
        values[tuple(slice(None) if each == axis else 0 for each in range(len(shape)))] = -np.inf
    return values


def _rows(rng: Random, shape: Shape, dtype: str) -> Array:
    return np.broadcast_to(_ordinary(rng, (*shape[:-1], 1)[: len(shape)], dtype), shape)


def _offset(rng: Random, shape: Shape, dtype: str) -> Array:
    mean, spread = (100, 1.0) if dtype.endswith("16") else (1000, 0.1)
    return np.asarray(mean + spread * rng.standard_normal(shape))


def _spread(rng: Random, shape: Shape, dtype: str) -> Array:
    """Every order of magnitude whose powers can still be summed without overflow."""
    top = np.log(100 if dtype == "float16" else 1e9)
    return np.asarray(_among(rng, shape, [-1, 1]) * np.exp(rng.uniform(-top / 2, top, shape)))


def _whole(rng: Random, shape: Shape, dtype: str) -> Array:
    """Around the sizes where floats stop holding halves, then odd numbers, then fit no int32."""
    powers = (9, 10, 11, 14) if dtype == "float16" else (22, 23, 24, 30, 31, 40)
    sizes = _among(rng, shape, [sign * 2.0**power for power in powers for sign in (1, -1)])
    return np.asarray(sizes + _among(rng, shape, [0, 0.5, 1, 3]))


def _rising(rng: Random, shape: Shape, dtype: str) -> Array:
    """Of one sign, so that sums grow, and with both extremes at the far end."""
    values = np.asarray(rng.uniform(1, 2, shape))
    for back, extreme in (1, 3), (2, 0.5):
        for axis in (axis for axis, size in enumerate(shape) if size == max(shape) > 2):
            np.moveaxis(values, axis, 0)[-back] = extreme
    return values


def _brinks(rng: Random, shape: Shape, dtype: str) -> Array:
    """The floats next to a half and to 1, and those where `exp` is about to overflow."""
    limits = np.finfo(dtype)
    steps = [1 - limits.epsneg, 1 + limits.eps, (1 - limits.epsneg) / 2, (1 + limits.eps) / 2]
    sizes = [*steps, *(np.log(float(limits.max)) - short for short in (0.05, 0.3))]
    return _among(rng, shape, [sign * float(size) for size in sizes for sign in (1, -1)])


def _powers_of(end: str) -> Callable[[Random, Shape, str], Array]:
    """From an end of the type to where a square still passes it."""

    def draw(rng: Random, shape: Shape, dtype: str) -> Array:
        sizes = [float(getattr(np.finfo(dtype), end)) ** power for power in (1, 0.99, 0.75, 0.55)]
        return _among(rng, shape, [sign * size for size in sizes for sign in (1, -1)])

    return draw


_FLOATS: dict[str, Callable[[Random, Shape, str], Array]] = {
    "nan": _sprinkled(np.nan),
    "infinite": _sprinkled(np.inf, -np.inf),
    "masked": _masked,
    "logits": lambda rng, shape, _: _among(rng, shape, [-1, 1]) * rng.uniform(90, 110, shape),
    "tails": lambda rng, shape, _: _among(rng, shape, [-1, 1]) * rng.uniform(4, 30, shape),
    "negative": lambda rng, shape, _: -rng.uniform(105, 120, shape),
    "offset": _offset,
    "spread": _spread,
    "whole": _whole,
    "ties": lambda rng, shape, _: _among(rng, shape, [-2.5, -1, -0.5, -0.0, 0, 0.5, 1, 1.5, 2, 3]),
    "pairs": lambda rng, shape, _: _among(rng, shape, [-1.0, 2.0]),
    "rows": _rows,
    "zeros": lambda rng, shape, _: np.zeros(shape),
    "slight": lambda rng, shape, dtype: _ordinary(rng, shape, dtype) / 500,
    "rising": _rising,
    "brinks": _brinks,
    "tiny": _powers_of("smallest_normal"),
    "vast": _powers_of("max"),
    "lowest": lambda rng, shape, dtype: np.full(shape, np.finfo(dtype).min),
}
_POWERS = {"past24": 24, "past31": 31, "past53": 53}


def _integers(rng: Random, shape: Shape, dtype: str, kind: str) -> Array:
    limits = np.iinfo(dtype)
    modest = list(range(max(limits.min, -9), 10))
    if kind == "limits":
        choices = [limits.min, limits.min + 1, limits.max - 1, limits.max, limits.max // 2 + 1]
        choices += modest[::4]
    elif kind in _POWERS and 2 ** _POWERS[kind] < limits.max:
        # Neighbours that a float can't tell apart, among small numbers that keep products in range.
        choices = [2 ** _POWERS[kind] + step for step in (0, 1, 2, 3, 5)]
        choices += [-each for each in choices[1::2] if limits.min] + modest[::3]
    elif kind == "full":
        return rng.randint(limits.min, limits.max + 1, shape, np.dtype(dtype))
    else:
        choices = [1, 2] if kind == "pairs" else modest
    return _among(rng, shape, np.array(choices, dtype))
