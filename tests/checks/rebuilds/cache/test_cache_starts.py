"""The cache API on real providers: each verdict is reached, on a real defect where there is one."""

import json

import pytest

import epcheck
from epcheck import providers
from epcheck.checks.outcomes import NotChecked
from epcheck.checks.rebuilds import cache_verdicts
from epcheck.checks.rebuilds.cache_folder import CacheFolder
from epcheck.records.messages import CPU, DriverActivity
from epcheck.records.observations import Placement, SessionRecord, WorkerFailure
from support import HEADER, needs_dry, provider_table, release_table

pytestmark = pytest.mark.slow


def scaled(by):
    """A model whose only weight is `by`, so that two of them differ in nothing else."""
    text = f"g (float[N,4] x) => (float[N,4] y) <float[1] w = {{{by}}}>"
    return HEADER + text + " { a = Mul(x, w) y = Tanh(a) }"


@needs_dry
def test_tensorrt_for_cuda_12_from_deployment_to_update(open_target):
    opened = open_target("tensorrt-profiles-dry", release_table("tensorrt-profiles", "cuda12"))
    assert opened.info.versions["onnxruntime"] == "1.23.2"
    cache = opened.target.cache()
    cold = cache.start(opened.model(scaled(2)), N=[2, 8])
    assert (cold.builds, *cold.profiles.values()) == ([1, 0, 0], {"x": {0: ((2, 8, 8),)}})

    deployed = cache.start(opened.model(scaled(2)), N=[4, 16], profiles=False)
    assert deployed.builds == [0, 0, 1]
    assert opened.pending.conclusion().message.endswith("holds x[0] from 2 to 16 (tuned for 16)")
    assert opened.pending.metrics["build_seconds"] is None

    with pytest.raises(epcheck.CheckFailed, match="a stale engine was loaded: run 0"):
        cache.start(opened.model(scaled(5)), N=[2, 16])

    cache.damage("overwritten")
    refused = cache.start(opened.model(scaled(2)), N=[2, 16]).refused
    assert "could not deserialize engine from cache" in refused


@needs_dry
def test_migraphx_loads_the_program_of_another_shape(open_target):
    opened = open_target("migraphx-dry", provider_table("migraphx"))
    cache, model = opened.target.cache(), opened.model(scaled(2))
    assert cache.start(model, N=8).builds == [0, 1]
    # The dry driver refuses to read past the input, and that error must not hide the cause.
    with pytest.raises(epcheck.CheckFailed, match=r"used that of .* x:8x4, and needs .* x:4x4"):
        cache.start(model, N=4)


def test_openvino_builds_again_though_its_log_cannot_tell(open_target, monkeypatch):
    opened = open_target("openvino", provider_table("openvino"))
    cache, model = opened.target.cache(), opened.model(scaled(2))
    assert [cache.start(model, N=4).builds for _ in range(2)] == [[1, 0], [1, 0]]
    assert opened.pending.metrics["build_seconds"][0] > 0

    # Its wheel never loads a blob, so a stale one is planted: the old model stays in place.
    monkeypatch.setattr(CacheFolder, "_deploy", lambda self, model: None)
    with pytest.raises(epcheck.CheckFailed, match="wrong answer with a cached engine") as failure:
        cache.start(opened.model(scaled(5)), N=4)
    assert failure.value.kind == "mismatch"


@pytest.fixture
def open_vendor(open_target, monkeypatch):
    """OpenVINO 1.22.0 as a provider of which epcheck knows only what its table declares."""
    monkeypatch.setattr(providers, "BUILT_IN", ())

    def make(**declared):
        table = release_table("acme", "old_openvino") + 'provider = "OpenVINOExecutionProvider"\n'
        table += 'options = { device_type = "CPU", disable_dynamic_shapes = true }\n'
        table += "".join(f"{key} = {json.dumps(value)}\n" for key, value in declared.items())
        return open_target("acme", table)

    return make


def test_vendors_cache_is_evidence_and_can_be_tested(open_vendor):
    opened = open_vendor(cache_option="cache_dir", cache_glob="*.blob")
    assert {"build_evidence", "engine_cache"} <= set(opened.info.offers)
    assert opened.rebuilds(scaled(2), N=[4, 4, 8, 4]).metrics["builds"] == [0, 1, 0, 1, 0]
    assert opened.target.cache().start(opened.model(scaled(2)), N=[4, 8]).built == 2


def test_vendors_glob_that_matches_nothing_is_not_a_warm_start(open_vendor):
    opened = open_vendor(cache_option="cache_dir", cache_glob="*.bin")
    with pytest.raises(NotChecked, match=r"lost evidence: no file matches '\*.bin'.*\.blob"):
        opened.target.cache().start(opened.model(scaled(2)), N=4)


def test_cache_option_that_the_provider_ignores_is_a_failure(open_vendor):
    opened = open_vendor(cache_option="model_priority", cache_glob="*.blob")
    with pytest.raises(epcheck.CheckFailed, match="ignored its cache option"):
        opened.target.cache().start(opened.model(scaled(2)), N=4)


@pytest.mark.parametrize(
    ("failure", "status"),
    [
        (WorkerFailure("error", "load", "can't read a.engine", exception="Fail"), "pass"),
        (WorkerFailure("error", "run", "could not deserialize", exception="Fail"), "pass"),
        (
            WorkerFailure("error", "run", "TensorRT EP Failed to Build Engine.", exception="Fail"),
            "fail",
        ),
        (WorkerFailure("error", "load", "ONNX Runtime dropped X and fell back: bad cache"), "fail"),
        (WorkerFailure("crash", "load", "the worker died of SIGSEGV", "SIGSEGV"), "fail"),
        (WorkerFailure("timeout", "load", "no answer within 1 s"), "fail"),
    ],
)
def test_only_an_error_that_points_to_the_cache_is_a_refusal(failure, status):
    assert (
        cache_verdicts.judge_refusal(SessionRecord("X", dry=True), failure, ["a.engine"]).status
        == status
    )
    beyond = SessionRecord("X", dry=True, driver=(DriverActivity(limits=("too big",)),))
    assert cache_verdicts.judge_refusal(beyond, failure, ["a.engine"]).status == "not_run"


def test_leaving_the_model_to_the_cpu_is_no_answer_to_damage():
    record = SessionRecord("X", dry=False, placement=Placement({CPU: 2}))
    assert cache_verdicts.judge_placement(record, damaged=True).status == "fail"
    assert cache_verdicts.judge_placement(record, damaged=False).status == "fallback"
