"""Attention over sequences that are packed end to end, and the operators that pack and unpack."""

from dataclasses import replace

import numpy as np

from epcheck.oracle.float_types import Array
from epcheck.oracle.kernels.attention.attention_call import AttentionCall, attention_kernel
from epcheck.oracle.kernels.attention.multi_head import biased_heads, masked_attention, unpacked
from epcheck.oracle.kernels.attention.operands import (
    Operand,
    merge_heads,
    projected,
    require,
    sequence_slices,
)
from epcheck.oracle.kernels.attention.self_attention import projected_heads
from epcheck.oracle.kernels.kernel import Kernel, Node, Roundoffs, Values


def remove_padding(node: Node, x: Array, lengths: Array) -> Values:
    require(np.all((lengths >= 0) & (lengths <= x.shape[1])), "the lengths must fit the input")
    is_token = np.arange(x.shape[1]) < lengths[:, None]
    offsets = np.argsort(~is_token, axis=None, kind="stable").reshape(is_token.shape)
    integers = offsets, np.cumsum([0, *lengths]), lengths.max(keepdims=True)
    return [x[is_token], *(array.astype(np.int32) for array in integers)]


def restore_padding(node: Node, x: Array, token_offsets: Array) -> Values:
    offsets = token_offsets.ravel()
    require(np.array_equal(np.sort(offsets), np.arange(offsets.size)), "offsets must not repeat")
    padded = np.zeros((offsets.size, x.shape[1]))
    padded[offsets[: len(x)]] = x
    return [padded.reshape(*token_offsets.shape, x.shape[1])]


def packed_attention(
    node: Node,
    roundoffs: Roundoffs,
    x: Array,
    weights: Array,
    bias: Array,
    token_offsets: Array,
    cumulative_lengths: Array,
    attention_bias: Array | None = None,
) -> AttentionCall:
    is_token = _token_mask(token_offsets, cumulative_lengths, len(x))
    qkv = projected_heads(node, projected(padded(x, is_token), weights, bias, roundoffs))
    return _attend_within_sequences(node, qkv, is_token, attention_bias)


def packed_multi_head_attention(
    node: Node,
    roundoffs: Roundoffs,
    query: Array,
    key: Array | None,
    value: Array | None,
    bias: Array | None,
    token_offsets: Array,
    cumulative_lengths: Array,
    attention_bias: Array | None = None,
) -> AttentionCall:
    is_token = _token_mask(token_offsets, cumulative_lengths, len(query))
    parts = [padded(x, is_token) for x in (query, key, value) if x is not None]
    qkv = biased_heads(node, roundoffs, unpacked(parts[0]) if key is None else parts, bias)
    return _attend_within_sequences(node, qkv, is_token, attention_bias)


def padded(x: Array, is_token: Array) -> Array:
    """Spreads packed tokens over the mask's (batch, tokens), with zeros for the padding."""
    result = np.zeros((*is_token.shape, *x.shape[1:]))
    result[is_token] = x
    return result


def sequence_lengths(cumulative_lengths: Array, tokens: int) -> Array:
    """The length of each packed sequence."""
    return np.array(
        [part.stop - part.start for part in sequence_slices(cumulative_lengths, tokens)]
    )


def _token_mask(token_offsets: Array, cumulative_lengths: Array, tokens: int) -> Array:
    lengths = sequence_lengths(cumulative_lengths, tokens)
    is_token = np.arange(token_offsets.shape[1]) < lengths[:, None]
    fits = np.array_equal(token_offsets.ravel()[:tokens], np.flatnonzero(is_token))
    require(fits, "the offsets must be those of sequences that are padded on the right")
    return np.asarray(is_token)


def _attend_within_sequences(
    node: Node, qkv: list[Operand], is_token: Array, bias: Array | None
) -> AttentionCall:
    attention = masked_attention(node, qkv, None, bias, []).attention
    attention = replace(attention, allowed=is_token[:, None, None])
    return AttentionCall(attention, layout=lambda output: merge_heads(output)[is_token])


KERNELS = {
    "com.microsoft.RemovePadding": Kernel(remove_padding, "", "exact"),
    "com.microsoft.RestorePadding": Kernel(restore_padding, "", "exact"),
    "com.microsoft.PackedAttention": attention_kernel(
        packed_attention, "num_heads qkv_hidden_sizes scale"
    ),
    "com.microsoft.PackedMultiHeadAttention": attention_kernel(
        packed_multi_head_attention, "mask_filter_value num_heads scale"
    ),
}
