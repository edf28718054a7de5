"""Sets the tolerance of an output of a deep quantized or 16-bit model.

In such a model every rounding moves all later values, so a correct provider's output is one more
random draw, like the replicas'. Its distance from the exact output is held against theirs. Each
element's tolerance is wide enough that none of a million exceeds it by chance.
"""

import itertools
import math
from dataclasses import replace

import numpy as np
import scipy

from epcheck.oracle.compare import is_unmasked
from epcheck.oracle.expected import ExpectedOutput
from epcheck.oracle.float_types import FLOAT64, Array, is_quantized, is_real, magnitude

_MARGIN = 2.0
"""A provider may be this many times as far away as the farthest replica."""
_MARGIN_FOR_ONE_ELEMENT = 6.0
"""The distance of few independent errors varies more, so its margin is up to this much larger."""
_SAMPLE_SIZE = 1 << 16
_ROW_DEVIATIONS, _TENSOR_DEVIATIONS = 10, 6


def with_distance(expected: ExpectedOutput, exact: Array, replicas: list[Array]) -> ExpectedOutput:
    """Adds the allowed distance to the expectation for a float or quantized tensor."""
    value, allowed = expected.value, expected.allowed
    if allowed is None or not isinstance(value, np.ndarray) or not value.size:
        return expected
    quantized = is_quantized(value.dtype)
    if not (quantized or is_real(value.dtype)):
        return expected
    exact, judged = exact.astype(FLOAT64, copy=False), np.isfinite(allowed) & is_unmasked(value)
    variance, distances, samples = np.zeros(exact.shape), [], []
    for replica in replicas:
        error = np.asarray(replica - exact)
        error[~(judged & np.isfinite(error))] = 0
        samples.append(np.ravel(error)[:: 1 + exact.size // _SAMPLE_SIZE].copy())
        squares = np.square(error)
        distances.append(math.sqrt(squares.sum()))
        variance += squares / len(replicas)
    if not 0 < (total := float(variance.sum())) < math.inf:
        return expected
    margin = _margin(samples, distances)
    own_rounding = float(np.linalg.norm(magnitude(value.astype(FLOAT64) - exact) * judged))

    by_row = np.sqrt(np.atleast_1d(variance).mean(-1, keepdims=True))
    overall = math.sqrt(total / np.count_nonzero(variance))
    floor = np.maximum(_ROW_DEVIATIONS * by_row, _TENSOR_DEVIATIONS * overall)
    # A code may always be a step off. Floats that are only copied, as in a cache, stay exact.
    floor = np.maximum(floor, 1) if quantized else floor * (by_row > 0)
    allowed = np.maximum(2 * allowed, floor).reshape(value.shape)
    return replace(expected, allowed=allowed, distance=margin * max(distances) + own_rounding)


def _margin(errors: list[Array], distances: list[float]) -> float:
    """The factor on the largest distance. It grows with how much that varies from draw to draw."""
    # Where a quantizer seldom flips, some replicas have next to no error, and show little.
    large = [e for e, d in zip(errors, distances, strict=True) if d >= max(distances) / 10]
    # All errors may share the exact evaluation's own quantization noise, which contrasts lack.
    contrasts = list(scipy.linalg.helmert(len(large)) @ np.array(large))
    similarity = min(_similarity(large), _similarity(contrasts))
    return _MARGIN + _MARGIN_FOR_ONE_ELEMENT * max(similarity, 1 - len(large) / len(errors))


def _similarity(errors: list[Array]) -> float:
    """The mean square of the cosines between the replicas' errors.

    For errors that have n independent parts, this is about 1 / n.
    """
    directions = [error / norm for error in errors if (norm := np.linalg.norm(error))]
    cosines = [float(a @ b) for a, b in itertools.combinations(directions, 2)]
    return float(np.mean(np.square(cosines))) if cosines else 1.0
