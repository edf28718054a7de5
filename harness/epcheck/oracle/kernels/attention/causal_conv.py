"""The causal depthwise convolutions that carry their last inputs from one call to the next."""

import numpy as np

from epcheck.oracle.float_types import Array
from epcheck.oracle.kernels.attention.linear import last_states
from epcheck.oracle.kernels.attention.operands import (
    Operand,
    concatenated,
    exact,
    moved,
    require,
    sequence_slices,
    tracking_kernel,
)
from epcheck.oracle.kernels.kernel import Node, Roundoffs
from epcheck.oracle.kernels.special import expit


def causal_conv_with_state(
    node: Node,
    roundoffs: Roundoffs,
    x: Array,
    weight: Array,
    bias: Array | None = None,
    past: Array | None = None,
) -> list[Operand]:
    require(node.attributes.get("ndim", 1) == 1, "the state is only specified for one dimension")
    window, channels_last = (
        node.attributes.get("state_window", 0),
        node.attributes.get("channels_last"),
    )

    def from_layout(array: Array) -> Array:
        return (
            array.reshape(*array.shape[:2], len(weight)).swapaxes(1, 2) if channels_last else array
        )

    def to_layout(array: Array) -> Array:
        if not channels_last:
            return array
        return array.swapaxes(1, 2).reshape(len(x), array.shape[2], *x.shape[2:])

    if past is not None:
        past = from_layout(past[-1] if window else past)
    output, history = _convolved(node, roundoffs, from_layout(x), weight, bias, past)
    tokens = output.shape[2]
    length = history.shape[2] - tokens
    starts = range(max(tokens - max(window, 1), 0) + 1, tokens + 1)
    states = [exact(to_layout(history[:, :, start : start + length])) for start in starts]
    return [moved(to_layout, output), last_states(states, window)]


def varlen_causal_conv_with_state(
    node: Node,
    roundoffs: Roundoffs,
    x: Array,
    weight: Array,
    cumulative_lengths: Array,
    bias: Array | None,
    initial: Array,
    capture_count: Array | None = None,
) -> list[Operand]:
    sequences = sequence_slices(cumulative_lengths, len(x))
    capacity = node.attributes.get("state_update_capacity", 0)
    captured = np.zeros((len(sequences), capacity, x.shape[1]))
    outputs, finals = [], []
    for index, (sequence, past) in enumerate(zip(sequences, initial[:, None], strict=True)):
        tokens = x[sequence]
        require(len(tokens), "every sequence must have a token")
        output, history = _convolved(node, roundoffs, tokens.T[None], weight, bias, past)
        outputs.append(moved(np.transpose, output[0]))
        finals.append(exact(history[:, :, len(tokens) :]))
        if capture_count is not None:
            count = np.clip(capture_count[index], 0, min(capacity, len(tokens)))
            captured[index, :count] = tokens[:count]
    return [concatenated(outputs), concatenated(finals), exact(captured)]


def _convolved(
    node: Node,
    roundoffs: Roundoffs,
    x: Array,
    weight: Array,
    bias: Array | None,
    past: Array | None,
) -> tuple[Operand, Array]:
    """The output for (batch, channels, tokens), and the past followed by that input."""
    (batch, channels, tokens), taps = x.shape, weight.shape[2]
    dilation = node.attributes.get("dilation", 1)
    shape = batch, channels, (taps - 1) * dilation
    require(past is None or past.shape == shape, "the state must be as long as the kernel reaches")
    require(weight.shape == (channels, 1, taps), "each channel must have one kernel")
    history = np.concatenate([np.zeros(shape) if past is None else past, x], 2)
    total = np.zeros(x.shape) if bias is None else np.zeros(x.shape) + bias[:, None]
    size = np.abs(total)
    for tap in range(taps):
        term = history[:, :, tap * dilation : tap * dilation + tokens] * weight[:, :, tap]
        total, size = total + term, size + np.abs(term)
    error = (roundoffs.values + roundoffs.sums * np.sqrt(taps) / 2) * size
    activation = node.attributes.get("activation", "none")
    if activation == "none":
        return Operand(total, error), history
    require(activation in ("silu", "swish"), "the activation must be none, silu or swish")
    gate = expit(total)
    return Operand(total * gate, error + roundoffs.values * np.abs(total) * (2 + 4 * gate)), history


KERNELS = {
    "CausalConvWithState": tracking_kernel(causal_conv_with_state, "activation dilation"),
    "com.microsoft.CausalConvWithState": tracking_kernel(
        causal_conv_with_state, "activation channels_last dilation ndim state_window"
    ),
    "com.microsoft.VarlenCausalConvWithState": tracking_kernel(
        varlen_causal_conv_with_state, "activation dilation state_update_capacity"
    ),
}
