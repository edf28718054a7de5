"""The fused normalizations and activations, against the CPU provider or their unfused graphs."""

import numpy as np
import pytest
from single_nodes import SingleNode, draws

SKIP = "com.microsoft.SkipLayerNormalization"
SKIP_RMS = "com.microsoft.SkipSimplifiedLayerNormalization"
EMBED = "com.microsoft.EmbedLayerNormalization"


def embedding(draw, mask, segments=True, positions=None, **options):
    ids = np.array([[3, 0, 9, 4], [1, 1, 7, 2]], np.int32)
    segment_ids, table = (ids % 2, draw(2, 24)) if segments else (None, None)
    mask = None if mask is None else np.array(mask, np.int32)
    weights = draw(10, 24), draw(6, 24), table, draw(24), draw(24)
    return SingleNode(EMBED, ids, segment_ids, *weights, mask, positions, **options)


def nodes(dtype):
    draw = draws(0, dtype)
    x, skip, gamma, beta, bias = draw(2, 3, 96), draw(2, 3, 96), draw(96), draw(96), draw(96)
    outlier = draw(4, 2048)
    outlier[:, 3] = 6000
    return [
        SingleNode(SKIP, x, skip, gamma),
        SingleNode(SKIP, x, skip, gamma, beta, bias, outputs="y--s", epsilon=0.1),
        SingleNode(SKIP, x + 8, skip[:1], gamma, None, bias, outputs="ymis"),
        SingleNode(SKIP, x, skip[0], gamma, beta),
        SingleNode(SKIP_RMS, x, skip, gamma, bias, outputs="ymis"),
        SingleNode(SKIP_RMS, outlier, draw(4, 2048), draw(2048), outputs="y--s", epsilon=1e-5),
        SingleNode("SimplifiedLayerNormalization", x, gamma, outputs="yi", stash_type=1),
        SingleNode("SimplifiedLayerNormalization", x, draw(3, 96), axis=1, epsilon=0.5, opset=14),
        SingleNode("LayerNormalization", x, gamma, beta, outputs="ymi", opset=12),
        embedding(draw, [[1, 1, 1, 1], [1, 1, 0, 0]], outputs="yms"),
        embedding(draw, [[1] * 4] * 2, False, np.array([[5, 0, 2, 2]], np.int32), outputs="ym"),
        SingleNode("com.microsoft.Gelu", 3 * x),
        SingleNode("com.microsoft.BiasGelu", 3 * x, bias),
        SingleNode("com.microsoft.FastGelu", 3 * x),
        SingleNode("com.microsoft.FastGelu", 3 * x, bias),
        SingleNode("com.microsoft.QuickGelu", 3 * x),
        SingleNode("com.microsoft.QuickGelu", 3 * x, alpha=1.0),
    ]


@pytest.mark.parametrize("node", nodes(np.float32) + nodes(np.float16), ids=repr)
def test_the_cpu_provider_passes_and_a_small_error_does_not(run_context, node):
    node.assert_passes(run_context)


def test_the_two_gelus_are_told_apart(ask):
    x = draws(1)(64)
    fast = ask("{ y = com.microsoft.FastGelu(x) }", x=x)
    assert fast.status(ask('{ y = Gelu<approximate="tanh">(x) }', x=x).expected.value) == "pass"
    assert fast.status(ask("{ y = com.microsoft.Gelu(x) }", x=x).expected.value) == "fail"


def test_only_the_index_of_a_mask_with_gaps_is_open(run_context):
    node = embedding(draws(2), [[1, 0, 1, 1], [1, 1, 0, 0]], outputs="ym")
    expected = node.expected(run_context)
    assert np.isinf(expected["m"].allowed).tolist() == [True, False]
    assert np.isfinite(expected["y"].allowed).all()


def test_an_embedding_without_a_mask_passes(run_context):
    assert embedding(draws(2), None, outputs="ym").verdict(run_context).status == "pass"


UNFUSED_GROUP_NORM = """
    first = Transpose<perm=[0,3,1,2]>(sum)
    normed = GroupNormalization<num_groups=2>(first, gamma, beta)
    last = Transpose<perm=[0,2,3,1]>(normed)
"""


@pytest.mark.parametrize(
    ("fused", "unfused", "shapes"),
    [
        (
            "GroupNorm<groups=2, activation=1>(x, gamma, beta)",
            f"sum = Identity(x) {UNFUSED_GROUP_NORM} gate = Sigmoid(last) y = Mul(last, gate)",
            {"x": (2, 3, 5, 8), "gamma": (8,), "beta": (8,)},
        ),
        (
            "GroupNorm<groups=2, activation=0, channels_last=0>(x, gamma, beta)",
            "y = GroupNormalization<num_groups=2>(x, gamma, beta)",
            {"x": (2, 8, 3, 5), "gamma": (8,), "beta": (8,)},
        ),
        (
            "SkipGroupNorm<groups=2, activation=0>(x, gamma, beta, skip, bias)",
            f"sum = Sum(x, skip, bias) {UNFUSED_GROUP_NORM} y = Identity(last)",
            {"x": (2, 3, 5, 8), "gamma": (8,), "beta": (8,), "skip": (2, 1, 1, 8), "bias": (8,)},
        ),
        (
            "BiasAdd(x, bias, skip)",
            "y = Sum(x, bias, skip)",
            {"x": (2, 3, 8), "bias": (8,), "skip": (2, 3, 8)},
        ),
        (
            "BiasSplitGelu(x, bias)",
            "s = Add(x, bias) a, b = Split<axis=-1, num_outputs=2>(s) g = Gelu(b) y = Mul(a, g)",
            {"x": (2, 3, 16), "bias": (16,)},
        ),
        (
            "BiasSoftmax<axis=2, is_inner_broadcast=1>(x, bias)",
            "s = Add(x, bias) y = Softmax(s)",
            {"x": (2, 3, 8), "bias": (2, 1, 8)},
        ),
        (
            "BiasSoftmax<axis=2, is_inner_broadcast=0>(x, bias)",
            "s = Add(x, bias) y = Softmax(s)",
            {"x": (2, 3, 8), "bias": (1, 3, 8)},
        ),
    ],
)
def test_an_operator_without_a_cpu_kernel_equals_its_unfused_graph(ask, fused, unfused, shapes):
    draw = draws(3)
    feeds = {name: draw(*shape) for name, shape in shapes.items()}
    right = ask(f"{{ {unfused} }}", **feeds).expected.value
    question = ask(f"{{ y = com.microsoft.{fused} }}", **feeds)
    assert question.status(right) == "pass"
    assert question.status(right * np.float32(1.01)) == "fail"


@pytest.mark.slow
def test_the_shipped_fused_encoder_passes(run_context):
    verdict = run_context.check("cpu", "check_parity", "fused_encoder_fp16")
    assert (verdict.status, verdict.metrics["warnings"]) == ("pass", []), verdict.message
