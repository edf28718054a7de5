"""Each tensor is computed several times over, in lanes.

Lane 0 is exact. The replicas each round in a way that an honest provider might. The wild lanes are
exact too, except that they make other choices wherever the spec leaves one open. Lanes that are
equal share one object, and cost nothing.
"""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from epcheck.oracle import float_types
from epcheck.oracle.float_types import Array, DType
from epcheck.records.targets import Precision

# A large tensor's errors are alike across its elements, so fewer replicas are enough for it.
MANY_REPLICAS, FEW_REPLICAS = 16, 6
_LARGE_TENSOR_BYTES = 4 << 20
WILD_LANES = 4
FLUSHING_LANE = 1
"""Flushes subnormals to zero."""
WIDE_LANE = 2
"""Ignores casts to a narrower type inside the graph."""
NARROW_LANE = 3
"""Overflows where the function body of an operator does."""
FAILED: Any = object()
"""In place of the value of a lane that could not be computed."""


class TooManyReplicas(BaseException):
    """Starts the evaluation again with fewer replicas. No `except Exception` catches it."""


@dataclass(frozen=True)
class Reliability:
    """What is known of a value's reliability. Everything computed from it inherits this."""

    doubt: str | None = None
    random: bool = False
    shape_in_doubt: bool = False
    shaky: str | None = None
    open_because: str | None = None
    cpu_only: str | None = None
    from_data: bool = False
    """It depends on the values of the graph's inputs, not just on constants and shapes."""
    flips: bool = False
    """It comes after a step that rounding may flip."""

    def __or__(self, other: "Reliability") -> "Reliability":
        return Reliability(
            *(a or b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )


@dataclass(frozen=True)
class Value:
    lanes: list[Any]
    """Floats are held as float64, whatever their declared type."""
    dtype: DType | None
    marks: Reliability = field(default_factory=Reliability)
    bounds: tuple[float, float] | None = None
    unordered: tuple[int, str] | None = None
    limits: tuple[Array, Array] | None = None
    """The range of the elements that the spec leaves open."""
    lowered: bool = False
    """Its replicas differ only by being stored at the target's lower precision."""

    @property
    def exact(self) -> Any:
        return self.lanes[0]

    def marked(self, marks: Reliability) -> "Value":
        return replace(self, marks=self.marks | marks)


def marks_of(values: Iterable[Value | None]) -> Reliability:
    return functools.reduce(
        Reliability.__or__, (v.marks for v in values if v is not None), Reliability()
    )


class Evaluations:
    def __init__(self, replicas: int, precision: Precision) -> None:
        self.precision = precision
        self.replicas = range(1, 1 + replicas)
        self.wild = range(1 + replicas, 1 + replicas + WILD_LANES)
        self.count = self.wild.stop
        self.rng = np.random.default_rng(0)

    def check_size(self, exact: list[Any]) -> None:
        """Raises TooManyReplicas before a node's large outputs are computed in every replica."""
        if len(self.replicas) > FEW_REPLICAS and _bytes_of(exact) > _LARGE_TENSOR_BYTES:
            raise TooManyReplicas

    def working(self, dtype: DType) -> DType:
        return float_types.working_type(dtype, self.precision)

    def noise(self, shape: tuple[int, ...]) -> Array:
        """Random signs, and sizes from 0.5 to 1: an error near 0 would tell nothing."""
        pool, size = _noise_pool(), int(np.prod(shape, dtype=int))
        start = int(self.rng.integers(len(pool) // 2))
        fits = size <= len(pool) // 2
        return pool[start : start + size].reshape(shape) if fits else np.resize(pool[start:], shape)

    def stored_as(self, lane: int, array: Array, dtype: DType) -> Array:
        """Odd replicas round to the working type, and so overflow; even ones stay wide."""
        if lane % 2 == 0:
            return array
        working = self.working(dtype)
        array = np.asarray(array).astype(working).astype(float_types.FLOAT64)
        return _flushed(array, working) if lane == FLUSHING_LANE else array

    def enter(self, raw: Any, marks: Reliability, dtype: DType | None = None) -> Value:
        """An input or a constant, as each lane sees it."""
        dtype = float_types.type_of(raw) or dtype
        exact = float_types.widen(raw)
        value = self.lowered(Value([exact] * self.count, dtype, marks))
        if dtype is not None and float_types.is_wide(exact):
            value.lanes[FLUSHING_LANE] = _flushed(value.lanes[FLUSHING_LANE], dtype)
        return value

    def lowered(self, value: Value) -> Value:
        """A float32 value as a target that computes in 16 bits stores it."""
        dtype, exact = value.dtype, value.exact
        if dtype is None or self.working(dtype) == dtype or not float_types.is_wide(exact):
            return value
        if not self.is_steady(value):
            return value
        if not value.marks.from_data:  # converters clamp a constant, such as a mask's lowest float
            limit = float_types.largest(self.working(dtype))
            exact = np.where(np.isfinite(exact), np.clip(exact, -limit, limit), exact)
        rounded, lanes = self.stored_as(3, exact, dtype), list(value.lanes)
        if np.array_equal(rounded, value.exact):
            return value
        lanes[1 : self.wild.start : 2] = [rounded] * len(self.replicas[::2])
        return replace(value, lanes=lanes, lowered=True)

    def at_full_precision(self, value: Value) -> Value:
        return replace(value, lanes=[value.exact] * self.count) if value.lowered else value

    def unknown(self, marks: Reliability) -> Value:
        return Value([FAILED] * self.count, None, marks | Reliability(shape_in_doubt=True))

    def is_steady(self, value: Value | None) -> bool:
        """No rounding has touched it."""
        return value is None or all(value.lanes[i] is value.exact for i in self.replicas)


def _bytes_of(value: Any) -> int:
    if isinstance(value, list):
        return sum(map(_bytes_of, value))
    return int(getattr(value, "nbytes", 0))


def _flushed(array: Array, dtype: DType) -> Array:
    subnormal = (np.abs(array) < float_types.smallest_normal(dtype)) & (array != 0)
    return np.where(subnormal, 0, array) if subnormal.any() else array


@functools.cache
def _noise_pool() -> Array:
    draws = np.random.default_rng(1).uniform(-0.5, 0.5, 1 << 19)
    return np.asarray(draws + np.copysign(0.5, draws))
