"""Kernels for the biases of relative positions, and for a normalization with a rotation."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from epcheck.oracle.float_types import BFLOAT16, FLOAT16, FLOAT32, Array, DType
from epcheck.oracle.kernels.attention.operands import (
    Operand,
    merge_heads,
    moved,
    require,
    split_heads,
    tracking_kernel,
)
from epcheck.oracle.kernels.attention.rotary import look_up, rotated
from epcheck.oracle.kernels.fused.steps import RoundingSteps
from epcheck.oracle.kernels.kernel import Kernel, Node, Roundoffs, Unspecified, Values

_BUCKET_MARGIN = 1e-4
"""How far a float32 logarithm may move a distance, in buckets."""
_EPSILON = float(np.float32(1e-6))


def _buckets(node: Node, count: int, length: int, shift: float = 0.0) -> Array:
    """T5's bucket for each query and key: one for each short distance, and then wider ones."""
    ahead = np.arange(length) - np.arange(length)[:, None]
    distances, first = np.maximum(-ahead, 0), np.zeros_like(ahead)
    if node.attributes.get("is_bidirectional"):
        count //= 2
        distances, first = np.abs(ahead), count * (ahead > 0)
    short, farthest = count // 2, node.attributes["max_distance"]
    require(0 < short < farthest, "max_distance must lie beyond the short distances")
    share = np.log(np.maximum(distances, short) / short) / math.log(farthest / short)
    wide = np.minimum(short + (share * (count - short) + shift).astype(int), count - 1)
    return np.asarray(first + np.where(distances < short, distances, wide))


def _position_bias(node: Node, table: Array, queries: Array, keys: Array) -> Values:
    """The table has the shape (buckets, heads), but is stored by column."""
    require(queries.item() == keys.item(), "there must be as many keys as queries")
    by_head = table.reshape(table.shape[::-1])
    return (by_head[None, :, _buckets(node, len(table), keys.item())],)


def _bucket_edges(node: Node, inputs: Values, outputs: Values) -> Unspecified:
    shifts = -_BUCKET_MARGIN, _BUCKET_MARGIN
    low, high = (_buckets(node, len(inputs[0]), inputs[1].item(), shift) for shift in shifts)
    return Unspecified("the bucket of a distance on the edge between two", [low != high])


def _gated_position_bias(
    node: Node,
    roundoffs: Roundoffs,
    query: Array,
    query_bias: Array,
    position_bias: Array,
    weights: Array,
    bias: Array,
    head_scales: Array,
    token_offsets: Array | None = None,
) -> list[Operand]:
    if token_offsets is not None:
        raise NotImplementedError("packed queries aren't implemented")
    steps = RoundingSteps(roundoffs)
    heads = split_heads(steps.add(query, query_bias), node.attributes["num_heads"])
    logits, half = steps.add(steps.matmul(heads, weights), bias), len(bias) // 2
    update, reset = (
        steps.sigmoid(steps.sum(part, -1))[..., None]
        for part in (logits[..., :half], logits[..., half:])
    )
    gate = steps.multiply(update, steps.add(steps.multiply(reset, head_scales), -1.0))
    return [steps.multiply(steps.add(gate, 2.0), position_bias)]


def _norm_and_rotation(
    node: Node,
    roundoffs: Roundoffs,
    x: Array,
    scale: Array,
    positions: Array,
    cos_cache: Array,
    sin_cache: Array,
    prefill_numerics: Array | None = None,
) -> list[Operand]:
    setting = node.attributes
    if not setting.get("output_fp16") or len(node.outputs) > 1:
        raise NotImplementedError("only one output, in float16, is implemented")
    require(2 * cos_cache.shape[1] == setting["rotary_embedding_dim"], "the caches must fit")
    if setting.get("flatten_batch"):
        x = x.reshape(1, -1, *x.shape[2:])
    start, tokens = setting.get("input_start", 0), x.shape[1]
    x = x[..., start : start + (setting.get("input_width") or x.shape[3])].swapaxes(1, 2)
    normalized = RoundingSteps(roundoffs).rms_norm(x, scale, setting.get("epsilon", _EPSILON))
    if positions.size == 1:
        positions = positions.item() + np.arange(tokens)[None]
    cos, sin = look_up(cos_cache, sin_cache, positions)
    return [moved(merge_heads, rotated(normalized, cos, sin, False, roundoffs))]


def _rotation_types(node: Node, types: Sequence[DType | None]) -> Sequence[DType | None]:
    return FLOAT16 if node.attributes.get("output_fp16") else BFLOAT16, FLOAT32


_ROTARY = """epsilon flatten_batch input_start input_width output_fp16 rotary_embedding_dim
    use_fp32_arithmetic"""

KERNELS = {
    "com.microsoft.RelativePositionBias": Kernel(
        _position_bias, "is_bidirectional max_distance", "exact", unspecified=_bucket_edges
    ),
    "com.microsoft.GatedRelativePositionBias": tracking_kernel(_gated_position_bias, "num_heads"),
    "com.microsoft.RMSNormRotary": replace(
        tracking_kernel(_norm_and_rotation, _ROTARY),
        output_types=_rotation_types,
    ),
}
