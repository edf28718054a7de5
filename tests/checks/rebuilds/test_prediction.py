"""Predicted builds against the real providers', and the advice against plain onnxruntime."""

import ast
import json
import random
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from epcheck.checks.rebuilds import view as builds_view
from epcheck.execution.target_worker import TargetWorker
from epcheck.records.results import Result
from support import BATCHES, NEGATE, needs_dry, provider_table

pytestmark = [needs_dry, pytest.mark.slow]

IMPLICIT, EXPLICIT = "tensorrt-dry", "tensorrt-profiles-dry"
TWO_INPUTS = (
    "two (float[N,T] x, float[M] u) => (float[N,T] y, float[M] v) { y = Neg(x) v = Abs(u) }"
)
# The CPU's Det cuts it. The second engine sees only N * T, and may build when the first doesn't.
PRODUCT = """
    product (float[N,T,2,2] x) => (float[K] y) <int64[3] rows = {-1, 2, 2}, float[K] d> {
      a = Relu(x) b = Reshape(a, rows) d = Det(b) y = Neg(d)
    }
"""
FIXED_PART = """
    part (float[3,2,2] w, float[N,3] x) => (float[N,3] y) { a = Relu(w) d = Det(a) y = Add(x, d) }
"""
SHAPE_TENSOR = "values (float[N,1,1] x, int64[2] s) => (float[N,A,B] y) { y = Expand(x, s) }"


def excluding(ops):
    """A configuration in which both TensorRT targets leave these operators to other providers."""
    option = f'options = {{ trt_op_types_to_exclude = "{ops}" }}\n'
    return f"[targets.tensorrt]\n{option}[targets.tensorrt-profiles]\n{option}"


def test_200_sequences_build_as_predicted(run_context):
    rng = random.Random(0)
    target, distinct_builds = run_context.target(IMPLICIT), set()
    for text in NEGATE, TWO_INPUTS, PRODUCT, FIXED_PART, SHAPE_TENSOR:
        model = run_context.model(text)
        for _ in range(40):
            count, most = rng.randint(1, 9), rng.choice([3, 12])
            dims = {name: [rng.randint(1, most) for _ in range(count)] for name in model.dims}
            if text is SHAPE_TENSOR:
                values = [np.array([rng.randint(1, most), rng.randint(1, 3)]) for _ in range(count)]
                pairs = zip(dims["N"], values, strict=True)
                sweep = target.sweep(
                    model, *({"x": np.ones((n, 1, 1), "f"), "s": s} for n, s in pairs)
                )
            else:
                sweep = target.sweep(model, **dims)
            assert sweep.predicted_builds == sweep.builds, (model.name, dims)
            distinct_builds.add(tuple(sweep.builds))
    assert len(distinct_builds) > 80


def test_migraphx_builds_as_predicted(run_context_with):
    run_context, rng = run_context_with(provider_table("migraphx")), random.Random(0)
    target, model = run_context.target("migraphx-dry"), run_context.model(TWO_INPUTS)
    for _ in range(20):
        sweep = target.sweep(model, **{d: [rng.randint(1, 2) for _ in range(6)] for d in "NT"})
        assert sweep.predicted_builds == sweep.builds
    sweep = target.sweep(run_context.model("g (float[4] x) => (float[4] y) { y = Neg(x) }"))
    assert sweep.predicted_builds == sweep.builds == [1, 0, 0]


def pasted(verdict):
    """The advised options, as a user would paste them from the terminal."""
    result = Result("", IMPLICIT, "rebuilds", verdict.status, metrics=verdict.metrics, dry=True)
    lines = ["".join(text for text, _ in line) for line in builds_view.details(result, False)]
    return ast.literal_eval("{" + "".join(line for line in lines if '"trt_' in line) + "}")


