"""Kernels for operators that take only a formula or two: reductions, activations, norms.

Each takes the node, as an `Operator`, and its inputs, and returns a tuple of its outputs.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import scipy

from epcheck.oracle.float_types import Array, DType, is_float64
from epcheck.oracle.kernels import special
from epcheck.oracle.kernels.kernel import Unspecified, Values

_DEFAULT_EPSILON = float(np.float32(1e-5))

REDUCTIONS: dict[str, Callable[..., Any]] = {
    "ReduceMean": np.mean,
    "ReduceL2": lambda x, **options: np.sqrt(np.sum(x * x, **options)),
    "ReduceLogSum": lambda x, **options: np.log(np.sum(x, **options)),
    "ReduceLogSumExp": lambda x, **options: np.logaddexp.reduce(x, initial=-np.inf, **options),
}
ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Sqrt": np.sqrt,
    "Relu": lambda x: np.maximum(x, 0),
}


def arithmetic(op: Any, *operands: Array) -> tuple[Array]:
    """Computes one of `ARITHMETIC`."""
    return (ARITHMETIC[op.name](*operands),)


def reduce(op: Any, x: Array, axes: Array | None = None) -> tuple[Array]:
    """Computes one of `REDUCTIONS`. An integer mean is exact, and rounded towards zero."""
    listed = tuple(op.attributes.get("axes", ()) if axes is None else axes.ravel().tolist())
    axis = listed if listed or op.attributes.get("noop_with_empty_axes") else None
    keepdims = bool(op.attributes.get("keepdims", 1))
    if is_float64(x):
        return (REDUCTIONS[op.name](x, axis=axis, keepdims=keepdims),)
    if op.name != "ReduceMean":
        raise NotImplementedError("the spec doesn't say how an integer result is rounded")
    total = np.asarray(x.astype(object).sum(axis=axis, keepdims=keepdims), object)
    mean = np.sign(total) * (abs(total) // (x.size // total.size))
    return (np.asarray(mean).astype(x.dtype),)


def softmax(op: Any, x: Array) -> tuple[Array]:
    """Computes Softmax, LogSoftmax or Hardmax."""
    shape, axis = x.shape, op.attributes.get("axis", -1 if op.version >= 13 else 1)
    if not x.size:
        return (x,)
    if op.version < 13:  # all axes from `axis` on count as one
        x, axis = x.reshape(math.prod(shape[:axis]), -1), 1
    if op.name == "Hardmax":
        y = np.zeros_like(x)
        np.put_along_axis(y, x.argmax(axis, keepdims=True), 1, axis)
        return (y.reshape(shape),)
    shifted = x - x.max(axis, keepdims=True)
    powers = np.exp(shifted)
    total = powers.sum(axis, keepdims=True)
    return ((powers / total if op.name == "Softmax" else shifted - np.log(total)).reshape(shape),)


def erf(op: Any, x: Array) -> tuple[Array]:
    return (scipy.special.erf(x),)


def gelu(op: Any, x: Array) -> tuple[Array]:
    if op.attributes.get("approximate") == "tanh":
        return (x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),)
    return (x * scipy.special.ndtr(x),)


def _per_channel(values: Array, x: Array) -> Array:
    """Reshapes one value for each channel so that they broadcast over `x`."""
    return values.reshape(x.shape[1] if x.ndim > 1 else 1, *[1] * (x.ndim - 2))


def batch_normalization(op: Any, x: Array, *statistics: Array) -> tuple[Array]:
    if len(op.outputs) > 1 or op.attributes.get("training_mode"):
        raise NotImplementedError("training")
    scale, bias, mean, variance = (_per_channel(values, x) for values in statistics)
    epsilon = op.attributes.get("epsilon", _DEFAULT_EPSILON)
    return ((x - mean) / np.sqrt(variance + epsilon) * scale + bias,)


def _standardize(op: Any, x: Array, first_axis: int) -> tuple[Array, Array, Array]:
    """Normalizes the axes from `first_axis` on. Also returns the mean and 1 / deviation."""
    axes = tuple(range(first_axis, x.ndim))
    mean = x.mean(axes, keepdims=True)
    centred = x - mean
    variance = np.mean(centred * centred, axes, keepdims=True)
    inverse = 1 / np.sqrt(variance + op.attributes.get("epsilon", _DEFAULT_EPSILON))
    return centred * inverse, mean, inverse


def instance_normalization(op: Any, x: Array, scale: Array, bias: Array) -> tuple[Array]:
    return (_standardize(op, x, 2)[0] * _per_channel(scale, x) + _per_channel(bias, x),)


def group_normalization(op: Any, x: Array, scale: Array, bias: Array) -> tuple[Array]:
    groups = op.attributes["num_groups"]
    rows = x.reshape(len(x), groups, math.prod(x.shape[1:]) // groups)
    y = _standardize(op, rows, 2)[0].reshape(x.shape)
    # Before opset 21 there is one scale for each group.
    scale, bias = (np.repeat(values, x.shape[1] // len(values)) for values in (scale, bias))
    return (y * _per_channel(scale, x) + _per_channel(bias, x),)


def layer_normalization(
    op: Any, x: Array, scale: Array, bias: Array | None = None
) -> tuple[Array, ...]:
    y, mean, inverse = _standardize(op, x, op.attributes.get("axis", -1) % x.ndim)
    return y * scale + (0 if bias is None else bias), mean, inverse


def layer_normalization_types(op: Any, types: Sequence[DType | None]) -> Sequence[DType | None]:
    """Before opset 17 the operator is ONNX Runtime's, whose output has the type of the scale."""
    statistics = onnx.helper.tensor_dtype_to_np_dtype(op.attributes.get("stash_type", 1))
    return types[1], statistics, statistics


