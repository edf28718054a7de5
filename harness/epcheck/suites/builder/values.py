"""Fills tensors with seeded random values of a named kind, such as `nan`, `ties` or `limits`.

Each kind aims at one class of defects. `_FLOAT_KINDS` lists the kinds for floats, and `_integers`
handles those for integers. A kind that a type doesn't have gives ordinary values.
"""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

Array = np.ndarray[Any, Any]
Shape = tuple[int, ...]
Random = np.random.RandomState
"""Used because its stream, unlike a Generator's, is the same in every release of numpy."""
Constraint = Callable[[Array], Array]
_MakeFloats = Callable[[Random, Shape, str], Array]

ORDINARY = "ordinary"


@dataclass(frozen=True)
class RandomOperand:
    """An operand of a given shape, whose values are drawn anew for each run."""

    shape: Shape
    constrain: Constraint | None = None
    """Maps random values to values that are valid for the operator, such as `np.abs` for Log."""
    ordinary: bool = False
    """True if the operand gets ordinary values in every run, as weights do."""
    dtype: str | None = None
    """None lets the schema and the type of the case decide."""
    constant: bool = False
    """True if the operand is an initializer in most cases, since providers often require that."""
    usual_kind: str = ORDINARY
    """The kind that replaces ordinary values, such as `full` for bytes of packed weights."""
    updated: bool = False
    """True if the operator writes to the operand, so that an initializer would change with use."""


def stable_hash(*parts: object) -> int:
    """A 32-bit hash of the arguments. Unlike `hash`, it is the same in every process."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=4).digest())


def seeded_random(*parts: object) -> Random:
    """A random generator that is seeded by the arguments."""
    return Random(stable_hash(*parts))


def fill(operand: RandomOperand, dtype: str, kind: str, rng: Random) -> Array:
    """Draws an operand's values of that type and kind, and applies its constraint."""
    if operand.ordinary or kind == ORDINARY:
        kind = operand.usual_kind
    with np.errstate(all="ignore"):
        if dtype == "bool":
            values = rng.rand(*operand.shape) < 0.5
        elif "float" in dtype:
            values = _FLOAT_KINDS.get(kind, _ordinary)(rng, operand.shape, dtype)
        else:
            values = _integers(rng, operand.shape, dtype, kind)
        typed = np.asarray(values).astype(dtype)
        return np.asarray(operand.constrain(typed)).astype(dtype) if operand.constrain else typed


def positive(values: Array) -> Array:
    """A constraint that keeps values at 0.25 or above."""
    return np.abs(values) + 0.25


def small(values: Array) -> Array:
    """A constraint that shrinks values to a quarter."""
    return values / 4


def _ordinary(rng: Random, shape: Shape, dtype: str) -> Array:
    """Normally distributed values around 0."""
    return np.asarray(1.5 * rng.standard_normal(shape))


def _sample(rng: Random, shape: Shape, choices: Any) -> Array:
    """Fills the shape with the choices in random order. Each occurs, if there is room."""
    size = int(np.prod(shape))
    return rng.permutation(np.resize(rng.permutation(choices), size)).reshape(shape)


def _sample_signed(rng: Random, shape: Shape, magnitudes: Iterable[Any]) -> Array:
    """Like `_sample`, among the magnitudes and their negatives."""
    return _sample(rng, shape, [sign * float(value) for value in magnitudes for sign in (1, -1)])


