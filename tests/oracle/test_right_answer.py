"""The oracle is right where onnx.reference, the CPU provider, or both are wrong."""

import os
import random
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import planted_faults
from epcheck.checks.parity import judge as parity
from epcheck.oracle.answers import Oracle
from epcheck.oracle.engine.operator import Operator
from epcheck.oracle.kernels import KERNELS
from epcheck.records.messages import CPU
from epcheck.worker.sessions import compile_silently

BIG = 2**53 + 1


@pytest.mark.parametrize(
    ("body", "opset", "x", "right"),
    [
        # The CPU provider is wrong.
        ("{ y = ReduceSum(x) }", 21, np.array([BIG, 2]), [BIG + 2]),
        (
            '{ y = MaxPool<kernel_shape = [2], dilations = [2], auto_pad = "SAME_UPPER">(x) }',
            21,
            [[[0, 1, 2, 3]]],
            [[[1, 2, 3, 2]]],
        ),
        (
            "<int64[1] s = {1}, int64[1] e = {9223372036854775807}, int64[1] a = {0}, "
            "int64[1] t = {-1}> { y = Slice(x, s, e, a, t) }",
            21,
            [1, 2, 3],
            [],
        ),
        (
            '<float[4] r = {0, 0, 1, 0.5}, int64[2] n = {2, 3}> { y = Resize<mode = "linear", '
            'coordinate_transformation_mode = "tf_crop_and_resize">(x, r, "", n) }',
            21,
            [[0, 2, 4], [4, 8, 0]],
            [[0, 1, 2], [4, 6, 8]],
        ),
        (
            '<float[2] s = {1, 1.25}> { y = Resize<mode = "linear">(x, "", s) }',
            21,
            [[0, 10, 20]],
            [[0, 7, 15]],
        ),
        # onnx.reference is wrong, or lacks the operator.
        ("{ y = Softmax<axis = 1>(x) }", 11, np.zeros((1, 2, 2), "f"), np.full((1, 2, 2), 0.25)),
        ("{ y = MaxPool<kernel_shape = [2], pads = [1, 0]>(x) }", 21, [[[-1, -2]]], [[[-1, -1]]]),
        ("<float s = {0.5}> { y = DequantizeLinear(x, s) }", 13, np.int8([3, -1]), [1.5, -0.5]),
        (
            "<float[1, 1, 3] w = {1, 2, 4}> { y = ConvTranspose<output_shape = [3]>(x, w) }",
            21,
            [[[1, 10]]],
            [[[12, 24, 40]]],
        ),
        # Both go through floats.
        ("{ y = ReduceMean(x) }", 21, np.array([BIG, BIG]), [BIG]),
    ],
)
def test_answer_where_an_evaluator_is_wrong(ask, body, opset, x, right):
    is_int64 = getattr(x, "dtype", None) == np.int64
    expected = ask(body, "int64[] y" if is_int64 else "float[] y", opset, x=x).expected
    assert (expected.doubt, expected.cpu_only) == (None, None)
    assert expected.value.tolist() == np.asarray(right).tolist()


def test_cpu_provider_alone_cannot_vouch_for_itself(ask):
    question = ask("{ y = com.microsoft.SampleOp(x) }", x=[1, -1])
    right = question.expected.value
    assert question.verdict(right).status == "pass"
    assert question.verdict(right, provider=CPU).status == "inconclusive"
    assert "only the CPU provider" in question.verdict(right + 1).message


def test_cpu_provider_is_not_the_reference_where_a_second_evaluator_contradicts_it(ask):
    """The two differ on whether a cubic GridSample clamps a coordinate before it samples."""
    body = '{ y = GridSample<mode = "cubic", padding_mode = "border">(x, g) }'
    question = ask(body, x=[[[[0, 3, 1, 7]] * 2]], g=[[[[1.1, 0.3], [-1.0, 0.3]]]])
    assert "nothing decides between" in question.expected.doubt


def test_answer_holds_every_update_though_the_cpu_providers_threads_lose_some(ask):
    body = '{ y = ScatterND<reduction = "add">(x, i, u) }'
    x, u = np.zeros((1, 64), "f"), np.ones((4000, 64), "f")
    expected = ask(body, x=x, i=np.zeros((4000, 1), np.int64), u=u).expected
    assert (expected.doubt, expected.cpu_only) == (None, None)
    assert (expected.value == 4000).all()


def test_operator_that_nothing_evaluates(ask):
    body = "{ y = com.microsoft.NoSuchOp(x) }"
    assert "nothing can evaluate NoSuchOp" in ask(body, x=[1]).verdict([1]).message
    stored = ask(body, stored=[2], x=[1])
    assert (stored.status([2.000001]), stored.status([2.01])) == ("pass", "fail")


def test_stored_output_overrules_the_evaluation_and_says_so(ask):
    question = ask("{ y = Exp(x) }", stored=[1, 2.7193818], x=[0, 1])
    assert question.status([1, 2.7193818]) == "pass"
    verdict = question.verdict([1, np.e])
    assert (verdict.status, verdict.metrics["stored_disputed"]) == ("fail", True)


