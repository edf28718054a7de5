"""A plain float32 loop passes however its errors add up, and a lost part of the sum doesn't."""

import numpy as np
import pytest

LENGTH = 1 << 16


def plain_sum(terms, lanes=1):
    """Adds along the last axis in order, with that many running sums."""
    by_lane = terms.astype(np.float32).reshape(*terms.shape[:-1], -1, lanes).cumsum(-2)[..., -1, :]
    return by_lane.cumsum(-1)[..., -1:]


def rows_of(kind):
    rng = np.random.default_rng(0)
    if kind == "heavy tail":
        return np.exp(5 * rng.standard_normal((4, LENGTH))).astype(np.float32)
    return rng.choice(rng.uniform(0.1, 1, kind), (4, LENGTH)).astype(np.float32)


@pytest.mark.parametrize("kind", [5, 12, 200, "heavy tail"])
def test_a_plain_sum_passes(ask, kind):
    x = rows_of(kind)
    question = ask("{ y = ReduceSum(x, axes) }", x=x, axes=np.array([-1]))
    for terms, lanes in (x, 1), (x[:, ::-1], 1), (x, 2), (x, 8):
        assert question.status(plain_sum(terms, lanes)) == "pass"
    assert question.status(plain_sum(x) * np.float32(1.005)) == "fail"


def test_a_plain_product_of_few_distinct_values_passes(ask):
    a, b = rows_of(5), np.full((LENGTH, 1), 0.7, np.float32)
    question = ask("{ y = MatMul(a, b) }", a=a, b=b)
    assert question.status(plain_sum(a * b.T)) == "pass"
    assert question.status(plain_sum(a * b.T) * np.float32(1.005)) == "fail"


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_a_softmax_may_lose_the_terms_that_its_running_sum_is_too_large_for(ask, op):
    x = np.random.default_rng(0).normal(-18, 0.5, (LENGTH, 2)).astype(np.float32)
    x[0] = 0
    question = ask(f"{{ y = {op} <axis = 0> (x) }}", x=x)
    y = np.exp(x) / plain_sum(np.exp(x).T).T
    finish = np.log if op == "LogSoftmax" else np.asarray
    assert question.status(finish(y)) == "pass"
    assert question.status(finish(y * np.float32(1.01))) == "fail"


def test_a_long_sum_of_distinct_values_keeps_its_narrow_tolerance(ask):
    x = np.random.default_rng(0).uniform(1, 2, (4, LENGTH)).astype(np.float32)
    question = ask("{ y = ReduceSum(x, axes) }", x=x, axes=np.array([1]))
    assert question.status(plain_sum(x)) == "pass"
    assert question.status(plain_sum(x[:, :-8])) == "fail"


def test_a_weighted_mean_loss_may_add_its_weights_in_a_plain_loop(ask):
    rng = np.random.default_rng(0)
    x, weights = rng.random((LENGTH, 5), np.float32), rng.random(5, np.float32)
    labels = rng.integers(0, 5, LENGTH)
    question = ask("{ y = NegativeLogLikelihoodLoss(x, t, w) }", x=x, t=labels, w=weights)
    losses = -x[np.arange(LENGTH), labels] * weights[labels]
    mean = (plain_sum(losses) / plain_sum(weights[labels])).reshape(())
    assert question.status(mean) == "pass"
    assert question.status(mean * np.float32(1.01)) == "fail"


def test_a_recurrence_may_add_its_features_in_a_plain_loop(ask):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((1, 64, 4099), np.float32)
    w, r = rng.standard_normal((1, 16, 4099), np.float32) / 4, np.zeros((1, 16, 16), np.float32)
    question = ask("{ y = RNN<hidden_size = 16>(x, w, r) }", x=x, w=w, r=r)
    products = x[0, :, None] * w
    y = np.tanh(products.cumsum(-1)[None, None, ..., -1])
    assert question.status(y) == "pass"
    assert question.status(np.tanh(products[None, None, ..., :-1].sum(-1))) == "fail"
