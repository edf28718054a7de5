"""Recipes for linear attention, its gates, and the causal convolutions before it.

`recipes/__init__.py` explains the notation. A `feature` without values is one that only the corners
in `edge/corners/attention.py` turn on.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes.contrib.attention_parts import (
    cumulative,
    feature,
    fixed_pick,
    ordinary,
    ragged_lengths,
    token_count,
)
from epcheck.suites.builder.recipes.contrib.operands import microsoft
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.values import Array, Constraint, RandomOperand


def _log_decay(x: Array) -> Array:
    """A constraint to logarithms of decays, with which a state lasts for several tokens."""
    return -np.abs(x) / 8


def _rate(x: Array) -> Array:
    """A constraint to values between 0 and 1."""
    return np.asarray((1 + np.tanh(x / 2)) / 2)


def _unit_heads(size: int) -> Constraint:
    """Makes a constraint to heads of length 1, without which the delta rule diverges."""

    def normalize(x: Array) -> Array:
        heads = x.reshape(-1, size).astype(float)
        return np.asarray(heads / np.linalg.norm(heads, axis=1, keepdims=True)).reshape(x.shape)

    return normalize


def _update_rule(d: NodeChoices) -> tuple[str | None, bool, bool]:
    """Chooses the update rule, and says whether it has a decay and whether it has a rate."""
    rule = feature(d, "update_rule", "linear", "gated", "delta", "gated_delta")
    return rule, rule not in ("linear", "delta"), rule not in ("linear", "gated")


def _batch_and_tokens(d: NodeChoices) -> tuple[int, int]:
    """Chooses the number of sequences, and of tokens in each: one for a decoding step."""
    tokens = token_count(d)
    is_step = d.pick("phase", ("prompt", "prompt", "step")) == "step"
    return d.pick("batch", (1, 2, 3)), 1 if is_step else tokens


def _head_sizes(d: NodeChoices) -> tuple[int, int]:
    """Chooses the size of a key's head, and that of a value's."""
    return fixed_pick(d, "head sizes", ((16, 16), (8, 16), (32, 8), (4, 12)))


@recipe(microsoft("LinearAttention"), "finite_only", scalable=False)
def linear_attention(d: NodeChoices) -> Call:
    """Each update rule, with more or fewer query heads than states, and perhaps a past state."""
    (batch, tokens), (size, value_size) = _batch_and_tokens(d), _head_sizes(d)
    query_heads, heads = d.pick("heads", ((2, 2), (4, 2), (3, 1), (2, 4)))
    rule, has_decay, has_rate = _update_rule(d)
    window = feature(d, "state_window")
    state = (*([window] if window else []), batch, heads, size, value_size)
    decays = heads * size if feature(d, "decay by key", True) else heads
    rates = 1 if feature(d, "shared rate", True) else heads
    key_heads = min(query_heads, heads) if feature(d, "shared keys") else heads
    return Call(
        RandomOperand((batch, tokens, query_heads * size)),
        ordinary(batch, tokens, key_heads * size, constrain=_unit_heads(size)),
        ordinary(batch, tokens, heads * value_size),
        past_state=ordinary(*state) if d.pick("past_state", (True, True, False)) else None,
        decay=ordinary(batch, tokens, decays, constrain=_log_decay) if has_decay else None,
        beta=ordinary(batch, tokens, rates, constrain=_rate) if has_rate else None,
        q_num_heads=query_heads,
        kv_num_heads=heads,
        update_rule=rule,
        scale=feature(d, "scale", 0.4),
        chunk_size=feature(d, "chunk_size", 16),
        state_window=window,
        output_ranks={1: len(state)},
        output_types={1: d.dtype},
    )


def _delta_net_gates(
    d: NodeChoices, tokens: tuple[int, ...], heads: int, size: int
) -> dict[str, Any]:
    """Chooses the update rule with its decays and rates, which the node may have to activate."""
    rule, has_decay, has_rate = _update_rule(d)
    named: dict[str, Any] = {"update_rule": rule, "decay": None, "beta": None}
    gate_type = "float32" if d.flip("float32 gates") else d.dtype
    if has_decay:
        activation = feature(d, "gate_activation", "softplus", "sigmoid")
        shape = (heads, size) if feature(d, "decay by key", True) else (heads,)
        decay = ordinary(*tokens, *shape, constrain=None if activation else _log_decay)
        named |= {"decay": replace(decay, dtype=gate_type), "gate_activation": activation}
        if activation:
            named["a_log"] = ordinary(heads, constrain=lambda x: x / 4 - 1)
            named["dt_bias"] = ordinary(*shape)
        if activation == "sigmoid":
            named["gate_lower_bound"] = d.pick("gate_lower_bound", (None, -0.5))
    if has_rate:
        activation = feature(d, "beta_activation", "sigmoid")
        beta = ordinary(*tokens, heads, constrain=None if activation else _rate)
        named |= {"beta": replace(beta, dtype=gate_type), "beta_activation": activation}
    return named


@recipe(microsoft("GatedDeltaNet"), "finite_only", scalable=False)
def gated_delta_net(d: NodeChoices) -> Call:
    """Sequences in a batch or end to end, with separate or packed queries, keys and values."""
    (batch, length), (size, value_size) = _batch_and_tokens(d), _head_sizes(d)
    key_heads, heads = d.pick("heads", ((2, 2), (2, 4), (1, 3)))
    layout = d.pick("layout", ("batched", "even", "ragged"))
    named: dict[str, Any] = {"scale": feature(d, "scale", 0.4)}
    tokens = (batch, length) if layout == "batched" else (batch * length,)
    if layout == "ragged":
        lengths = ragged_lengths(d, batch, length)
        tokens, named["cu_seqlens"] = (int(lengths.sum()),), cumulative(lengths)
    if packed := feature(d, "packed", True):
        named["query"] = ordinary(*tokens, 2 * key_heads * size + heads * value_size)
        named["qk_l2_norm"] = 1
    else:
        named["qk_l2_norm"] = feature(d, "qk_l2_norm", 1)
        constrain = None if named["qk_l2_norm"] else _unit_heads(size)
        named["query"] = RandomOperand((*tokens, key_heads, size))
        named["key"] = ordinary(*tokens, key_heads, size, constrain=constrain)
        named["value"] = ordinary(*tokens, heads, value_size)
    # Otherwise only the state tells the sizes.
    if packed or layout != "ragged" or d.flip("initial_state"):
        named["initial_state"] = ordinary(batch, heads, value_size, size)
    return Call(
        chunk_size=feature(d, "chunk_size", 16, 32),
        outputs=d.pick("outputs", (2, 2, 1)),
        output_ranks={0: len(tokens) + 2, 1: 4},
        **named,
        **_delta_net_gates(d, tokens, heads, size),
    )


@recipe(microsoft("LinearAttentionGate"), "finite_only")
def linear_attention_gate(d: NodeChoices) -> Call:
    """The inputs for a decay and perhaps for a rate, with a bias and a factor for each head."""
    heads = d.size("heads", empty=False, fixed=True)
    projection = RandomOperand((d.small_size("batch"), d.small_size("tokens"), heads))
    has_rate = d.pick("b", (True, True, False))
    return Call(
        projection,
        ordinary(heads),
        ordinary(heads, constrain=lambda x: -np.exp(x / 2)),
        b=projection if has_rate else None,
        outputs=2 if has_rate else 1,
    )


@recipe(microsoft("GatedAdd"), "finite_only")
def gated_add(d: NodeChoices) -> Call:
    """Two tensors, and a gate for each row."""
    shape = d.shape(min_rank=2, max_rank=4, empty=False)
    return Call(RandomOperand(shape), RandomOperand(shape), ordinary(*shape[:-1], 1))


@recipe(microsoft("GatedRMSNorm"), "finite_only")
def gated_rms_norm(d: NodeChoices) -> Call:
    """Rows of one or more heads, with a gate for each element."""
    size = d.size("head size", empty=False, fixed=True)
    rows = [d.small_size(f"size{axis}") for axis in range(d.rank(2, 4) - 1)]
    shape = (*rows, size * fixed_pick(d, "heads", (1, 2, 3)))
    return Call(
        RandomOperand(shape),
        ordinary(size),
        RandomOperand(shape, lambda x: np.clip(x, -120, 120)),
        activation=d.pick("activation", (None, "sigmoid", "silu", "swish")),
    )


def _convolution(d: NodeChoices) -> tuple[dict[str, Any], int, int]:
    """Chooses a depthwise kernel. Returns its arguments, its channels, and its state's length."""
    channels = d.size("channels", empty=False, fixed=True)
    taps, dilation = fixed_pick(d, "taps", (4, 2, 3, 4, 5)), feature(d, "dilation", 2, 3)
    named = {
        "weight": ordinary(channels, 1, taps),
        "bias": ordinary(channels) if d.flip("bias") else None,
        "activation": d.pick("activation", ("silu", None, "swish", "none")),
        "dilation": dilation,
    }
    return named, channels, (taps - 1) * (dilation or 1)