def test_stored_output_with_four_decimals_is_a_rounding(ask):
    question = ask("{ y = Exp(x) }", stored=[1, 2.7183], x=[0, 1])
    assert (question.status([1, np.e]), question.status([1, 2.7184])) == ("pass", "fail")


def test_answer_is_read_from_disk_unless_the_file_is_damaged(ask, run_context, monkeypatch):
    folder = Path(os.environ["EPCHECK_CACHE_DIR"], "answers")
    before = set(folder.glob("*"))
    question = ask("{ y = Sinh(x) }", x=[0.123, 4])
    (entry,) = set(folder.glob("*")) - before
    asked, real = [], run_context.cpu.ask
    monkeypatch.setattr(run_context.cpu, "ask", lambda *a: asked.append(a) or real(*a))

    def again():
        oracle = Oracle(run_context.cpu, run_context.settings.timeouts)
        return oracle.answer(question.model, question.steps, "fp32")[0]["y"].value.tolist()

    assert (again(), len(asked)) == (question.expected.value.tolist(), 0)
    entry.write_bytes(entry.read_bytes()[:-1] + b"\x55")
    assert again() == question.expected.value.tolist()
    assert [request.function for request, *_ in asked].count("start") == 1


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"])
def test_window_kernels_equal_the_cpu_provider_on_random_attributes(op_type):
    rng, normal = random.Random(op_type), np.random.default_rng(0).standard_normal
    for _ in range(25):
        rank, groups = rng.randint(1, 3), rng.randint(1, 2)
        kernel = [rng.randint(2, 3) for _ in range(rank)]
        given = {name: [rng.randint(1, 2) for _ in kernel] for name in ("strides", "dilations")}
        given |= {"kernel_shape": kernel, "pads": [rng.randint(0, 1) for _ in 2 * kernel]}
        values = [normal((2, 4, *(rng.randint(5, 7) for _ in kernel)), "f")]
        if op_type.startswith("Conv"):
            given["group"] = groups
            values.append(normal((4, 4 // groups, *kernel), "f"))
        outputs = ["y", "indices"] if op_type == "MaxPool" else ["y"]
        node = onnx.helper.make_node(op_type, ["x", "w"][: len(values)], outputs, **given)
        op = Operator(node, {"": 21})
        references = compile_silently(op.model(values).SerializeToString())(op.feeds(values))
        for ours, other in zip(KERNELS[op_type].compute(op, *values), references, strict=True):
            np.testing.assert_allclose(ours, other, atol=2e-5, err_msg=str(given))


@pytest.mark.parametrize(
    "transform",
    ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners", "tf_crop_and_resize"],
)
def test_resize_kernel_equals_onnx_reference(transform):
    x = np.random.default_rng(0).standard_normal((5, 4))
    values = [x, np.array([0.1, -0.3, 0.8, 1.2]), None, np.array([3, 7])]
    for given in {"mode": "linear"}, {"mode": "cubic"}, {"mode": "cubic", "exclude_outside": 1}:
        given |= {"coordinate_transformation_mode": transform, "extrapolation_value": 9.0}
        node = onnx.helper.make_node("Resize", ["x", "roi", "", "sizes"], ["y"], **given)
        op = Operator(node, {"": 19})
        references = ReferenceEvaluator(node).run(None, op.feeds(values))
        np.testing.assert_allclose(KERNELS["Resize"].compute(op, *values), references, atol=1e-6)


@pytest.mark.parametrize("name", ["control_if", "control_loop", "control_scan", "detector"])
def test_control_flow_equals_the_whole_graph_on_onnx_reference(run_context, name):
    model = run_context.model(name, None)
    steps = run_context.steps(model, {}, False)
    for step, answer in zip(steps, run_context.oracle.answer(model, steps, "fp32"), strict=True):
        references = ReferenceEvaluator(str(model.path)).run(None, dict(step.feeds))
        for expected, other in zip(answer.values(), references, strict=True):
            np.testing.assert_allclose(expected.value, other, atol=1e-5)


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        (
            '{ y = local.F(x) } <domain: "local", opset_import: ["": 18]> '
            "F <alpha: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @alpha>(a) }",
            "float[] y",
        ),
        (
            "{ s = SplitToSequence(x) y = SequenceMap(s) "
            "<body = b (float[1] p) => (float[1] q) { q = Sigmoid(p) }> }",
            "seq(float[]) y",
        ),
        ("<int64 n = {2}> { w = HannWindow(n) y = Mul(x, w) }", "float[] y"),
        ("{ o = Optional(x) t = OptionalGetElement(o) y = Exp(t) }", "float[] y"),
    ],
    ids=["function", "sequence_map", "window", "optional"],
)
def test_cpu_provider_passes_on_unusual_graphs(ask, run_context, body, outputs):
    question = ask(body, outputs, x=[-2.3, 1.1])
    record = planted_faults.on_cpu(run_context, str(question.model.path), question.steps)
    assert parity.compare_outputs(record, question.steps, question.answer, "fp32").status == "pass"
