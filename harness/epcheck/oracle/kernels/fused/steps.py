"""The steps of a fused operator. Each adds its rounding error to those of its operands."""

import math
from dataclasses import dataclass

import numpy as np

from epcheck.oracle.float_types import Array
from epcheck.oracle.kernels import special
from epcheck.oracle.kernels.attention.operands import Operand, exact, projected
from epcheck.oracle.kernels.kernel import Roundoffs
from epcheck.oracle.kernels.products import sum_error

Term = Operand | Array | float
"""An array or a number has no error."""


@dataclass(frozen=True)
class RoundingSteps:
    """Arithmetic that rounds after every step."""

    roundoffs: Roundoffs

    def add(self, left: Term, right: Term) -> Operand:
        a, b = _operand(left), _operand(right)
        return self._rounded(a.value + b.value, a.error + b.error)

    def multiply(self, left: Term, right: Term) -> Operand:
        a, b = _operand(left), _operand(right)
        error = np.abs(a.value) * b.error + np.abs(b.value) * a.error
        return self._rounded(a.value * b.value, error)

    def sum(self, x: Operand, axis: int) -> Operand:
        total, norm = x.value.sum(axis), np.linalg.norm(x.value, axis=axis)
        own = sum_error(norm, total, x.shape[axis], self.roundoffs)
        return Operand(total, own + np.linalg.norm(x.error, axis=axis))

    def matmul(self, left: Term, weights: Array) -> Operand:
        x = _operand(left)
        y = projected(x.value, weights, None, self.roundoffs)
        return Operand(y.value, y.error + np.sqrt(np.square(x.error) @ np.square(weights)))

    def sigmoid(self, x: Operand) -> Operand:
        """The logistic function, whose approximations have an absolute error."""
        y = special.expit(x.value)
        # A large error may reach from where the function is flat to where it is steep.
        nearer = np.maximum(np.abs(x.value) - x.error, 0)
        slope = special.expit(nearer) * special.expit(-nearer)
        return Operand(y, slope * x.error + self.roundoffs.values * (1 + 2 * y))

    def silu(self, x: Operand) -> Operand:
        return self.multiply(x, self.sigmoid(x))

    def rms_norm(self, data: Term, scale: Term, epsilon: float) -> Operand:
        """Divides by the root mean square of the last axis, and multiplies by the scale."""
        x = _operand(data)
        inverse = 1 / np.sqrt(np.mean(np.square(x.value), -1, keepdims=True) + epsilon)
        inherited = np.mean(np.abs(x.value) * x.error, -1, keepdims=True) * inverse**2
        own = 2 * self.roundoffs.values + self.roundoffs.sums * math.sqrt(x.shape[-1]) / 2
        return self.multiply(self.multiply(x, Operand(inverse, (inherited + own) * inverse)), scale)

    def _rounded(self, value: Array, error: Array) -> Operand:
        return Operand(value, error + self.roundoffs.values * np.abs(value))


def _operand(term: Term) -> Operand:
    return term if isinstance(term, Operand) else exact(np.asarray(term))
