"""The tolerance passes any error that rounding explains, and no other."""

import numpy as np
import pytest

from epcheck.records.overrides import Override

RNG = np.random.default_rng(0)
A, B = RNG.standard_normal((8, 768), "f"), RNG.standard_normal((768, 8), "f")
nan, inf = np.nan, np.inf


def to_tf32(x):
    return ((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


def term_by_term(a, b):
    return np.cumsum(a[:, :, None] * b, axis=1, dtype=a.dtype)[:, -1]


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_sums_are_judged_by_their_terms_at_any_scale(ask, scale):
    a = A * np.float32(scale)
    question = ask("{ y = MatMul(a, b) }", a=a, b=B)
    assert question.status(a @ B) == question.status(term_by_term(a, B)) == "pass"
    assert question.status(a[:, 1:] @ B[1:]) == "fail"
    assert question.status(to_tf32(a) @ to_tf32(B)) == "fail"


@pytest.mark.parametrize(
    ("precision", "correct"),
    [
        ("tf32", to_tf32(A) @ to_tf32(B)),
        ("fp16", term_by_term(A.astype("e"), B.astype("e")).astype("f")),
    ],
)
def test_declared_precision_allows_its_own_rounding(ask, precision, correct):
    question = ask("{ y = MatMul(a, b) }", precision=precision, a=A, b=B)
    assert question.status(correct) == "pass"
    assert precision in question.verdict(correct).message
    assert question.status(A[:, 64:] @ B[64:]) == "fail"


def test_cancellation_and_drift_are_allowed(ask):
    x = np.concatenate([A[0], -A[0]]) * 1000
    question = ask("{ y = ReduceSum(x) }", x=x)
    assert question.status(np.cumsum(x)[-1:]) == "pass"
    assert question.status([5]) == "fail"
    ordered = np.sort(x)
    assert ask("{ y = ReduceSum(x) }", x=ordered).status(np.cumsum(ordered)[-1:]) == "pass"
    tenths = np.full(20000, 0.1, "f")
    assert ask("{ y = ReduceSum(x) }", x=tenths).status(np.cumsum(tenths)[-1:]) == "pass"


def test_attention_weights_with_one_large_term(ask):
    logits = 6 * RNG.standard_normal((400, 32))
    weights = (np.exp(logits) / np.exp(logits).sum(1, keepdims=True)).astype("f")
    values = RNG.standard_normal((32, 256), "f")
    verdict = ask("{ y = MatMul(a, b) }", a=weights, b=values).verdict(
        term_by_term(weights, values)
    )
    assert verdict.metrics["tolerance_used"] < 0.7


def test_bias_that_no_single_element_shows_fails_on_average(ask):
    question = ask("{ y = MatMul(a, b) }", a=A, b=B)
    biased = (question.expected.value + 0.8 * question.expected.allowed).astype("f")
    assert "average error" in question.verdict(biased).message


@pytest.mark.parametrize("op", ["Neg", "Relu", "Transpose", "Floor", "ReduceMax"])
def test_what_the_spec_fixes_is_exact(ask, op):
    question = ask(f"{{ y = {op}(x) }}", x=[1.5, 2.7])
    right = question.expected.value
    assert question.status(right) == "pass"
    assert question.status(np.nextafter(right, np.float32(9))) == "fail"


@pytest.mark.parametrize(
    "got",
    [np.ones(2, "d"), np.ones((1, 2), "f"), np.ones(1, "f"), [1, nan], [1, inf]],
    ids=["type", "rank", "broadcast", "nan", "infinity"],
)
def test_type_shape_and_special_values_must_match(ask, got):
    assert ask("{ y = Sqrt(x) }", x=[1, 1]).status(got) == "fail"


def test_large_integers_are_exact(ask):
    question = ask("{ y = Neg(x) }", "int64[] y", x=np.array([2**62 + 1]))
    assert question.status(np.array([-(2**62) - 1])) == "pass"
    assert question.status(np.array([-(2**62)])) == "fail"


def test_flip_at_a_step_is_excused_only_where_rounding_reaches_it(ask):
    question = ask("<float k = {41}> { t = Div(x, k) y = Floor(t) }", x=[410, 430, 500])
    assert question.status([10, 10, 12]) == question.status([9, 10, 12]) == "pass"
    assert question.status([10, 9, 12]) == "fail"


def test_near_tie_may_go_either_way_but_an_exact_tie_may_not(ask):
    x = [[0, 1, 1], [3, 1, 2], [0, 1, 2]]
    late = np.array([[2], [0], [2]])
    rounded = ask("{ t = Sigmoid(x) y = ArgMax<axis = 1>(t) }", "int64[] y", x=x)
    assert rounded.status(late) == "pass"
    assert rounded.status(np.array([[1], [2], [2]])) == "fail"
    assert ask("{ y = ArgMax<axis = 1>(x) }", "int64[] y", x=x).status(late) == "fail"


def test_quantizer_may_flip_a_tie_unless_its_division_is_exact(ask):
    body = "<float s = {%s}, uint8 z = {0}> { y = QuantizeLinear(x, s, z) }"
    up = np.uint8([3, 40])
    assert ask(body % 0.1, "uint8[] y", x=[0.25, 4]).status(up) == "pass"
    assert ask(body % 0.5, "uint8[] y", x=[1.25, 20]).status(up) == "fail"


def test_branch_that_rounding_decides_may_be_either(ask):
    body = """<float one = {1}> { t = Div(x, x) c = Less(t, one) y = If(c) <
        then_branch = a () => (float[] p) { p = Neg(v) },
        else_branch = b () => (float[] q) { q = Abs(v) }> }"""
    assert ask(body, x=[3], v=[1, 2]).status([-1, -2]) != "fail"


def test_count_that_sizes_a_tensor_is_exact(ask):
    body = """<float zero = {0}, float one = {1}> { t = Exp(x) c = Ceil(t)
        n = ReduceSum<keepdims = 0>(c) y = Range(zero, n, one) }"""
    question = ask(body, x=[0.5, 0.2])
    assert question.status([0, 1, 2, 3]) == "pass"
    assert question.status([0, 1, 2]) == "fail"


def test_intermediates_may_be_narrow_or_wide(ask):
    x = np.float16([700, 2, 3])
    question = ask("{ t = Mul(x, x) y = Sqrt(t) }", "float16[] y", x=x)
    assert question.status(x) == question.status(np.float16([inf, 2, 3])) == "pass"
    assert question.status(np.float16([700, inf, 3])) == "fail"


def test_subnormals_may_be_flushed(ask):
    assert ask("{ y = Mul(x, x) }", x=[1e-20, 2, 3]).status([0, 4, 9]) == "pass"
    assert ask("{ y = Mul(x, x) }", x=[1e-18, 2, 3]).status([0, 4, 9]) == "fail"


def test_tolerance_that_would_pass_anything_is_inconclusive(ask):
    question = ask("{ t = Add(x, k) y = Sub(t, k) }", x=[0.3, 0.7], k=[1e7, 1e7])
    assert question.status([0, 1]) == "inconclusive"


def test_override_widens_and_shows_its_reason(ask):
    verdict = ask("{ y = Neg(x) }", x=[1, 2]).verdict([-1.01, -2], override=Override("why", 0.02))
    assert (verdict.status, verdict.metrics["override"]) == ("pass", "why")
    assert verdict.metrics["tolerance_used"] == pytest.approx(0.5, rel=0.01)


@pytest.mark.parametrize(
    ("op", "right", "warning"),
    [("Relu", [0, 0], "'y' is constant"), ("Log", [nan, nan], "'y' is not finite")],
)
def test_pass_that_proves_little_warns(ask, op, right, warning):
    verdict = ask(f"{{ y = {op}(x) }}", x=[-1, -2]).verdict(right)
    assert (verdict.status, verdict.metrics["warnings"]) == ("pass", [warning])


def test_exact_arithmetic_leaves_a_tie_to_the_spec(ask):
    question = ask("<float k = {0.5}> { t = Mul(x, k) y = Round(t) }", x=[1, 3, 5, 8.2])
    assert (question.status([0, 2, 2, 4]), question.status([1, 2, 3, 4])) == ("pass", "fail")


def test_possible_flip_is_one_step(ask):
    question = ask("<float k = {41}> { t = Div(x, k) y = Floor(t) }", x=[410, 430, 500])
    assert question.status([8, 10, 12]) == "fail"


def test_running_sum_is_judged_element_by_element(ask):
    question = ask("{ y = CumSum(x, a) }", x=[1e-3, 2e-3, 1e7], a=np.array(0))
    assert (question.status([1e-3, 3e-3, 1e7]), question.status([0, 3e-3, 1e7])) == ("pass", "fail")


def test_mean_of_an_image_in_float16_is_caught(ask):
    x = RNG.integers(0, 255, (1, 3, 224, 224)).astype("f")
    question = ask("{ y = GlobalAveragePool(x) }", x=x)
    assert question.status(question.expected.value.astype("e").astype("f")) == "fail"


def test_tf32_with_outlier_channels(ask):
    a = A * np.where(np.arange(768) < 2, 300, 1).astype("f")
    assert (
        ask("{ y = Gemm(a, b) }", precision="tf32", a=a, b=B).status(to_tf32(a) @ to_tf32(B))
        == "pass"
    )


def test_constants_are_lowered_too_but_an_output_of_nans_is_no_pass(ask):
    body = "<float low = {0.1}> { y = Max(x, low) }"
    assert ask(body, precision="fp16", x=[-1, 2]).status(np.float16([0.1, 2]).astype("f")) == "pass"
    overflows = ask("{ t = Exp(x) y = Div(t, t) }", precision="fp16", x=[20, 30])
    assert overflows.status([nan, nan]) == "inconclusive"


@pytest.mark.parametrize("size", [1e-9, 1e9])
def test_a_cube_root_may_round_its_exponent(ask, size):
    x = (size * np.random.default_rng(0).uniform(1, 2, (1, 1, 64))).astype("f")
    question = ask("{ y = LpPool<kernel_shape = [2], strides = [2], p = 3>(x) }", x=x)
    correct = (x[..., ::2] ** 3 + x[..., 1::2] ** 3) ** np.float32(1 / 3)
    assert question.status(correct) == "pass"
    assert question.status(correct * np.float32(1.0001)) == "fail"


def test_grid_sample_may_round_a_coordinate_near_the_middle_of_a_long_axis(ask):
    rng, last = np.random.default_rng(0), 4351
    row = rng.standard_normal(last + 1, "f")
    across = (rng.standard_normal(32) * np.geomspace(1e-4, 0.2, 32)).astype("f")
    grid = np.stack([across, np.zeros_like(across)], -1)[None, None]
    image = np.tile(row, (1, 1, 2, 1))
    question = ask("{ y = GridSample<align_corners = 1>(x, g) }", x=image, g=grid)

    def sampled(pixels):
        return np.interp(pixels, np.arange(last + 1), row).astype("f").reshape(1, 1, 1, -1)

    half = np.float32(last / 2)
    assert question.status(sampled(across * half + half)) == "pass"
    assert question.status(sampled((across + 1) * half)) == "pass"
    assert question.status(sampled(across * half + half + 0.01)) == "fail"
