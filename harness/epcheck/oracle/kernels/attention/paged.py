"""PagedAttention: packed sequences whose caches are made of blocks from one pool."""

import numpy as np

from epcheck.oracle.float_types import Array
from epcheck.oracle.kernels.attention.attention_call import AttentionCall, attention_kernel
from epcheck.oracle.kernels.attention.dot_product import DotProductAttention
from epcheck.oracle.kernels.attention.grouped_query import (
    grouped_heads,
    in_reach,
    normalized_heads,
    require_float_cache,
)
from epcheck.oracle.kernels.attention.operands import Operand, exact, merge_heads, moved, require
from epcheck.oracle.kernels.attention.packed import padded, sequence_lengths
from epcheck.oracle.kernels.attention.rotary import look_up, rotated
from epcheck.oracle.kernels.kernel import Node, Roundoffs


def paged_attention(
    node: Node,
    roundoffs: Roundoffs,
    query: Array,
    key: Array | None,
    value: Array | None,
    key_cache: Array,
    value_cache: Array,
    cumulative_lengths: Array,
    past_lengths: Array,
    block_table: Array,
    cos_cache: Array | None = None,
    sin_cache: Array | None = None,
    slot_mapping: Array | None = None,
    head_sink: Array | None = None,
    q_norm_weight: Array | None = None,
    k_norm_weight: Array | None = None,
    k_scale: Array | None = None,
    v_scale: Array | None = None,
    _size_hints: Array | None = None,
) -> AttentionCall:
    attributes = node.attributes
    require_float_cache(node, k_scale, v_scale)
    require(np.all(past_lengths >= 0), "past lengths must not be negative")
    lengths = sequence_lengths(cumulative_lengths, len(query))
    is_token = np.arange(lengths.max()) < lengths[:, None]
    positions = np.where(is_token, past_lengths[:, None] + np.arange(lengths.max()), 0)
    key, value = (None if x is None else padded(x, is_token) for x in (key, value))
    q, k, v = grouped_heads(node, padded(query, is_token), key, value)
    q = normalized_heads(node, roundoffs, q, q_norm_weight, "qk_norm_epsilon")
    k = normalized_heads(node, roundoffs, k, k_norm_weight, "qk_norm_epsilon")
    if attributes.get("do_rotary"):
        cos, sin = look_up(cos_cache, sin_cache, positions)
        interleaved = bool(attributes.get("rotary_interleaved"))
        q, k = (rotated(x, cos, sin, interleaved, roundoffs) for x in (q, k))

    totals, block_size = past_lengths + lengths, key_cache.shape[1]
    key_positions = np.arange(totals.max())
    is_key = key_positions < totals[:, None]
    slots = block_table[:, key_positions // block_size] * block_size + key_positions % block_size
    require(np.all(slots[is_key] >= 0), "every token's block must be mapped")
    if slot_mapping is None:
        slot_mapping = np.take_along_axis(slots, positions, 1)[is_token]
    caches = [
        _written(key_cache, k, is_token, slot_mapping),
        _written(value_cache, v, is_token, slot_mapping),
    ]

    def read(cache: Array) -> Array:
        return padded(np.concatenate(cache)[slots[is_key]], is_key).swapaxes(1, 2)

    k, v = (moved(read, cache) for cache in caches)
    allowed = in_reach(node, positions[:, :, None] - key_positions)[:, None]
    sinks = None if head_sink is None else head_sink.reshape(1, -1, 1, 1)
    scale, softcap = attributes.get("scale", 0.0), attributes.get("softcap", 0.0)
    require(attributes.get("is_causal", 1), "epcheck has no reference for it without a causal mask")
    attention = DotProductAttention(q, k, v, allowed, None, scale, softcap, sinks)
    return AttentionCall(attention, caches, layout=lambda output: merge_heads(output)[is_token])


def _written(cache: Array, new: Operand, is_token: Array, slots: Array) -> Operand:
    """The cache with each new token in its slot. A slot of -1 skips the token."""
    kept = slots >= 0
    require(len(np.unique(slots[kept])) == kept.sum(), "two tokens must not share a slot")

    def write(old: Array, tokens: Array) -> Array:
        result = np.concatenate(old)
        result[slots[kept]] = tokens.swapaxes(1, 2)[is_token][kept]
        return result.reshape(old.shape)

    return moved(write, exact(cache), new)


KERNELS = {
    "com.microsoft.PagedAttention": attention_kernel(
        paged_attention,
        """do_rotary is_causal k_quant_type kv_num_heads local_window_size num_heads
        qk_norm_epsilon rotary_interleaved scale softcap v_quant_type""",
    )
}
