"""The activation functions that recurrent and fused operators name in an attribute."""

from collections.abc import Callable, Iterator

import numpy as np

from epcheck.oracle.float_types import Array
from epcheck.oracle.kernels import special

Activation = Callable[[Array], Array]


def _elu(x: Array, alpha: float) -> Array:
    return np.where(x >= 0, x, alpha * np.expm1(x))


_WITH_DEFAULTS: dict[str, tuple[Callable[..., Array], tuple[float | None, ...]]] = {
    "relu": (lambda x: np.maximum(x, 0), ()),
    "tanh": (np.tanh, ()),
    "sigmoid": (special.expit, ()),
    "silu": (lambda x: x * special.expit(x), ()),
    "softsign": (lambda x: x / (1 + np.abs(x)), ()),
    "softplus": (lambda x: np.logaddexp(x, 0), ()),
    "leakyrelu": (lambda x, alpha: np.where(x >= 0, x, alpha * x), (0.01,)),
    "thresholdedrelu": (lambda x, alpha: np.where(x > alpha, x, 0), (1.0,)),
    "elu": (_elu, (1.0,)),
    "selu": (lambda x, alpha, gamma: gamma * _elu(x, alpha), (1.6732632, 1.050701)),
    "hardsigmoid": (lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1), (0.2, 0.5)),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (None, None)),
    "scaledtanh": (lambda x, alpha, beta: alpha * np.tanh(beta * x), (None, None)),
    "parametricsoftplus": (lambda x, alpha, beta: alpha * np.logaddexp(beta * x, 0), (None, None)),
    "clip": (np.clip, (None, None)),
}
"""Each function, and the default of each of its parameters, if that has one."""


def activation(name: str, firsts: Iterator[float], seconds: Iterator[float]) -> Activation:
    """The function of this name. It draws the parameters that it needs from the two iterators."""
    function, defaults = _WITH_DEFAULTS[name.lower()]
    sources = zip((firsts, seconds), defaults, strict=False)
    parameters = [next(source, default) for source, default in sources]
    if None in parameters:
        raise ValueError(f"{name} needs its parameters")
    return lambda x: function(x, *parameters)
