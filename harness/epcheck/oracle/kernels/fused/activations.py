"""Kernels for the activations that ONNX Runtime fuses with a bias, such as the Gelu family."""

import math
from collections.abc import Callable

import numpy as np
import scipy

from epcheck.oracle.float_types import FLOAT32, Array, magnitude, roundoff
from epcheck.oracle.kernels import special
from epcheck.oracle.kernels.kernel import Kernel, Node, Roundoffs, Values

_QUICK_GELU_ALPHA = float(np.float32(1.702))


def gelu(x: Array) -> Array:
    return np.asarray(x * scipy.special.ndtr(x))


def fast_gelu(x: Array) -> Array:
    return np.asarray(x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x))))


def gelu_error(x: Array, y: Array, unit: float) -> Array:
    """The error of `y`, which is `x` times a sigmoid-like function with an absolute error."""
    return np.asarray(4 * unit * (np.abs(x) + np.abs(y)))


def error_from_tanh(x: Array, y: Array, roundoffs: Roundoffs) -> Array:
    """The error that an approximate tanh gives `y`, which is `x / 2 * (1 + tanh(...))`."""
    return np.asarray(roundoffs.tanh * magnitude(y - x / 2))


def _biased(x: Array, bias: Array | None = None) -> Array:
    if bias is None:
        return x
    if bias.shape != x.shape[-1:]:
        raise ValueError("the bias needs one value for each element of the last axis")
    return np.asarray(x + bias)


def _gelu_kernel(
    function: Callable[[Node, Array], Array], attributes: str = "", min_unit: float = 0.0
) -> Kernel:
    """The kernel for a function of an input plus its optional bias."""

    def errors(node: Node, inputs: Values, outputs: Values, roundoffs: Roundoffs) -> Values:
        x = _biased(*inputs)
        error = gelu_error(x, outputs[0], max(roundoffs.values, min_unit))
        if node.name == "com.microsoft.FastGelu":
            error = error + error_from_tanh(x, outputs[0], roundoffs)
        return (error,)

    return Kernel(
        lambda node, *inputs: (function(node, _biased(*inputs)),), attributes, errors=errors
    )


def _quick_gelu(node: Node, x: Array) -> Array:
    return np.asarray(x * special.expit(node.attributes.get("alpha", _QUICK_GELU_ALPHA) * x))


def _bias_split_gelu(node: Node, x: Array, bias: Array) -> Values:
    linear, gate = np.split(_biased(x, bias), 2, -1)
    return (linear * gelu(gate),)


def _bias_split_gelu_errors(
    node: Node, inputs: Values, outputs: Values, roundoffs: Roundoffs
) -> Values:
    linear, gate = np.split(_biased(*inputs), 2, -1)
    return (gelu_error(linear * gate, outputs[0], roundoffs.values),)


def _bias_add(node: Node, x: Array, bias: Array, skip: Array) -> Values:
    return (_biased(x, bias) + skip,)


def _bias_add_errors(node: Node, inputs: Values, outputs: Values, roundoffs: Roundoffs) -> Values:
    return (roundoffs.values * sum(map(np.abs, inputs)),)


def _biased_logits(node: Node, x: Array, bias: Array) -> Array:
    """The sums of the input and the bias, with one row for each softmax."""
    length = math.prod(x.shape[node.attributes.get("axis", 1) :])
    bias = bias.reshape(-1, length)
    if node.attributes["is_inner_broadcast"]:
        logits = x.reshape(len(bias), -1, length) + bias[:, None]
    else:
        logits = x.reshape(-1, len(bias), length) + bias
    return np.asarray(logits.reshape(-1, length))


def _bias_softmax(node: Node, x: Array, bias: Array) -> Values:
    return (special.softmax(_biased_logits(node, x, bias), 1).reshape(x.shape),)


def _bias_softmax_errors(
    node: Node, inputs: Values, outputs: Values, roundoffs: Roundoffs
) -> Values:
    logits = _biased_logits(node, *inputs)
    y = outputs[0].reshape(logits.shape)
    sizes = np.abs(logits) + np.abs(logits.max(1, keepdims=True))
    units = 6 + math.sqrt(logits.shape[1]) / 2 + 2 * sizes
    return ((roundoffs.values * units * y).reshape(outputs[0].shape),)


KERNELS = {
    "com.microsoft.Gelu": _gelu_kernel(lambda node, x: gelu(x)),
    "com.microsoft.BiasGelu": _gelu_kernel(lambda node, x: gelu(x)),
    # The spec gives FastGelu's constants to six digits, so it is no more exact in float64.
    "com.microsoft.FastGelu": _gelu_kernel(lambda node, x: fast_gelu(x), "", roundoff(FLOAT32)),
    "com.microsoft.QuickGelu": _gelu_kernel(_quick_gelu, "alpha"),
    "com.microsoft.BiasSplitGelu": Kernel(_bias_split_gelu, "", errors=_bias_split_gelu_errors),
    "com.microsoft.BiasAdd": Kernel(_bias_add, "", errors=_bias_add_errors),
    "com.microsoft.BiasSoftmax": Kernel(
        _bias_softmax, "axis is_inner_broadcast", errors=_bias_softmax_errors
    ),
}
