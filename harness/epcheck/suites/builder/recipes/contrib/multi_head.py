"""Recipes for MultiHeadAttention, ONNX Runtime's Attention, and the operators derived from them.

`recipes/__init__.py` explains the notation. A `feature` without values is one that only the corners
in `edge/corners/attention.py` turn on.
"""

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
    token_count,
)
from epcheck.suites.builder.recipes.contrib.operands import microsoft
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.values import Array, RandomOperand

_CACHE_RANKS = {1: 4, 2: 4, 3: 4}


def _heads(d: NodeChoices) -> tuple[int, int, int]:
    """Chooses the number of heads, the size of a query's head, and that of a value's."""
    size = fixed_pick(d, "head size", (8, 16, 4, 12, 32))
    return d.pick("heads", (2, 3, 1, 4)), size, size + (feature(d, "wider values", 4) or 0)


def _mask(d: NodeChoices, batch: int, rows: int, keys: int, *forms: str) -> Array | None:
    """Chooses a mask in one of the forms, or none. Unless padded on the left, key 0 is visible."""
    form = feature(d, "mask", *forms)
    if form is None:
        return None
    lengths = ragged_lengths(d, batch + 1, keys)[1:]
    pairs = d.random("pairs").rand(batch, keys + 1, keys + 1) < 0.7
    pairs[:, :, 0] = True
    masks: dict[str, Array] = {
        "lengths": lengths,
        "ends and starts": np.concatenate([lengths, lengths // 3]),
        "right padding": np.arange(keys) < lengths[:, None],
        "left padding": np.arange(keys) >= keys - lengths[:, None],
        "keys": pairs[:, 0, :keys],
        "pairs": pairs[:, np.arange(rows) % keys, :keys],
        "square": pairs[:, None],
    }
    return masks[form]


def _lengths(d: NodeChoices, phase: str) -> tuple[int, int, int]:
    """Chooses the numbers of rows in the batch, of new tokens, and of earlier tokens."""
    batch, tokens, past = d.pick("batch", (1, 2, 3)), token_count(d), past_length(d)
    return batch, 1 if phase == "step" else tokens, past if phase in ("step", "chunk") else 0


def _softmax_arguments(d: NodeChoices, heads: int) -> dict[str, Any]:
    """Chooses the attributes that all of these operators have."""
    return {
        "num_heads": heads,
        "scale": feature(d, "scale", 0.05, 0.4),
        "mask_filter_value": feature(d, "mask_filter_value"),
    }


@recipe(microsoft("MultiHeadAttention"), "finite_only", scalable=False)
def multi_head_attention(d: NodeChoices) -> Call:
    """Self attention with or without a past, or cross attention to another number of keys."""
    heads, size, value_size = _heads(d)
    phase = choose_phase(d, "prompt", "cross", "prompt", "step", "chunk")
    batch, tokens, past = _lengths(d, phase)
    keys = token_count(d, "keys") if phase == "cross" else tokens
    layout = feature(d, "layout")
    present = past or feature(d, "present")
    if layout or present:
        value_size = size
    named = _softmax_arguments(d, heads)
    named["query"] = queries(d, batch, tokens, heads * size)
    if layout == "packed qkv":
        named["query"] = queries(d, batch, tokens, heads, 3, size, squared=True)
    elif layout == "packed kv":
        named["key"] = ordinary(batch, keys, heads, 2, size)
    elif layout == "split heads":
        named["key"] = named["value"] = ordinary(batch, heads, keys, size)
    else:
        named["key"] = ordinary(batch, keys, heads * size)
        named["value"] = ordinary(batch, keys, heads * value_size)
    if past:
        named["past_key"] = named["past_value"] = ordinary(batch, heads, past, size)
    if feature(d, "bias", True):
        named["bias"] = ordinary(heads * (2 * size + value_size))
    outputs = [0, 1, 2] if present else [0]
    if feature(d, "scores"):
        outputs.append(3)
    return Call(
        key_padding_mask=_mask(d, batch, tokens, past + keys),
        attention_bias=attention_bias(d, batch, heads, tokens, past + keys),
        # Providers differ on how a causal mask that isn't square is aligned.
        unidirectional=None if phase == "cross" else feature(d, "unidirectional", 1),
        outputs=outputs,
        output_ranks={0: 3, **_CACHE_RANKS},
        output_types={3: d.dtype},
        **named,
    )


@recipe(microsoft("DecoderMaskedMultiHeadAttention"), "finite_only", scalable=False)
def decoder_masked_attention(d: NodeChoices) -> Call:
    """One token's cross attention. For self attention, providers lay out the cache differently."""
    heads, size = d.pick("heads", (2, 3, 1)), fixed_pick(d, "head size", (32, 64, 128))
    batch, keys = d.pick("batch", (1, 2, 3)), past_length(d)
    cache, gives_scores = ordinary(batch, heads, keys, size), feature(d, "output_qk", 1)
    return Call(
        queries(d, batch, 1, heads * size),
        key=cache,
        value=cache,
        mask_index=_mask(d, batch, 1, keys, "right padding", "keys"),
        bias=ordinary(3 * heads * size) if feature(d, "bias", True) else None,
        output_qk=gives_scores,
        outputs=[0, 3] if gives_scores else [0],
        output_ranks=_CACHE_RANKS,
        output_types={3: d.dtype},
        **_softmax_arguments(d, heads),
    )


def _projection(d: NodeChoices, heads: int, size: int, value_size: int) -> dict[str, Any]:
    """Chooses the weights and the bias that make queries, keys and values of the input's size."""
    width, widths = _input_width(d), [heads * size, heads * size, heads * value_size]
    return {
        "weights": ordinary(width, sum(widths), constrain=lambda x: x / (1.5 * width**0.5)),
        "bias": None if feature(d, "no bias") else ordinary(sum(widths)),
        "qkv_hidden_sizes": widths if value_size != size else None,
    }


def _input_width(d: NodeChoices) -> int:
    """Chooses the width of the input of an operator that projects it."""
    return fixed_pick(d, "input width", (16, 24, 7, 40))


@recipe(microsoft("Attention"), "finite_only", scalable=False)
def projecting_attention(d: NodeChoices) -> Call:
    """Self attention with its projection: an encoder's, or a decoder's with a past."""
    heads, size, value_size = _heads(d)
    batch, tokens, past = _lengths(d, choose_phase(d, "prompt", "prompt", "step", "chunk"))
    return Call(
        queries(d, batch, tokens, _input_width(d), squared=True),
        mask_index=_mask(d, batch, tokens, past + tokens, "lengths", "right padding"),
        past=ordinary(2, batch, heads, past, size) if past else None,
        # No provider takes both a past and a bias.
        attention_bias=None if past else attention_bias(d, batch, heads, tokens, tokens),
        unidirectional=feature(d, "unidirectional", 1),
        do_rotary=feature(d, "do_rotary"),
        outputs=2 if past else 1,
        output_ranks={1: 5},
        **_projection(d, heads, size, size if past else value_size),
        **_softmax_arguments(d, heads),
    )


@recipe(microsoft("QAttention"), "finite_only", scalable=False)
def quantized_attention(d: NodeChoices) -> Call:
    """Attention with an 8-bit projection. Signed weights have 7 bits, so that no sum saturates."""
    heads, size, _ = _heads(d)
    batch, tokens, past = _lengths(d, choose_phase(d, "prompt", "prompt", "step", "chunk"))
    width, columns, rng = _input_width(d), 3 * heads * size, d.random("weights")
    weight_type = d.pick("weight type", ("int8", "uint8")) if d.dtype == "uint8" else "int8"
    middle = 128 if weight_type == "uint8" else 0
    weights = (middle + rng.randint(-64, 64, (width, columns))).astype(weight_type)
    by_column = (columns,) if feature(d, "by column", True) else ()
    float_type = feature(d, "float type") or "float32"
    named = _softmax_arguments(d, heads)
    if d.dtype == "uint8":
        named["input_zero_point"] = d.pick("input_zero_point", (5, 120, None))
    if middle or (d.dtype == "uint8" and d.flip("weight_zero_point")):
        zero_points = middle + rng.randint(-5, 6, by_column)
        named["weight_zero_point"] = np.asarray(zero_points).astype(weight_type)
    if past:
        named["past"] = RandomOperand((2, batch, heads, past, size), None, True, float_type)
    return Call(
        RandomOperand((batch, tokens, width)),
        weights,
        RandomOperand((columns,), ordinary=True, dtype=float_type),
        np.array(0.04, float_type),
        np.asarray(rng.uniform(0.01, 0.03, by_column) / width**0.5, float_type),
        mask_index=_mask(d, batch, tokens, past + tokens, "lengths", "right padding"),
        unidirectional=feature(d, "unidirectional", 1),
        outputs=2 if past else 1,
        output_ranks={1: 5},
        **named,
    )


def _token_offsets(lengths: Array, padded_length: int) -> Array:
    """The place of each token in the padded batch, followed by the places of the padding."""
    is_padding = np.arange(padded_length) >= lengths[:, None]
    return np.argsort(is_padding, axis=None, kind="stable").reshape(is_padding.shape)


@recipe(
    "com.microsoft.PackedAttention com.microsoft.PackedMultiHeadAttention",
    "finite_only",
    scalable=False,
)
def packed_attention(d: NodeChoices) -> Call:
    """Sequences of different lengths, end to end."""
    heads, size, value_size = _heads(d)
    batch, longest = d.pick("batch", (2, 3, 1)), token_count(d)
    lengths = ragged_lengths(d, batch, longest)
    tokens = int(lengths.sum())
    named = _softmax_arguments(d, heads)
    if d.has("weights"):
        named |= _projection(d, heads, size, value_size)
        named["input"] = queries(d, tokens, _input_width(d), squared=True)
    elif feature(d, "packed", True):
        named["query"] = queries(d, tokens, heads, 3, size, squared=True)
    else:
        named["query"] = queries(d, tokens, heads * size)
        named["key"] = ordinary(tokens, heads * size)
        named["value"] = ordinary(tokens, heads * value_size)
        if feature(d, "bias", True):
            named["bias"] = ordinary(heads * (2 * size + value_size))
    return Call(
        token_offset=_token_offsets(lengths, longest),
        cumulative_sequence_length=cumulative(lengths),
        attention_bias=attention_bias(d, batch, heads, longest, longest),
        output_ranks={0: 2},
        **named,
    )


@recipe(microsoft("RemovePadding RestorePadding"), "movement")
def padding(d: NodeChoices) -> Call:
    """A batch that is padded on the right, perhaps in every row, or its tokens end to end."""
    batch, longest = d.pick("batch", (2, 3, 1)), token_count(d)
    width, lengths = d.size("width", empty=False), ragged_lengths(d, batch, longest)
    padded_length = longest + d.pick("padding", (0, 2))
    if d.has("token_offset"):
        tokens = RandomOperand((int(lengths.sum()), width))
        return Call(tokens, _token_offsets(lengths, padded_length), output_ranks={0: 3})
    ranks = {0: 2, 1: 2, 2: 1, 3: 1}
    return Call(RandomOperand((batch, padded_length, width)), lengths, output_ranks=ranks)
