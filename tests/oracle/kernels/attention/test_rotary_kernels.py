"""Tests the references for the rotary embeddings against the CPU provider."""

import numpy as np
import pytest
from oracle.kernels.attention.single_node import SingleNode, normal, rotary_caches

POSITIONS = np.random.default_rng(0).integers(0, 32, (3, 2, 5))
PLAIN = SingleNode("RotaryEmbedding", normal(2, 5, 48), POSITIONS[0], *rotary_caches(32, 8))
MULTIMODAL = SingleNode(
    "MRotaryEmbedding", normal(2, 3, 5, 16), POSITIONS, *PLAIN.inputs[2:], mrope_section=[4, 2, 2]
)
CASES = {
    "halves": PLAIN,
    "interleaved": PLAIN.changed(interleaved=1),
    "offset": PLAIN.changed({1: np.array([7])}),
    "split heads": PLAIN.changed({0: normal(2, 3, 5, 16)}),
    "partial": PLAIN.changed(num_heads=2, rotary_embedding_dim=16),
    "float16": PLAIN.in_float16(),
    "sections": MULTIMODAL,
    "interleaved sections": MULTIMODAL.changed(mrope_layout=1, interleaved=1),
    "scaled sections": MULTIMODAL.changed(
        {0: normal(2, 5, 48)}, scale=1.5, num_heads=2, rotary_embedding_dim=16
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_cpu_provider_passes_and_a_small_error_fails(ask, name):
    CASES[name].assert_is_judged_sharply(ask, CASES[name].on_cpu())


def test_another_base_fails_in_float16(ask):
    wrong = PLAIN.changed(enumerate(rotary_caches(32, 8, base=11000.0), 2)).in_float16().on_cpu()
    assert PLAIN.in_float16().verdict(ask, wrong).status == "fail"


def test_gemma_rotation_is_the_plain_one_with_given_angles(ask):
    x = normal(2, 3, 5, 16).astype(np.float16)
    y = PLAIN.changed({0: x}).in_float16().on_cpu()["y"]
    angles = np.tile(POSITIONS[0, ..., None] * 10000.0 ** (-np.arange(8) / 8), 2).astype(np.float32)
    exchanged = np.concatenate([-x[..., 8:], x[..., :8]], 3)
    node = SingleNode("GemmaRotaryEmbedding", angles, x, exchanged, -x, -exchanged, outputs="y,k")
    node.assert_is_judged_sharply(ask, {"y": y, "k": -y})
