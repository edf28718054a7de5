"""A second recipe for ONNX's Attention, which corners and the large suite use with overrides.

It has the parts and the lengths that the registered recipe lacks. That one can't gain them, because
its cases must keep their models.
"""

from typing import Any

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes.contrib.attention_parts import (
    feature,
    ordinary,
    queries,
    ragged_lengths,
    token_count,
)
from epcheck.suites.builder.recipes.registry import Call


def standard_attention(d: NodeChoices) -> Call:
    """Attention with a past or an outside cache, and the features that the overrides turn on."""
    batch, (heads, kv_heads) = d.pick("batch", (1, 2)), d.pick("heads", ((2, 2), (4, 2), (3, 1)))
    size, tokens = d.pick("head size", (16, 8, 32)), token_count(d)
    past, spare = feature(d, "past") or 0, feature(d, "spare slots") or 0
    value_size = size + (feature(d, "wider values") or 0)
    named: dict[str, Any] = {"scale": None}
    for name in "is_causal", "softcap", "qk_matmul_output_mode", "softmax_precision":
        named[name] = feature(d, name)
    if past:
        named["past_key"] = ordinary(batch, kv_heads, past, size)
        named["past_value"] = ordinary(batch, kv_heads, past, value_size)
    if spare:
        named["nonpad_kv_seqlen"] = tokens + ragged_lengths(d, batch, spare) - 1
    if feature(d, "causal mask"):
        named["attn_mask"] = np.tri(tokens, past + tokens, past, bool)
    outputs = [0, 1, 2] if past else [0]
    if named["qk_matmul_output_mode"] is not None:
        outputs.append(3)
    return Call(
        queries(d, batch, heads, tokens, size),
        ordinary(batch, kv_heads, tokens + spare, size),
        ordinary(batch, kv_heads, tokens + spare, value_size),
        outputs=outputs,
        **named,
    )
