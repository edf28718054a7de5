"""Builds as the provider's log and cache tell them, against the dry driver's own count."""

import random

import numpy as np
import pytest

import epcheck
from epcheck.api.outcomes import NotChecked, Notes
from epcheck.corpus.model import Step
from epcheck.trials.station import Station
from support import BATCHES, NEGATE, needs_dry

pytestmark = needs_dry

IMPLICIT, EXPLICIT = "tensorrt-dry", "tensorrt-profiles-dry"
SPLIT = """
    split (float[N,3,3] x) => (float[N] y) { a = Relu(x) ["det"] d = Det(a) y = Neg(d) }
"""


@pytest.fixture
def trials(monkeypatch):
    """Every trial that any station makes."""
    seen, real = [], Station.trial
    monkeypatch.setattr(Station, "trial", lambda *a, **k: seen.append(real(*a, **k)) or seen[-1])
    return seen


def driver_builds(trials):
    return sum(activity.builds for trial in trials for activity in trial.driver)


@pytest.mark.parametrize("name", [IMPLICIT, EXPLICIT])
def test_counts_equal_the_drivers(bench_with, name):
    bench, rng = bench_with(), random.Random(0)
    sequences = [BATCHES, *([rng.randint(1, 12) for _ in range(6)] for _ in range(5))]
    for model in bench.model(NEGATE), bench.model(SPLIT):
        for sizes in sequences:
            steps = bench.steps(model, {"N": sizes}, False)
            trial = bench.observers[name].observe(model, steps, "builds")
            assert trial.trouble is None
            assert trial.builds == [activity.builds for activity in trial.driver[:-1]]
            assert trial.builds == [stage.engines_written for stage in trial.stages]
            assert sum(trial.builds) > 0
            assert name == IMPLICIT or not any(trial.builds[1:])


def test_rebuilds_are_counted_for_each_engine(bench_with):
    bench = bench_with()
    sweep = bench.target(IMPLICIT).sweep(bench.model(SPLIT), N=[2, 2, 4])
    assert (sweep.builds, sweep.rebuilds, sweep.build_seconds) == ([0, 2, 0, 2], 2, None)


def test_shape_tensor_gets_a_profile_of_its_values(bench_with):
    bench = bench_with()
    model = bench.model("g (float[24] x, int64[2] s) => (float[A,B] y) { y = Reshape(x, s) }")
    feeds = [{"x": np.ones(24, "f"), "s": np.array(s)} for s in ([4, 6], [2, 12], [6, 4])]
    assert bench.target(EXPLICIT).sweep(model, *feeds).builds == [1, 0, 0, 0]


def test_checks_share_one_slow_build(bench_with, trials):
    bench = bench_with(f"[targets.{EXPLICIT}]\nenv = {{ EPCHECK_DRY_BUILD_SECONDS = 0.2 }}")
    target = bench.target(EXPLICIT, notes := Notes())
    model = bench.model(NEGATE)
    trials.clear()
    target.check_parity(model)
    target.check_rebuilds(model)
    target.check_memcpy(model)
    assert (len(trials), driver_builds(trials)) == (2, 1), "one to see any cut, one to build"
    assert [verdict.status for verdict in notes.verdicts] == ["not_run", "pass", "pass"]

    target.copies(model)
    assert (len(trials), driver_builds(trials)) == (4, 1), "a later session loads the engine"
    assert target.sweep(model).builds[0] == 1, "counting starts cold"


@pytest.mark.parametrize("name", [IMPLICIT, EXPLICIT])
def test_no_case_gets_anothers_engine(bench_with, tmp_path, name):
    # The provider's own key is the same for all three, and the user has asked for one folder.
    config = f"[targets.{name}]\noptions = {{ trt_engine_cache_enable = true, "
    bench = bench_with(config + f"trt_engine_cache_path = '{tmp_path}/mine' }}")
    steps = [Step({"x": np.full((1, 4), 3, "f")}, {})]
    for op, weight, wanted in ("Mul", 2, 6), ("Mul", 5, 15), ("Add", 5, 8):
        text = (
            f"g (float[N,4] x) => (float[N,4] y) <float[1] w = {{{weight}}}> {{ y = {op}(x, w) }}"
        )
        path = tmp_path / "model.onnx"
        path.write_bytes(bench.model(text).path.read_bytes())
        bench.load.cache_clear()
        trial = bench.observers[name].observe(bench.model(path, tmp_path), steps, "run")
        assert trial.runs[0].outputs["y"][0, 0] == wanted
    assert not (tmp_path / "mine").exists()