def lp_normalization(op: Any, x: Array) -> tuple[Array]:
    p, axis = op.attributes.get("p", 2), op.attributes.get("axis", -1)
    norm = np.linalg.norm(x, p, axis, keepdims=True)
    return (np.where(norm == 0, 0, x / norm),)


def local_response_normalization(op: Any, x: Array) -> tuple[Array]:
    size, alpha = op.attributes["size"], op.attributes.get("alpha", float(np.float32(1e-4)))
    squares = np.pad(x * x, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    total = sum(squares[:, start : start + x.shape[1]] for start in range(size))
    base = op.attributes.get("bias", 1.0) + alpha / size * total
    return (x / base ** op.attributes.get("beta", 0.75),)


def global_max_pool(op: Any, x: Array) -> tuple[Array]:
    return (x.max(tuple(range(2, x.ndim)), keepdims=True),)


def global_average_pool(op: Any, x: Array) -> tuple[Array]:
    return (x.mean(tuple(range(2, x.ndim)), keepdims=True),)


def flatten(op: Any, x: Array) -> tuple[Array]:
    axis = op.attributes.get("axis", 1)
    return (x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),)


def sigmoid(op: Any, x: Array) -> tuple[Array]:
    return (special.expit(x),)


def softplus(op: Any, x: Array) -> tuple[Array]:
    return (np.logaddexp(x, 0),)


def matmul(op: Any, a: Array, b: Array) -> tuple[Array]:
    if a.ndim > 2 and b.ndim == 2:  # one product of all the rows is faster than one for each batch
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return ((rows @ b).reshape(*a.shape[:-1], b.shape[1]),)
    return (np.asarray(a @ b),)


def matmul_integer(
    op: Any, a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
) -> tuple[Array]:
    # float64 holds these sums exactly, and has a fast matrix product.
    left, right = a.astype(float), b.astype(float)
    if a_zero is not None:
        left -= a_zero[:, None] if a_zero.ndim == 1 and a_zero.size > 1 else a_zero
    if b_zero is not None:
        right -= b_zero
    return (np.asarray(left @ right).astype(np.int64).astype(np.int32),)


def gather_elements(op: Any, data: Array, indices: Array) -> tuple[Array]:
    coordinates: list[Array] = list(np.indices(indices.shape, sparse=True))
    coordinates[op.attributes.get("axis", 0)] = indices
    return (data[tuple(coordinates)],)


def dropout(op: Any, x: Array, *_: Array | None) -> tuple[Array, Array]:
    """Computes Dropout in inference. In training it is random, and no kernel is asked."""
    return x, np.ones(x.shape, bool if op.version >= 10 else x.dtype)


def old_dropout_mask(op: Any, inputs: Values, outputs: Values) -> Unspecified | None:
    """Only since opset 12 does the spec say that the mask is all ones in inference."""
    if op.version >= 12:
        return None
    return Unspecified("Dropout's mask before opset 12", [None, np.array(True)])


def optional(op: Any, value: Any = None) -> tuple[Any]:
    return (value,)


def slice_(op: Any, data: Array, *operands: Array | None) -> tuple[Array]:
    if operands:
        lists = [None if operand is None else operand.tolist() for operand in operands]
    else:  # before opset 10 the bounds are attributes
        lists = [op.attributes.get(name) for name in ("starts", "ends", "axes")]
    starts, ends, axes, steps = [*lists, None, None][:4]
    assert starts is not None
    assert ends is not None
    axes, steps = axes or range(len(starts)), steps or [1] * len(starts)
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        size = data.shape[axis]
        first, last = (bound + size if bound < 0 else bound for bound in (start, end))
        if step > 0:
            first, last = (min(max(bound, 0), size) for bound in (first, last))
        else:
            first, last = min(max(first, 0), size - 1), min(max(last, -1), size - 1)
        data = data.take(np.array(range(first, last, step), np.int64), axis)
    return (data,)
