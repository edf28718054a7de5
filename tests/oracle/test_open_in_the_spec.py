"""Where the spec allows several answers, each passes, and the rest is still checked."""

import ml_dtypes
import numpy as np
import pytest

nan = np.nan
i8, i32 = np.int8, np.int32


@pytest.mark.parametrize(
    ("body", "feeds", "one", "another"),
    [
        ("y = Cast<to = 6>(x)", {"x": [3e9, 2, 5]}, i32([-(2**31), 2, 5]), i32([7, 2, 5])),
        ("y = Mul(x, x)", {"x": i8([20, 2, 3])}, i8([-112, 4, 9]), i8([127, 4, 9])),
        ("t = Add(x, x) y = Neg(t)", {"x": i8([99, 2, 3])}, i8([58, -4, -6]), i8([-127, -4, -6])),
        (
            "y = Div(x, k)",
            {"x": i32([1, 4, 9]), "k": i32([0, 2, 3])},
            i32([0, 2, 3]),
            i32([-1, 2, 3]),
        ),
        ("y = Max(x, k)", {"x": [nan, 1, 5], "k": [1, 2, 3]}, [nan, 2, 5], [1, 2, 5]),
        (
            "y = ScatterElements(x, i, u)",
            {"x": [0, 1, 2], "i": np.array([0, 0]), "u": [7, 8]},
            [7, 1, 2],
            [8, 1, 2],
        ),
    ],
    ids=["cast", "overflow", "downstream", "division", "nan", "scatter"],
)
def test_open_element_is_free_and_its_neighbours_are_not(ask, body, feeds, one, another):
    one = np.array(one, getattr(one, "dtype", "f"))
    question = ask(f"{{ {body} }}", f"{one.dtype.name.replace('float32', 'float')}[] y", **feeds)
    assert question.status(one) == question.status(another) == "pass"
    assert "unchecked" in question.verdict(one).message
    one[-1] += 1
    assert question.status(one) == "fail"


def test_unsorted_topk_in_any_order_with_its_indices(ask):
    body = "<int64[1] k = {3}> { y, i = TopK<sorted = 0>(x, k) }"
    question = ask(body, "float[] y, int64[] i", x=[3, 9, 1, 7])
    assert question.status([3, 9, 7], i=np.array([0, 1, 3])) == "pass"
    assert question.status([9, 3, 7], i=np.array([0, 1, 3])) == "fail"
    assert question.status([1, 9, 7], i=np.array([2, 1, 3])) == "fail"


def test_random_output_has_a_shape_and_a_range_but_no_right_value(ask):
    question = ask("{ y = RandomUniformLike(x) }", stored=[0.5, 0.5], x=[0, 0])
    assert question.status([0.1, 0.9]) == question.status([0.5, 0.5]) == "inconclusive"
    assert question.status([0.1, 1.5]) == question.status([0.1]) == "fail"


def test_randomness_that_sets_a_size_leaves_the_shape_open(ask):
    question = ask("{ t = Bernoulli(x) y = NonZero(t) }", "int64[] y", x=[0.5] * 8)
    assert {question.status(np.zeros((1, n), int)) for n in range(9)} == {"inconclusive"}


def test_noise_scaled_by_zero_is_gone(ask):
    body = "{ n = RandomNormalLike(x) s = Mul(n, k) y = Add(x, s) }"
    assert ask(body, x=[1, 2], k=[0]).status([1, 2]) == "pass"
    assert ask(body, x=[1, 2], k=[0]).status([1, 2.1]) == "fail"
    assert ask(body, x=[1, 2], k=[1]).status([1, 2.1]) == "inconclusive"


@pytest.mark.parametrize(
    ("body", "feeds", "right", "wrong"),
    [
        ("y = Max(x, k)", {"x": [nan, 1, 2], "k": [1, 3, 1]}, [1, 3, 2], [-777, 3, 2]),
        (
            "y = ScatterElements(x, i, u)",
            {"x": [0, 0, 1], "i": np.array([1, 1]), "u": [2, 3]},
            [0, 2, 1],
            [0, nan, 1],
        ),
        (
            "y = AveragePool<kernel_shape = [3], strides = [2], ceil_mode = 1, "
            "count_include_pad = 1>(x)",
            {"x": [[[1, 2, 3, 4, 5, 6]]]},
            [[[2, 4, 11 / 3]]],
            [[[2, 4, nan]]],
        ),
        (
            "y = Clip(x, k)",
            {"x": [np.inf, 1, 2], "k": np.float32(0)},
            [3.4028235e38, 1, 2],
            [5, 1, 2],
        ),
    ],
    ids=["nan", "scatter", "pool", "clip"],
)
def test_choice_between_a_few_values_is_no_licence_for_any(ask, body, feeds, right, wrong):
    question = ask(f"{{ {body} }}", **feeds)
    assert (question.status(right), question.status(wrong)) == ("pass", "fail")


def test_size_that_depends_on_rounding_is_no_failure(ask):
    one = np.float32(1)
    question = ask("{ y = Range(a, b, d) }", a=0 * one, b=one, d=np.float32(0.02))
    assert question.status(np.arange(50, dtype="f") / 50) == "inconclusive"


def test_a_cast_to_four_bits_may_round_or_truncate(ask):
    question = ask("{ y = Cast<to = 22>(x) }", "int4[] y", x=[0.5, 2.7, -1.5, 3])
    truncated, rounded, away_from_zero, neither = np.array(
        [[0, 2, -1, 3], [0, 3, -2, 3], [1, 3, -2, 3], [0, 4, -1, 3]], ml_dtypes.int4
    )
    assert question.status(truncated) == question.status(rounded) == "pass"
    assert question.status(away_from_zero) == question.status(neither) == "fail"
