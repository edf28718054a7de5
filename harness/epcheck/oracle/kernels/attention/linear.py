"""LinearAttention and GatedDeltaNet, and the gates before and after them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from epcheck.oracle.float_types import FLOAT32, Array, DType, roundoff
from epcheck.oracle.kernels.attention.operands import (
    Operand,
    concatenated,
    exact,
    moved,
    require,
    rms_normalized,
    sequence_slices,
    tracking_kernel,
)
from epcheck.oracle.kernels.attention.recurrence import Recurrence, query_scale
from epcheck.oracle.kernels.kernel import Node, Roundoffs, Values
from epcheck.oracle.kernels.special import expit

_USES_DECAY_AND_RATE = {
    "linear": (False, False),
    "gated": (True, False),
    "delta": (False, True),
    "gated_delta": (True, True),
}
_L2_EPSILON = 1e-12


def linear_attention(
    node: Node,
    roundoffs: Roundoffs,
    query: Array,
    key: Array,
    value: Array,
    past: Array | None = None,
    decay: Array | None = None,
    beta: Array | None = None,
) -> list[Operand]:
    require(len(node.outputs) <= 2, "epcheck has no reference for the output of every state")
    heads, window = node.attributes["kv_num_heads"], node.attributes.get("state_window", 0)
    batch, tokens, width = query.shape
    size = width // node.attributes["q_num_heads"]
    value = value.reshape(batch, tokens, heads, -1)
    if decay is not None:
        decay = decay.reshape(batch, tokens, heads, -1)
    query, key = (x.reshape(batch, tokens, -1, size) for x in (query, key))
    recurrence = _recurrence(node, query, key, value, decay, beta)
    state = np.zeros((batch, heads, size, value.shape[3]))
    if past is not None:
        state = (past[-1] if window else past).reshape(state.shape)
    output, states = recurrence.run(state, roundoffs, max(window, 1))
    return [moved(lambda y: y.reshape(batch, tokens, -1), output), last_states(states, window)]


def last_states(states: list[Operand], window: int) -> Operand:
    """The last state or, with a window, so many states. Those before the first token are zeros."""
    if not window:
        return states[-1]
    padding = [exact(np.zeros(states[0].shape))] * (window - len(states))
    return concatenated([state[None] for state in (*padding, *states)])


def gated_delta_net(
    node: Node,
    roundoffs: Roundoffs,
    query: Array,
    key: Array | None = None,
    value: Array | None = None,
    cumulative_lengths: Array | None = None,
    decay: Array | None = None,
    beta: Array | None = None,
    initial: Array | None = None,
    a_log: Array | None = None,
    dt_bias: Array | None = None,
    capture_count: Array | None = None,
    _capture_is_active: Array | None = None,
) -> list[Operand]:
    if capture_count is not None:
        raise NotImplementedError("epcheck has no reference for captured state updates")
    if key is None or value is None:
        assert initial is not None, "the state gives the sizes of packed inputs"
        query, key, value = _split_by_state(query, initial)
    heads, size, tokens = value.shape[-2], key.shape[-1], value[..., 0, 0].size
    if cumulative_lengths is None:
        batch = len(value) if initial is None else len(initial)
        require(value.ndim == 4 or initial is not None, "the state gives the batch size")
        cumulative_lengths = np.arange(batch + 1) * (tokens // batch)
    sequences = sequence_slices(cumulative_lengths, tokens)
    if initial is None:
        initial = np.zeros((len(sequences), heads, value.shape[-1], size))
    if node.attributes.get("qk_l2_norm"):
        query, key = (
            x / np.sqrt(np.square(x).sum(-1, keepdims=True) + _L2_EPSILON) for x in (query, key)
        )
    if decay is not None:
        decay = _log_decay(node, decay.reshape(tokens, heads, -1), a_log, dt_bias)
    if beta is not None:
        rates = {"none": beta, "sigmoid": expit(beta)}
        beta = rates[node.attributes.get("beta_activation", "none")].reshape(tokens, heads)
    by_token = [*(x.reshape(tokens, *x.shape[-2:]) for x in (query, key, value)), decay, beta]

    outputs, finals = [], []
    for sequence, state in zip(sequences, initial.swapaxes(2, 3)[:, None], strict=True):
        parts: Values = [None if x is None else x[None, sequence] for x in by_token]
        output, states = _recurrence(node, *parts).run(state, roundoffs)
        outputs.append(output)
        finals.append(states[0] if states else exact(state))
    return [
        moved(lambda y: y.reshape(value.shape), concatenated(outputs, 1)),
        moved(lambda state: state.swapaxes(2, 3), concatenated(finals)),
        exact(np.zeros((len(sequences), 0))),
    ]


def _split_by_state(packed: Array, state: Array) -> list[Array]:
    _, heads, value_size, key_size = state.shape
    width = (packed.shape[-1] - heads * value_size) // 2
    parts = zip(
        np.split(packed, [width, 2 * width], -1), (key_size, key_size, value_size), strict=True
    )
    return [part.reshape(*packed.shape[:-1], -1, size) for part, size in parts]


def _log_decay(node: Node, x: Array, a_log: Array | None, dt_bias: Array | None) -> Array:
    """Applies GatedDeltaNet's gate activation to (tokens, heads, 1 or key size)."""
    activation = node.attributes.get("gate_activation", "none")
    if a_log is None or dt_bias is None:
        require(activation == "none", "a gate activation needs a_log and dt_bias")
        return x
    factor, x = np.exp(a_log)[:, None], x + dt_bias.reshape(len(a_log), -1)
    if activation in ("softplus", "qwen"):
        return np.asarray(-factor * np.logaddexp(0, x))
    require(activation in ("sigmoid", "kda"), "a_log and dt_bias need a gate activation")
    return np.asarray(node.attributes.get("gate_lower_bound", -5.0) * expit(factor * x))


