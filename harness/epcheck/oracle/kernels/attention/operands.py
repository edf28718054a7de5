"""Prepares queries, keys and values for attention, and keeps track of their rounding errors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from epcheck.oracle.float_types import Array
from epcheck.oracle.kernels.kernel import Kernel, Node, Roundoffs, Values
from epcheck.oracle.kernels.products import product_error

NO_ROUNDING = Roundoffs(0.0, 0.0, 0.0)
"""The roundoffs to pass where only the values are wanted."""


@dataclass(frozen=True)
class Operand:
    """A tensor inside an operator, with the absolute error that the operator has made in it."""

    value: Array
    error: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.value.shape)

    def __getitem__(self, index: Any) -> "Operand":
        return Operand(self.value[index], self.error[index])


def tracking_kernel(function: Callable[..., Sequence[Operand]], attributes: str) -> Kernel:
    """Makes a kernel of a function from the node, the roundoffs and the inputs to the outputs."""

    def compute(node: Node, *inputs: Any) -> Values:
        return [output.value for output in function(node, NO_ROUNDING, *inputs)]

    def errors(node: Node, inputs: Values, _: Values, roundoffs: Roundoffs) -> list[Array]:
        return [output.error for output in function(node, roundoffs, *inputs)]

    return Kernel(compute, attributes, errors=errors)


def require(condition: Any, rule: str) -> None:
    """Raises ValueError if a node's inputs or attributes break the rule."""
    if not condition:
        raise ValueError(rule)


def sequence_slices(offsets: Array, tokens: int) -> list[slice]:
    """Each sequence's place among packed tokens, from the cumulative lengths."""
    require(offsets[0] == 0 and offsets[-1] == tokens, "the sequences must cover all tokens")
    require(np.all(np.diff(offsets) >= 0), "cumulative lengths must not fall")
    return list(map(slice, offsets[:-1], offsets[1:]))


def exact(value: Array) -> Operand:
    """An operand that has not been rounded."""
    return Operand(value, np.broadcast_to(0.0, value.shape))


def moved(move: Callable[..., Array], *operands: Operand) -> Operand:
    """Applies a function that only moves elements, both to the values and to their errors."""
    return Operand(move(*(x.value for x in operands)), move(*(x.error for x in operands)))


def concatenated(operands: Sequence[Operand], axis: int = 0) -> Operand:
    """Joins operands along an axis."""
    return moved(lambda *parts: np.concatenate(parts, axis), *operands)


def split_heads(x: Operand, heads: int) -> Operand:
    """Turns (batch, tokens, heads * size) into (batch, heads, tokens, size)."""
    batch, tokens, width = x.shape
    return moved(lambda a: a.reshape(batch, tokens, heads, width // heads).swapaxes(1, 2), x)


def merge_heads(x: Array) -> Array:
    """Turns (batch, heads, tokens, size) into (batch, tokens, heads * size)."""
    batch, heads, tokens, size = x.shape
    return x.swapaxes(1, 2).reshape(batch, tokens, heads * size)


def split_qkv(packed: Operand, query_width: int, key_width: int) -> list[Operand]:
    """Separates queries, keys and values that lie side by side on the last axis."""
    end = query_width + key_width
    return [packed[..., :query_width], packed[..., query_width:end], packed[..., end:]]


def with_bias(x: Operand, bias: Array | None, roundoffs: Roundoffs) -> Operand:
    """Adds a bias to the last axis, if there is one."""
    if bias is None:
        return x
    require(bias.shape == x.shape[-1:], "the bias must be as wide as what it is added to")
    return Operand(x.value + bias, x.error + roundoffs.values * (np.abs(x.value) + np.abs(bias)))


def projected(x: Array, weights: Array, bias: Array | None, roundoffs: Roundoffs) -> Operand:
    """Computes `x @ weights + bias`."""
    product = x @ weights
    if roundoffs is NO_ROUNDING:
        return with_bias(exact(product), bias, roundoffs)
    error = product_error(x, weights, roundoffs)
    if bias is not None:  # the running sum may start from the bias
        error = error + roundoffs.sums * np.sqrt(len(weights)) * np.abs(bias) / 2
    return with_bias(Operand(product, error), bias, roundoffs)


def rms_normalized(x: Operand, weight: Array, epsilon: float, roundoffs: Roundoffs) -> Operand:
    """Divides each head by its root mean square, and multiplies it by the weight."""
    factor = weight / np.sqrt(np.mean(np.square(x.value), -1, keepdims=True) + epsilon)
    value = x.value * factor
    return Operand(value, x.error * np.abs(factor) + 4 * roundoffs.values * np.abs(value))
