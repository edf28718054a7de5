"""Tests the references for packed and paged attention against the padded operators on the CPU."""

import numpy as np
from oracle.kernels.attention.single_node import SingleNode, int32, normal, rotary_caches

LENGTHS, CUMULATIVE = int32(1, 2, 4), int32(0, 1, 3, 7)
OFFSETS = int32(0, 4, 5, 8, 9, 10, 11, 1, 2, 3, 6, 7).reshape(3, 4)
IS_TOKEN = np.arange(4) < LENGTHS[:, None]


def test_padding_is_removed_and_restored_exactly(ask):
    x = normal(3, 4, 8)
    outputs = {"y": x[IS_TOKEN], "o": OFFSETS, "c": CUMULATIVE, "m": int32(4)}
    SingleNode("RemovePadding", x, LENGTHS, outputs="y,o,c,m").assert_passes(ask, outputs)
    restore = SingleNode("RestorePadding", x[IS_TOKEN], OFFSETS)
    restore.assert_is_judged_sharply(ask, {"y": x * IS_TOKEN[:, :, None]})


def test_packed_attention_is_attention_on_the_tokens(ask):
    x, weights, bias = normal(3, 4, 8), (normal(8, 48), normal(48)), normal(1, 2, 4, 4)
    y = SingleNode("Attention", x, *weights, LENGTHS, None, bias, num_heads=2).on_cpu()["y"]
    inputs = x[IS_TOKEN], *weights, OFFSETS, CUMULATIVE, bias
    node = SingleNode("PackedAttention", *inputs, num_heads=2)
    node.assert_is_judged_sharply(ask, {"y": y[IS_TOKEN]})


def test_packed_multi_head_attention_takes_both_layouts(ask):
    qkv = [normal(3, 4, 16, seed=seed) for seed in range(3)]
    y = SingleNode("MultiHeadAttention", *qkv, normal(48), LENGTHS, num_heads=2).on_cpu()["y"]
    inputs = *(x[IS_TOKEN] for x in qkv), normal(48), OFFSETS, CUMULATIVE
    node = SingleNode("PackedMultiHeadAttention", *inputs, num_heads=2)
    node.assert_is_judged_sharply(ask, {"y": y[IS_TOKEN]})
    packed = np.stack([x.reshape(7, 2, 8) for x in inputs[:3]], 2)
    node.changed({0: packed, 1: None, 2: None}).assert_passes(ask, {"y": y[IS_TOKEN]})


def test_paged_attention_is_group_query_attention_on_scattered_blocks(ask):
    pasts, table = int32(6, 0, 3), int32([4, 1], [5, 0], [2, 3])
    qkv = normal(3, 4, 64), normal(3, 4, 32), normal(3, 4, 32, seed=1)
    pools, rotary = [normal(6, 4, 2, 16, seed=seed) for seed in range(2)], rotary_caches(8, 8)
    settings = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "local_window_size": 5}
    caches = [pool[table].reshape(3, 8, 2, 16).swapaxes(1, 2) for pool in pools]
    caches = [np.concatenate([cache, cache], 2) for cache in caches]
    inputs = *qkv, *caches, pasts + LENGTHS - 1, np.array(8, np.int32), *rotary
    padded = SingleNode("GroupQueryAttention", *inputs, outputs="y,k,v", **settings)
    outputs = padded.changed({11: normal(4), 16: LENGTHS}).on_cpu()

    expected = {"y": outputs["y"][IS_TOKEN], "k": pools[0].copy(), "v": pools[1].copy()}
    for entry, token in np.argwhere(IS_TOKEN):
        block, offset = divmod(position := pasts[entry] + token, 4)
        for name in "kv":
            expected[name][table[entry, block], offset] = outputs[name][entry, :, position]
    inputs = *(x[IS_TOKEN] for x in qkv), *pools, CUMULATIVE, pasts, table, *rotary, None, normal(4)
    node = SingleNode("PagedAttention", *inputs, outputs="y,k,v", **settings)
    node.assert_is_judged_sharply(ask, expected)
