"""Functions that most models need. `scipy.special` has them too, but is slow to import.

The kernels import only `scipy` itself, which imports a subpackage when that is first used.
"""

import numpy as np

from epcheck.oracle.float_types import Array


def expit(x: Array) -> Array:
    """The logistic function, which ONNX calls Sigmoid."""
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-x)))


def softmax(x: Array, axis: int) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return np.asarray(powers / powers.sum(axis, keepdims=True))