def profiled(low, high):
    return f"""
        [targets.{EXPLICIT}.options]
        trt_profile_min_shapes = "{low}"
        trt_profile_opt_shapes = "{high}"
        trt_profile_max_shapes = "{high}"
    """


def test_shape_outside_a_given_profile_fails_and_does_not_switch_provider(bench_with):
    bench = bench_with(profiled("x:2x4", "x:8x4"))
    target = bench.target(EXPLICIT)
    assert target.sweep(bench.model(NEGATE), N=[2, 8]).builds == [1, 0, 0]
    with pytest.raises(epcheck.CheckFailed, match=r"in run 1.*setInputShape"):
        target.sweep(bench.model(NEGATE), N=[4, 16])


def test_input_that_no_profile_can_name_is_unsupported(bench_with):
    bench = bench_with()
    target = bench.target(EXPLICIT, notes := Notes())
    target.check_rebuilds(bench.model('g (float[N] "in:0") => (float[N] y) { y = Neg("in:0") }'))
    assert notes.conclusion().status == "unsupported"


def test_failed_rebuild_is_a_failure_not_a_switch_to_cuda(bench_with):
    bench = bench_with(f"[targets.{IMPLICIT}]\nenv = {{ EPCHECK_DRY_FAIL_BUILDS = 2 }}")
    with pytest.raises(epcheck.CheckFailed, match="in run 1"):
        bench.target(IMPLICIT).check_rebuilds(bench.model(NEGATE), N=[2, 8])


def test_graph_that_tensorrt_leaves_to_cuda_is_a_fallback(bench_with):
    bench = bench_with(f"[targets.{IMPLICIT}]\nenv = {{ EPCHECK_DRY_DECLINE = 'Exp' }}")
    target = bench.target(IMPLICIT, notes := Notes())
    target.check_rebuilds(bench.model("g (float[N] x) => (float[N] y) { y = Exp(x) }"))
    assert notes.conclusion().status == "fallback"
    assert "CUDAExecutionProvider did the work" in notes.conclusion().message


def test_limit_of_the_stand_in_is_not_the_providers_failure(bench_with):
    bench = bench_with()
    # TensorRT takes bfloat16 arithmetic, and the CPU that stands in for it has no such kernel.
    text = "g (float[N] x) => (float[N] y) { a = Cast<to=16>(x) b = Pow(a, a) y = Cast<to=1>(b) }"
    with pytest.raises(NotChecked, match="beyond the dry driver"):
        bench.target(IMPLICIT).sweep(bench.model(text))


def test_count_that_rests_on_junk_values_is_inconclusive(bench_with):
    bench = bench_with(f"[targets.{IMPLICIT}]\nenv = {{ EPCHECK_DRY_DECLINE = 'Sin,NonZero' }}")
    target = bench.target(IMPLICIT, notes := Notes())
    text = """g (float[N] x) => (float[1,M] y) <int64[1,M] b>
        { a = Sin(x) b = NonZero(a) y = Cast<to=1>(b) }"""
    target.check_rebuilds(bench.model(text), N=[1, 2, 4])
    assert notes.conclusion().status == "inconclusive"


def test_options_for_one_model_do_not_stop_the_probe(bench_with):
    options = "trt_min_subgraph_size = 5, trt_fp16_enable = 1"
    bench = bench_with(f"[targets.tensorrt]\noptions = {{ {options} }}")
    bench.roster.probe([IMPLICIT])
    assert bench.roster.infos[IMPLICIT].available
