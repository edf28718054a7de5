"""Recipes for ONNX Runtime's rotary position embeddings.

`recipes/__init__.py` explains the notation.
"""

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes.contrib.attention_parts import (
    feature,
    fixed_pick,
    ordinary,
    rotary_caches,
)
from epcheck.suites.builder.recipes.contrib.operands import microsoft
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.values import RandomOperand


@recipe(
    "com.microsoft.RotaryEmbedding com.microsoft.MRotaryEmbedding", "finite_only", scalable=False
)
def rotary_embedding(d: NodeChoices) -> Call:
    """Heads that are packed or split, of which all or the first half is rotated."""
    batch, heads = d.pick("batch", (1, 2, 3)), fixed_pick(d, "heads", (2, 3, 1))
    tokens, size = d.size("tokens", empty=False), fixed_pick(d, "head size", (16, 8, 12, 32, 20))
    partial = feature(d, "rotary_embedding_dim", True)
    pairs, past = size // 4 if partial else size // 2, d.small_size("past")
    shape = (batch, heads, tokens, size) if d.flip("split") else (batch, tokens, heads * size)
    named = {
        "rotary_embedding_dim": 2 * pairs if partial else None,
        "num_heads": heads if partial or d.flip("num_heads") else None,
        "interleaved": d.attribute("interleaved"),
        "scale": None,
    }
    rng = d.random("positions")
    if d.has("mrope_section"):
        positions = rng.randint(0, past + tokens, (3, batch, tokens))
        third = pairs // 3
        named["mrope_section"] = [pairs - third - third // 2, third, third // 2]
        named["mrope_layout"] = d.pick("mrope_layout", (None, 1))
        named["scale"] = feature(d, "scale", 1.5)
        named["num_heads"] = heads  # this operator doesn't derive it from the caches
    elif d.pick("position_ids", ("each", "each", "first")) == "first":
        positions = np.array([past])
    else:
        positions = rng.randint(0, past + tokens, (batch, tokens))
    caches = rotary_caches(past + tokens, pairs)
    return Call(RandomOperand(shape), positions, *caches.values(), **named)


@recipe(microsoft("GemmaRotaryEmbedding"), "finite_only", main_input=1, scalable=False)
def gemma_rotary_embedding(d: NodeChoices) -> Call:
    """Angles of up to a few turns, with queries and keys and their rotated copies."""
    batch, heads = d.pick("batch", (1, 2, 3)), fixed_pick(d, "heads", (2, 3, 1))
    tokens, size = d.size("tokens", empty=False), fixed_pick(d, "head size", (16, 8, 12, 32))
    states = [RandomOperand((batch, heads, tokens, size))] * 4
    angles = ordinary(batch, tokens, size, constrain=lambda x: 8 * x)
    return Call(angles, *states, output_ranks={0: 4, 1: 4})