def _recurrence(
    node: Node, query: Array, key: Array, value: Array, decay: Array | None, beta: Array | None
) -> Recurrence:
    """Shares queries and keys among the values' heads. All are (batch, tokens, heads, size)."""
    batch, tokens, heads, _ = value.shape
    uses_decay, uses_rate = _USES_DECAY_AND_RATE[node.attributes.get("update_rule", "gated_delta")]
    require(decay is not None or not uses_decay, "the update rule needs a decay")
    require(beta is not None or not uses_rate, "the update rule needs beta")
    query, key = (np.repeat(x, max(heads // x.shape[2], 1), 2) for x in (query, key))
    require(key.shape[2] == heads, "the key heads must divide the value heads")
    query = query.reshape(batch, tokens, heads, query.shape[2] // heads, query.shape[3])
    query = query * query_scale(node.attributes.get("scale", 0.0), key.shape[3])
    rates = beta[..., None] if beta is not None and uses_rate else None
    return Recurrence(query, key, value, decay if uses_decay else None, rates)


def linear_attention_gate(
    node: Node, roundoffs: Roundoffs, a: Array, bias: Array, scale: Array, b: Array | None = None
) -> list[Operand]:
    # Both are computed in float32, where log and a sigmoid by a polynomial have absolute errors.
    inner = min(roundoffs.values, roundoff(FLOAT32))
    decay = scale * np.logaddexp(0, a + bias)
    error = inner * np.abs(scale) * (2 + np.abs(a) + np.abs(bias))
    outputs = [Operand(decay, error + 4 * roundoffs.values * np.abs(decay))]
    if b is not None:
        outputs.append(Operand(expit(b), 2 * inner + 4 * roundoffs.values * expit(b)))
    return outputs


def gated_rms_norm(
    node: Node, roundoffs: Roundoffs, x: Array, scale: Array, gate: Array
) -> list[Operand]:
    inner, epsilon = min(roundoffs.values, roundoff(FLOAT32)), node.attributes.get("epsilon", 1e-5)
    rows = rms_normalized(exact(x.reshape(-1, len(scale))), scale, epsilon, roundoffs)
    factors = {"silu": gate, "swish": gate, "sigmoid": np.array(1.0)}
    factor = factors[node.attributes.get("activation", "silu")]
    ungated = rows.value.reshape(x.shape) * factor
    error = rows.error.reshape(x.shape) * np.abs(factor) * expit(gate)
    error += inner * np.abs(ungated) * (2 + np.sqrt(len(scale)) / 2 * expit(gate))
    return [Operand(ungated * expit(gate), error)]


def gated_add(node: Node, roundoffs: Roundoffs, x: Array, y: Array, gate: Array) -> list[Operand]:
    require(x.shape == y.shape and gate.shape == (*x.shape[:-1], 1), "each row must have one gate")
    return [Operand(x + y * gate, roundoffs.values * (np.abs(x) + 2 * np.abs(y * gate)))]


def _linear_attention_types(node: Node, types: Sequence[DType | None]) -> list[DType | None]:
    has_past = len(types) > 3 and types[3] is not None
    return [types[0], types[3 if has_past else 0]]


KERNELS = {
    "LinearAttention": tracking_kernel(
        linear_attention, "chunk_size kv_num_heads q_num_heads scale update_rule"
    ),
    "com.microsoft.LinearAttention": replace(
        tracking_kernel(
            linear_attention, "chunk_size kv_num_heads q_num_heads scale state_window update_rule"
        ),
        output_types=_linear_attention_types,
    ),
    "com.microsoft.GatedDeltaNet": replace(
        tracking_kernel(
            gated_delta_net,
            """beta_activation chunk_size gate_activation gate_lower_bound qk_l2_norm scale
            state_update_capacity update_rule""",
        ),
        output_types=lambda _, types: [types[0], FLOAT32, FLOAT32],
    ),
    "com.microsoft.LinearAttentionGate": tracking_kernel(linear_attention_gate, ""),
    "com.microsoft.GatedAdd": tracking_kernel(gated_add, ""),
    "com.microsoft.GatedRMSNorm": tracking_kernel(gated_rms_norm, "activation epsilon"),
}