@recipe(microsoft("CausalConvWithState"), "finite_only")
def causal_conv(d: NodeChoices) -> Call:
    """More or fewer tokens than the state holds, with the channels first or last."""
    named, channels, reach = _convolution(d)
    batch, tokens = _batch_and_tokens(d)
    channels_last = feature(d, "channels_last", 1) if d.has("channels_last") else None
    shape, state = (batch, channels, tokens), [batch, channels, reach]
    if channels_last:
        shape, state = (batch, tokens, channels), [batch, reach, channels]
    if window := feature(d, "state_window"):
        state.insert(0, window)
    return Call(
        RandomOperand(shape),
        past_state=ordinary(*state) if d.pick("past_state", (True, True, False)) else None,
        channels_last=channels_last,
        state_window=window,
        outputs=2,
        output_ranks={1: len(state)},
        **named,
    )


@recipe(microsoft("VarlenCausalConvWithState"), "finite_only")
def varlen_causal_conv(d: NodeChoices) -> Call:
    """Sequences of different lengths end to end, whose first tokens may be captured."""
    named, channels, reach = _convolution(d)
    lengths = ragged_lengths(d, *_batch_and_tokens(d))
    capacity = feature(d, "state_update_capacity", 3)
    return Call(
        RandomOperand((int(lengths.sum()), channels)),
        cumulative_sequence_length=cumulative(lengths),
        initial_state=ordinary(len(lengths), channels, reach),
        state_update_capacity=capacity,
        capture_count=d.random("captured").randint(0, 5, len(lengths)) if capacity else None,
        outputs=3 if capacity else 2,
        output_ranks={1: 3, 2: 3},
        **named,
    )
