"""Sets the tolerance of an output of a deep quantized or 16-bit model.

In such a model every rounding moves all later values, so a correct provider's output is one more
random draw, like the replicas'. Its distance from the exact output is held against theirs. Each
element's tolerance is wide enough that none of a million exceeds it by chance.
"""

import math
from dataclasses import replace

import numpy as np

from epcheck.oracle.expected import ExpectedOutput
from epcheck.oracle.float_types import FLOAT64, Array, is_integer, is_real, magnitude

_MARGIN = 2.0
"""A provider may be this many times as far away as the farthest replica, if both are steady."""
_MARGIN_FOR_ONE_ELEMENT = 6.0
"""The distance of a few elements varies more from draw to draw, and gets up to this much more."""
_MAX_SCATTER = 2.0
_ROW_DEVIATIONS, _TENSOR_DEVIATIONS = 10, 6


def with_distance(expected: ExpectedOutput, exact: Array, replicas: list[Array]) -> ExpectedOutput:
    """Adds the allowed distance to the expectation for a float or quantized tensor."""
    value, allowed = expected.value, expected.allowed
    if allowed is None or not isinstance(value, np.ndarray) or not value.size:
        return expected
    quantized = is_integer(value.dtype) and value.itemsize <= 2
    if not (quantized or is_real(value.dtype)):
        return expected
    exact, judged = exact.astype(FLOAT64, copy=False), np.isfinite(allowed)
    variance, distances = np.zeros(exact.shape), []
    for replica in replicas:
        squares = np.square(magnitude(replica - exact)) * judged
        distances.append(math.sqrt(squares.sum()))
        variance += squares / len(replicas)
    if not 0 < (total := float(variance.sum())) < math.inf:
        return expected
    elements = 1 / float(np.square(variance / total).sum())  # those that have most of the error
    scatter = max(distances) / max(float(np.median(distances)), max(distances) / _MAX_SCATTER)
    margin = (_MARGIN + _MARGIN_FOR_ONE_ELEMENT / math.sqrt(elements)) * scatter
    own_rounding = float(np.linalg.norm(magnitude(value.astype(FLOAT64) - exact) * judged))

    by_row = np.sqrt(np.atleast_1d(variance).mean(-1, keepdims=True))
    overall = math.sqrt(total / np.count_nonzero(variance))
    floor = np.maximum(_ROW_DEVIATIONS * by_row, _TENSOR_DEVIATIONS * overall)
    if quantized:
        floor = np.maximum(floor, 1)
    else:  # rows that are only copied, such as a cache's past, stay exact
        floor = floor * (by_row > 0)
    allowed = np.maximum(2 * allowed, floor).reshape(value.shape)
    return replace(expected, allowed=allowed, distance=margin * max(distances) + own_rounding)