def job(run_context, model, options, dims):
    """A job for plain_onnxruntime.py: one session with the options, run at these sizes."""
    steps = run_context.steps(model, dims, False)
    feeds = [{name: (v.shape, v.dtype.name) for name, v in s.feeds.items()} for s in steps]
    return {"model": str(model.path), "options": options, "steps": feeds}


def in_plain_onnxruntime(jobs):
    """Each job's builds, at creation and in each run."""
    script = Path(__file__).with_name("plain_onnxruntime.py")
    done = subprocess.run(
        [sys.executable, script], input=json.dumps(jobs), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    return json.loads(done.stdout)


MODELS_BY_EXCLUDED_OPS = {
    "Tanh": ["detector", "control_loop"],
    "Where,Softmax,Relu": ["detector", "transformer", "decoder_step", "mlp"],
}


def test_advice_for_a_split_graph_builds_nothing_after_creation(run_context_with):
    jobs, engines = [], []
    for ops, names in MODELS_BY_EXCLUDED_OPS.items():
        run_context = run_context_with(excluding(ops))
        for model in map(run_context.model, names):
            verdict = run_context.check(IMPLICIT, "check_rebuilds", model, N=BATCHES)
            advice = verdict.metrics["advice"]
            # The dry driver's junk could steer a Loop, so a run of one proves nothing there.
            assert advice["verified"] == ("Loop" not in model.ops), (ops, model.name, advice)
            assert pasted(verdict) == advice["options"]
            named = {
                e.split(":")[0] for e in advice["options"]["trt_profile_min_shapes"].split(",")
            }
            assert named - set(model.input_names), "an inner tensor"
            options = pasted(verdict) | {"trt_op_types_to_exclude": ops}
            jobs.append(job(run_context, model, options, {"N": [*BATCHES, 3, 11]}))
            engines.append(verdict.metrics["nodes"]["TensorrtExecutionProvider"])
    assert min(engines) > 1
    assert in_plain_onnxruntime(jobs) == [[count] + [0] * 10 for count in engines]


def test_advice_names_nothing_extra_and_warns_of_a_useless_cache(run_context, tmp_path):
    # No engine takes x, and the provider would count its name as a change.
    late = "late (float[N,2,2] x) => (float[N] y) { d = Det(x) y = Neg(d) }"
    jobs, caveats = [], []
    for model in map(run_context.model, (late, PRODUCT)):
        dims = {
            name: sizes for name, sizes in {"N": [1, 4], "T": [4, 1]}.items() if name in model.dims
        }
        advice = run_context.check(IMPLICIT, "check_rebuilds", model, **dims).metrics["advice"]
        cache = {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(tmp_path / "cache")}
        # Both at their most is no step of the sequence, but the inputs' range admits it.
        jobs += [job(run_context, model, advice["options"] | cache, {"N": [4], "T": [4]})] * 2
        caveats.append("".join(advice["caveats"]))
    assert in_plain_onnxruntime(jobs) == [[1, 0], [0, 0], [2, 0], [2, 0]]
    assert ["every process builds 2" in text for text in caveats] == [False, True]


def test_verifying_shares_the_explicit_targets_build(run_context_with, monkeypatch):
    run_context, records, real = run_context_with(excluding("Tanh")), [], TargetWorker.run_session
    model = run_context.model("detector")
    run_context.target_pool.probe([IMPLICIT, EXPLICIT])
    monkeypatch.setattr(
        TargetWorker, "run_session", lambda *a, **k: records.append(real(*a, **k)) or records[-1]
    )
    for size, order in (2, (IMPLICIT, EXPLICIT)), (3, (EXPLICIT, IMPLICIT)):
        records.clear()
        verdicts = {
            name: run_context.check(name, "check_rebuilds", model, N=[1, size]) for name in order
        }
        assert verdicts[IMPLICIT].metrics["advice"]["verified"]
        assert verdicts[EXPLICIT].metrics["builds"] == [2, 0, 0]
        assert sum(activity.builds for record in records for activity in record.driver) == 4 + 2


def test_advice_that_was_not_seen_to_work_says_so(run_context_with):
    run_context = run_context_with(f"[targets.{IMPLICIT}]\nenv = {{ EPCHECK_DRY_FAIL_BUILDS = 5 }}")
    for verify, why in (False, "--verify-advice"), (True, "in load"):
        run_context.settings = replace(run_context.settings, verify_advice=verify)
        advice = run_context.check(
            IMPLICIT, "check_rebuilds", run_context.model(NEGATE), N=[1, 2]
        ).metrics["advice"]
        assert (advice["verified"], why in advice["why_not"]) == (False, True)


def log_of(rows):
    return "N,T\n" + "\n".join(f"{n},{t}" for n, t in rows)


@pytest.mark.parametrize(("most", "predicted"), [(22, True), (30, True), (50, False)])
def test_inner_size_that_falls_as_a_dimension_grows(run_context, tmp_path, most, predicted):
    """N - T has its extremes at the last two rows, which widen no dimension's range."""
    middle = [(n, t) for n in range(20, most) for t in range(5, 14)]
    rows = [(60, 15), (16, 1), *middle * 4, (60, 1), (16, 15)]
    run_context = run_context.with_log(tmp_path, log_of(rows))
    model = run_context.model("""
        rest (float[N,2,2] x, float[T] z) => (float[K] y) <int64[1] end = {99}, float[K] d> {
          s = Shape(z) e = Slice(x, s, end) d = Det(e) y = Neg(d)
        }
    """)
    # The derived profile knows only the rows that run.
    explicit = run_context.check(EXPLICIT, "check_rebuilds", model, budget=0)
    assert explicit.status == ("pass" if most == 22 else "inconclusive")
    verdict = run_context.check(IMPLICIT, "check_rebuilds", model, budget=99)
    advice = verdict.metrics["advice"]
    assert verdict.status == ("pass" if predicted else "inconclusive")
    assert ("widen them" in advice["caveats"][-1]) != predicted
    if predicted:
        batches, lengths = zip(*dict.fromkeys(rows), strict=True)
        truth = run_context.target(IMPLICIT).sweep(model, N=batches, T=lengths).rebuilds
        assert verdict.metrics["shape_log"]["predicted_rebuilds"] == truth
        assert advice["options"]["trt_profile_max_shapes"].endswith("d:59")


def test_log_that_lacks_a_dimension_says_so(run_context, tmp_path):
    run_context = run_context.with_log(tmp_path, "N\n1\n2")
    verdict = run_context.check(IMPLICIT, "check_rebuilds", run_context.model(TWO_INPUTS))
    # As a vendor's test is recorded.
    result = Result("two", IMPLICIT, "custom", verdict.status, metrics=verdict.metrics)
    assert "it gives two no size for T, M" in builds_view.warnings([result])[0]
    assert "trt_profile_min_shapes" in str(list(builds_view.details(result, False)))
    log = run_context.check(IMPLICIT, "check_rebuilds", run_context.model(SHAPE_TENSOR)).metrics[
        "shape_log"
    ]
    assert log["lacking_dims"] == ["the values of s"]


def test_tensor_that_the_optimizer_makes_is_measured(run_context_with):
    run_context = run_context_with(excluding("Softmax"))
    model = run_context.model("""
        moved (float[N,2,3] x) => (float[N,2,3] y) {
          t = Transpose<perm = [0,2,1]>(x) r = Relu(t) s = Softmax<axis = 1>(r) n = Neg(s)
          y = Transpose<perm = [0,2,1]>(n)
        }
    """)
    metrics = run_context.check(EXPLICIT, "check_rebuilds", model, N=[1, 4]).metrics
    assert metrics["builds"] == [2, 0, 0]
    assert re.fullmatch(r"x:4x2x3,\w*token\w*:4x2x3", metrics["profile"]["trt_profile_max_shapes"])


def test_long_log_is_predicted_as_if_all_of_it_had_run(run_context, tmp_path):
    rng = random.Random(0)
    rows = [(1, 30), (30, 1), *((rng.randint(1, 30), rng.randint(1, 30)) for _ in range(300))]
    run_context = run_context.with_log(tmp_path, log_of(rows))
    model = run_context.model(PRODUCT)
    batches, lengths = zip(*rows, strict=True)
    truth = run_context.target(IMPLICIT).sweep(model, N=batches, T=lengths).rebuilds
    verdict = run_context.check(IMPLICIT, "check_rebuilds", model, budget=truth - 1)
    assert verdict.metrics["rebuilds"] < verdict.metrics["shape_log"]["predicted_rebuilds"] == truth
    assert verdict.kind == "budget"
    assert "run 1 (line 3 of the log): N=30, having seen only 1; T=1" in verdict.message
    options = verdict.metrics["advice"]["options"]
    (builds,) = in_plain_onnxruntime(
        [job(run_context, model, options, {"N": batches, "T": lengths})]
    )
    assert builds == [2] + [0] * len(rows)


def test_sizes_that_follow_the_data_are_pointed_out(run_context):
    model = run_context.model("""
        counted (int64[N] x) => (float[K] y) <int64 zero = {0}, int64 one = {1}, float[K,1,1] c,
            float[K] d, int64[2] axes = {1, 2}> {
          a = Abs(x) n = ReduceSum<keepdims = 0>(a) r = Range(zero, n, one) f = Cast<to = 1>(r)
          c = Unsqueeze(f, axes) d = Det(c) y = Neg(d)
        }
    """)
    verdict = run_context.check(
        IMPLICIT, "check_rebuilds", model, {"x": np.array([2, 2])}, {"x": np.array([2, 5])}
    )
    assert verdict.metrics["builds"] == verdict.metrics["predicted_builds"] == [0, 2, 1]
    assert "depend on the data" in verdict.metrics["advice"]["caveats"][-1]


def test_value_beyond_int32_stays_out_of_a_derived_profile(run_context):
    model = run_context.model("""
        far (float[N,2,2] x) => (float[N] y) <int64[1] start = {0}, float[N,2,2] a> {
          end = Constant<value = int64[1] {9223372036854775807}>()
          a = Slice(x, start, end) d = Det(a) y = Neg(d)
        }
    """)
    assert run_context.target(EXPLICIT).sweep(model, N=[1, 2]).builds == [2, 0, 0]


@pytest.mark.parametrize("tail", ["y = Neg(a)", "d = Det(a) y = Neg(d)"])
def test_a_guessed_profile_says_so_and_reaches_the_position_table(run_context, tail):
    text = f"""<ir_version: 9, opset_import: ["": 17],
        metadata_props: ["epcheck.weights w": "normal 0 1"]>
        g (float[N,T] x, float[1,64,2,2] w) => (float[] y)
        <float[N,T] d, int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[2] axes = {{2, 3}}> {{
          length = Shape<start = 1>(x) positions = Slice(w, zero, length, one)
          column = Unsqueeze(x, axes) a = Add(column, positions) {tail} }}"""
    advice = run_context.check(IMPLICIT, "check_rebuilds", text).metrics["advice"]
    assert advice["verified"]
    assert (advice["guessed_dims"], advice["model_limits"]) == (["N"], {"T": 64})
    assert "--shape-log" in advice["caveats"][0]
    for bound, shape in ("min", "1x1"), ("opt", "4x24"), ("max", "4x64"):
        ranges = advice["options"][f"trt_profile_{bound}_shapes"].split(",")
        assert {each.partition(":")[2] for each in ranges} == {shape}
    given = run_context.check(IMPLICIT, "check_rebuilds", text, N=[1, 3], T=[5, 9])
    assert "guessed_dims" not in given.metrics["advice"]
