"""The evaluations of a graph that run side by side, and the values that they compute.

Evaluation 0 is exact. Then come the *replicas*, each of which rounds as a correct provider might.
Last come the *alternatives*, which are exact too, but choose differently wherever the spec allows
several results. A `Value` holds one *variant* of a tensor for each evaluation. Equal variants share
one object, so they cost nothing.
"""

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from epcheck.oracle import float_types
from epcheck.oracle.engine.op_groups import CONVOLUTIONS
from epcheck.oracle.float_types import Array, DType, is_float64
from epcheck.oracle.kernels.kernel import Roundoffs
from epcheck.records.arithmetic import Arithmetic
from epcheck.records.targets import Precision

# A large tensor's errors are alike across its elements, so fewer replicas are enough for it.
MANY_REPLICAS, FEW_REPLICAS = 16, 6
LARGE_BYTES = 4 << 20
_ALTERNATIVES = 4
FLUSHING_REPLICA = 1
"""The replica that flushes subnormals to zero."""
CAST_SKIPPING_REPLICA = 2
"""The replica that ignores casts to a narrower float type inside the graph."""
OVERFLOWING_REPLICA = 3
"""The replica that overflows wherever an operator's function body does."""
_TRUNCATION = 2.0**-11
"""A sum of truncated TF32 products is about 1.4 times this share too small. The tolerance's margin
covers the rest. With equal terms it may be 4 times, which the node's own error covers."""
_APPROXIMATE_TANH = 0.6 * 2.0**-11
"""The usual relative error of CUDA's `__tanhf`, whose largest is 2^-11."""
_PLAIN = Arithmetic()
FAILED: Any = object()
"""Stands for a variant that could not be computed."""


class TooManyReplicas(BaseException):
    """Starts the evaluation again with fewer replicas. No `except Exception` catches it."""


@dataclass(frozen=True)
class Reliability:
    """How far a value can be relied on. Everything computed from the value inherits this."""

    unknown_because: str | None = None
    """Why the exact variant may not be the right value."""
    random: bool = False
    shape_unknown: bool = False
    unstable_because: str | None = None
    """Why a mismatch would prove nothing, though a match counts."""
    open_because: str | None = None
    """The choice that the spec leaves open, on the way to this value."""
    padded: bool = False
    """True if some of what is left open is padding, such as the unused slots of a cache."""
    cpu_only: str | None = None
    """An operator on the way that only the CPU provider could evaluate."""
    from_data: bool = False
    """True if the value depends on the inputs' values, not just on constants and shapes."""
    may_flip: bool = False
    """True if the value comes after a step, such as Floor, that rounding may flip."""
    noisy: bool = False
    """True in a deep model if rounding has moved the value by far more than float32's does."""

    def __or__(self, other: "Reliability") -> "Reliability":
        """Combines the two field by field. If both give a reason, the left one is kept."""
        if other == self:
            return self
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Reliability(*(left or right for left, right in pairs))


@dataclass(frozen=True)
class Value:
    """A tensor, sequence or map of the graph, as each evaluation has computed it."""

    variants: list[Any]
    """One for each evaluation. Floats are held as float64, whatever their declared type."""
    dtype: DType | None
    """The declared element type."""
    reliability: Reliability = field(default_factory=Reliability)
    bounds: tuple[float, float] | None = None
    """The range of a random value."""
    unordered: tuple[int, str] | None = None
    """An axis along which any order is right, and the name of the output to sort by."""
    limits: tuple[Array, Array] | None = None
    """The range of the elements that the spec leaves open."""
    lowered: bool = False
    """True if the replicas differ only by being stored at the target's lower precision."""
    taps: Callable[[], Array | None] | None = None
    """For the output of a fast convolution, computes `ExpectedOutput.taps`."""

    @property
    def exact(self) -> Any:
        return self.variants[0]


def reliability_of(values: Iterable[Value | None]) -> Reliability:
    """What a result inherits from these values."""
    combined = Reliability()
    for value in values:
        if value is not None:
            combined |= value.reliability
    return combined


