"""The rounding of activations to 8 bits, inside operators that take and return floats."""

import numpy as np

from epcheck.oracle.float_types import Array
from epcheck.oracle.kernels.kernel import Roundoffs

DEVIATIONS = 2.5
"""The error of such rounding, in standard deviations. Two would leave a million outputs no room."""
_STEPS = 255
_TIE_ROUNDOFFS = 32
"""A value this near to a tie may go either way. It covers the errors of earlier nodes too."""


def quantize_dynamically(x: Array) -> tuple[Array, float]:
    """Quantizes as DynamicQuantizeLinear does. Returns codes less the zero point, and the scale."""
    low, high = float(x.min(initial=0)), float(x.max(initial=0))
    if low == high:
        return np.zeros(x.shape), 0.0
    scale = (high - low) / _STEPS
    zero = np.rint(-low / scale)
    return np.clip(np.rint(x / scale), -zero, _STEPS - zero), scale


def rounding_variances(x: Array, step: Array | float) -> Array:
    """The variance of each element's error, when it is rounded to a multiple of `step`."""
    # An element under half a step is rounded to zero, so its error is its own size.
    return np.where(np.abs(x) < step / 2, x * x, step * step / 12)


def near_a_tie(x: Array, scale: float, roundoffs: Roundoffs) -> Array:
    """The mask of the elements that a correct provider may round to the other code.

    A tie in the zero point matters only to the extreme elements, which are then ties themselves.
    """
    if not scale:
        return np.zeros(x.shape, bool)
    steps = np.abs(x / scale)
    margin = _TIE_ROUNDOFFS * roundoffs.values * steps.max()
    return np.asarray(np.abs(steps % 1 - 0.5) <= margin)
