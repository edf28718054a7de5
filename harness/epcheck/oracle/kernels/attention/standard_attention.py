"""ONNX's own Attention operator."""

from dataclasses import replace

import numpy as np
import onnx

from epcheck.oracle.float_types import FLOAT32, Array, is_float64, roundoff
from epcheck.oracle.kernels.attention.attention_call import AttentionCall, attention_kernel
from epcheck.oracle.kernels.attention.dot_product import DotProductAttention
from epcheck.oracle.kernels.attention.operands import (
    Operand,
    concatenated,
    exact,
    merge_heads,
    require,
    split_heads,
)
from epcheck.oracle.kernels.kernel import Node, Roundoffs


def standard_attention(
    node: Node,
    roundoffs: Roundoffs,
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    lengths: Array | None = None,
) -> AttentionCall:
    attributes = node.attributes
    require(attributes.get("scale", 1) > 0, "the scale must have a square root")
    q, k, v = exact(query), exact(key), exact(value)
    if query.ndim == 3:
        q = split_heads(q, attributes["q_num_heads"])
        k, v = (split_heads(x, attributes["kv_num_heads"]) for x in (k, v))
    # The scale is a float32 whose root multiplies both the queries and the keys.
    q = Operand(q.value, 2 * max(roundoffs.values, roundoff(FLOAT32)) * np.abs(q.value))
    earlier = np.zeros(1, int)
    if past_key is not None and past_value is not None:
        require(lengths is None, "a past excludes nonpad_kv_seqlen")
        earlier += past_key.shape[2]
        k, v = concatenated([exact(past_key), k], 2), concatenated([exact(past_value), v], 2)
    elif lengths is not None:
        earlier = lengths - q.shape[2]

    allowed = _in_window(node, earlier, q.shape[2], k.shape[2])
    if lengths is not None:
        allowed = allowed & (np.arange(k.shape[2]) < lengths[:, None, None, None])
    bias = None if mask is None else _as_bias(node, mask, k.shape[2])
    if bias is not None:
        allowed = allowed & ~np.isneginf(bias)
    scale, softcap = attributes.get("scale", 0.0), attributes.get("softcap", 0.0)
    attention = DotProductAttention(q, k, v, allowed, bias, scale, softcap)

    call = AttentionCall(
        attention,
        [k, v],
        masking_is_specified=True,
        layout=merge_heads if query.ndim == 3 else np.asarray,
    )
    if precision := attributes.get("softmax_precision"):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(precision)
        call = replace(call, softmax_roundoff=roundoff(dtype))
    # The two caches are outputs together or not at all.
    return _with_scores(node, call) if len(node.outputs) in (2, 4) else call


def _in_window(node: Node, earlier: Array, queries: int, keys: int) -> Array:
    """Which keys the causal mask and the window allow, after so many `earlier` tokens."""
    ahead = np.arange(keys) - np.arange(queries)[:, None] - earlier[:, None, None, None]
    allowed = np.ones(ahead.shape, bool)
    if node.attributes.get("is_causal"):
        allowed &= ahead <= 0
    if (left := node.attributes.get("left_window_size", -1)) >= 0:
        allowed &= ahead >= -left
    if (right := node.attributes.get("right_window_size", -1)) >= 0:
        allowed &= ahead <= right
    return allowed


def _as_bias(node: Node, mask: Array, keys: int) -> Array:
    """The mask as a bias of rank 4. From opset 24 on, a short mask hides the keys that it lacks."""
    if mask.dtype == bool:
        mask = np.where(mask, 0.0, -np.inf)
    require(is_float64(mask), "the specification gives an integer mask no meaning")
    mask = mask.reshape((1,) * (4 - mask.ndim) + mask.shape)
    if node.version < 24:
        return mask
    require(mask.shape[3] > 1 or keys == 1, "a mask of one key may be broadcast or padded")
    return np.pad(mask, [(0, 0)] * 3 + [(0, keys - mask.shape[3])], constant_values=-np.inf)


def _with_scores(node: Node, call: AttentionCall) -> AttentionCall:
    """Adds the output of scores, from the stage that the node asks for."""
    attention, mode = call.attention, node.attributes.get("qk_matmul_output_mode", 0)
    if mode == 3:
        return replace(call, gives_weights=True)
    bias = np.where(attention.allowed, 0.0 if attention.bias is None else attention.bias, -np.inf)
    stages = [
        replace(attention, bias=None, softcap=0.0),
        replace(attention, bias=None),
        replace(attention, bias=bias),
    ]
    return replace(call, scores_of=stages[mode])


KERNELS = {
    "Attention": attention_kernel(
        standard_attention,
        """is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode
        right_window_size scale softcap softmax_precision""",
    )
}
