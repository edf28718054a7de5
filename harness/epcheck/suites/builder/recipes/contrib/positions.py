"""Recipes for the operators on a token's position: biases, rotations, windows and n-grams.

`recipes/__init__.py` explains the notation.
"""

from typing import Any

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes.contrib.gates import projection
from epcheck.suites.builder.recipes.contrib.operands import (
    by_name,
    microsoft,
    random_indices,
    weight,
)
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.values import RandomOperand, small

_PRIMES = (101, 7, 1009, 65521, 13, 4099, 257, 31, 8191)
_MASKED = -10000.0


def _heads(d: NodeChoices) -> tuple[int, int]:
    """Chooses the number of heads, and their size."""
    return d.pick("heads", (2, 1, 3)), d.pick("head size", (8, 16, 64))


def _moderate(*shape: int) -> RandomOperand:
    """Data whose scores stay within the range of float16."""
    return RandomOperand(shape, lambda x: np.clip(x, -8, 8))


@recipe(microsoft("RelativePositionBias"), "movement", scalable=False)
def position_bias(d: NodeChoices) -> Call:
    """A table of buckets, and a length that may exceed the largest distance."""
    length = [d.pick("length", (7, 1, 40, 70))]
    return Call(
        RandomOperand((d.pick("buckets", (32, 8)), d.small_size("heads"))),
        length,
        length,
        max_distance=d.pick("max_distance", (127, 23)),
        is_bidirectional=d.pick("is_bidirectional", (1, None)),
        output_ranks={0: 4},
    )


@recipe(microsoft("GatedRelativePositionBias"), "finite_only", scalable=False)
def gated_position_bias(d: NodeChoices) -> Call:
    """Queries, a bias for each pair of positions, and the weights of two gates."""
    (heads, size), tokens, gates = _heads(d), d.small_size("tokens"), d.pick("gates", (8, 2, 32))
    return Call(
        _moderate(d.pick("batch", (2, 1)), tokens, heads * size),
        weight((heads * size,)),
        RandomOperand((1, heads, tokens, tokens), ordinary=True),
        projection(size, gates),
        weight((gates,), small),
        weight((1, heads, 1, 1)),
        num_heads=heads,
        output_ranks={0: 4},
    )


@recipe(microsoft("RMSNormRotary"), "finite_only", ("float16",), scalable=False)
def norm_and_rotation(d: NodeChoices) -> Call:
    """Heads, of which a slice may be used, and caches for all or half of that slice."""
    (heads, size), batch, tokens = _heads(d), d.pick("batch", (2, 1)), d.small_size("tokens")
    start, rotated = d.pick("input_start", (None, 8)), size // d.pick("share", (1, 2))
    flatten = d.pick("flatten_batch", (None, 1))
    positions = (1, batch * tokens) if flatten else d.pick("positions", ((1,), (batch, tokens)))
    cache = weight((128, rotated // 2), np.cos, "float32")
    return Call(
        RandomOperand((batch, tokens, heads, size + (16 if start else 0))),
        weight((size,), dtype="float32"),
        random_indices(positions, 0, 40, "int64"),
        cache,
        cache,
        input_start=start,
        input_width=size if start else None,
        rotary_embedding_dim=rotated,
        flatten_batch=flatten,
        output_fp16=1,
        outputs=1,
        output_ranks={0: 3},
        output_types={0: "float16"},
    )


@recipe(microsoft("LongformerAttention"), "finite_only", scalable=False)
def longformer_attention(d: NodeChoices) -> Call:
    """Whole windows of tokens, of which the first may be global and the last padding."""
    (heads, size), window = _heads(d), d.pick("window", (4, 2, 16))
    batch, tokens = d.pick("batch", (2, 1)), 2 * window * d.pick("windows", (2, 1, 3))
    width, positions = heads * size, np.arange(tokens)
    padding, leading = (np.array(d.picks(name, batch, (1, 0, 2))) for name in ("padding", "global"))
    weights = projection(width, 3 * width), weight((3 * width,), small)
    return Call(
        _moderate(batch, tokens, width),
        *weights,
        np.where(positions < tokens - padding[:, None], 0, _MASKED),
        *weights,
        (positions < leading[:, None]).astype(np.int32),
        num_heads=heads,
        window=window,
    )


@recipe(microsoft("DecoderAttention"), "finite_only", scalable=False)
def decoder_attention(d: NodeChoices) -> Call:
    """Self or cross attention, perhaps with a cache and with padding among the keys."""
    (heads, size), batch = _heads(d), d.pick("batch", (2, 1))
    width, queries, others = heads * size, d.small_size("queries"), d.small_size("keys")
    is_cross, padded = d.flip("static_kv"), d.flip("padded")
    has_state, uses_past = d.pick("state", ((False, False), (True, False), (True, True)))
    keys = others if is_cross else queries + (others if uses_past else 0)
    cache = RandomOperand((batch, heads, others, size), ordinary=True) if uses_past else None
    is_padding = RandomOperand((batch, keys), lambda x: x & (np.arange(keys) > 0), dtype="bool")
    operands = (
        _moderate(queries, batch, width),
        RandomOperand((others, batch, width), ordinary=True),
        projection(width, width),
        projection(width, 2 * width),
        weight((3 * width,), small),
        is_padding if padded else None,
        cache,
        cache,
        *([flag] for flag in (is_cross, uses_past, has_state, padded)),
    )
    outputs = 3 if has_state else 1
    ranks = {1: 4, 2: 4}
    return Call(**by_name(d, *operands), num_heads=heads, outputs=outputs, output_ranks=ranks)


@recipe(microsoft("NGramHashMapping VarlenNGramHashMapping"), "general", scalable=False)
def ngram_hashes(d: NodeChoices) -> Call:
    """So few kinds of tokens that the end token occurs, and products that don't overflow."""
    order, heads = d.pick("max_ngram_size", (3, 2, 4)), d.pick("n_head_per_ngram", (2, 1, 3))
    batch, tokens, count = d.pick("batch", (2, 1, 3)), d.small_size("tokens"), (order - 1) * heads
    shape: tuple[int, ...] = (batch, tokens)
    packing: dict[str, Any] = {}
    if "Varlen" in d.op:
        ends = np.cumsum([0, *(tokens + row for row in range(batch))], dtype=np.int32)
        shape, packing = (int(ends[-1]),), {"cumulative_sequence_length": ends}
    segments = RandomOperand(shape, lambda x: np.cumsum(x > 4, -1), ordinary=True, dtype="int32")
    largest = 2**27 if d.dtype == "int32" else 2**59
    return Call(
        random_indices(shape, 0, 6),
        d.random("multipliers").randint(1, largest, order, np.int64),
        _PRIMES[:count],
        past_ids=random_indices((batch, order - 1), 0, 6) if d.flip("past") else None,
        head_offsets=np.arange(count) * 70000 if d.flip("offsets") else None,
        eos_token_id=d.pick("eos_token_id", (None, 2, 2)),
        segment_ids=segments if d.flip("segments") else None,
        reset_on_eos=d.pick("reset_on_eos", (1, None)),
        max_ngram_size=order,
        n_head_per_ngram=heads,
        pad_id=7,
        outputs=d.pick("outputs", (2, 1)),
        output_ranks={0: len(shape) + 1, 1: 2},
        **packing,
    )