def _ordinary_with(*choices: float) -> _MakeFloats:
    """Makes a kind of ordinary values, among which a few are the given choices.

    They are so few that most rows of a reduction have none.
    """

    def draw(rng: Random, shape: Shape, dtype: str) -> Array:
        values = _ordinary(rng, shape, dtype)
        positions = rng.permutation(values.size)[: max(len(choices), values.size // 8)]
        values.flat[positions] = np.resize(choices, len(positions))
        return values

    return draw


def _masked(rng: Random, shape: Shape, dtype: str) -> Array:
    """Minus infinity here and there, and in the whole first line along each axis."""
    values = _ordinary_with(-np.inf)(rng, shape, dtype)
    if not values.size:
        return values
    for axis in range(len(shape)):
        values[tuple(slice(None) if other == axis else 0 for other in range(len(shape)))] = -np.inf
    return values


def _constant_rows(rng: Random, shape: Shape, dtype: str) -> Array:
    """Ordinary values that are constant along the last axis."""
    return np.broadcast_to(_ordinary(rng, (*shape[:-1], 1)[: len(shape)], dtype), shape)


def _large_mean(rng: Random, shape: Shape, dtype: str) -> Array:
    """A large mean with a small spread, on which a naive variance loses its digits."""
    mean, spread = (100, 1.0) if dtype.endswith("16") else (1000, 0.1)
    return np.asarray(mean + spread * rng.standard_normal(shape))


def _mixed_magnitudes(rng: Random, shape: Shape, dtype: str) -> Array:
    """Values of every order of magnitude whose powers can still be summed without overflow."""
    top = np.log(100 if dtype == "float16" else 1e9)
    return np.asarray(_sample(rng, shape, [-1, 1]) * np.exp(rng.uniform(-top / 2, top, shape)))


def _large_whole_numbers(rng: Random, shape: Shape, dtype: str) -> Array:
    """Values near the magnitudes where floats lose halves, lose odd numbers, and exceed int32."""
    powers = (9, 10, 11, 14) if dtype == "float16" else (22, 23, 24, 30, 31, 40)
    magnitudes = _sample_signed(rng, shape, [2.0**power for power in powers])
    return np.asarray(magnitudes + _sample(rng, shape, [0, 0.5, 1, 3]))


def _rising(rng: Random, shape: Shape, dtype: str) -> Array:
    """Positive values, so that sums grow, with the maximum and minimum last on the longest axis."""
    values = np.asarray(rng.uniform(1, 2, shape))
    longest_axes = [axis for axis, size in enumerate(shape) if size == max(shape) > 2]
    for position, extreme in (-1, 3), (-2, 0.5):
        for axis in longest_axes:
            np.moveaxis(values, axis, 0)[position] = extreme
    return values


def _near_thresholds(rng: Random, shape: Shape, dtype: str) -> Array:
    """The floats next to a half and to 1, and those where `exp` is about to overflow."""
    limits = np.finfo(dtype)
    steps = [1 - limits.epsneg, 1 + limits.eps, (1 - limits.epsneg) / 2, (1 + limits.eps) / 2]
    magnitudes = [*steps, *(np.log(float(limits.max)) - margin for margin in (0.05, 0.3))]
    return _sample_signed(rng, shape, magnitudes)


def _near_limit(limit: str) -> _MakeFloats:
    """Makes a kind of values near a limit of `np.finfo`: all have a square beyond that limit."""

    def draw(rng: Random, shape: Shape, dtype: str) -> Array:
        magnitudes = [
            float(getattr(np.finfo(dtype), limit)) ** power for power in (1, 0.99, 0.75, 0.55)
        ]
        return _sample_signed(rng, shape, magnitudes)

    return draw


_FLOAT_KINDS: dict[str, _MakeFloats] = {
    "nan": _ordinary_with(np.nan),
    "infinite": _ordinary_with(np.inf, -np.inf),
    "masked": _masked,
    # `exp` overflows on the large `logits`, and underflows to 0 on all of `negative`. `tails` are
    # where sigmoid-like functions saturate.
    "logits": lambda rng, shape, _: _sample(rng, shape, [-1, 1]) * rng.uniform(90, 110, shape),
    "tails": lambda rng, shape, _: _sample(rng, shape, [-1, 1]) * rng.uniform(4, 30, shape),
    "negative": lambda rng, shape, _: -rng.uniform(105, 120, shape),
    "offset": _large_mean,
    "spread": _mixed_magnitudes,
    "whole": _large_whole_numbers,
    "ties": lambda rng, shape, _: _sample(rng, shape, [-2.5, -1, -0.5, -0.0, 0, 0.5, 1, 1.5, 2, 3]),
    "pairs": lambda rng, shape, _: _sample(rng, shape, [-1.0, 2.0]),
    "rows": _constant_rows,
    "zeros": lambda rng, shape, _: np.zeros(shape),
    "slight": lambda rng, shape, dtype: _ordinary(rng, shape, dtype) / 500,
    "rising": _rising,
    "brinks": _near_thresholds,
    "tiny": _near_limit("smallest_normal"),
    "vast": _near_limit("max"),
    "lowest": lambda rng, shape, dtype: np.full(shape, np.finfo(dtype).min),
}
_POWER_BY_KIND = {"past24": 24, "past31": 31, "past53": 53}


def _integers(rng: Random, shape: Shape, dtype: str, kind: str) -> Array:
    """Integers of a kind. The default is single digits.

    `limits` has the ends of the type, and `full` its whole range. `pastN` has values from 2**N on,
    and `pairs` only 1 and 2.
    """
    limits = ml_dtypes.iinfo(dtype)
    small_values = list(range(max(limits.min, -9), 10))
    if kind == "limits":
        choices = [limits.min, limits.min + 1, limits.max - 1, limits.max, limits.max // 2 + 1]
        choices += small_values[::4]
    elif kind in _POWER_BY_KIND and 2 ** _POWER_BY_KIND[kind] < limits.max:
        # Neighbours that a float can't tell apart, among small numbers that keep products in range.
        choices = [2 ** _POWER_BY_KIND[kind] + step for step in (0, 1, 2, 3, 5)]
        if limits.min < 0:
            choices += [-value for value in choices[1::2]]
        choices += small_values[::3]
    elif kind == "full":
        return rng.randint(limits.min, limits.max + 1, shape, np.dtype(dtype))
    else:
        choices = [1, 2] if kind == "pairs" else small_values
    return _sample(rng, shape, np.array(choices, dtype))
