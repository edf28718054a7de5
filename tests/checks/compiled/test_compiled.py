"""The check `compiled` passes a sound provider, fails faulty ones, and claims only what it saw."""

from contextlib import closing

import numpy as np
import onnx
import pytest

import support
from epcheck.checks.compiled import judge, saving
from epcheck.checks.compiled.support import refusal
from epcheck.records.observations import Placement, SessionRecord, WorkerFailure
from epcheck.records.results import Result, Results, Verdict
from epcheck.records.targets import TargetInfo
from epcheck.results import status

SPLIT, PROBE = "state/Add-18-float32-split", "state/probe"


def check(bench, target, source):
    return bench.verdict(target, lambda opened: opened._check("compiled", bench.model(source)))


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("healthy")
    with closing(support.open_run_context(folder, support.sample_table())) as bench:
        yield bench


@pytest.mark.slow
def test_several_partitions_load_with_no_build(healthy):
    verdict = check(healthy, "sample", SPLIT)
    assert verdict.status == "pass", verdict.message
    assert sorted(verdict.metrics["forms"]) == ["embedded", "external"]
    assert (verdict.metrics["partitions"], verdict.metrics["builds_on_load"]) == (3, 0)


AROUND_A_FUNCTION = """<ir_version: 10, opset_import: ["": 24]>
    around (float[4] x) => (float[4] y) { a = Relu(x) y = Swish(a) }"""


@pytest.mark.parametrize("model", ["control_if", AROUND_A_FUNCTION], ids=["subgraph", "function"])
def test_what_onnx_runtime_cannot_save_is_not_the_providers_failure(healthy, model):
    verdict = check(healthy, "sample", model)
    assert verdict.status == "unsupported"
    assert verdict.message.startswith("ONNX Runtime can't save")


def test_a_provider_that_takes_no_node_is_a_fallback(healthy):
    assert check(healthy, "sample", "state/Det-18-float32-static").status == "fallback"


@pytest.mark.slow
def test_a_large_model_keeps_the_cpus_weights_in_a_file(healthy, tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "_LARGE_BYTES", 0)
    proto = support.parse(
        "large (float[N,512] x) => (float[N,512] y) { a = PRelu(x, w) y = Add(a, w) }"
    )
    weights = np.linspace(-1, 1, 512, dtype=np.float32)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(proto, tmp_path / "large.onnx", save_as_external_data=True)
    verdict = check(healthy, "sample", tmp_path / "large.onnx")
    assert (verdict.status, verdict.metrics["forms"]) == ("pass", ["external"]), verdict.message
    assert "not tested: the embedded form" in verdict.message


@pytest.mark.slow
def test_rounded_attributes_fail(run_context_with):
    bench = run_context_with(support.sample_table(bug="context_rounds_attributes"))
    verdict = check(bench, "sample", "state/Gemm-18-float32-digits")
    assert (verdict.status, verdict.metrics["symptom"]) == ("fail", judge.WRONG)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bug", "case", "words"),
    [
        ("context_files_collide", SPLIT, "after another model was saved into its folder"),
        ("context_scalars_get_an_axis", "state/Gather-18-float32-scalars", "shape"),
    ],
)
def test_a_payload_that_is_overwritten_or_changed_fails(run_context_with, bug, case, words):
    verdict = check(run_context_with(support.sample_table(bug=bug)), "sample", case)
    assert (verdict.status, verdict.metrics["symptom"]) == ("fail", judge.WRONG)
    assert words in verdict.message


@pytest.mark.slow
def test_a_fault_of_every_model_is_reported_by_the_probe_alone(run_context_with):
    bench = run_context_with(support.sample_table(bug="context_absolute_path"))
    verdict = check(bench, "sample", "state/probe")
    assert (verdict.status, verdict.metrics["symptom"]) == ("fail", judge.NOT_LOADED)
    other = check(bench, "sample", SPLIT)
    assert (other.status, other.metrics["forms"]) == ("pass", ["embedded"])
    assert "see state/probe" in other.message


@pytest.mark.parametrize(
    ("cases", "expected"),
    [([SPLIT], status.NOT_CHECKED), ([SPLIT, PROBE], status.OK)],
)
def test_a_run_without_the_probes_failure_is_not_green(cases, expected):
    results = {
        SPLIT: Result(SPLIT, "acme", "compiled", "pass", metrics={"failed_in_case": PROBE}),
        PROBE: Result(PROBE, "acme", "compiled", "fail", known=True, kind="error"),
    }
    run = Results(1, {}, {"acme": TargetInfo(True)}, tuple(results[case] for case in cases))
    assert status.conclude(run)[0] == expected


@pytest.mark.parametrize(
    ("kind", "message", "is_refusal"),
    [
        ("error", "FAIL : AcmeEp: OrtEp::Compile() returned a NULL EPContext node.", True),
        ("error", "NOT_IMPLEMENTED : no contexts here", True),
        ("error", "EP_FAIL : can't open the payload's file", False),
        ("crash", "SIGABRT: not supported", False),
    ],
)
def test_a_provider_need_not_save_compiled_models(kind, message, is_refusal):
    record = SessionRecord("Acme", False, failure=WorkerFailure(kind, "load", message))
    saved = saving.Saved(None, "external", None, record, [], None)
    assert bool(refusal(saved)) == is_refusal


def test_the_cpu_provider_is_not_run(run_context_with):
    verdict = check(run_context_with(), "cpu", support.NEGATE)
    assert (verdict.status, verdict.message) == ("not_run", "the provider writes no EPContext node")


def judged(dry=False, parity="pass", **seen):
    record = SessionRecord("Acme", dry, placement=Placement({"Acme": 1}))
    return judge.judge(judge.CompiledObservation(record, Verdict(parity), ["external"], 1, **seen))


def test_a_pass_claims_no_build_only_if_builds_were_counted():
    assert "with no build" in judged(builds=0).message
    assert "with no build" not in judged(builds=None).message
    assert "can't be counted" in judged(builds=None).message


def test_unproven_numbers_are_no_pass():
    assert judged(dry=True).status == judged(parity="inconclusive").status == "inconclusive"


def test_a_build_fails_even_after_a_doubt():
    problems = [Verdict("inconclusive"), judge.of_builds("external", 2, 1, dry=False)]
    verdict = judged(problems=problems)
    assert verdict.status == "fail"
    assert verdict.message.endswith("1 build in run 2")


def test_outputs_in_another_order_fail():
    source = {"inputs": ["x"], "outputs": ["a", "b"]}
    assert judge.of_signature("external", source, source) is None
    assert judge.of_signature("external", source, source | {"outputs": ["b", "a"]}).status == "fail"


def test_a_provider_that_declines_its_own_node_fails():
    failure = WorkerFailure("error", "load", "Could not find an implementation for EPContext(1)")
    verdict = judge.of_failure(judge.NOT_LOADED, "external", SessionRecord("Acme", False), failure)
    assert verdict.status == "fail"


def test_other_bits_fail_only_if_the_source_models_are_not_wrong_too():
    right, wrong = Verdict("pass"), Verdict("fail", kind="mismatch")
    noisy = Verdict("pass", metrics={"noisy": True})
    assert judge.of_other_bits("external", 0, right, right) is None
    assert judge.of_other_bits("external", 0, wrong, right).status == "fail"
    assert judge.of_other_bits("external", 0, wrong, wrong).status == "inconclusive"
    assert judge.of_other_bits("external", 0, noisy, noisy).status == "inconclusive"
