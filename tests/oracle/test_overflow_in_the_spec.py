"""Overflow is allowed where the operator's function body has it, and nowhere else."""

import numpy as np
import pytest

from epcheck.checks.parity import onnx_rule
from epcheck.records.observations import CallRecord, Placement, SessionRecord

nan, inf = np.nan, np.inf


@pytest.mark.parametrize(("opset", "status"), [(13, "pass"), (22, "pass"), (29, "fail")])
def test_softplus_may_overflow_until_its_body_is_stable(ask, opset, status):
    question = ask("{ y = Softplus(x) }", opset=opset, x=[100, 80, 30])
    assert question.status([100, 80, 30]) == "pass"
    assert question.status([inf, 80, 30]) == status
    assert question.status([100, inf, 30]) == question.status([nan, 80, 30]) == "fail"
    assert question.status([88, 80, 30]) == "fail"


def test_body_overflows_in_the_type_that_the_target_computes_in(ask):
    for precision, status in ("fp16", "pass"), ("fp32", "fail"):
        question = ask("{ y = Softplus(x) }", precision=precision, x=[20, 10])
        assert question.status([inf, 10]) == status


def test_log_sum_exp_has_the_range_of_float64(ask):
    question = ask("{ y = ReduceLogSumExp(x, a) }", x=[[100], [1000], [1]], a=np.array([1]))
    assert question.status([[100], [inf], [1]]) == "pass"
    assert question.status([[inf], [inf], [1]]) == "fail"


def test_overflow_against_onnxs_stored_output_is_no_pass(ask):
    verdict = ask("{ y = Softplus(x) }", x=[100, 80], stored=[100, 80]).verdict([inf, 80])
    record = SessionRecord("Acme", False, CallRecord(0), (), Placement({"Acme": 1}))
    assert onnx_rule.where_it_disagrees(record, verdict, False, 1e-7).status == "inconclusive"


def test_softmax_subtracts_its_maximum(ask):
    assert ask("{ y = Softmax(x) }", x=[1000, 1000]).status([nan, nan]) == "fail"


def test_cancellation_in_a_body_is_no_excuse(ask):
    x = (3000 + np.random.default_rng(0).standard_normal((32, 16)) / 100).astype("f")
    question = ask("{ y = LayerNormalization(x, s) }", x=x, s=np.ones(16, "f"))
    assert question.expected.also is None
