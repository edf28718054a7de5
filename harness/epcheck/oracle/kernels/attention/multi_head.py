"""MultiHeadAttention, and the masks and caches that it shares with the older operators."""

from dataclasses import replace

import numpy as np

from epcheck.oracle.float_types import Array
from epcheck.oracle.kernels.attention.attention_call import AttentionCall, attention_kernel
from epcheck.oracle.kernels.attention.dot_product import DotProductAttention
from epcheck.oracle.kernels.attention.operands import (
    Operand,
    exact,
    moved,
    require,
    split_heads,
    with_bias,
)
from epcheck.oracle.kernels.kernel import Node, Roundoffs


def masked_attention(
    node: Node,
    qkv: list[Operand],
    mask: Array | None,
    bias: Array | None,
    past: list[Array],
    past_length: Array | None = None,
    beams: Array | None = None,
) -> AttentionCall:
    """Attends to the past keys and values, if there are any, and to the new ones.

    With `past_length` the past is a buffer of fixed size, of which so many slots are in use.
    `beams` then says which beam's buffer holds each earlier token.
    """
    q, k, v = qkv
    batch, _, queries, _ = q.shape
    caches, unused_slots, new = [k, v], None, k.shape[2]
    if beams is not None:
        require(beams.shape[0] * beams.shape[1] == batch, "the beams must make up the batch")
    if past:
        start = past[0].shape[2] if past_length is None else int(past_length.item())
        capacity = start + new if past_length is None else past[0].shape[2]
        require(0 <= start <= capacity - new, "the buffer must have room for the new tokens")
        caches = [_appended(old, x, start, capacity) for old, x in zip(past, (k, v), strict=True)]
        k, v = (cache[:, :, : start + new] for cache in caches)
        unused_slots = np.arange(capacity)[:, None] >= start + new
        if beams is not None:
            k, v = (_of_own_beam(x, beams, start) for x in (k, v))

    keys = k.shape[2]
    allowed = np.ones((queries, keys), bool)
    if node.attributes.get("unidirectional"):
        require(queries in (1, new), "providers align a causal mask that isn't square differently")
        allowed = np.tri(queries, keys, keys - queries, bool)
    if bias is not None and past_length is not None:
        bias = bias[..., :keys]
    if mask is not None:
        if past_length is not None and mask.ndim == 2:
            mask = mask[:, :keys]
        fill = node.attributes.get("mask_filter_value", -10000.0)
        penalty = np.where(_unmasked(mask, batch, queries, keys), 0.0, fill)
        bias = penalty if bias is None else bias + penalty
    scale = node.attributes.get("scale", 0.0)
    attention = DotProductAttention(q, k, v, allowed[None, None], bias, scale)
    return AttentionCall(attention, caches, unused_slots)


def _appended(past: Array, new: Operand, start: int, capacity: int) -> Operand:
    def append(old: Array, added: Array) -> Array:
        cache = np.concatenate([old[:, :, :start], added], 2)
        return np.pad(cache, [(0, 0), (0, 0), (0, capacity - cache.shape[2]), (0, 0)])

    return moved(append, exact(past), new)


def _of_own_beam(x: Operand, beams: Array, past_length: int) -> Operand:
    """Takes each earlier token from the batch entry of the beam that it came from."""
    batch, width, _ = beams.shape
    earlier = beams[:, :, :past_length]
    require(np.all((earlier >= 0) & (earlier < width)), "cache_indirection must hold beams")
    entries = np.repeat(np.arange(batch * width)[:, None], x.shape[2], 1)
    entries[:, :past_length] = np.concatenate(earlier + width * np.arange(batch)[:, None, None])
    return moved(lambda a: np.take_along_axis(a, entries[:, None, :, None], 0), x)


