"""Real defects are blamed on the right party: provider, optimizer, runtime or model."""

import diagnose_defects as defects
import numpy as np

from support import ENDLESS, NEGATE

PARITY = ("--check", "parity")


def test_the_optimizer_is_named_by_pass_and_rule_and_wrong_data_is_the_models(epcheck):
    x = np.ones((1, 4), np.float32)
    epcheck.test_folder("m/wrong", NEGATE, ({"x": x}, {"y": x}))
    epcheck.model("m/matvec", defects.TRANSPOSED_MATVEC)
    epcheck.model("m/clip", defects.RELU_CLIP)
    run = epcheck.run("m", "--target", "cpu", *PARITY)
    assert run.one(case="m/wrong")["blame"] == "model"
    fusion, rule = run.one(case="m/matvec"), run.one(case="m/clip")
    assert (fusion["kind"], fusion["blame"]) == ("mismatch", "optimizer")
    assert fusion["metrics"]["pass"] == "MatmulTransposeFusion"
    assert (rule["kind"], rule["blame"]) == ("error", "optimizer")
    assert rule["metrics"]["rules"] == rule["metrics"]["disabled_optimizers"] == ["FuseReluClip"]
    assert "blame: optimizer: the pass MatmulTransposeFusion" in fusion["message"]
    assert "blame: optimizer: the pass Level1_RuleBasedTransformer, rule FuseReluClip" in run.output
    assert "reduce: epcheck reduce m/matvec.onnx --target cpu\n" in run.output


def test_another_build_is_compared_with_its_own_cpu_provider(epcheck, needs):
    needs("openvino")
    epcheck.test_folder("m/casts", defects.CAST_CHAIN, defects.CAST_CHAIN_DATA)
    epcheck.model("m/norm", defects.SWAPPED_NORM)
    epcheck.model("m/clip", defects.RELU_CLIP)
    run = epcheck.run("m", "--target", "openvino", *PARITY)
    casts, norm = run.one(case="m/casts"), run.one(case="m/norm")
    assert casts["blame"] == "runtime"
    assert "the provider took no node" in casts["message"]
    # Without optimizations this one crashes, which must not clear the optimizer.
    assert (norm["blame"], norm["metrics"]["pass"]) == ("optimizer", "LayerNormFusionL1")
    assert norm["metrics"]["reruns"]["unoptimized"] == "other"
    # This release doesn't log a pass that throws.
    assert run.one(case="m/clip")["metrics"]["rules"] == ["FuseReluClip"]


def test_a_fusion_is_blamed_where_it_has_no_kernel_or_the_provider_errs_alike(epcheck, needs):
    needs("openvino")
    swish = "g (double[3] x) => (double[3] y) { s = Sigmoid(x)  y = Mul(x, s) }"
    norm = """<ir_version: 8, opset_import: ["": 17]> g (float[4,4] x) => (float[4,4] y)
        <float two = {2}, float tiny = {1e-5}, float[4] k = {2, 3, 4, 5}> {
        mean = ReduceMean<axes=[-1], keepdims=0>(x)  off = Sub(x, mean)  squares = Pow(off, two)
        variance = ReduceMean<axes=[-1], keepdims=0>(squares)  safe = Add(variance, tiny)
        root = Sqrt(safe)  unit = Div(off, root)  scaled = Mul(unit, k)  y = Add(scaled, k) }"""
    epcheck.model("m/swish", swish)
    epcheck.model("m/norm", norm)
    run = epcheck.run("m", "--target", "openvino", *PARITY)
    swish, norm = run.one(case="m/swish"), run.one(case="m/norm")
    assert (swish["kind"], swish["metrics"]["pass"]) == ("error", "QuickGeluFusion")
    assert (norm["blame"], norm["metrics"]["reruns"]["unoptimized"]) == ("optimizer", "same")


def test_a_pass_that_a_change_of_layout_runs_anyway_is_not_the_providers_fault(epcheck, needs):
    needs("webgpu")
    tapped = """g (float[2,3] x) => (float[2,3] n, float[3,2] y) <float s = {0.5}, uint8 z = {9}> {
        n = Neg(x)  t = Transpose(n)  q = QuantizeLinear(t, s, z)  y = DequantizeLinear(q, s, z)}"""
    epcheck.model("tapped", tapped)
    result = epcheck.run("tapped.onnx", "--target", "webgpu", *PARITY).one()
    assert (result["blame"], result["metrics"]["pass"]) == ("optimizer", "TransposeOptimizer")
    assert result["metrics"]["reruns"]["unoptimized"] == "same"


def test_a_failure_that_needs_an_earlier_case_says_so_and_ends_that_worker(epcheck, needs):
    needs("webgpu")
    norm = """g (float[1,1,4] x) => (float[1,1,4] y) <float[1] g = {1}, float[1] o = {0}> {
        y = InstanceNormalization<epsilon=%s>(x, g, o) }"""
    epcheck.model("first", norm % "1e-5")
    epcheck.model("second", norm % "0.5")
    epcheck.write(
        "test_leak.py",
        """
        import sys
        import numpy as np
        from epcheck import open_session

        def keep_open(path):
            sys.kept = open_session(path)
            sys.kept.run(None, {"x": np.float32([[[1, 2, 3, 4]]])})

        def test_first(target, model):
            target.call(keep_open, model("first.onnx").path)

        def test_second(target, model):
            target.check_parity(model("second.onnx"))

        def test_third(target, model):
            target.check_parity(model("second.onnx"))
        """,
    )
    run = epcheck.pytest("test_leak.py", "--ep-target=webgpu")
    assert [result["status"] for result in run.results()] == ["pass", "fail", "pass"]
    failed = run.one(status="fail")
    assert (failed["blame"], failed["metrics"]["needs"]) == ("provider", "earlier_case")


def test_a_model_that_never_ends_costs_one_more_timeout(epcheck):
    epcheck.model("endless", ENDLESS)
    result = epcheck.run("endless.onnx", "--target", "cpu", "--timeout", "1", *PARITY).one()
    assert (result["kind"], result["blame"]) == ("timeout", "unknown")
    assert result["metrics"]["reruns"] == {"unoptimized": "same"}


def test_nothing_is_rerun_for_a_known_failure(epcheck):
    epcheck.model("matvec", defects.TRANSPOSED_MATVEC)
    epcheck.write(
        "known.toml",
        'known = [{case="matvec", target="cpu", check="parity", kind="mismatch", reason="r"}]',
    )
    result = epcheck.run(
        "matvec.onnx", "--target", "cpu", *PARITY, "--baseline", "known.toml"
    ).one()
    assert (result["status"], result["blame"]) == ("fail", "unknown")
    assert "reruns" not in result["metrics"]


def test_reruns_that_dont_fit_in_the_time_blame_nobody(epcheck):
    epcheck.model("matvec", defects.TRANSPOSED_MATVEC)
    result = epcheck.run("matvec.onnx", "--target", "cpu", *PARITY, "--blame-time", "1e-9").one()
    assert result["blame"] == "unknown"
    assert set(result["metrics"]["reruns"].values()) == {"untried"}
    assert "didn't fit in the time" in result["message"]
