"""A pass means that a wrong answer would have been noticed, however wide the tolerance."""

from dataclasses import replace

import false_passes
import ml_dtypes
import numpy as np
import pytest

from epcheck.checks.parity import judge as parity
from epcheck.checks.parity import onnx_rule
from epcheck.model.types import Step
from epcheck.records.observations import CallRecord, Placement, SessionRecord
from support import parse

BF16 = ml_dtypes.bfloat16


def test_no_planted_fault_passes(run_context, ask):
    x = np.random.default_rng(0).standard_normal((1, 2, 4, 8))
    half, long = x.astype(BF16), np.ones((2, 1 << 15), "e") * np.float16([[1], [2]])
    questions = [
        ask("{ y = Attention(x, x, x) }", "bfloat16[] y", 23, x=half),
        ask("{ y = Gelu(x) }", "bfloat16[] y", x=half),
        ask("{ y = Log(x) }", "float16[] y", x=x.astype("e")),
        ask("{ y = Exp(x) }", "bfloat16[] y", x=half),
        ask("{ y = ReduceLogSumExp(x) }", "float16[] y", x=long),
        ask("{ y = ReduceMean(x, a) }", "float16[] y", x=long, a=np.array([1])),
        ask("{ y, i = TopK(x, k) }", "double[] y, int64[] i", x=x, k=np.array([2])),
        ask("{ y = IsNaN(x) }", "bool[] y", x=x),
        ask("{ y = StringConcat(x, x) }", "string[] y", x=np.array(["a", "b"], object)),
        ask("{ t = Gelu(x) y = SequenceConstruct(x, t) }", "seq(bfloat16[]) y", x=half),
    ]
    kinds = set()
    for question in questions:
        model = replace(question.model, stored=tuple(question.steps))
        with np.errstate(all="ignore"):
            found = list(false_passes.verdicts(run_context, model))
        assert found
        assert [kind for kind, verdict in found if verdict.status == "pass"] == [], model.ops
        kinds.update(kind for kind, _ in found)
    assert len(kinds) == 16


def test_wide_tolerance_passes_only_what_is_close(ask):
    x = np.linspace(-3, 3, 7).astype(BF16)
    question = ask("{ y = Gelu(x) }", "bfloat16[] y", x=x)
    right = question.expected.value.astype("f")
    assert question.status((right * 1.01).astype(BF16)) == "pass"
    far = question.verdict((right * 1.05).astype(BF16))
    assert (far.status, "5% off" in far.message) == ("inconclusive", True)
    assert question.status((right * 1.5).astype(BF16)) == "fail"


def test_run_that_is_all_rounding_leaves_the_proof_to_the_others(run_context):
    model = run_context.model(parse("g (float[3] x) => (float[1] y) { y = ReduceSum(x) }"), None)
    steps = [Step({"x": np.float32(x)}, {}, None) for x in ([1, 2, 3.5], [1e8, 0.5, -1e8])]
    runs = tuple(CallRecord(0, outputs={"y": np.float32([y])}) for y in (6.5, 0))
    record = SessionRecord("Acme", False, CallRecord(0), runs, Placement({"Acme": 1}))
    verdict = parity.compare_outputs(
        record, steps, run_context.oracle.answer(model, steps, "fp32"), "fp32"
    )
    assert (verdict.status, "in run 1, rounding" in verdict.message) == ("pass", True)


@pytest.mark.parametrize("op", ["Exp", "Log", "Sin"])
def test_library_call_in_bfloat16_is_one_rounding(ask, op):
    x = np.array([0.5, 1.5, 9], BF16)
    question = ask(f"{{ y = {op}(x) }}", "bfloat16[] y", opset=22, x=x)
    right = getattr(np, op.lower())(x.astype("f"))
    truncated = (right.view(np.uint32) & 0xFFFF0000).view("f")
    assert question.status(right.astype(BF16)) == question.status(truncated.astype(BF16)) == "pass"
    assert question.status((right * 1.05).astype(BF16)) == "fail"


def test_tie_binds_in_each_channel_whose_scale_is_a_power_of_two(ask):
    body = "<float[2] s = {4, 3}, uint8[2] z = {0, 0}> { y = QuantizeLinear<axis = 0>(x, s, z) }"
    question = ask(body, "uint8[] y", x=[[6, 40], [4.5, 30]])
    assert question.status(np.uint8([[2, 10], [1, 10]])) == "pass"
    assert question.status(np.uint8([[1, 10], [2, 10]])) == "fail"


def test_disputed_output_does_not_excuse_a_wrong_one(run_context):
    graph = "g (float[2] x) => (float[2] y, float[2] z) { y = Neg(x) z = Neg(x) }"
    model, x = run_context.model(parse(graph), None), np.float32([1 / 3, 2 / 3])
    off = -x * np.float32(1.0005)
    steps = [Step({"x": x}, {}, {"y": off, "z": -x})]
    answer = run_context.oracle.answer(model, steps, "fp32")

    def status(z):
        run = CallRecord(0, outputs={"y": -x, "z": z})
        record = SessionRecord("Acme", False, CallRecord(0), (run,), Placement({"Acme": 1}))
        assert onnx_rule.passes(record, steps, 1e-3, 1e-7)
        verdict = parity.compare_outputs(record, steps, answer, "fp32")
        return onnx_rule.where_it_disagrees(record, verdict, True, 1e-7).status

    assert (status(-x), status(off)) == ("pass", "fail")