def _unmasked(mask: Array, batch: int, queries: int, keys: int) -> Array:
    """Turns any form of mask into booleans that broadcast to (batch, heads, queries, keys)."""
    if mask.ndim == 1:
        ends, starts = mask[:batch, None], np.zeros((batch, 1))
        if len(mask) == 2 * batch:
            starts = mask[batch:, None]
        elif len(mask) != batch:
            offsets = np.outer([queries, keys], np.arange(batch + 1)).ravel()
            require(np.array_equal(mask[batch:], offsets), "the sequences must be evenly spaced")
        mask = (np.arange(keys) >= starts) & (np.arange(keys) < ends)
    if mask.ndim == 4:  # one square mask for every step of decoding
        mask = mask[:, 0, keys - queries : keys, :keys]
    if mask.ndim == 2:
        mask = mask[:, None]
    return np.asarray(mask[:, None] > 0)


def biased_heads(
    node: Node, roundoffs: Roundoffs, parts: list[Array], bias: Array | None
) -> list[Operand]:
    """Adds their bias to queries, keys and values, and splits them into heads."""
    biases: list[Array | None] = [None] * 3
    if bias is not None:
        biases = [*np.split(bias, [parts[0].shape[2], 2 * parts[0].shape[2]])]
    operands = []
    for part, part_bias in zip(parts, biases, strict=True):
        if part.ndim == 4:  # the keys or values of cross attention, which have had their bias
            operands.append(exact(part))
        else:
            biased = with_bias(exact(part), part_bias, roundoffs)
            operands.append(split_heads(biased, node.attributes["num_heads"]))
    return operands


def unpacked(packed: Array) -> list[Array]:
    """Splits (batch, tokens, heads, parts, size) into parts of (batch, tokens, heads * size)."""
    batch, tokens, heads, parts, size = packed.shape
    return [packed[:, :, :, part].reshape(batch, tokens, heads * size) for part in range(parts)]


def multi_head_attention(
    node: Node,
    roundoffs: Roundoffs,
    query: Array,
    key: Array | None = None,
    value: Array | None = None,
    bias: Array | None = None,
    mask: Array | None = None,
    attention_bias: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    past_length: Array | None = None,
    beams: Array | None = None,
) -> AttentionCall:
    if key is None:
        parts = unpacked(query)
    elif value is None:
        parts = [query, *unpacked(key)]
    else:
        parts = [query, key, value]
    past = [x for x in (past_key, past_value) if x is not None]
    require(not past or parts[1].ndim == 3, "cross attention has no past")
    qkv = biased_heads(node, roundoffs, parts, bias)
    call = masked_attention(node, qkv, mask, attention_bias, past, past_length, beams)
    # The two caches are outputs together or not at all.
    return replace(call, scores_of=call.attention if len(node.outputs) in (2, 4) else None)


def decoder_masked_attention(
    node: Node,
    roundoffs: Roundoffs,
    query: Array,
    key: Array | None = None,
    value: Array | None = None,
    mask: Array | None = None,
    attention_bias: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    past_length: Array | None = None,
    _beam_width: Array | None = None,
    beams: Array | None = None,
    bias: Array | None = None,
) -> AttentionCall:
    require(query.shape[1] == 1, "it decodes one token at a time")
    if key is None:
        query, key, value = np.split(query, 3, 2)
    shared = node.attributes.get("past_present_share_buffer")
    require(shared or past_key is None, "self attention needs a shared buffer")
    others = bias, mask, attention_bias, past_key, past_value, past_length, beams
    call = multi_head_attention(node, roundoffs, query, key, value, *others)
    # The CUDA provider reorders the cached keys, as specified, and the CPU provider doesn't.
    return replace(call, key_layout_is_open=past_key is not None)


KERNELS = {
    "com.microsoft.MultiHeadAttention": attention_kernel(
        multi_head_attention, "mask_filter_value num_heads scale unidirectional"
    ),
    "com.microsoft.DecoderMaskedMultiHeadAttention": attention_kernel(
        decoder_masked_attention,
        "mask_filter_value num_heads output_qk past_present_share_buffer scale",
    ),
}
