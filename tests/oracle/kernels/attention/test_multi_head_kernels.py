"""Tests the references for MultiHeadAttention, Attention and the operators derived from them."""

import numpy as np
import pytest
from oracle.kernels.attention.single_node import SingleNode, int32, normal, rotary_caches


def mha(queries=5, keys=5, value_width=32, outputs="y", **attributes):
    qkv = normal(2, queries, 32), normal(2, keys, 32, seed=1), normal(2, keys, value_width, seed=2)
    return SingleNode("MultiHeadAttention", *qkv, outputs=outputs, num_heads=2, **attributes)


def attention(width=96, outputs="y", **attributes):
    inputs = normal(2, 5, 24), normal(24, width) / 4, normal(width)
    return SingleNode("Attention", *inputs, outputs=outputs, num_heads=2, **attributes)


def quantized_attention(weight_scale, weight_zero_point, outputs="y", **attributes):
    rng = np.random.default_rng(0)
    x, weights = (
        rng.integers(0, 256, (2, 5, 24), np.uint8),
        rng.integers(-64, 64, (24, 96), np.int8),
    )
    scales = np.float32(0.01), weight_scale
    inputs = x, weights, normal(96), *scales, int32(5, 3), np.uint8(120), weight_zero_point
    return SingleNode(
        "QAttention", *map(np.asarray, inputs), outputs=outputs, num_heads=2, **attributes
    )


def mask(*shape):
    return (normal(*shape) > -0.5).astype(np.int32)


def past(length, first):
    return {first: normal(2, 2, length, 16, seed=3), first + 1: normal(2, 2, length, 16, seed=4)}


LEFT_PADDED = int32([1, 1, 1, 1, 1], [0, 0, 1, 1, 1])
BEAMS = mask(1, 2, 8)
CASES = {
    "plain": mha(),
    "cross with a bias": mha(3, 7, 16, scale=0.4).changed({3: normal(80)}),
    "cross with split heads": mha(3).changed(past(7, 1) | {3: normal(96)}),
    "cross gives its keys": mha(3, 7, outputs="y,k,v").changed({3: normal(96)}),
    "causal": mha(unidirectional=1),
    "causal after a past": mha(outputs="y,k,v", unidirectional=1).changed(past(3, 6)),
    "causal step": mha(1, 7, unidirectional=1),
    "lengths": mha().changed({4: int32(5, 2)}),
    "lengths and offsets": mha().changed({4: int32(5, 2, 0, 5, 10, 0, 5, 10)}),
    "mask of keys": mha(outputs="y,k,v").changed({4: mask(2, 8)} | past(3, 6)),
    "mask of pairs": mha(3, 7).changed({4: mask(2, 3, 7), 5: normal(1, 2, 3, 7)}),
    "weak mask": mha(mask_filter_value=-2.0).changed({4: mask(2, 5)}),
    "left padding": mha(unidirectional=1).changed({4: LEFT_PADDED}),
    "mask as a bias": mha().changed({5: (mask(2, 2, 5, 5) == 0) * np.finfo(np.float32).min}),
    "scores": mha(outputs="y,k,v,s").changed({4: mask(2, 5), 5: normal(2, 2, 5, 5)}),
    "only scores": mha(3, outputs="y,,,s").changed(past(7, 1)),
    "shared buffer": mha(1, 1, outputs="y,k,v").changed(past(8, 6) | {8: int32(4), 9: BEAMS}),
    "decoding across": SingleNode(
        "DecoderMaskedMultiHeadAttention",
        normal(2, 1, 32),
        outputs="y,,,s",
        num_heads=2,
        output_qk=1,
    ).changed(past(8, 1) | {3: mask(2, 8), 10: normal(96)}),
    "Attention": attention(),
    "Attention with sizes": attention(80, qkv_hidden_sizes=[32, 32, 16], scale=0.1),
    "Attention with lengths": attention().changed({3: int32(5, 2)}),
    "Attention with starts": attention().changed({3: int32(5, 4, 2, 1)}),
    "Attention with a mask": attention(unidirectional=1).changed({3: LEFT_PADDED}),
    "Attention with pairs": attention().changed({3: mask(2, 5, 5), 5: normal(2, 2, 5, 5)}),
    "Attention after a past": attention(outputs="y,p", unidirectional=1).changed(
        {3: mask(2, 8), 4: normal(2, 2, 2, 3, 16)}
    ),
    "QAttention": quantized_attention(np.float32(0.01), np.int8(3)),
    "QAttention by column": quantized_attention(
        np.abs(normal(96)) / 100, (3 * normal(96)).astype(np.int8), "y,p", unidirectional=1
    ).changed({5: None, 8: normal(2, 2, 2, 3, 16)}),
}


