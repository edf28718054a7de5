"""Builds are counted from the provider's log and cache, and match the dry driver's own count."""

import random
from dataclasses import replace

import numpy as np
import pytest

import epcheck
from epcheck.checks.outcomes import NotChecked, PendingResult
from epcheck.execution.target_worker import TargetWorker
from epcheck.model.types import Step
from epcheck.providers.tensorrt import TensorRT
from support import BATCHES, NEGATE, needs_dry, parse

pytestmark = [needs_dry, pytest.mark.slow]

IMPLICIT, EXPLICIT = "tensorrt-dry", "tensorrt-profiles-dry"
SPLIT = """
    split (float[N,3,3] x) => (float[N] y) { a = Relu(x) ["det"] d = Det(a) y = Neg(d) }
"""


@pytest.fixture
def records(monkeypatch):
    """Collects the record of every session that any worker runs."""
    collected, run_session = [], TargetWorker.run_session

    def collecting(*args, **kwargs):
        collected.append(run_session(*args, **kwargs))
        return collected[-1]

    monkeypatch.setattr(TargetWorker, "run_session", collecting)
    return collected


def driver_builds(records):
    return sum(activity.builds for record in records for activity in record.driver)


@pytest.mark.parametrize("name", [IMPLICIT, EXPLICIT])
def test_counts_equal_the_drivers(run_context_with, name):
    run_context, rng = run_context_with(), random.Random(0)
    sequences = [BATCHES, *([rng.randint(1, 12) for _ in range(6)] for _ in range(5))]
    for model in run_context.model(NEGATE), run_context.model(SPLIT):
        for sizes in sequences:
            steps = run_context.steps(model, {"N": sizes}, False)
            record = run_context.executors[name].observe(model, steps, "builds")
            assert record.failure is None
            assert record.builds == [activity.builds for activity in record.driver[:-1]]
            assert record.builds == [call.engines_written for call in record.stages]
            assert sum(record.builds) > 0
            assert name == IMPLICIT or not any(record.builds[1:])


def test_rebuilds_are_counted_for_each_engine(run_context_with):
    run_context = run_context_with()
    sweep = run_context.target(IMPLICIT).sweep(run_context.model(SPLIT), N=[2, 2, 4])
    assert (sweep.builds, sweep.rebuilds, sweep.build_seconds) == ([0, 2, 0, 2], 2, None)


def test_shape_tensor_gets_a_profile_of_its_values(run_context_with):
    run_context = run_context_with()
    model = run_context.model("g (float[24] x, int64[2] s) => (float[A,B] y) { y = Reshape(x, s) }")
    feeds = [{"x": np.ones(24, "f"), "s": np.array(s)} for s in ([4, 6], [2, 12], [6, 4])]
    assert run_context.target(EXPLICIT).sweep(model, *feeds).builds == [1, 0, 0, 0]


def test_checks_share_one_slow_build(run_context_with, records):
    run_context = run_context_with(
        f"[targets.{EXPLICIT}]\nenv = {{ EPCHECK_DRY_BUILD_SECONDS = 0.2 }}"
    )
    target = run_context.target(EXPLICIT, pending := PendingResult())
    model = run_context.model(NEGATE)
    records.clear()
    target.check_parity(model)
    target.check_rebuilds(model)
    target.check_memcpy(model)
    assert (len(records), driver_builds(records)) == (2, 1), "one to see any split, one to build"
    assert [verdict.status for verdict in pending.verdicts] == ["not_run", "pass", "pass"]

    target.copies(model)
    assert (len(records), driver_builds(records)) == (4, 1), "a later session loads the engine"
    assert target.sweep(model).builds[0] == 1, "counting starts cold"


@pytest.mark.parametrize("name", [IMPLICIT, EXPLICIT])
def test_no_case_gets_anothers_engine(run_context_with, tmp_path, name):
    # The provider's own key is the same for all three, and the user has asked for one folder.
    config = f"[targets.{name}]\noptions = {{ trt_engine_cache_enable = true, "
    run_context = run_context_with(config + f"trt_engine_cache_path = '{tmp_path}/mine' }}")
    steps = [Step({"x": np.full((1, 4), 3, "f")}, {})]
    for op, weight, expected in ("Mul", 2, 6), ("Mul", 5, 15), ("Add", 5, 8):
        text = (
            f"g (float[N,4] x) => (float[N,4] y) <float[1] w = {{{weight}}}> {{ y = {op}(x, w) }}"
        )
        path = tmp_path / "model.onnx"
        path.write_bytes(run_context.model(text).path.read_bytes())
        run_context.load.cache_clear()
        record = run_context.executors[name].observe(
            run_context.model(path, tmp_path), steps, "run"
        )
        assert record.runs[0].outputs["y"][0, 0] == expected
    assert not (tmp_path / "mine").exists()


def profiled(low, high):
    return f"""
        [targets.{EXPLICIT}.options]
        trt_profile_min_shapes = "{low}"
        trt_profile_opt_shapes = "{high}"
        trt_profile_max_shapes = "{high}"
    """


def test_shape_outside_a_given_profile_fails_and_does_not_switch_provider(run_context_with):
    run_context = run_context_with(profiled("x:2x4", "x:8x4"))
    target = run_context.target(EXPLICIT)
    assert target.sweep(run_context.model(NEGATE), N=[2, 8]).builds == [1, 0, 0]
    with pytest.raises(epcheck.CheckFailed, match=r"in run 1.*setInputShape"):
        target.sweep(run_context.model(NEGATE), N=[4, 16])


