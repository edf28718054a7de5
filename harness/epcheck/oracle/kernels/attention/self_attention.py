"""The attention operators that project their own queries, keys and values from one input."""

from dataclasses import replace

import numpy as np

from epcheck.oracle.float_types import FLOAT32, Array, roundoff
from epcheck.oracle.kernels.attention.attention_call import AttentionCall, attention_kernel
from epcheck.oracle.kernels.attention.multi_head import masked_attention
from epcheck.oracle.kernels.attention.operands import (
    Operand,
    moved,
    projected,
    require,
    split_heads,
    split_qkv,
    with_bias,
)
from epcheck.oracle.kernels.attention.rotary import rotated
from epcheck.oracle.kernels.kernel import Node, Roundoffs
from epcheck.oracle.kernels.products import remembered

_ROTARY_BASE = 10000.0


def projected_heads(node: Node, projection: Operand) -> list[Operand]:
    """Splits the merged projection into the heads of the queries, keys and values."""
    width = projection.shape[-1]
    sizes = node.attributes.get("qkv_hidden_sizes", [width // 3] * 3)
    require(sum(sizes) == width, "the hidden sizes must add up to the weights' width")
    parts = split_qkv(projection, sizes[0], sizes[1])
    return [split_heads(part, node.attributes["num_heads"]) for part in parts]


def attention(
    node: Node,
    roundoffs: Roundoffs,
    x: Array,
    weights: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    past: Array | None = None,
    attention_bias: Array | None = None,
    past_length: Array | None = None,
) -> AttentionCall:
    projection = projected(x, weights, bias, roundoffs)
    return _attend(node, roundoffs, projection, mask, past, attention_bias, past_length)


def quantized_attention(
    node: Node,
    roundoffs: Roundoffs,
    x: Array,
    weights: Array,
    bias: Array,
    input_scale: Array,
    weight_scale: Array,
    mask: Array | None = None,
    input_zero_point: Array | None = None,
    weight_zero_point: Array | None = None,
    past: Array | None = None,
) -> AttentionCall:
    integers = _centered(x, input_zero_point) @ _centered_weights(weights, weight_zero_point)
    product = integers * (input_scale.item() * weight_scale)
    scaled = Operand(product, 2 * roundoffs.values * np.abs(product))
    return _attend(node, roundoffs, with_bias(scaled, bias, roundoffs), mask, past, None, None)


def _centered(codes: Array, zero_point: Array | None) -> Array:
    return np.subtract(codes, 0 if zero_point is None else zero_point, dtype=float)


_centered_weights = remembered(_centered)


def _attend(
    node: Node,
    roundoffs: Roundoffs,
    projection: Operand,
    mask: Array | None,
    past: Array | None,
    bias: Array | None,
    past_length: Array | None,
) -> AttentionCall:
    """Attends with a cache that stacks the keys and the values in one tensor."""
    q, k, v = projected_heads(node, projection)
    start = 0 if past is None else past.shape[3]
    if past is not None and node.attributes.get("past_present_share_buffer"):
        assert past_length is not None, "a shared buffer needs the past's length"
        start = int(past_length.item())
    else:
        past_length = None
    if node.attributes.get("do_rotary"):
        q, k = (_rotated_from(node, roundoffs, x, start) for x in (q, k))
    pasts = [] if past is None else list(past)
    call = masked_attention(node, [q, k, v], mask, bias, pasts, past_length)
    if len(node.outputs) == 1:
        return replace(call, caches=[])
    return replace(call, caches=[moved(lambda *halves: np.stack(halves), *call.caches)])


def _rotated_from(node: Node, roundoffs: Roundoffs, x: Operand, start: int) -> Operand:
    """Rotates as GPT-NeoX does, by angles that the operator computes itself in float32."""
    width = node.attributes.get("rotary_embedding_dim") or x.shape[3]
    frequencies = _ROTARY_BASE ** (-np.arange(0, width, 2) / width)
    angles = np.outer(start + np.arange(x.shape[2]), frequencies)[None]
    result = rotated(x, np.cos(angles), np.sin(angles), False, roundoffs)
    pair_size = np.hypot(*np.split(x.value[..., :width], 2, 3))
    angle_error = 8 * min(roundoffs.values, roundoff(FLOAT32)) * (1 + angles)
    result.error[..., :width] += np.tile(pair_size * angle_error, 2)
    return result


_ATTRIBUTES = "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional"

KERNELS = {
    "com.microsoft.Attention": attention_kernel(
        attention, f"{_ATTRIBUTES} qkv_hidden_sizes rotary_embedding_dim"
    ),
    "com.microsoft.QAttention": attention_kernel(quantized_attention, _ATTRIBUTES),
}
