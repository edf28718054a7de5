"""The attention operators that were written for one model: BART's decoder, and Longformer."""

from dataclasses import replace

import numpy as np

from epcheck.oracle.float_types import Array
from epcheck.oracle.kernels.attention.attention_call import AttentionCall, attention_kernel
from epcheck.oracle.kernels.attention.dot_product import DotProductAttention
from epcheck.oracle.kernels.attention.operands import (
    concatenated,
    exact,
    merge_heads,
    moved,
    projected,
    require,
    split_heads,
)
from epcheck.oracle.kernels.attention.self_attention import projected_heads
from epcheck.oracle.kernels.kernel import Node, Roundoffs


def decoder_attention(
    node: Node,
    roundoffs: Roundoffs,
    query: Array,
    key: Array,
    query_weights: Array,
    weights: Array,
    bias: Array,
    padding: Array,
    key_cache: Array,
    value_cache: Array,
    *flags: Array,
) -> AttentionCall:
    """Attends to the queries' own sequence or to another. The tokens' axis comes first."""
    is_cross, uses_past, has_state, has_padding = (flag.item() for flag in flags)
    if not has_state and (uses_past or len(node.outputs) > 1):
        raise NotImplementedError("the spec gives the caches no meaning without a layer state")
    heads, width = node.attributes["num_heads"], query.shape[2]
    q = split_heads(projected(query.swapaxes(0, 1), query_weights, bias[:width], roundoffs), heads)
    source = (key if is_cross else query).swapaxes(0, 1)
    both = split_heads(projected(source, weights, bias[width:], roundoffs), 2 * heads)
    k, v = both[:, :heads], both[:, heads:]
    if uses_past and is_cross:
        k, v = exact(key_cache), exact(value_cache)
    elif uses_past:
        k, v = concatenated([exact(key_cache), k], 2), concatenated([exact(value_cache), v], 2)
    allowed = ~padding[:, None, None] if has_padding else np.ones((1, 1, 1, 1), bool)
    call = AttentionCall(DotProductAttention(q, k, v, allowed), [k, v])
    return replace(call, layout=lambda y: merge_heads(y).swapaxes(0, 1))


def longformer_attention(
    node: Node,
    roundoffs: Roundoffs,
    x: Array,
    weights: Array,
    bias: Array,
    mask: Array,
    global_weights: Array,
    global_bias: Array,
    global_flags: Array,
) -> AttentionCall:
    """A token sees its window and the global tokens. A global one sees all, by its own weights."""
    require(weights.ndim == global_weights.ndim == 2, "the weights must be merged matrices")
    is_global, is_token = global_flags != 0, mask == 0
    if (~is_token & (mask > -10000)).any() or (is_global[:, 1:] > is_global[:, :-1]).any():
        raise NotImplementedError("providers need a hard mask, and the global tokens first")
    q, k, v = projected_heads(node, projected(x, weights, bias, roundoffs))
    of_globals = projected_heads(node, projected(x, global_weights, global_bias, roundoffs))
    rows, positions = is_global[:, :, None], np.arange(x.shape[1])
    near = np.abs(positions - positions[:, None]) <= node.attributes["window"]
    # The keys by the usual weights come first, and then the same keys by the global weights.
    visible = is_token[:, :, None] & is_token[:, None]
    allowed = np.concatenate([visible & ~rows & (near | is_global[:, None]), visible & rows], 2)
    q = moved(lambda own, usual: np.asarray(np.where(rows[:, None], own, usual)), of_globals[0], q)
    k, v = concatenated([k, of_globals[1]], 2), concatenated([v, of_globals[2]], 2)
    return AttentionCall(DotProductAttention(q, k, v, allowed[:, None]))


KERNELS = {
    "com.microsoft.DecoderAttention": attention_kernel(decoder_attention, "num_heads"),
    "com.microsoft.LongformerAttention": attention_kernel(longformer_attention, "num_heads window"),
}
