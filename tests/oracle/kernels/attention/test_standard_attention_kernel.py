"""Tests the reference for ONNX's own Attention, against the CPU provider and onnx.reference."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from oracle.kernels.attention.single_node import SingleNode, normal


def attention(queries, keys, *others, opset=24, **attributes):
    qkv = 2 * normal(1, 4, queries, 64), normal(1, 2, keys, 64), normal(1, 2, keys, 64, seed=1)
    return SingleNode("Attention", *qkv, *others, opset=opset, **attributes)


LEFT_PADDED = np.tri(16, dtype=bool) & (np.arange(16) >= 5)
PAST = normal(1, 2, 500, 64, seed=2), normal(1, 2, 500, 64, seed=3)
CASES = {
    "prompt": attention(128, 128, opset=23, is_causal=1),
    "step": attention(1, 1, None, *PAST, outputs="y,k,v", is_causal=1),
    "boolean mask": attention(16, 16, LEFT_PADDED),
    "float16 mask": attention(16, 16, np.where(LEFT_PADDED, 0.0, -65504)).in_float16(),
    "outside cache": attention(4, 64, None, None, None, np.array([20]), is_causal=1),
}


@pytest.mark.parametrize("name", CASES)
def test_the_cpu_provider_passes_and_a_small_error_fails(ask, name):
    CASES[name].assert_is_judged_sharply(ask, CASES[name].on_cpu())


@pytest.mark.parametrize("mode", range(4))
def test_it_agrees_with_onnx_on_windows_and_on_every_stage_of_the_scores(ask, mode):
    inputs = normal(2, 5, 32), normal(2, 7, 16), normal(2, 7, 8), normal(4, 5, 6)
    settings = {"left_window_size": 2, "right_window_size": 1, "qk_matmul_output_mode": mode}
    node = SingleNode("Attention", *inputs, outputs="y,,,s", opset=25, **settings)
    # onnx.reference caps the scores of mode 0 too, which the specification calls raw.
    node = node.changed(q_num_heads=4, kv_num_heads=2, softcap=2.0 if mode else 0.0)
    y, scores = ReferenceEvaluator(node.model()).run(None, node.feeds)
    node.assert_passes(ask, {"y": y, "s": scores})


def test_a_query_that_may_see_no_key_must_get_zeros(ask):
    node = CASES["boolean mask"]
    y = node.on_cpu()["y"]
    y[0, 0, 0, 0] = 1e-3
    assert node.verdict(ask, {"y": y}).status == "fail"
