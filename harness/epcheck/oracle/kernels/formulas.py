"""Operators that are a formula or two."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special

from epcheck.oracle.float_types import Array, is_wide

_EPSILON = float(np.float32(1e-5))

REDUCTIONS: dict[str, Callable[..., Any]] = {
    "ReduceMean": np.mean,
    "ReduceL2": lambda x, **how: np.sqrt(np.sum(x * x, **how)),
    "ReduceLogSum": lambda x, **how: np.log(np.sum(x, **how)),
    "ReduceLogSumExp": lambda x, **how: np.logaddexp.reduce(x, initial=-np.inf, **how),
}


def reduce(op: Any, x: Array, axes: Array | None = None) -> tuple[Array]:
    chosen = tuple(op.attributes.get("axes", ()) if axes is None else axes.ravel().tolist())
    over = chosen if chosen or op.attributes.get("noop_with_empty_axes") else None
    keepdims = bool(op.attributes.get("keepdims", 1))
    if is_wide(x):
        return (REDUCTIONS[op.name](x, axis=over, keepdims=keepdims),)
    if op.name != "ReduceMean":
        raise NotImplementedError("the spec doesn't say how an integer result is rounded")
    total = np.asarray(x.astype(object).sum(axis=over, keepdims=keepdims), object)
    mean = np.sign(total) * (abs(total) // (x.size // total.size))
    return (np.asarray(mean).astype(x.dtype),)


def softmax(op: Any, x: Array) -> tuple[Array]:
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
    return values.reshape(x.shape[1] if x.ndim > 1 else 1, *[1] * (x.ndim - 2))


def batch_normalization(op: Any, x: Array, *statistics: Array) -> tuple[Array]:
    if len(op.outputs) > 1 or op.attributes.get("training_mode"):
        raise NotImplementedError("training")
    scale, bias, mean, variance = (_per_channel(each, x) for each in statistics)
    return ((x - mean) / np.sqrt(variance + op.attributes.get("epsilon", _EPSILON)) * scale + bias,)


def _standardized(op: Any, x: Array, first_axis: int) -> tuple[Array, Array, Array]:
    axes = tuple(range(first_axis, x.ndim))
    mean = x.mean(axes, keepdims=True)
    centred = x - mean
    variance = np.mean(centred * centred, axes, keepdims=True)
    inverse = 1 / np.sqrt(variance + op.attributes.get("epsilon", _EPSILON))
    return centred * inverse, mean, inverse


def instance_normalization(op: Any, x: Array, scale: Array, bias: Array) -> tuple[Array]:
    return (_standardized(op, x, 2)[0] * _per_channel(scale, x) + _per_channel(bias, x),)


def group_normalization(op: Any, x: Array, scale: Array, bias: Array) -> tuple[Array]:
    groups = op.attributes["num_groups"]
    rows = x.reshape(len(x), groups, math.prod(x.shape[1:]) // groups)
    y = _standardized(op, rows, 2)[0].reshape(x.shape)
    # Before opset 21 there is one scale a group.
    scale, bias = (np.repeat(each, x.shape[1] // len(each)) for each in (scale, bias))
    return (y * _per_channel(scale, x) + _per_channel(bias, x),)


def layer_normalization(
    op: Any, x: Array, scale: Array, bias: Array | None = None
) -> tuple[Array, ...]:
    y, mean, inverse = _standardized(op, x, op.attributes.get("axis", -1) % x.ndim)
    return y * scale + (0 if bias is None else bias), mean, inverse


def lp_normalization(op: Any, x: Array) -> tuple[Array]:
    norm = np.linalg.norm(
        x, op.attributes.get("p", 2), op.attributes.get("axis", -1), keepdims=True
    )
    return (np.where(norm == 0, 0, x / norm),)


def local_response_normalization(op: Any, x: Array) -> tuple[Array]:
    size, given = op.attributes["size"], op.attributes
    squares = np.pad(x * x, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    total = sum(squares[:, start : start + x.shape[1]] for start in range(size))
    base = given.get("bias", 1.0) + given.get("alpha", float(np.float32(1e-4))) / size * total
    return (x / base ** given.get("beta", 0.75),)


def global_max_pool(op: Any, x: Array) -> tuple[Array]:
    return (x.max(tuple(range(2, x.ndim)), keepdims=True),)


def global_average_pool(op: Any, x: Array) -> tuple[Array]:
    return (x.mean(tuple(range(2, x.ndim)), keepdims=True),)


def flatten(op: Any, x: Array) -> tuple[Array]:
    axis = op.attributes.get("axis", 1)
    return (x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),)


def softplus(op: Any, x: Array) -> tuple[Array]:
    return (np.logaddexp(x, 0),)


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
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[op.attributes.get("axis", 0)] = indices
    return (data[tuple(places)],)


def dropout(op: Any, x: Array, *_: Array | None) -> tuple[Array, Array]:
    """In inference. In training it is random, and no kernel is asked."""
    return x, np.ones(x.shape, bool if op.version >= 10 else x.dtype)


def optional(op: Any, value: Any = None) -> tuple[Any]:
    return (value,)


def slice_(op: Any, data: Array, *operands: Array | None) -> tuple[Array]:
    given = [None if each is None else each.tolist() for each in operands]
    starts, ends, axes, steps = (
        *(given or map(op.attributes.get, ("starts", "ends", "axes"))),
        None,
        None,
    )[:4]
    assert starts is not None
    assert ends is not None
    for start, end, axis, step in zip(
        starts, ends, axes or range(len(starts)), steps or [1] * len(starts), strict=True
    ):
        size = data.shape[axis]
        first, last = (bound + size if bound < 0 else bound for bound in (start, end))
        if step > 0:
            first, last = (min(max(bound, 0), size) for bound in (first, last))
        else:
            first, last = min(max(first, 0), size - 1), min(max(last, -1), size - 1)
        data = data.take(np.array(range(first, last, step), np.int64), axis)
    return (data,)
