"""A failure is ONNX Runtime's own only where the provider had no part in it."""

from dataclasses import replace

import diagnose_defects as defects
import pytest

from epcheck.checks.outcomes import CheckFailed, PendingResult
from epcheck.diagnose import ort_faults
from epcheck.diagnose.rerunner import Rerunner
from epcheck.diagnose.wrong_nodes import FaultyNodes
from epcheck.plugin.explain import Explainer
from epcheck.plugin.result_id import ResultId
from epcheck.records.results import Result
from support import open_run_context, provider_table

pytestmark = pytest.mark.slow

# ONNX Runtime's shared code for pools leaves the dilation out of the output's size.
DILATED = 'auto_pad = "SAME_UPPER", kernel_shape = [2, 2], dilations = [2, 2]'
HEAD = '<ir_version: 9, opset_import: ["": 19]> g (float[1,1,5,5] x)'
ALONE = f"{HEAD} => (float[A,B,C,D] y) {{ y = AveragePool<{DILATED}>(x) }}"
AFTER_RELU = f"{HEAD} => (float[A,B,C,D] y) {{ r = Relu(x)  y = AveragePool<{DILATED}>(r) }}"
TWINS = f"""<ir_version: 9, opset_import: ["": 19]>
    g (double[1,1,5,5] a, float[1,1,5,5] b) => (double[A,B,C,D] y, float[1,1,4,4] z) {{
      y = MaxPool<{DILATED}>(a)  z = MaxPool<kernel_shape = [2, 2]>(b) }}"""


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    run_context = open_run_context(tmp_path_factory.mktemp("ort"), provider_table("sample"))
    yield run_context
    run_context.close()


def failure_of(bench, target, text):
    """A model's failed result and session. It counts as a suite's case, to reuse the workers."""
    pending, model = PendingResult(), bench.model(text)
    model = replace(model, fixed=True, stored=bench.steps(model, {}, True))
    with pytest.raises(CheckFailed) as raised:
        bench.target(target, pending).check_parity(model)
    verdict = raised.value.verdict
    fields = {"kind": verdict.kind, "blame": verdict.blame, "message": verdict.message}
    result = Result("edge/case", target, "parity", "fail", metrics=verdict.metrics, **fields)
    return result, pending.failure_to_blame


def explained(bench, target, text, **options):
    result, failure = failure_of(bench, target, text)
    result_id = ResultId(result.case, target, "parity", True, None)
    return Explainer(bench, options, bench.scratch).explain(result, failure, result_id, True)


def test_with_no_node_on_the_provider_no_rerun_is_needed(bench):
    result = explained(bench, "sample", ALONE, **{"blame-time": "0"})
    assert (result.status, result.ort_fault, result.known) == ("fail", True, False)
    assert not result.newly_failed
    assert "reruns" not in result.metrics


def test_a_crash_or_an_error_while_choosing_nodes_is_not_excused_without_proof(bench):
    result, failure = failure_of(bench, "sample", ALONE)
    assert not ort_faults.without_reruns(replace(result, kind="crash"), failure).ort_fault
    logged = ("OrtEp::GetCapability() for SampleExecutionProvider failed with error: no",)
    erring = replace(failure, record=failure.record.but(logged=logged))
    assert not ort_faults.without_reruns(result, erring).ort_fault


def test_a_failure_that_the_cpu_provider_alone_does_not_have_is_not_excused(bench):
    result, failure = failure_of(bench, "sample", ALONE)
    sound = bench.model(ALONE.replace(", dilations = [2, 2]", ""))
    with Rerunner(bench, "sample", sound, 60, reuse_workers=True) as rerunner:
        once = replace(failure, model=sound)  # as if damaged memory had spoilt its first session
        assert not ort_faults.after_reruns(result, once, rerunner, FaultyNodes()).ort_fault


def test_a_wrong_node_on_the_cpu_beside_the_providers_needs_the_reruns(bench):
    assert explained(bench, "sample", AFTER_RELU, **{"blame-time": "0"}).newly_failed
    result = explained(bench, "sample", AFTER_RELU)
    assert (result.ort_fault, result.metrics["wrong_ops"]) == (True, ["AveragePool"])


def test_the_provider_may_run_another_node_of_the_same_operator(bench):
    result = explained(bench, "sample", TWINS)
    assert len(result.metrics["nodes"]) == 2
    assert result.ort_fault


def test_an_optimizer_that_fails_for_the_cpu_provider_too(bench):
    result = explained(bench, "sample", defects.RELU_CLIP)
    assert (result.ort_fault, result.blame) == (True, "optimizer")


def test_a_provider_that_shares_the_cpu_providers_bug_answers_for_it(bench):
    provider_table("webgpu")
    result = explained(bench, "webgpu", AFTER_RELU)
    assert result.metrics["reruns"]["cpu_unoptimized"] == "same"
    assert (result.newly_failed, result.blame) == (True, "provider")
