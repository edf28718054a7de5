"""Scaled dot-product attention, with its rounding error and the rows that have no one result."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from epcheck.oracle.float_types import FLOAT32, Array, magnitude, roundoff
from epcheck.oracle.kernels.attention.operands import Operand, require
from epcheck.oracle.kernels.kernel import Roundoffs
from epcheck.oracle.kernels.products import sum_error

_MASKING_BIAS = -9000
"""A bias below this is a mask. Models use -10000, or the lowest float."""
_NEGLIGIBLE_GAP = 30
"""A score that is this far below the highest has no effect."""


@dataclass(frozen=True)
class DotProductAttention:
    """Computes `softmax(scale * query @ key.T + bias) @ value` over the keys that a query sees.

    Operands are (batch, heads, tokens, size). Consecutive query heads may share a key head.
    `allowed` and `bias` have rank 4, and broadcast to (batch, heads, queries, keys).
    """

    query: Operand
    key: Operand
    value: Operand
    allowed: Array
    bias: Array | None = None
    scale: float = 0.0
    """Zero stands for one over the root of the head size."""
    softcap: float = 0.0
    sinks: Array | None = None
    """Each head's score for a further key whose value is zero, as (1, heads, 1, 1)."""

    def __post_init__(self) -> None:
        batch, heads, queries, size = self.query.shape
        key_batch, key_heads, keys, key_size = self.key.shape
        require((key_batch, key_size) == (batch, size), "the keys must fit the queries")
        require(self.value.shape[:3] == self.key.shape[:3], "the values must fit the keys")
        require(heads % key_heads == 0, "the key heads must divide the query heads")
        if self.bias is not None:
            require(self.bias.ndim == 4, "the bias must have rank 4")
            np.broadcast_to(self.bias, (batch, heads, queries, keys))

    def by_head(self, compute: Callable[["DotProductAttention"], Array]) -> Array:
        """Computes a result for one key head at a time, as all the scores may not fit in memory."""
        key_heads = self.key.shape[1]
        return np.concatenate([compute(self._of_key_head(head)) for head in range(key_heads)], 1)

    # What follows is for a single key head, and is reached through `by_head`.

    def output(self) -> Array:
        values = self.value.value
        output = self.weights() @ values
        if np.isfinite(values).all():
            return np.asarray(output)
        # A hidden key's weight is zero, but zero times NaN is NaN.
        reached = self.visible() @ ~np.isfinite(values)
        return np.where(reached, output, self.weights() @ np.where(np.isfinite(values), values, 0))

    def visible(self) -> Array:
        """Which keys each query attends to."""
        visible = self.allowed
        if self.bias is not None:
            visible = visible & ~(self.bias < _MASKING_BIAS)
        return np.broadcast_to(visible, (*self.query.shape[:3], self.key.shape[2]))

    def scores(self) -> Array:
        """The softmax's inputs, before any key is hidden."""
        return self._capped if self.bias is None else self._capped + self.bias

    def weights(self) -> Array:
        """The softmax's outputs. A query that sees no key has only zeros."""
        return np.asarray(np.exp(self._log_weights))

    def score_errors(self, roundoffs: Roundoffs) -> Array:
        """Each score's error, if it is summed term by term and stored in the values' type."""
        query, key = np.square(self.query.value), np.square(self.key.value).swapaxes(2, 3)
        inherited = np.square(self.query.error) @ key
        inherited += query @ np.square(self.key.error).swapaxes(2, 3)
        norm = self._scale * np.sqrt(query @ key)
        error = sum_error(norm, self._products, self.query.shape[3], roundoffs)
        error = np.hypot(error, self._scale * np.sqrt(inherited))
        if self.softcap:  # tanh has an absolute error, but is taken in float32
            error *= 1 - np.square(self._capped / self.softcap)
            error += 2 * self.softcap * min(roundoffs.values, roundoff(FLOAT32))
            error += 2 * roundoffs.values * np.abs(self._capped)
        return magnitude(error + roundoffs.values * np.abs(self.scores()))

    def weight_errors(self, roundoffs: Roundoffs) -> Array:
        """Each weight's error, with that of the softmax's denominator."""
        own = self._numerator_errors(roundoffs)
        shared = np.linalg.norm(own, axis=3, keepdims=True) + self._sum_roundoff(roundoffs)
        return np.asarray(own + self.weights() * shared)

    def output_errors(self, roundoffs: Roundoffs) -> Array:
        """Each output's error. It holds for an online softmax too, which rescales running sums."""
        values = np.where(np.isfinite(self.value.value), self.value.value, 0)
        weights, squares = self.weights(), np.square(values)
        output = weights @ values
        # An error in one score moves the output towards that key's value, or away from it.
        variances = np.square(self._numerator_errors(roundoffs))
        shift = variances @ squares - 2 * output * (variances @ values)
        shift += np.square(output) * variances.sum(3, keepdims=True)
        inherited = np.square(weights) @ np.square(magnitude(self.value.error))
        norm = np.sqrt(np.square(weights) @ squares)
        # The denominator is summed as well as the products.
        additions = self._sum_roundoff(roundoffs) * (norm + math.sqrt(2) * np.abs(output))
        products = (roundoffs.factors + roundoffs.values) * (norm + np.abs(output))
        # In float16 a small weight is subnormal, where its error is absolute.
        tiny = np.minimum(weights, roundoffs.values**2 / 8) @ np.abs(values)
        return np.asarray(np.sqrt(np.abs(shift) + inherited + additions**2 + products**2) + tiny)

    def sees_nothing(self) -> Array:
        """The queries whose keys are all hidden, as (batch, heads, queries, 1)."""
        return np.asarray(~self.visible().any(3, keepdims=True))

    def depends_on_masking(self) -> Array:
        """The queries whose result depends on whether a mask is added or keys are left out."""
        hidden, scores = ~self.visible(), self.scores()
        highest = np.max(scores, 3, where=~hidden, initial=-np.inf, keepdims=True)
        finite_values = np.isfinite(self.value.value.sum(3))[:, :, None]
        finite = np.isfinite(self._products) & finite_values
        leaks = ~finite | (self.allowed & (scores > highest - _NEGLIGIBLE_GAP))
        return np.asarray((hidden & leaks).any(3, keepdims=True) & ~self.sees_nothing())

    def _of_key_head(self, head: int) -> "DotProductAttention":
        group = self.query.shape[1] // self.key.shape[1]
        heads = slice(head * group, (head + 1) * group)

        def of_group(x: Array) -> Array:
            return x if x.shape[1] == 1 else x[:, heads]

        return replace(
            self,
            query=self.query[:, heads],
            key=self.key[:, head : head + 1],
            value=self.value[:, head : head + 1],
            allowed=of_group(self.allowed),
            bias=None if self.bias is None else of_group(self.bias),
            sinks=None if self.sinks is None else of_group(self.sinks),
        )

    @property
    def _scale(self) -> float:
        return self.scale or 1 / math.sqrt(self.query.shape[3])

    @functools.cached_property
    def _products(self) -> Array:
        return np.asarray((self._scale * self.query.value) @ self.key.value.swapaxes(2, 3))

    @functools.cached_property
    def _capped(self) -> Array:
        if not self.softcap:
            return self._products
        return np.asarray(self.softcap * np.tanh(self._products / self.softcap))

    @functools.cached_property
    def _log_weights(self) -> Array:
        scores = np.where(self.visible(), self.scores(), -np.inf)
        sinks = -np.inf if self.sinks is None else self.sinks
        highest = np.maximum(scores.max(3, keepdims=True, initial=-1e300), sinks)
        scores -= highest
        total = np.exp(scores).sum(3, keepdims=True) + np.exp(sinks - highest)
        return np.asarray(scores - np.log(np.maximum(total, 1)))

    def _numerator_errors(self, roundoffs: Roundoffs) -> Array:
        """How far each weight moves by the errors of its own score and exponential."""
        error = self.score_errors(roundoffs)
        error += roundoffs.values * (2 + magnitude(self._log_weights))
        # Where scores are coarse, a key of no weight may win, which a derivative wouldn't show.
        raised = np.exp(np.minimum(self._log_weights + 2 * error, 0))
        return magnitude(raised * -np.expm1(-2 * error) / 2)

    def _sum_roundoff(self, roundoffs: Roundoffs) -> Array:
        """The relative error of a sum over each query's keys."""
        terms = self.visible().sum(3, keepdims=True)
        return np.asarray(roundoffs.sums * np.sqrt(terms) / 2)
