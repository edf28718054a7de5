"""int8 kernels saturate on x86 without VNNI, and the blame says so."""

import contextlib

import numpy as np
import pytest
from onnx import numpy_helper

from epcheck.checks.outcomes import CheckFailed, PendingResult
from epcheck.diagnose.blame import blame
from epcheck.diagnose.rerunner import Rerunner
from epcheck.worker.sessions import compile_silently
from support import parse

pytestmark = pytest.mark.slow

CONSTANTS = "<float s = {1}, float t = {1000}, uint8 z = {0}, uint8 middle = {128}, int8 n = {0}>"
QDQ = """(float[4,64] x) => (float[4,8] y) %s {
    q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) e = DequantizeLinear(w, s, n)
    p = MatMul(d, e) r = QuantizeLinear(p, t, middle) y = DequantizeLinear(r, t, middle) }"""
DYNAMIC = """(float[4,64] x) => (float[4,8] y) %s {
    q, scale, zero = DynamicQuantizeLinear(x) i = MatMulInteger(q, w, zero, n)
    f = Cast<to = 1>(i) both = Mul(scale, s) y = Mul(f, both) }"""
# The session option misses QLinearMatMul from opset 21 on.
QOPERATOR = """(float[4,64] x) => (uint8[4,8] y) %s {
    q = QuantizeLinear(x, s, z) y = QLinearMatMul(q, s, z, w, s, n, t, middle) }"""
RNG = np.random.default_rng(0)
X, W = np.float32(RNG.integers(0, 256, (4, 64))), np.int8(RNG.integers(-127, 128, (64, 8)))


def failure_of(run_context, text):
    proto = parse('<ir_version: 10, opset_import: ["": 21]> g ' + text % CONSTANTS)
    proto.graph.initializer.append(numpy_helper.from_array(W, "w"))
    model, pending = run_context.model(proto), PendingResult()
    with contextlib.suppress(CheckFailed):
        run_context.target("cpu", pending).check_parity(model, {"x": X})
    return pending.failure_to_blame


def saturates_here():
    text = "g (uint8[4,64] x, int8[64,8] w) => (int32[4,8] y) { y = MatMulInteger(x, w) }"
    (y,) = compile_silently(parse(text).SerializeToString())({"x": np.uint8(X), "w": W})
    return (y != X @ W).any()


def test_the_blame_names_the_cures_that_work(run_context_with):
    run_context = run_context_with()
    for text, option_helps in (QDQ, True), (DYNAMIC, True), (QOPERATOR, False):
        failure = failure_of(run_context, text)
        assert (failure is not None) == saturates_here()
        if failure:
            with Rerunner(run_context, "cpu", failure.model, 60, reuse_workers=True) as rerunner:
                result = blame(rerunner, failure)
            assert (result.blame, result.metrics["cause"]) == ("provider", "int8_saturation")
            assert "reduce_range" in result.reason
            assert ("session.x64quantprecision=1" in result.reason) == option_helps
            assert "disabled_optimizers" not in result.reason


def test_another_fault_in_such_a_model_is_not_put_down_to_saturation(run_context_with):
    text = """(float[4,64] x) => (float[64] y, int32[4,8] i) %s {
        v = Constant<value = float[4] {1, 2, 3, 4}>() u = Transpose<perm = [1, 0]>(x)
        y = MatMul(u, v) q = QuantizeLinear(x, s, z) i = MatMulInteger(q, w) }"""
    run_context = run_context_with()
    failure = failure_of(run_context, text)
    with Rerunner(run_context, "cpu", failure.model, 60) as rerunner:
        result = blame(rerunner, failure)
    assert (failure.output, result.blame) == ("y", "optimizer")