@pytest.mark.parametrize("name", CASES)
def test_the_cpu_provider_passes_and_a_small_error_fails(ask, name):
    CASES[name].assert_is_judged_sharply(ask, CASES[name].on_cpu())


def test_packed_inputs_mean_the_same_as_separate_ones(ask):
    node = mha().changed({3: normal(96)})
    packed = np.stack([x.reshape(2, 5, 2, 16) for x in node.inputs[:3]], 3)
    node.changed({0: packed, 1: None, 2: None}).assert_passes(ask, node.on_cpu())
    node.changed({1: packed[:, :, :, 1:], 2: None}).assert_passes(ask, node.on_cpu())


def test_a_square_mask_is_read_from_the_row_after_the_past(ask):
    node, square = CASES["Attention after a past"], mask(2, 1, 10, 10)
    outputs = node.changed({3: square[:, 0, 3:8, :8].copy()}).on_cpu()
    node.changed({3: square}).assert_passes(ask, outputs)


def test_attention_rotates_halves_with_a_base_of_ten_thousand(ask):
    node = attention(do_rotary=1)
    x, weights, bias = node.inputs
    q, k, v = np.split(x @ weights + bias, 3, 2)
    rotation = np.array([0]), *rotary_caches(5, 8)
    q, k = (SingleNode("RotaryEmbedding", x.copy(), *rotation).on_cpu()["y"] for x in (q, k))
    node.assert_is_judged_sharply(ask, mha().changed(enumerate([q, k, v.copy()])).on_cpu())


def test_a_mask_shifted_by_one_fails_in_float16(ask):
    node = mha(40, 40).changed({4: int32(40, 30)})
    wrong = node.changed({4: int32(40, 31)}).on_cpu()["y"].astype(np.float16)
    assert node.in_float16().verdict(ask, {"y": wrong}).status == "fail"


def test_a_padding_row_does_not_reach_the_next_layer(ask):
    layer = "com.microsoft.MultiHeadAttention <num_heads = 2, unidirectional = 1>"
    node = mha(unidirectional=1).changed({4: LEFT_PADDED})
    first = node.on_cpu()["y"]
    y = node.changed(enumerate([first] * 3)).on_cpu()["y"]
    body = f'{{ a = {layer} (q, k, v, "", m) y = {layer} (a, a, a, "", m) }}'
    question = ask(body, m=LEFT_PADDED, **dict(zip("qkv", node.inputs, strict=False)))
    y[1, :2] = 7
    assert question.status(y) == "pass"
    y[1, 2] *= 1.01
    assert question.status(y) == "fail"


@pytest.mark.parametrize(("position", "value"), [(1, 1e6), (2, np.nan)])
def test_a_masked_key_that_leaks_through_an_added_mask_is_no_mismatch(ask, position, value):
    node = CASES["lengths"]
    leaking = node.inputs[position].copy()
    leaking[1, 4] = value
    node = node.changed({position: leaking})
    assert node.verdict(ask, node.on_cpu()).status != "fail"


def test_a_key_cache_whose_layout_differs_by_provider_gives_no_verdict(ask):
    inputs = *mha(1, 1).inputs, None, None, *past(8, 0).values(), int32(4)
    settings = {"num_heads": 2, "past_present_share_buffer": 1}
    node = SingleNode("DecoderMaskedMultiHeadAttention", *inputs, outputs="y,k,v", **settings)
    outputs = node.on_cpu()
    assert node.verdict(ask, outputs).status == "inconclusive"
    assert node.verdict(ask, outputs | {"v": -outputs["v"]}).status == "fail"


def test_an_output_that_is_all_padding_is_no_pass(ask):
    node = mha().changed({4: int32(0, 0)})
    assert node.verdict(ask, node.on_cpu()).status == "inconclusive"
