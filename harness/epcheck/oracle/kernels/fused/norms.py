"""Kernels for the fused normalizations: skip, RMS, embedding and group normalization."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from epcheck.oracle.float_types import FLOAT32, Array, DType, magnitude, roundoff
from epcheck.oracle.kernels import special
from epcheck.oracle.kernels.kernel import Kernel, Node, Roundoffs, Unspecified, Values
from epcheck.oracle.kernels.standard.formulas import layer_normalization_types

_USUAL_EPSILON, _BERT_EPSILON = float(np.float32(1e-5)), float(np.float32(1e-12))
_MAX_MEAN_OVER_SPREAD = 32
"""A variance by E[x²] - E[x]² is excused until the mean is this many times the spread."""


@dataclass
class Normalization:
    """Adds up `terms`, normalizes the sum over `axes`, and then scales and shifts it."""

    terms: Sequence[Array]
    axes: tuple[int, ...]
    scale: Array
    shift: Array | None
    epsilon: float
    subtracts_mean: bool = True
    """False for RMS normalization."""

    def __post_init__(self) -> None:
        self.total = functools.reduce(np.add, self.terms)
        if self.total.shape != self.terms[0].shape:
            raise ValueError("a term doesn't broadcast to the input")
        self.mean = self.total.mean(self.axes, keepdims=True)
        centred = self.total - self.mean if self.subtracts_mean else self.total
        variance = np.mean(centred * centred, self.axes, keepdims=True)
        self.inverse = 1 / np.sqrt(variance + self.epsilon)
        self.standardized = centred * self.inverse
        self.output = self.standardized * self.scale
        if self.shift is not None:
            self.output += self.shift

    def errors(self, roundoffs: Roundoffs) -> tuple[Array, Array, Array, Array]:
        """The errors of `output`, `mean`, `inverse` and `total`."""
        unit = roundoffs.values
        sum_unit = min(unit, roundoff(FLOAT32))  # 16-bit kernels sum in float32
        root = math.sqrt(math.prod(self.total.shape[axis] for axis in self.axes))
        total_error = unit * sum(map(magnitude, self.terms), np.zeros(self.total.shape))

        # A running sum of squares loses the terms that are below its last bit.
        squares = np.square(self.total)
        all_squares = squares.sum(self.axes, keepdims=True)
        lost = squares.sum(self.axes, keepdims=True, where=squares < sum_unit * all_squares)
        relative = 3 * unit + sum_unit * root / 2 + magnitude(lost / all_squares) / 2

        mean_error = unit * np.abs(self.mean) + sum_unit * np.abs(self.mean) * root / 2
        mean_error = mean_error + sum_unit * np.sqrt(all_squares) / root
        centred_error = total_error
        if self.subtracts_mean:
            centred_error = total_error + mean_error + total_error.mean(self.axes, keepdims=True)
            offset = np.minimum(np.abs(self.mean) * self.inverse, _MAX_MEAN_OVER_SPREAD)
            relative = relative + sum_unit * (1 + root / 2) * offset**2
        error = centred_error * self.inverse + relative * np.abs(self.standardized)
        error = error * np.abs(self.scale) + unit * np.abs(self.output)
        return error, mean_error, relative * self.inverse, total_error


def _present(*values: Array | None) -> list[Array]:
    return [value for value in values if value is not None]


def _skip_layer_norm(
    node: Node,
    x: Array,
    skip: Array,
    gamma: Array,
    beta: Array | None = None,
    bias: Array | None = None,
) -> Normalization:
    epsilon = node.attributes.get("epsilon", _BERT_EPSILON)
    return Normalization(_present(x, skip, bias), (-1,), gamma, beta, epsilon)


def _skip_rms_norm(
    node: Node, x: Array, skip: Array, gamma: Array, bias: Array | None = None
) -> Normalization:
    epsilon = node.attributes.get("epsilon", _BERT_EPSILON)
    return Normalization(_present(x, skip, bias), (-1,), gamma, None, epsilon, subtracts_mean=False)


def _skip_kernel(normalize: Callable[..., Normalization]) -> Kernel:
    """The kernel of SkipLayerNormalization, or of its simplified form."""

    def compute(node: Node, *inputs: Array | None) -> Values:
        norm = normalize(node, *inputs)
        mean = norm.mean if norm.subtracts_mean else np.zeros(norm.mean.shape)
        return norm.output, mean, norm.inverse, norm.total

    return Kernel(
        compute,
        "epsilon",
        errors=lambda node, inputs, _, roundoffs: normalize(node, *inputs).errors(roundoffs),
        output_types=lambda node, types: (types[0], FLOAT32, FLOAT32, types[0]),
    )


def _rms_norm(node: Node, x: Array, scale: Array) -> Normalization:
    axes = tuple(range(x.ndim))[node.attributes.get("axis", -1) :]
    epsilon = node.attributes.get("epsilon", _USUAL_EPSILON)
    return Normalization([x], axes, scale, None, epsilon, subtracts_mean=False)


def _compute_rms_norm(node: Node, x: Array, scale: Array) -> Values:
    norm = _rms_norm(node, x, scale)
    return norm.output, norm.inverse


def _rms_norm_errors(node: Node, inputs: Values, _: Values, roundoffs: Roundoffs) -> Values:
    output, _mean, inverse, _total = _rms_norm(node, *inputs).errors(roundoffs)
    return output, inverse


def _look_up(table: Array, ids: Array) -> Array:
    if (ids < 0).any():
        raise IndexError("an id is negative")
    return np.asarray(table[ids])


def _embed_layer_norm(
    node: Node,
    ids: Array,
    segment_ids: Array | None,
    words: Array,
    positions: Array,
    segments: Array | None,
    gamma: Array,
    beta: Array,
    mask: Array | None = None,
    position_ids: Array | None = None,
) -> Normalization:
    if position_ids is None:
        position_ids = np.arange(ids.shape[1])
    terms = [_look_up(words, ids), _look_up(positions, position_ids)]
    if segment_ids is not None and segments is not None:
        terms.append(_look_up(segments, segment_ids))
    elif segment_ids is not None or segments is not None:
        raise ValueError("segment ids and their embedding go together")
    return Normalization(terms, (-1,), gamma, beta, node.attributes.get("epsilon", _BERT_EPSILON))


def _mask_of(inputs: Values) -> Array | None:
    return inputs[7] if len(inputs) > 7 else None


def _compute_embed_layer_norm(node: Node, *inputs: Array) -> Values:
    norm, mask = _embed_layer_norm(node, *inputs), _mask_of(inputs)
    lengths = np.zeros(len(inputs[0])) if mask is None else (mask == 1).sum(1)
    return norm.output, lengths.astype(np.int32), norm.total


def _embed_layer_norm_errors(node: Node, inputs: Values, _: Values, roundoffs: Roundoffs) -> Values:
    output, _mean, _inverse, total = _embed_layer_norm(node, *inputs).errors(roundoffs)
    return output, None, total


def _unspecified_mask_index(node: Node, inputs: Values, outputs: Values) -> Unspecified | None:
    """The spec calls the index both the number of words and the position of the first 0."""
    mask = _mask_of(inputs)
    if mask is None:
        return None
    first_zero = np.cumprod(mask != 0, 1).sum(1).astype(np.int32)
    option = [outputs[0], first_zero, *outputs[2:]]
    return Unspecified("the index of a mask that has gaps", options=[option])


def _group_norm(
    node: Node,
    x: Array,
    gamma: Array,
    beta: Array,
    skip: Array | None = None,
    bias: Array | None = None,
) -> Normalization:
    """Normalizes a view of the input whose channel axis is split into groups and their members."""
    groups, last = node.attributes["groups"], node.attributes.get("channels_last", 1)
    if node.attributes["activation"] not in (0, 1) or (skip is not None and not last):
        raise NotImplementedError("the spec doesn't define this activation or layout")

    def split(values: Array) -> Array:
        if values.ndim < 4:  # one value for each channel, and perhaps for each image
            shape = (-1, 1, 1, len(gamma)) if last else (-1, len(gamma), 1, 1)
            values = values.reshape(shape)
        if last:
            return values.reshape(*values.shape[:3], groups, -1)
        return values.reshape(len(values), groups, -1, *values.shape[2:])

    terms = [split(term) for term in _present(x, skip, bias)]
    epsilon = node.attributes.get("epsilon", _USUAL_EPSILON)
    return Normalization(
        terms, (1, 2, 4) if last else (2, 3, 4), split(gamma), split(beta), epsilon
    )


def _compute_group_norm(node: Node, x: Array, *others: Array) -> Values:
    norm = _group_norm(node, x, *others)
    y = norm.output
    if node.attributes["activation"]:
        y = y * special.expit(y)
    return y.reshape(x.shape), norm.total.reshape(x.shape)


def _group_norm_errors(node: Node, inputs: Values, _: Values, roundoffs: Roundoffs) -> Values:
    norm = _group_norm(node, *inputs)
    output, _mean, _inverse, total = norm.errors(roundoffs)
    if node.attributes["activation"]:
        output = output + 4 * roundoffs.values * np.abs(norm.output)
    return output.reshape(inputs[0].shape), total.reshape(inputs[0].shape)


def _embed_layer_norm_types(node: Node, types: Sequence[DType | None]) -> Sequence[DType | None]:
    return types[2], np.dtype(np.int32), types[2]


_GROUP_NORM = Kernel(
    _compute_group_norm, "activation channels_last epsilon groups", errors=_group_norm_errors
)

KERNELS = {
    "com.microsoft.SkipLayerNormalization": _skip_kernel(_skip_layer_norm),
    "com.microsoft.SkipSimplifiedLayerNormalization": _skip_kernel(_skip_rms_norm),
    "SimplifiedLayerNormalization": Kernel(
        _compute_rms_norm,
        "axis epsilon stash_type",
        errors=_rms_norm_errors,
        output_types=layer_normalization_types,
    ),
    "com.microsoft.EmbedLayerNormalization": Kernel(
        _compute_embed_layer_norm,
        "epsilon mask_index_type",
        errors=_embed_layer_norm_errors,
        unspecified=_unspecified_mask_index,
        output_types=_embed_layer_norm_types,
    ),
    "com.microsoft.GroupNorm": _GROUP_NORM,
    "com.microsoft.SkipGroupNorm": _GROUP_NORM,
}
