"""Estimates the bias of a long float32 sum, whose rounding errors can share a sign.

Equal terms are all rounded the same way, and terms far smaller than the running sum are lost.
Adding one element after another is honest arithmetic, so the tolerance allows for both. Errors are
in float32 roundoffs.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from epcheck.oracle.engine.op_groups import names
from epcheck.oracle.engine.operator import Operator
from epcheck.oracle.float_types import FLOAT32, Array, is_float64, magnitude, roundoff

_SAMPLE_SIZE = 1021
_MIN_TERMS = 256
"""In a shorter sum, the bias is lost among the random errors."""
_OF_VALUES = names("ReduceSum ReduceMean ReduceLogSum GlobalAveragePool")
_OF_SQUARES = names("ReduceSumSquare ReduceL2")
_OF_EXPONENTIALS = names("Softmax LogSoftmax ReduceLogSumExp")
_LOSSES = names("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
_WITH_AN_INNER_SUM = names(
    "ReduceLogSum RMSNormalization LpNormalization MeanVarianceNormalization"
)


def bias_of_repeated_terms(inputs: Sequence[Any], output: Array, terms: float) -> Array | float:
    """The error of a sum of `terms` values or products, of which many are equal."""
    samples = [x.ravel()[:: 1 + x.size // _SAMPLE_SIZE] for x in inputs[:2] if is_float64(x)]
    integral = all((sample == np.rint(sample)).all() for sample in samples)
    if integral and magnitude(output).max() < 2**24:  # float32 adds these exactly
        return 0.0
    return (
        math.prod(_repetition(sample, terms) for sample in samples) * terms / 8 * magnitude(output)
    )


def _repetition(sample: Array, terms: float) -> float:
    """From 0 if all nonzero values differ, to 1 if one makes up over a quarter of the sample.

    The errors of each value add up, and those of different values are independent. So it is the
    square root of the chance that two terms are equal.
    """
    counts = np.unique(sample[sample != 0], return_counts=True)[1]
    if counts.max(initial=0) * 4 > sample.size:
        return 1.0
    if terms < _MIN_TERMS:
        return 0.0
    return math.sqrt(np.sum(counts * (counts - 1))) / sample.size


def error_of_a_plain_loop(op: Operator, inputs: Sequence[Any], output: Array) -> Array | float:
    """The error that a reduction or a softmax gets from adding its terms in order, in float32."""
    if op.name not in _OF_VALUES | _OF_SQUARES | _OF_EXPONENTIALS | {"ReduceL1", "GlobalLpPool"}:
        return 0.0
    x = inputs[0]
    axes = _summed_axes(op, inputs)
    count = math.prod(x.shape[axis] for axis in axes)
    if count < _MIN_TERMS:
        return 0.0
    rows = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(-1, count)
    terms = _terms(op, rows).astype(FLOAT32)
    exact = terms.sum(1, dtype=np.float64)
    # Unlike `sum`, `cumsum` adds in order.
    relative = magnitude((terms.cumsum(1)[:, -1] - exact) / exact) / roundoff(FLOAT32)
    if op.name.endswith("Softmax"):
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        relative = relative.reshape(shape)
    else:
        relative = relative.reshape(output.shape)
    return relative if "Log" in op.name else np.asarray(relative * magnitude(output))


def error_of_inner_sums(op: Operator, inputs: Sequence[Any]) -> float:
    """The relative error of the sums inside a loss or a normalization, which may be long."""
    if op.name in _LOSSES and op.attributes.get("reduction") != "none":
        labels = inputs[1].ravel()
        # The mean divides by the sum of the labels' weights, which repeat as the labels do.
        weighted = len(inputs) > 2 and inputs[2] is not None
        repetition = _repetition(labels + 0.5, labels.size) if weighted else 0.0
        return float(math.sqrt(labels.size) / 2 + repetition * labels.size / 8)
    if op.name in _WITH_AN_INNER_SUM and inputs[0].ndim:
        return math.sqrt(math.prod(inputs[0].shape[axis] for axis in _summed_axes(op, inputs))) / 2
    return 0.0


def _terms(op: Operator, rows: Array) -> Array:
    if op.name in _OF_SQUARES:
        return np.asarray(rows * rows)
    if op.name == "GlobalLpPool":
        return np.asarray(np.abs(rows) ** op.attributes.get("p", 2))
    if op.name in _OF_EXPONENTIALS:
        return np.asarray(np.exp(rows - rows.max(1, keepdims=True)))
    return np.abs(rows) if op.name == "ReduceL1" else rows


def _summed_axes(op: Operator, inputs: Sequence[Any]) -> list[int]:
    """The axes of the first input that the operator adds along, in ascending order."""
    rank = inputs[0].ndim
    if op.name.startswith("Global"):
        return list(range(2, rank))
    if op.name == "LpNormalization" or (op.name.endswith("Softmax") and op.version >= 13):
        return [op.attributes.get("axis", -1) % rank]
    if op.name.endswith("Softmax"):
        return list(range(op.attributes.get("axis", 1) % rank, rank))
    if op.name == "RMSNormalization":
        return list(range(op.attributes.get("axis", -1) % rank, rank))
    if op.name == "MeanVarianceNormalization":
        return sorted({axis % rank for axis in op.attributes.get("axes", (0, 2, 3))})
    given = (
        inputs[1] if len(inputs) > 1 and inputs[1] is not None else op.attributes.get("axes", ())
    )
    if np.size(given):
        return sorted({int(axis) % rank for axis in np.ravel(given)})
    return [] if op.attributes.get("noop_with_empty_axes") else list(range(rank))
