"""Tests the references for linear attention, its gates and its convolution."""

import numpy as np
import pytest
from oracle.kernels.attention.single_node import SingleNode, int32, normal


def unit(*shape, seed=0):
    x = normal(*shape, seed=seed)
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def decays(*shape):
    return -np.abs(normal(*shape, seed=5)) / 4


def rates(*shape):
    return 1 / (1 + np.exp(normal(*shape, seed=6)))


def linear(tokens=6, query_heads=2, key_heads=2, size=8, **attributes):
    inputs = [
        normal(2, tokens, query_heads * size),
        unit(2, tokens, key_heads, size, seed=1).reshape(2, tokens, -1),
        normal(2, tokens, 2 * 16, seed=2),
        normal(2, 2, size, 16),
        decays(2, tokens, 2),
        rates(2, tokens, 2),
    ]
    heads = {"q_num_heads": query_heads, "kv_num_heads": 2}
    return SingleNode("LinearAttention", *inputs, outputs="y,p", **heads, **attributes)


def delta_net(*tokens, **attributes):
    qkv = normal(*tokens, 2, 8), unit(*tokens, 2, 8, seed=1), normal(*tokens, 4, 16)
    gates = decays(*tokens, 4), rates(*tokens, 4)
    inputs = *qkv, None, *gates, normal(2, 4, 16, 8)
    return SingleNode("GatedDeltaNet", *inputs, outputs="y,p", **attributes)


def conv(tokens=5, **attributes):
    inputs = normal(2, 6, tokens), normal(6, 1, 4), normal(6), normal(2, 6, 3, seed=1)
    return SingleNode("CausalConvWithState", *inputs, outputs="y,p", **attributes)


GATED_NORM = SingleNode(
    "GatedRMSNorm", normal(2, 3, 32) / 100, normal(16), normal(2, 3, 32, seed=1)
)
CASES = {
    "gated delta": linear(),
    "long": linear(64, size=32).changed({3: None}),
    "linear": linear(update_rule="linear", scale=0.5).changed({4: None, 5: None}),
    "gated by key": linear(update_rule="gated").changed({4: decays(2, 6, 16), 5: None}),
    "delta": linear(update_rule="delta").changed({4: None, 5: rates(2, 6, 1)}),
    "grouped queries": linear(query_heads=4),
    "shared queries and keys": linear(query_heads=1, key_heads=1),
    "keys that aren't normalized": linear().changed({1: normal(2, 6, 16, seed=1)}),
    "net": delta_net(2, 5),
    "ragged net": delta_net(7).changed({3: int32(0, 2, 7), 6: None}),
    "packed net": delta_net(6, qk_l2_norm=1).changed({0: normal(6, 96) / 1e5, 1: None, 2: None}),
    "net with softplus": delta_net(
        2, 5, gate_activation="softplus", beta_activation="sigmoid"
    ).changed({4: normal(2, 5, 4), 7: normal(4), 8: normal(4, seed=1)}),
    "net with a sigmoid": delta_net(6, gate_activation="kda").changed(
        {4: normal(6, 4, 8), 7: normal(4), 8: normal(32)}
    ),
    "gates": SingleNode(
        "LinearAttentionGate",
        4 * normal(2, 5, 4),
        normal(4),
        decays(4),
        normal(2, 5, 4),
        outputs="y,b",
    ),
    "gated sum": SingleNode("GatedAdd", normal(2, 3, 8), normal(2, 3, 8, seed=1), rates(2, 3, 1)),
    "gated norm": GATED_NORM,
    "norm with a sigmoid": GATED_NORM.changed(activation="sigmoid", epsilon=0.01),
    "conv": conv(activation="silu"),
    "conv of a first token": conv(1).changed({2: None, 3: None}),
    "dilated conv": conv(dilation=2).changed({3: normal(2, 6, 6)}),
    "conv with channels last": conv(channels_last=1).changed(
        {0: normal(2, 5, 2, 3), 3: normal(2, 3, 2, 3)}
    ),
    "float16 net": delta_net(2, 40).in_float16(but=[6]),
}


@pytest.mark.parametrize("name", CASES)
def test_the_cpu_provider_passes_and_a_small_error_fails(ask, name):
    CASES[name].assert_is_judged_sharply(ask, CASES[name].on_cpu())


def test_a_window_holds_the_state_after_each_of_the_last_tokens(ask):
    node = linear(2)
    outputs = node.on_cpu()
    first = node.changed({i: node.inputs[i][:, :1].copy() for i in (0, 1, 2, 4, 5)}).on_cpu()["p"]
    windowed = node.changed({3: np.stack([first, first, node.inputs[3]])}, state_window=3)
    windowed.assert_passes(ask, outputs | {"p": np.stack([0 * first, first, outputs["p"]])})


def test_packed_sequences_are_convolved_each_with_its_own_state(ask):
    batched = conv(activation="silu")
    x, weight, bias, past = batched.inputs
    outputs = batched.on_cpu()
    inputs = np.concatenate(x.swapaxes(1, 2)), weight, int32(0, 5, 10), bias, past
    node = SingleNode("VarlenCausalConvWithState", *inputs, outputs="y,p", activation="silu")
    node.assert_is_judged_sharply(ask, outputs | {"y": np.concatenate(outputs["y"].swapaxes(1, 2))})


def test_a_window_holds_the_convolution_state_after_each_token(ask):
    node = conv(2)
    outputs, past = node.on_cpu(), node.inputs[3]
    first = node.changed({0: node.inputs[0][:, :, :1].copy()}).on_cpu()["p"]
    windowed = node.changed({3: np.stack([first, first, past])}, state_window=3)
    windowed.assert_passes(ask, outputs | {"p": np.stack([0 * first, first, outputs["p"]])})
