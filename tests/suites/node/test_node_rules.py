"""How node tests are lowered to an older opset, and judged by ONNX's own comparison."""

import ml_dtypes
import numpy as np
import pytest
from onnx.backend.test.runner import Runner

from epcheck.checks.parity import judge as parity
from epcheck.checks.parity import onnx_rule
from epcheck.loading.load import load_generated
from epcheck.model.opsets import restamp, stamp_of
from epcheck.model.types import Step
from epcheck.records.messages import CPU
from epcheck.records.observations import CallRecord, Placement, SessionRecord
from epcheck.records.results import Verdict
from support import parse

HEADER = '<ir_version: 10, opset_import: ["": 21, "own": 1]> g (bool c, float[2] x) => (float[2] y)'
FUNCTION = '<domain: "own", opset_import: ["": 21]> F (a) => (b) { b = Gelu(a) }'


@pytest.mark.parametrize(
    ("body", "needed"),
    [
        ("{ y = Abs(x) }", (13, "Abs")),
        ("{ a = Abs(x) y = Relu(a) }", (14, "Relu")),
        ("{ y = own.F(x) }" + FUNCTION, (20, "Gelu")),
        ("{ y = own.Unknown(x) }", (21, "Unknown")),
        ("{ y = Misspelt(x) }", (21, "Misspelt")),
    ],
)
def test_the_newest_operator_bounds_the_lowering(body, needed):
    assert stamp_of(parse(HEADER + body)) == (10, 21, *needed)


def test_an_operator_in_a_subgraph_bounds_it_too():
    proto = parse(
        HEADER.replace("21", "20")
        + """{ y = If(c) <then_branch = t () => (float[2] a) { a = Gelu(x) },
                          else_branch = e () => (float[2] b) { b = Abs(x) }> }"""
    )
    assert stamp_of(proto)[2:] == (20, "Gelu")


def test_functions_are_lowered_with_their_model():
    proto = parse(HEADER + "{ y = own.F(x) }" + FUNCTION)
    restamp(proto, 9, 20)
    imports = [*proto.opset_import, *proto.functions[0].opset_import]
    assert (proto.ir_version, [each.version for each in imports]) == (9, [20, 1, 20])


def _record(got):
    """The record of a session on the CPU whose one run returned `got` as `y`."""
    runs = (CallRecord(0, outputs={"y": got}),)
    return SessionRecord(CPU, False, CallRecord(0), runs, Placement({CPU: 1}))


def _actual_and_expected():
    """Yields pairs of outputs on both sides of ONNX's tolerance, or of other shapes and types."""
    for dtype in np.float32, np.float16, np.float64, ml_dtypes.bfloat16, np.int64:
        expected = np.array([3000, 0, -2000], dtype)
        for factor in 1, 1.0009, 1.002, 1.01, 1.03:
            yield (expected.astype(float) * factor).astype(dtype), expected
    one = np.ones(2, np.float32)
    yield from ((got, one) for got in (one[:1], one[None], one.astype(float), one * np.nan))
    yield from ((one * got, one * np.inf) for got in (np.inf, -np.inf, 3e38))
    yield one * np.nan, -(one * np.nan)
    yield from ((np.array([text], object), np.array(["a"], object)) for text in "ab")


def test_the_rule_is_that_of_onnxs_runner():
    verdicts = []
    for got, expected in _actual_and_expected():
        try:
            Runner.assert_similar_outputs([expected], [got], 1e-3, 1e-7)
            verdicts.append(True)
        except AssertionError:
            verdicts.append(False)
        ours = onnx_rule.passes(_record(got), [Step({}, {}, {"y": expected})], 1e-3, 1e-7)
        assert ours == verdicts[-1], (got, expected)
    assert 10 < sum(verdicts) < len(verdicts) - 10


@pytest.mark.parametrize(
    ("op", "change", "settled"),
    [
        ("Abs", lambda y: y.copy(), True),
        ("Abs", lambda y: np.nextafter(y, 9), False),
        ("Abs", lambda y: y[None], False),
        ("Abs", lambda y: y.view(np.int32), False),
        ("Bernoulli", lambda y: y.copy(), False),
    ],
)
def test_only_the_stored_bits_pass_without_an_evaluation(op, change, settled, tmp_path):
    y = np.ones(2, np.float32)
    steps = [Step({"x": y}, {}, {"y": y})]
    proto = parse(f"g (float[2] x) => (float[2] y) {{ y = {op}(x) }}")
    model = load_generated("onnx/g", proto, steps, tmp_path)
    assert bool(parity.of_identical(_record(change(y)), model, steps, "fp32")) == settled


@pytest.mark.parametrize(
    ("status", "metrics", "passed", "atol", "becomes"),
    [
        ("fail", {}, True, 1e-7, "fail"),
        ("fail", {"stored_disputed": True}, True, 1e-7, "pass"),
        ("fail", {"stored_disputed": True}, False, 1e-7, "fail"),
        ("inconclusive", {"too_wide": True}, True, 0, "pass"),
        ("inconclusive", {}, True, 0, "inconclusive"),
        ("pass", {}, False, 1e-7, "pass"),
        ("pass", {}, False, 0, "inconclusive"),
        ("pass", {"open": "a cast out of range"}, False, 1e-7, "inconclusive"),
    ],
)
def test_what_the_rule_makes_of_a_verdict(status, metrics, passed, atol, becomes):
    verdict = Verdict(status, kind="mismatch" if status == "fail" else None, metrics=metrics)
    assert onnx_rule.where_it_disagrees(_record(None), verdict, passed, atol).status == becomes
