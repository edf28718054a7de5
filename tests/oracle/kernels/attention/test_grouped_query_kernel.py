"""Tests the reference for GroupQueryAttention against the CPU provider and against faults."""

import numpy as np
import pytest
from oracle.kernels.attention.single_node import SingleNode, int32, normal, rotary_caches


def gqa(tokens, totals, slots=None, longest=None, size=16, outputs="y,k,v", **attributes):
    batch = len(totals)
    past = [None if slots is None else normal(batch, 2, slots, size, seed=s) for s in (3, 4)]
    return SingleNode(
        "GroupQueryAttention",
        normal(batch, tokens, 4 * size),
        normal(batch, tokens, 2 * size, seed=1),
        normal(batch, tokens, 2 * size, seed=2),
        *past,
        int32(*totals) - 1,
        np.array(longest or max(totals), np.int32),
        *(rotary_caches(64, size // 2) if attributes.get("do_rotary") else ()),
        outputs=outputs,
        num_heads=4,
        kv_num_heads=2,
        **attributes,
    )


PROMPT = gqa(5, [5, 5], do_rotary=1)
STEP = gqa(1, [7, 4], 12, do_rotary=1)
CHUNK = gqa(3, [9], 6, do_rotary=1)
SLIDING = {"sliding_window_cache": 1, "local_window_size": 4, "do_rotary": 1}
NO_KEYS = np.zeros((1, 0, 32), np.float32)
CASES = {
    "prompt": PROMPT,
    "padded prompt": gqa(5, [5, 3], 8, do_rotary=1),
    "empty past": gqa(5, [5], 0),
    "step in a fixed cache": STEP,
    "step in a growing cache": gqa(1, [7, 7], 6),
    "chunk": CHUNK,
    "total is the capacity": gqa(3, [7], 12, 12, do_rotary=1),
    "packed": STEP.changed({0: normal(2, 1, 128), 1: None, 2: None}),
    "interleaved": CHUNK.changed(rotary_interleaved=1),
    "partial rotation": gqa(3, [9], 6, size=32, do_rotary=1).changed(
        enumerate(rotary_caches(64, 8), 7)
    ),
    "window": CHUNK.changed(local_window_size=3),
    "softcap and scale": PROMPT.changed(softcap=2.0, scale=0.7),
    "smooth softmax": CHUNK.changed(smooth_softmax=1),
    "sinks": STEP.changed({11: normal(4)}),
    "positions of a step": STEP.changed({9: np.array([[20], [3]])}),
    "positions of a chunk": CHUNK.changed({9: np.array([[20, 3, 9]])}),
    "positions of a prompt": PROMPT.changed({9: np.array([[2, 9, 4, 0, 6], [5, 1, 1, 7, 3]])}),
    "bias of each head": STEP.changed({10: normal(1, 4, 1, 7)}),
    "bias after softcap": PROMPT.changed({10: normal(2, 1, 5, 5)}, softcap=1.5),
    "bidirectional": gqa(5, [5, 3], causal=0),
    "padded chunks": gqa(4, [9, 3, 5], 12, 12, do_rotary=1).changed({16: int32(4, 2, 0)}),
    "another layer's cache": gqa(2, [6], 6, do_rotary=1).changed({1: NO_KEYS, 2: NO_KEYS}),
    "sliding step": gqa(1, [11, 3, 7], 6, **SLIDING).changed({10: normal(3, 4, 1, 11)}),
    "sliding prompt": gqa(9, [9], 4, **SLIDING),
    "scores": gqa(3, [9], 6, outputs="y,k,v,s", qk_output=1, softcap=2.0),
    "scores with a bias": gqa(3, [9], 6, outputs="y,k,v,s", qk_output=1).changed(
        {10: normal(1, 4, 3, 9)}
    ),
    "weights": gqa(1, [7, 4], 12, outputs="y,k,v,s", qk_output=2),
    "prompt of 40": gqa(40, [40], size=64, do_rotary=1),
}


@pytest.mark.parametrize("name", CASES)
def test_the_cpu_provider_passes_and_a_small_error_fails(ask, name):
    CASES[name].assert_is_judged_sharply(ask, CASES[name].on_cpu())


@pytest.mark.parametrize("name", ["prompt of 40", "sinks", "bias after softcap"])
def test_float16_passes_and_a_tenth_off_fails(ask, name):
    node = CASES[name].in_float16()
    node.assert_is_judged_sharply(ask, node.on_cpu())


@pytest.mark.parametrize(
    "fault",
    [
        {"inputs": dict(enumerate(rotary_caches(64, 32, base=20000.0), 7))},
        {"local_window_size": 17},
        {"softcap": 5.0},
        {"smooth_softmax": 1},
    ],
)
def test_a_fault_fails_even_in_float16(ask, fault):
    node = CASES["prompt of 40"].changed(local_window_size=16)
    wrong = node.in_float16().on_cpu() | {"y": node.changed(**fault).in_float16().on_cpu()["y"]}
    assert node.in_float16().verdict(ask, wrong).status == "fail"


def test_padding_may_hold_anything_on_input_and_on_output(ask):
    node = CASES["padded chunks"]
    outputs = node.on_cpu()
    inputs = [x.copy() for x in node.inputs[:5]]
    for new in *inputs[:3], outputs["y"]:
        new[1, 2:] = np.nan
    for cache in *inputs[3:], outputs["k"], outputs["v"]:
        cache[1, :, 3:] = np.nan
    node.changed(enumerate(inputs)).assert_passes(ask, outputs)
    outputs["v"][1, 0, 0, 0] *= np.float32(1 + 2e-7)
    assert node.verdict(ask, outputs).status == "fail"


def test_queries_and_keys_are_normalized_before_the_rotation(ask):
    def normalized(x, weight):
        heads = x.reshape(*x.shape[:2], -1, 16)
        return (heads / np.sqrt(np.mean(heads**2, 3, keepdims=True) + 0.5) * weight).reshape(
            x.shape
        )

    weights = normal(16), normal(16, seed=1)
    outputs = CHUNK.changed(enumerate(map(normalized, CHUNK.inputs, weights))).on_cpu()
    CHUNK.changed(enumerate(weights, 14), qk_norm_epsilon=0.5).assert_passes(ask, outputs)


def online_softmax_in_float16(query, key, value):
    """Attends key by key, and rounds every score, weight and running sum to float16."""
    scores = np.zeros((len(query), len(key)), np.float16)
    for column in range(query.shape[1]):
        scores += np.outer(query[:, column], key[:, column])
    scores *= np.float16(query.shape[1] ** -0.5)
    scores[np.triu_indices(len(key), 1)] = -np.inf
    highest, total, output = scores[:, :1], np.float16(0), np.float16(0)
    for score, row in zip(scores.T[:, :, None], value, strict=True):
        higher = np.maximum(highest, score)
        rescale, weight = np.exp(highest - higher), np.exp(score - higher)
        highest, total, output = higher, total * rescale + weight, output * rescale + weight * row
    return output / total


@pytest.mark.parametrize("sharpness", [0.1, 1, 8])
def test_an_online_softmax_that_rounds_everything_to_float16_passes(ask, sharpness):
    q, k, v = (normal(1, 128, 64, seed=seed).astype(np.float16) for seed in range(3))
    q, v = q * np.float16(sharpness), v + np.float16(1)
    lengths = int32(127), np.array(128, np.int32)
    node = SingleNode(
        "GroupQueryAttention", q, k, v, None, None, *lengths, num_heads=1, kv_num_heads=1
    )
    node.assert_is_judged_sharply(ask, {"y": online_softmax_in_float16(q[0], k[0], v[0])[None]})


@pytest.mark.parametrize(("tokens", "total"), [(48, 48), (1, 40)])
def test_sparse_attention_hides_the_blocks_that_a_head_lacks(ask, tokens, total):
    dense = gqa(tokens, [total], 48, do_rotary=1)
    layouts = np.array([[[1, 0, 0], [0, 1, 0], [1, 0, 1]], [[1, 0, 0], [1, 1, 0], [0, 1, 1]]])
    visible = np.kron(np.tile(layouts, (2, 1, 1)), np.ones((16, 16)))[
        None, :, total - tokens : total, :total
    ]
    outputs = dense.changed({10: np.where(visible, 0, -1e9).astype(np.float32)}).on_cpu()
    blocks = int32([0, 1, 2, 4], [0, 1, 3, 5]), int32([0, 1, 0, 2, -1], [0, 0, 1, 1, 2])
    inputs = *dense.inputs[:5], *blocks, dense.inputs[6], int32(total), *dense.inputs[7:]
    settings = dense.attributes | {"sparse_block_size": 16}
    SingleNode("SparseAttention", *inputs, outputs="y,k,v", **settings).assert_passes(ask, outputs)
