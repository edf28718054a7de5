"""Recipes for GroupQueryAttention, and for its sparse and paged forms.

`recipes/__init__.py` explains the notation. A `feature` without values is one that only the corners
in `edge/corners/attention.py` turn on.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes.contrib.attention_parts import (
    attention_bias,
    choose_phase,
    cumulative,
    feature,
    fixed_pick,
    ordinary,
    past_length,
    queries,
    ragged_lengths,
    rotary_caches,
    token_count,
)
from epcheck.suites.builder.recipes.contrib.operands import microsoft
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.values import Array

_CACHE_RANKS = {1: 4, 2: 4, 3: 4}


@dataclass(frozen=True)
class _GroupedHeads:
    """The heads of a node in which several query heads share a key head."""

    count: int
    kv_count: int
    size: int
    rotary_width: int
    """How many elements of each head are rotated."""

    def arguments(self, d: NodeChoices, tokens: tuple[int, ...], positions: int) -> dict[str, Any]:
        """Chooses the queries, keys and values, and their rotation for up to so many positions."""
        named: dict[str, Any] = {"num_heads": self.count, "kv_num_heads": self.kv_count}
        named["scale"] = feature(d, "scale", 0.05, 0.4)
        if feature(d, "packed", True):
            width = (self.count + 2 * self.kv_count) * self.size
            named["query"] = queries(d, *tokens, width, squared=True)
        else:
            named["query"] = queries(d, *tokens, self.count * self.size)
            named["key"] = named["value"] = ordinary(*tokens, self.kv_count * self.size)
        if self.rotary_width:
            named |= rotary_caches(positions, self.rotary_width // 2)
            named |= {"do_rotary": 1, "rotary_interleaved": feature(d, "rotary_interleaved", 1)}
        return named


def _grouped_heads(d: NodeChoices, sizes: tuple[int, ...]) -> _GroupedHeads:
    """Chooses the heads. Providers only rotate widths that are multiples of 16."""
    count, kv_count = d.pick("heads", ((4, 2), (6, 2), (3, 1), (2, 2), (6, 3)))
    size = fixed_pick(d, "head size", sizes)
    rotation = feature(d, "rotation", "whole", "partial")
    if rotation is None:
        return _GroupedHeads(count, kv_count, size, 0)
    size += -size % 16
    if rotation == "whole":
        return _GroupedHeads(count, kv_count, size, size)
    size = max(size, 32)
    return _GroupedHeads(count, kv_count, size, size // 32 * 16)


def _score_arguments(d: NodeChoices, heads: _GroupedHeads) -> dict[str, Any]:
    """Chooses the window, the cap, the sinks, and the normalization of queries and keys."""
    named = {
        "local_window_size": feature(d, "local_window_size", 2, 3, 16),
        "softcap": feature(d, "softcap"),
        "head_sink": ordinary(heads.count) if feature(d, "head_sink", True) else None,
    }
    if feature(d, "normalized"):
        weight = ordinary(heads.size, constrain=lambda x: 1 + x / 4)
        named |= {"q_norm_weight": weight, "k_norm_weight": weight}
        named["qk_norm_epsilon"] = d.pick("qk_norm_epsilon", (None, 0.5))
    return named


def _batch_lengths(d: NodeChoices, phase: str) -> tuple[int, int, Array]:
    """Chooses the number of new tokens, the longest past, and each row's total length."""
    batch, tokens, past = d.pick("batch", (1, 2, 3)), token_count(d), past_length(d)
    if phase == "chunk":  # several tokens after a past are only allowed for one row
        return tokens, past, np.array([past + tokens])
    if not feature(d, "ragged", True):
        totals = np.full(batch, tokens if phase == "prompt" else past + 1)
    elif phase == "prompt":
        totals = ragged_lengths(d, batch, tokens)
    else:
        totals = ragged_lengths(d, batch, past) + 1
    return (tokens, 0, totals) if phase == "prompt" else (1, past, totals)