class Evaluations:
    """The indices of one run's evaluations, their noise, and the precision that they imitate.

    In a `deep` model, noisy outputs are judged by their distance. With `fast_convolutions`, the
    replicas have the errors of Winograd's algorithm and of FFTs.
    """

    def __init__(
        self,
        replicas: int,
        precision: Precision,
        deep: bool = False,
        arithmetic: Arithmetic = _PLAIN,
        fast_convolutions: bool = False,
    ) -> None:
        self.precision, self.deep, self.float32_sums = precision, deep, arithmetic.float32_sums
        self.fast_algorithms, self.fast_convolutions = arithmetic.fast_algorithms, fast_convolutions
        self.replicas = range(1, 1 + replicas)
        self.alternatives = range(1 + replicas, 1 + replicas + _ALTERNATIVES)
        self.count = self.alternatives.stop
        self.rng = np.random.default_rng(0)

    def check_size(self, exact: list[Any]) -> None:
        """Raises TooManyReplicas before a node's large outputs are computed in every replica."""
        if len(self.replicas) > FEW_REPLICAS and bytes_of(exact) > LARGE_BYTES:
            raise TooManyReplicas

    def working_type(self, dtype: DType) -> DType:
        """The type that the target computes in, where the graph declares `dtype`."""
        return float_types.working_type(dtype, self.precision)

    def arithmetic_type(self, dtype: DType) -> DType:
        """The type of the steps inside a node, whose result is then stored in the working type.

        A target with float32 sums has few other 16-bit roundings inside its nodes. Over a whole
        deep model they are lost among the roundings of the results.
        """
        working = self.working_type(dtype)
        if self.deep and self.float32_sums and working.itemsize == 2:
            return float_types.FLOAT32
        return working

    def roundoffs(self, dtype: DType) -> Roundoffs:
        """The target's rounding errors, where the graph declares `dtype`."""
        unit = float_types.roundoff(self.arithmetic_type(dtype))
        in_tf32 = self.precision == "tf32" and dtype == float_types.FLOAT32
        factors = float_types.roundoff(float_types.FLOAT16) if in_tf32 else unit
        sums = min(unit, float_types.roundoff(float_types.FLOAT32)) if self.float32_sums else unit
        truncation = _TRUNCATION if self.fast_algorithms and in_tf32 else 0.0
        tanh = _APPROXIMATE_TANH if self.fast_algorithms and dtype != float_types.FLOAT64 else 0.0
        return Roundoffs(unit, factors, sums, truncation, tanh)

    def may_be_fast_convolution(self, name: str, dtype: DType | None) -> bool:
        """True if an operator of this type gets the errors of Winograd's algorithm and of FFTs."""
        if not self.fast_convolutions or name not in CONVOLUTIONS or dtype is None:
            return False
        return self.working_type(dtype) in (float_types.FLOAT32, float_types.FLOAT16)

    def noise(self, shape: tuple[int, ...]) -> Array:
        """Draws random signs with sizes from 0.5 to 1. An error near 0 would show nothing."""
        pool, size = _noise_pool(), math.prod(shape)
        start = int(self.rng.integers(len(pool) // 2))
        fits = size <= len(pool) // 2
        return pool[start : start + size].reshape(shape) if fits else np.resize(pool[start:], shape)

    def as_stored(self, replica: int, array: Array, dtype: DType) -> Array:
        """The array as a replica stores it. Only odd replicas round to the type, and overflow."""
        if replica % 2 == 0:
            return array
        working = self.working_type(dtype)
        array = np.asarray(array).astype(working).astype(float_types.FLOAT64)
        return _flush_subnormals(array, working) if replica == FLUSHING_REPLICA else array

    def new_value(self, raw: Any, reliability: Reliability, dtype: DType | None = None) -> Value:
        """Makes an input or a constant into a value, as each evaluation sees it."""
        dtype = float_types.dtype_of(raw) or dtype
        exact = float_types.widen(raw)
        value = self.at_target_precision(Value([exact] * self.count, dtype, reliability))
        if self.replicas and dtype is not None and is_float64(exact):
            variants = value.variants
            variants[FLUSHING_REPLICA] = _flush_subnormals(variants[FLUSHING_REPLICA], dtype)
        return value

    def at_target_precision(self, value: Value) -> Value:
        """Rounds the odd replicas of an exact float32 value, if the target computes in 16 bits."""
        dtype, exact = value.dtype, value.exact
        if dtype is None or self.working_type(dtype) == dtype or not is_float64(exact):
            return value
        if not self.is_unrounded(value):
            return value
        # Converters clamp a constant, such as a mask's lowest float.
        if not value.reliability.from_data:
            limit = float_types.largest_finite(self.working_type(dtype))
            exact = np.where(np.isfinite(exact), np.clip(exact, -limit, limit), exact)
        rounded = exact.astype(self.working_type(dtype)).astype(float_types.FLOAT64)
        if np.array_equal(rounded, value.exact):
            return value
        variants = list(value.variants)
        for replica in self.replicas[::2]:
            variants[replica] = rounded
        return replace(value, variants=variants, lowered=True)

    def at_full_precision(self, value: Value) -> Value:
        """Undoes `at_target_precision`."""
        return replace(value, variants=[value.exact] * self.count) if value.lowered else value

    def unknown(self, reliability: Reliability) -> Value:
        """A value that no evaluation could compute."""
        return Value([FAILED] * self.count, None, reliability | Reliability(shape_unknown=True))

    def is_unrounded(self, value: Value | None) -> bool:
        """True if every replica still has the exact variant."""
        return value is None or all(value.variants[i] is value.exact for i in self.replicas)


def bytes_of(value: Any) -> int:
    if isinstance(value, list):
        return sum(map(bytes_of, value))
    return int(getattr(value, "nbytes", 0))


def _flush_subnormals(array: Array, dtype: DType) -> Array:
    limit = float_types.smallest_normal(dtype)
    subnormal = (array < limit) & (array > -limit) & (array != 0)
    return np.where(subnormal, 0, array) if subnormal.any() else array


@functools.cache
def _noise_pool() -> Array:
    """Random numbers that are drawn once, since slicing them is faster than drawing again."""
    draws = np.random.default_rng(1).uniform(-0.5, 0.5, 1 << 19)
    return np.asarray(draws + np.copysign(0.5, draws))
