"""The rounding error of a matrix product, and the reuse of weights between its evaluations."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from epcheck.oracle.float_types import Array, magnitude
from epcheck.oracle.kernels.kernel import Roundoffs

Result = TypeVar("Result")

_MAX_REMEMBERED = 4
_REMEMBERED: list[tuple[Callable[..., Any], tuple[Any, ...], Any]] = []


def product_error(a: Array, b: Array, roundoffs: Roundoffs) -> Array:
    """The absolute error of each element of `a @ b`."""
    return sum_error(np.sqrt(np.square(a) @ np.square(b)), a @ b, a.shape[-1], roundoffs)


def sum_error(norm: Array, total: Array, terms: int, roundoffs: Roundoffs) -> Array:
    """The absolute error of a sum of `terms` products, whose Euclidean norm is `norm`."""
    norm, total = magnitude(norm), magnitude(total)
    additions = math.sqrt(terms) * (norm + np.maximum(norm, total)) / 2
    error = roundoffs.sums * additions + roundoffs.factors * (norm + total / 2)
    return np.asarray(error + (roundoffs.values + roundoffs.truncation) * total)


def remembered(function: Callable[..., Result]) -> Callable[..., Result]:
    """Reuses the function's result while it gets the very same objects, until `forget` is called.

    A node is evaluated many times with the same weights, which need to be unpacked only once.
    """

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        for known_function, known_arguments, result in _REMEMBERED:
            if known_function is function and all(map(operator.is_, known_arguments, arguments)):
                return result
        del _REMEMBERED[: 1 - _MAX_REMEMBERED]
        result = function(*arguments)
        _REMEMBERED.append((function, arguments, result))
        return result

    return call


def forget() -> None:
    """Frees the results that `remembered` functions have kept."""
    _REMEMBERED.clear()
