"""GroupQueryAttention: causal attention whose cache has another length in each batch entry."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from epcheck.oracle.float_types import Array
from epcheck.oracle.kernels.attention.attention_call import AttentionCall, attention_kernel
from epcheck.oracle.kernels.attention.dot_product import DotProductAttention
from epcheck.oracle.kernels.attention.operands import (
    Operand,
    exact,
    moved,
    require,
    rms_normalized,
    split_heads,
    split_qkv,
)
from epcheck.oracle.kernels.attention.rotary import look_up, rotated
from epcheck.oracle.kernels.kernel import Node, Roundoffs


@dataclass(frozen=True)
class CacheLayout:
    """Where each batch entry's tokens are in the cache. Arrays have one number for each entry."""

    total: Array
    """The length of the sequence after this call."""
    new: Array
    """How many of those tokens this call appends."""
    capacity: int
    window: int
    """The tokens that a sliding cache must keep, or 0 if the cache keeps all."""

    def resident(self, length: Array) -> Array:
        """How many of a sequence's last tokens the cache holds."""
        if not self.window:
            return length
        evicted_at_once = self.capacity - self.window + 1
        evictions = -(-np.maximum(length - self.capacity, 0) // evicted_at_once)
        return np.asarray(length - evictions * evicted_at_once)

    @property
    def kept(self) -> Array:
        """How many tokens the past holds."""
        return self.resident(self.total - self.new)

    def joined(self, past: Array, new: Array, slots: int) -> Array:
        """The past's tokens, followed by the new ones, and then by zeros."""
        result = np.zeros((*new.shape[:2], slots, new.shape[3]))
        for entry, (kept, added) in enumerate(zip(self.kept, self.new, strict=True)):
            result[entry, :, :kept] = past[entry, :, :kept]
            result[entry, :, kept : kept + added] = new[entry, :, :added]
        return result

    def present(self, joined: Array) -> Array:
        """The cache after this call, from the result of `joined`."""
        result = np.zeros((*joined.shape[:2], self.capacity, joined.shape[3]))
        ends = self.kept + self.new
        for entry, (count, end) in enumerate(zip(self.resident(self.total), ends, strict=True)):
            result[entry, :, :count] = joined[entry, :, end - count : end]
        return result


def grouped_heads(
    node: Node, query: Array, key: Array | None, value: Array | None
) -> list[Operand]:
    """Splits queries, keys and values into heads. Without keys, `query` holds all three."""
    heads, key_heads = node.attributes["num_heads"], node.attributes["kv_num_heads"]
    if key is None or value is None:
        require(key is value, "keys and values must be given together")
        size = query.shape[-1] // (heads + 2 * key_heads)
        parts = split_qkv(exact(query), heads * size, key_heads * size)
    else:
        parts = [exact(query), exact(key), exact(value)]
    return list(map(split_heads, parts, (heads, key_heads, key_heads)))


def normalized_heads(
    node: Node, roundoffs: Roundoffs, x: Operand, weight: Array | None, epsilon_name: str
) -> Operand:
    """Applies the optional RMS normalization of the queries or the keys."""
    if weight is None:
        return x
    epsilon = node.attributes.get(epsilon_name, node.attributes.get("qk_norm_epsilon", 1e-6))
    return rms_normalized(x, weight, epsilon, roundoffs)


def require_float_cache(node: Node, *scales: Array | None) -> None:
    """Raises if the cache is quantized."""
    types = {node.attributes.get(name, "NONE") for name in ("k_quant_type", "v_quant_type")}
    if types != {"NONE"} or any(scale is not None for scale in scales):
        raise NotImplementedError("epcheck has no reference for a quantized cache")


def group_query_attention(
    node: Node,
    roundoffs: Roundoffs,
    query: Array,
    key: Array | None,
    value: Array | None,
    past_key: Array | None,
    past_value: Array | None,
    seqlens_k: Array,
    total_sequence_length: Array,
    cos_cache: Array | None = None,
    sin_cache: Array | None = None,
    position_ids: Array | None = None,
    bias: Array | None = None,
    head_sink: Array | None = None,
    k_scale: Array | None = None,
    v_scale: Array | None = None,
    q_norm_weight: Array | None = None,
    k_norm_weight: Array | None = None,
    query_seqlens: Array | None = None,
) -> AttentionCall:
    attributes, longest = node.attributes, int(total_sequence_length.item())
    require_float_cache(node, k_scale, v_scale)
    q, k, v = grouped_heads(node, query, key, value)
    batch, heads, tokens, _ = q.shape
    if past_key is None or past_value is None:
        require(past_key is past_value, "past keys and values must be given together")
        past_key, past_value = k.value[:, :, :0], v.value[:, :, :0]

    total = seqlens_k.reshape(batch).astype(int) + 1
    is_first_prompt = query_seqlens is None and tokens == longest
    if query_seqlens is None:
        require(batch == 1 or tokens in (1, longest), "several tokens after a past need batch 1")
        require(is_first_prompt or total.min() >= tokens, "only a first prompt has padding")
        query_seqlens = np.minimum(tokens, total)
    require(np.all((total >= 1) & (total <= longest)), "seqlens_k must be below the total length")
    fits = (query_seqlens >= 0) & (query_seqlens <= np.minimum(tokens, total))
    require(fits.all(), "query_seqlens must count tokens of this call")
    require(k.shape[2] in (0, tokens), "there must be a new key for each query, or none")
    layout = _layout(node, total, np.minimum(query_seqlens, k.shape[2]), longest, past_key)
    is_token = np.arange(tokens) < query_seqlens[:, None]
    positions = np.where(is_token, (total - query_seqlens)[:, None] + np.arange(tokens), 0)

    q = normalized_heads(node, roundoffs, q, q_norm_weight, "q_norm_epsilon")
    k = normalized_heads(node, roundoffs, k, k_norm_weight, "k_norm_epsilon")
    if attributes.get("do_rotary"):
        angles = positions
        if position_ids is not None and is_first_prompt:
            angles = position_ids.flat[0] + positions
        elif position_ids is not None:
            angles = np.where(is_token, position_ids[:, :tokens], 0)
        cos, sin = look_up(cos_cache, sin_cache, angles)
        interleaved = bool(attributes.get("rotary_interleaved"))
        q = rotated(q, cos, sin, interleaved, roundoffs)
        k = rotated(k, cos, sin, interleaved, roundoffs) if k.shape[2] else k

    gives = attributes.get("qk_output", 0)
    require(not (gives and layout.window), "a sliding cache has no scores to give")
    slots = longest if gives else int(np.max(layout.kept + layout.new))
    join = functools.partial(layout.joined, slots=slots)
    k, v = moved(join, exact(past_key), k), moved(join, exact(past_value), v)
    key_positions = (total - layout.new - layout.kept)[:, None] + np.arange(slots)
    allowed = is_token[:, :, None] & (key_positions < total[:, None])[:, None]
    allowed &= in_reach(node, positions[:, :, None] - key_positions[:, None])
    if bias is not None:
        columns = np.minimum(key_positions, total[:, None] - 1)[:, None, None]
        bias = np.take_along_axis(bias, columns, 3)
    if head_sink is None and attributes.get("smooth_softmax") == 1:
        head_sink = np.zeros(heads)
    sinks = None if head_sink is None else head_sink.reshape(1, heads, 1, 1)
    scale, softcap = attributes.get("scale", 0.0), attributes.get("softcap", 0.0)
    attention = DotProductAttention(q, k, v, allowed[:, None], bias, scale, softcap, sinks)
    return AttentionCall(
        attention,
        [moved(layout.present, k), moved(layout.present, v)],
        np.arange(layout.capacity)[:, None] >= layout.resident(total)[:, None, None, None],
        scores_of=attention if gives == 1 else None,
        gives_weights=gives == 2,
    )


def _layout(node: Node, total: Array, new: Array, longest: int, past: Array) -> CacheLayout:
    layout = CacheLayout(total, new, max(longest, past.shape[2]), 0)
    if node.attributes.get("sliding_window_cache"):
        layout = CacheLayout(total, new, past.shape[2], node.attributes["local_window_size"])
        require(0 < layout.window <= layout.capacity, "a sliding cache must hold its window")
    require(len(past) == len(total), "the past must have the queries' batch size")
    require(np.all(layout.kept <= past.shape[2]), "the past must hold the earlier tokens")
    return layout


def in_reach(node: Node, distance: Array) -> Array:
    """Which keys the causal mask and the window allow, by how far they are behind the query."""
    window = node.attributes.get("local_window_size", -1)
    require(window != 0, "providers differ on a window of no tokens")
    if not node.attributes.get("causal", 1):
        require(window < 0, "only causal attention has a window")
        return np.array(True)
    return np.asarray((distance >= 0) & (distance < (window if window > 0 else np.inf)))


def sparse_attention(
    node: Node,
    roundoffs: Roundoffs,
    query: Array,
    key: Array | None,
    value: Array | None,
    past_key: Array,
    past_value: Array,
    row_starts: Array,
    columns: Array,
    longest: Array,
    lengths: Array,
    *rotary_caches: Array | None,
) -> AttentionCall:
    """GroupQueryAttention in which each head sees only some blocks of keys."""
    inputs = query, key, value, past_key, past_value, lengths - 1, longest
    call = group_query_attention(node, roundoffs, *inputs, *rotary_caches)
    layouts, blocks = len(row_starts), row_starts.shape[1] - 1
    in_layout = np.zeros((layouts, blocks, blocks), bool)
    for layout, starts in enumerate(row_starts):
        rows = np.repeat(np.arange(blocks), np.diff(starts))
        in_layout[layout, rows, columns[layout, : starts[-1]]] = True
    _, heads, tokens, _ = call.attention.query.shape
    size = node.attributes["sparse_block_size"]
    query_blocks = (np.maximum(lengths - tokens, 0)[:, None] + np.arange(tokens)) // size
    key_blocks = np.arange(call.attention.key.shape[2]) // size
    head_layouts = np.arange(heads)[:, None, None] % layouts
    allowed = (
        call.attention.allowed & in_layout[head_layouts, query_blocks[:, None, :, None], key_blocks]
    )
    return replace(call, attention=replace(call.attention, allowed=allowed))


KERNELS = {
    "com.microsoft.SparseAttention": attention_kernel(
        sparse_attention,
        "do_rotary kv_num_heads num_heads rotary_interleaved scale sparse_block_size",
    ),
    "com.microsoft.GroupQueryAttention": attention_kernel(
        group_query_attention,
        """causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads
        local_window_size num_heads q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved
        scale sliding_window_cache smooth_softmax softcap v_quant_type""",
    ),
}
