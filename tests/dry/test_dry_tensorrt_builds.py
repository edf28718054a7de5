"""When the real TensorRT provider builds and caches engines on the dry driver."""

import numpy as np
import onnx

XY = "g (float[N,4] x) => (float[N,4] y)"
SIMPLE = f"{XY} {{ a = Relu(x) y = Neg(a) }}"
STATIC = SIMPLE.replace("N,4", "2,4")
BATCHES = (4, 4, 8, 2, 8, 16, 1, 16)


def batches(*sizes):
    return [{"x": np.arange(4 * size, dtype=np.float32).reshape(size, 4)} for size in sizes]


def profile(low, best, high):
    bounds = {"min": low, "opt": best, "max": high}
    return {f"trt_profile_{kind}_shapes": f"x:{size}x4" for kind, size in bounds.items()}


def cache(folder):
    return {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(folder)}


def test_builds_follow_the_profiles(dry):
    implicit, explicit, static = dry.run(
        "tensorrt",
        dry.session(SIMPLE, *batches(*BATCHES)),
        dry.session(SIMPLE, *batches(*BATCHES), **profile(1, 8, 16)),
        dry.session(STATIC, *batches(2, 2)),
    )
    assert implicit.builds == [0, 1, 0, 1, 1, 0, 1, 1, 0]
    assert explicit.builds == [1, 0, 0, 0, 0, 0, 0, 0, 0]
    assert static.builds == [1, 0, 0]
    assert all(implicit.right + explicit.right + static.right)


def test_the_evaluator_compiles_once_and_evaluates_once_a_run(dry):
    model = "g (float[N,4] x) => (float[N,4] y, float[N,4] z) { y = Relu(x) z = Neg(x) }"
    (outcome,) = dry.run("tensorrt", dry.session(model, *batches(1, 2, 2, 3)))
    assert outcome.creation.compiles == 0
    assert [run.compiles for run in outcome.runs] == [1, 0, 0, 0]
    assert [run.evaluations for run in outcome.runs] == [1, 1, 1, 1]


def test_what_tensorrt_would_refuse_is_no_limit(dry):
    outside, upside_down = dry.run(
        "tensorrt",
        dry.session(SIMPLE, *batches(9, 8), **profile(1, 4, 8)),
        dry.session(SIMPLE, **profile(8, 4, 16)),
    )
    assert "setInputShape" in outside.runs[0].error
    assert outside.right == [False, True]
    assert upside_down.creation.error
    assert upside_down.builds == [0]
    assert outside.limits == upside_down.limits == []


def test_shape_tensor_values_drive_rebuilds(dry, floats):
    model = """g (float[24] x, int64[1] rows) => (float[A,B] y) <int64[1] rest = {-1}> {
        shape = Concat<axis = 0>(rows, rest) y = Reshape(x, shape) }"""
    runs = [{"x": floats(24), "rows": np.array([rows])} for rows in (2, 2, 6, 3, 1)]
    (outcome,) = dry.run("tensorrt", dry.session(model, *runs))
    assert outcome.builds == [0, 1, 0, 1, 0, 1]
    assert all(outcome.right)


def test_a_cached_engine_serves_another_process_until_it_is_damaged(dry, tmp_path):
    options = {**profile(1, 4, 8), **cache(tmp_path / "cache"), "trt_timing_cache_enable": True}
    session = dry.session(SIMPLE, *batches(2), **options)
    (cold,) = dry.run("tensorrt", session)
    (warm,) = dry.run("tensorrt", session)
    assert (cold.builds, warm.builds) == ([1, 0], [0, 0])
    assert (warm.creation.engine_loads, warm.right) == (1, [True])

    (engine,) = (tmp_path / "cache").glob("*.engine")
    engine.write_bytes(engine.read_bytes().replace(b"Neg", b"Abs"))
    (damaged,) = dry.run("tensorrt", session)
    assert "could not deserialize" in damaged.creation.error
    assert damaged.limits == []


def test_an_engine_keeps_its_own_weights_and_little_else(dry, floats, tmp_path):
    path = tmp_path / "model.onnx"
    session = dry.session(path, {"x": floats(1, 256)}, **cache(tmp_path / "cache"))
    answers = []
    for _ in range(2):
        text = "g (float[1,256] x) => (float[1,256] y) { y = MatMul(x, w) }"
        onnx.save(dry.parse(text, w=floats(256, 256)), path)
        answers += dry.run("tensorrt", session)[0].right
    assert answers == [True, False]  # The provider's cache key ignores weights.
    (engine,) = (tmp_path / "cache").glob("*.engine")
    assert engine.stat().st_size < 1.01 * path.stat().st_size


def test_planted_build_failures(dry):
    session = dry.session(SIMPLE, *batches(1, 2, 3))
    (outcome,) = dry.run("tensorrt", session, EPCHECK_DRY_FAIL_BUILDS="1")
    assert outcome.builds == [0, 1, 0, 1]
    assert outcome.right == [True, False, True]
    assert outcome.limits == []


def test_tuning_options_are_accepted(dry):
    options = [
        {"trt_fp16_enable": True, "trt_layer_norm_fp32_fallback": True},
        {"trt_int8_enable": True, "trt_sparsity_enable": True, "trt_tactic_sources": "-CUDNN"},
        {"trt_context_memory_sharing_enable": True, "trt_builder_optimization_level": 1},
    ]
    sessions = [dry.session(m, *batches(2), **o) for m in (SIMPLE, STATIC) for o in options]
    assert [outcome.right for outcome in dry.run("tensorrt", *sessions)] == [[True]] * 6


def test_refitting_is_a_limit(dry, tmp_path):
    options = {"trt_weight_stripped_engine_enable": True, **cache(tmp_path / "cache")}
    session = dry.session(STATIC, **options)
    (outcome,) = dry.run("tensorrt", {**session, "model": session["model"].rsplit("/")[-1]})
    assert outcome.creation.error
    assert outcome.limits == ["The dry driver can't refit a weight-stripped engine."]
