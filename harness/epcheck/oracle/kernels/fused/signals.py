"""Kernels for complex products, Fourier transforms and dynamic time warping.

A complex number is a last axis of size 2.
"""

import math

import numpy as np

from epcheck.oracle.float_types import FLOAT32, Array, roundoff
from epcheck.oracle.kernels.attention.operands import require
from epcheck.oracle.kernels.kernel import Kernel, Node, Roundoffs, Values


def _complex(pairs: Array) -> Array:
    require(pairs.shape[-1] == 2, "the last axis must hold a real and an imaginary part")
    return np.asarray(pairs[..., 0] + 1j * pairs[..., 1])


def _pairs(numbers: Array) -> Array:
    return np.stack([numbers.real, numbers.imag], -1)


def _complex_mul(node: Node, a: Array, b: Array) -> Values:
    right = _complex(b).conj() if node.name.endswith("Conj") else _complex(b)
    return (_pairs(_complex(a) * right),)


def _product_errors(node: Node, inputs: Values, outputs: Values, roundoffs: Roundoffs) -> Values:
    a, b = map(np.abs, inputs)
    terms = np.stack([(a * b).sum(-1), (a * b[..., ::-1]).sum(-1)], -1)
    return (2 * roundoffs.values * terms,)


def _signal_axes(node: Node) -> tuple[int, ...]:
    if node.attributes.get("normalized") or not node.attributes.get("onesided", 1):
        raise ValueError("the transform must be one-sided, and not normalized")
    return tuple(range(-node.attributes.get("signal_ndim", 1), 0))


def _rfft(node: Node, x: Array) -> Values:
    return (_pairs(np.fft.rfftn(x, axes=_signal_axes(node))),)


def _irfft(node: Node, x: Array) -> Values:
    if len(_signal_axes(node)) > 1 or x[..., [0, -1], 1].any():
        raise NotImplementedError("the input may not be the spectrum of a real signal")
    return (np.fft.irfft(_complex(x)),)


def _transform_errors(node: Node, inputs: Values, outputs: Values, roundoffs: Roundoffs) -> Values:
    """Each pass of the algorithm spreads its errors over all the results of a signal."""
    y, rank = outputs[0], len(_signal_axes(node)) + (1 if node.name.endswith("Rfft") else 0)
    passes = 1 + math.log2(math.prod(y.shape[-rank:]))
    size = np.sqrt(np.square(y).mean(tuple(range(-rank, 0)), keepdims=True))
    return (2 * roundoffs.values * math.sqrt(passes) * (size + np.abs(y)),)


def _time_warping(node: Node, x: Array) -> Values:
    """The cheapest path from the first corner to the last, by steps down, right or diagonally."""
    costs = x.reshape(x.shape[-2:])
    totals = np.full(np.add(costs.shape, 1), np.inf)
    totals[0, 0] = 0
    for row, column in np.ndindex(costs.shape):
        best = min(totals[row, column], totals[row, column + 1], totals[row + 1, column])
        totals[row + 1, column + 1] = best + costs[row, column]
    path = [costs.shape]
    margin = 4 * roundoff(FLOAT32) * sum(costs.shape) * np.abs(totals[1:, 1:]).max()
    while path[-1] != (1, 1):
        row, column = path[-1]
        before = (row - 1, column - 1), (row - 1, column), (row, column - 1)
        first, second, _ = sorted(before, key=lambda cell: totals[cell])
        if not totals[second] - totals[first] > margin:
            raise NotImplementedError("two paths are about as cheap")
        path.append(first)
    return (np.array(path[::-1], np.int32).T - 1,)


_FFT = "normalized onesided signal_ndim"

KERNELS = {
    "com.microsoft.ComplexMul": Kernel(_complex_mul, "", errors=_product_errors),
    "com.microsoft.ComplexMulConj": Kernel(_complex_mul, "", errors=_product_errors),
    "com.microsoft.Rfft": Kernel(_rfft, _FFT, errors=_transform_errors),
    "com.microsoft.Irfft": Kernel(_irfft, _FFT, errors=_transform_errors),
    "com.microsoft.DynamicTimeWarping": Kernel(_time_warping, "", "piecewise"),
}