@recipe(microsoft("GroupQueryAttention"), "finite_only", scalable=False)
def group_query_attention(d: NodeChoices) -> Call:
    """A prompt, a decoding step or a later chunk, on a cache that grows or has spare slots."""
    heads = _grouped_heads(d, (16, 32, 8, 64, 24))
    phase = choose_phase(d, "prompt", "step", "chunk")
    tokens, past, totals = _batch_lengths(d, phase)
    batch, longest = len(totals), past + tokens
    named = heads.arguments(d, (batch, tokens), longest + 8) | _score_arguments(d, heads)

    slots = past
    if spare := feature(d, "spare slots", 1, 7):
        slots = longest + spare
    if feature(d, "sliding_window_cache"):
        slots = named["local_window_size"] + (spare or 0)
        named["sliding_window_cache"] = 1
    if slots or not feature(d, "no past", True):
        named["past_key"] = named["past_value"] = ordinary(batch, heads.kv_count, slots, heads.size)
    if heads.rotary_width and feature(d, "position_ids"):
        # Of a prompt's positions only the first is read, so all rows count on from the same one.
        starts = np.full(batch, 3) if phase == "prompt" else totals - tokens + np.arange(batch) + 2
        named["position_ids"] = starts[:, None] + np.arange(tokens)
    gives_scores = feature(d, "qk_output")
    return Call(
        seqlens_k=totals - 1,
        total_sequence_length=longest,
        attention_bias=attention_bias(d, batch, heads.count, tokens, longest),
        smooth_softmax=feature(d, "smooth_softmax"),
        causal=feature(d, "causal"),
        qk_output=gives_scores,
        outputs=4 if gives_scores else 3,
        output_ranks=_CACHE_RANKS,
        output_types=dict.fromkeys(_CACHE_RANKS, d.dtype),
        **named,
    )


def sparse_attention(d: NodeChoices) -> Call:
    """A prompt or a decoding step over several blocks, of which each head sees a random choice.

    Only corners use this recipe, since ONNX Runtime's kernels refuse to run unless each past and
    its present are bound to one buffer.
    """
    heads = _grouped_heads(d, (16, 32, 128))
    block = 64 if heads.size == 128 else 16  # the CUDA provider only has kernels for these
    phase = choose_phase(d, "prompt", "step")
    tokens, _, totals = _batch_lengths(d, phase)
    totals = totals + 2 * block
    if phase == "prompt":
        tokens += 2 * block
    longest = int(totals.max())
    blocks = longest // block + 1
    layouts = d.pick("layouts", (heads.count, 1, heads.kv_count))
    seen = np.tril(d.random("blocks").rand(layouts, blocks, blocks) < 0.5)
    seen |= np.eye(blocks, dtype=bool)
    columns = np.full((layouts, seen.sum((1, 2)).max()), -1)
    for row, layout in zip(columns, seen, strict=True):
        row[: layout.sum()] = layout.nonzero()[1]
    cache = ordinary(len(totals), heads.kv_count, blocks * block, heads.size)
    return Call(
        past_key=cache,
        past_value=cache,
        block_row_indices=np.array([cumulative(layout.sum(1)) for layout in seen]),
        block_col_indices=columns,
        total_sequence_length=longest,
        key_total_sequence_lengths=totals,
        sparse_block_size=block,
        outputs=3,
        output_ranks=_CACHE_RANKS,
        **heads.arguments(d, (len(totals), tokens), blocks * block),
    )


@recipe(microsoft("PagedAttention"), "finite_only", scalable=False)
def paged_attention(d: NodeChoices) -> Call:
    """Packed prompts, steps or chunks, whose blocks are scattered over a pool with one to spare."""
    heads = _grouped_heads(d, (32, 64))
    phase = choose_phase(d, "prompt", "step", "chunk")
    batch, block = d.pick("batch", (1, 2, 3)), fixed_pick(d, "block size", (16, 32, 16, 256))
    tokens, past = token_count(d), past_length(d) + block - 4
    lengths = ragged_lengths(d, batch, 1 if phase == "step" else tokens)
    pasts = ragged_lengths(d, batch, past, "pasts") * (phase != "prompt")
    longest = int((pasts + lengths).max())
    blocks = batch * -(-longest // block)
    table = d.random("blocks").permutation(blocks + 1)[:blocks].reshape(batch, -1)
    named = heads.arguments(d, (int(lengths.sum()),), longest) | _score_arguments(d, heads)
    if feature(d, "slot_mapping"):
        slots = (block * table[:, :, None] + np.arange(block)).reshape(batch, -1)
        rows = zip(slots, pasts, lengths, strict=True)
        named["slot_mapping"] = np.concatenate([row[at : at + count] for row, at, count in rows])
    pool = replace(ordinary(blocks + 1, block, heads.kv_count, heads.size), updated=True)
    return Call(
        key_cache=pool,
        value_cache=pool,
        cumulative_sequence_length=cumulative(lengths),
        past_seqlens=pasts,
        block_table=table,
        is_causal=None,
        outputs=3 if feature(d, "present") else 1,
        output_ranks=_CACHE_RANKS,
        **named,
    )