def test_input_that_no_profile_can_name_is_unsupported(run_context_with):
    run_context = run_context_with()
    target = run_context.target(EXPLICIT, pending := PendingResult())
    target.check_rebuilds(
        run_context.model('g (float[N] "in:0") => (float[N] y) { y = Neg("in:0") }')
    )
    assert pending.conclusion().status == "unsupported"


def test_failed_rebuild_is_a_failure_not_a_switch_to_cuda(run_context_with):
    run_context = run_context_with(f"[targets.{IMPLICIT}]\nenv = {{ EPCHECK_DRY_FAIL_BUILDS = 2 }}")
    with pytest.raises(epcheck.CheckFailed, match="in run 1"):
        run_context.target(IMPLICIT).check_rebuilds(run_context.model(NEGATE), N=[2, 8])


def test_graph_that_tensorrt_leaves_to_cuda_is_a_fallback(run_context_with):
    run_context = run_context_with(f"[targets.{IMPLICIT}]\nenv = {{ EPCHECK_DRY_DECLINE = 'Exp' }}")
    target = run_context.target(IMPLICIT, pending := PendingResult())
    target.check_rebuilds(run_context.model("g (float[N] x) => (float[N] y) { y = Exp(x) }"))
    assert pending.conclusion().status == "fallback"
    assert "CUDAExecutionProvider did the work" in pending.conclusion().message


def test_limit_of_the_dry_driver_is_not_the_providers_failure(run_context_with):
    run_context = run_context_with()
    # TensorRT takes bfloat16 arithmetic, and the CPU that stands in for it has no such kernel.
    text = "g (float[N] x) => (float[N] y) { a = Cast<to=16>(x) b = Pow(a, a) y = Cast<to=1>(b) }"
    with pytest.raises(NotChecked, match="beyond the dry driver"):
        run_context.target(IMPLICIT).sweep(run_context.model(text))


def test_count_that_rests_on_junk_values_is_inconclusive(run_context_with):
    run_context = run_context_with(
        f"[targets.{IMPLICIT}]\nenv = {{ EPCHECK_DRY_DECLINE = 'Sin,NonZero' }}"
    )
    target = run_context.target(IMPLICIT, pending := PendingResult())
    text = """g (float[N] x) => (float[1,M] y) <int64[1,M] b>
        { a = Sin(x) b = NonZero(a) y = Cast<to=1>(b) }"""
    target.check_rebuilds(run_context.model(text), N=[1, 2, 4])
    assert pending.conclusion().status == "inconclusive"


def test_options_for_one_model_do_not_stop_the_probe(run_context_with):
    options = "trt_min_subgraph_size = 5, trt_fp16_enable = 1"
    run_context = run_context_with(f"[targets.tensorrt]\noptions = {{ {options} }}")
    run_context.target_pool.probe([IMPLICIT])
    assert run_context.target_pool.infos[IMPLICIT].available


def test_calibration_table_is_found_where_the_user_has_it(run_context_with, tmp_path):
    (tmp_path / "table").write_text("TRT-100000-EntropyCalibration2\nx: 3c010a14\n")
    options = f"""trt_int8_enable = 1, trt_int8_use_native_calibration_table = 1,
        trt_int8_calibration_table_name = 'table', trt_engine_cache_path = '{tmp_path}'"""
    run_context = run_context_with(
        f"[targets.tensorrt]\noptions = {{ {' '.join(options.split())} }}"
    )
    model = run_context.model(NEGATE)
    assert run_context.executors[IMPLICIT].observe(model, [], "load").failure is None


def test_inner_tensor_that_is_an_output_without_a_type_is_measured(run_context_with):
    run_context = run_context_with()
    proto = parse("g (float[N,4] x) => (float[N,4] y) { a = com.microsoft.Gelu(x) y = Neg(a) }")
    proto.opset_import.add(domain="com.microsoft", version=1)
    proto.graph.output.add(name="a")
    model = replace(run_context.model(NEGATE), path=run_context.new_folder("m") / "m.onnx")
    model.path.write_bytes(proto.SerializeToString())
    assert run_context.shape_probe.all_tensors(model, [{"x": np.ones((3, 4), "f")}])["a"] == [
        (3, 4)
    ]


@pytest.mark.parametrize("name", ["libnvinfer.so.10", "nvinfer_10.dll", "nvonnxparser_10.dll"])
def test_missing_library_names_its_package(name):
    assert "tensorrt-cu13-libs>=10,<11" in TensorRT().library_hint({name: ()})


def test_placement_of_another_domains_namesake_is_marked_uncertain(epcheck):
    text = '<ir_version: 9, opset_import: ["": 17, "com.microsoft": 1]>'
    text += "g (float[N] x) => (float[N] y) { a = com.microsoft.Gelu(x) y = Neg(a) }"
    result = epcheck.run(epcheck.model("g", text), "--target", IMPLICIT).one(check="memcpy")
    assert result["metrics"]["uncertain_placement"] == ["com.microsoft.Gelu"]
    assert "a GPU may place com.microsoft.Gelu otherwise" in result["message"]


def test_graph_capture_is_turned_off_with_a_warning(run_context_with):
    run_context = run_context_with("[targets.tensorrt]\noptions = { trt_cuda_graph_enable = true }")
    run_context.target_pool.probe([IMPLICIT])
    assert "ignores trt_cuda_graph_enable" in run_context.target_pool.infos[IMPLICIT].warnings[0]
