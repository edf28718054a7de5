"""The recurrence of linear attention, with its rounding error."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from epcheck.oracle.float_types import FLOAT32, Array, magnitude, roundoff
from epcheck.oracle.kernels.attention.operands import NO_ROUNDING, Operand, exact
from epcheck.oracle.kernels.kernel import Roundoffs
from epcheck.oracle.kernels.products import sum_error

_CHUNK = 64
"""Parallel implementations add up the logarithms of the decays over this many tokens."""


@dataclass(frozen=True)
class Recurrence:
    """Lets each token decay a state, add its key times its value, and read it with its queries.

    Every array starts with the axes (batch, tokens, heads). A state is (batch, heads, key size,
    value size).
    """

    queries: Array
    """Ends with (queries of each head, key size), and includes the scale."""
    keys: Array
    values: Array
    log_decays: Array | None
    """Ends with 1 or the key size."""
    rates: Array | None
    """Ends with 1. With rates, a value replaces that share of what the state holds for its key."""

    def run(
        self, state: Array, roundoffs: Roundoffs, kept: int = 1
    ) -> tuple[Operand, list[Operand]]:
        """Returns the outputs, and the states after the last `kept` tokens."""
        outputs = np.zeros((*self.queries.shape[:4], self.values.shape[3]))
        errors, variance = np.zeros(outputs.shape), np.zeros(state.shape)
        states: deque[Operand] = deque(maxlen=kept)
        for token in range(outputs.shape[1]):
            key, change = self.keys[:, token, :, :, None], self.values[:, token, :, None]
            decayed = state
            if self.log_decays is not None:
                decayed = state * np.exp(self.log_decays[:, token, :, :, None])
            if self.rates is not None:
                change = self.rates[:, token, :, None] * (change - key.swapaxes(2, 3) @ decayed)
            state = key * change
            state += decayed
            query = self.queries[:, token]
            outputs[:, token] = output = query @ state
            if roundoffs is NO_ROUNDING:
                states.append(exact(state))
                continue
            variance = self._variance_after(token, variance, decayed, change, roundoffs)
            norm = np.sqrt(np.square(query) @ np.square(state))
            own = sum_error(norm, output, key.shape[2], roundoffs) + 2 * roundoffs.values * norm
            errors[:, token] = np.sqrt(np.square(own) + np.square(query) @ variance)
            states.append(Operand(state, np.sqrt(variance)))
        return Operand(outputs, errors), list(states)

    def _variance_after(
        self, token: int, variance: Array, decayed: Array, change: Array, roundoffs: Roundoffs
    ) -> Array:
        """The squared error of each element of the state, after one more token."""
        key, squares = self.keys[:, token, :, :, None], np.square(decayed)
        relative = np.array(roundoffs.values)
        if self.log_decays is not None:
            variance = variance * np.exp(2 * self.log_decays[:, token, :, :, None])
            chunk = magnitude(self.log_decays[:, max(token - _CHUNK, 0) : token + 1]).sum(1)
            in_float32 = min(roundoffs.values, roundoff(FLOAT32))
            relative = 3 * relative + in_float32 * chunk[..., None]
        variance = variance + np.square(relative) * squares
        # The keys and the rates may have been normalized, with errors of their own.
        change_variance = np.square((3 * roundoffs.values + roundoffs.factors) * change)
        if self.rates is not None:
            rate, row = self.rates[:, token, :, None], key.swapaxes(2, 3)
            norm = np.sqrt(np.square(row) @ squares)
            recalled = sum_error(norm, row @ decayed, key.shape[2], roundoffs)
            change_variance += np.square(rate) * (np.square(recalled) + np.square(row) @ variance)
            variance = variance * (1 - 2 * rate * np.square(key))  # an old error is replaced too
        return np.asarray(np.abs(variance + np.square(key) * change_variance))


def query_scale(scale: float, key_size: int) -> float:
    """The factor of the queries, from an attribute whose default is zero."""
    return scale or 1 / math.sqrt(key_size)
