"""Budgets in the configuration, and what a run says of those that it didn't measure."""

import pytest

from epcheck.errors import InputError
from epcheck.records.results import Result, Results
from epcheck.records.targets import TargetInfo
from epcheck.results.status import conclude
from support import NEGATE, needs_dry

CONFIG = """
    [cases."*"]
    max_memcpy = 9
    max_rebuilds = { "*" = 5, trt = 2, tensorrt-profiles-dry = 0 }
    [cases."bert*"]
    max_memcpy = { cuda = 4, cuda-dry = 3, webgpu = 0 }
"""


def test_which_budget_holds(run_context_with):
    budget = run_context_with(CONFIG).settings.budget_for
    targets = "cuda", "cuda-dry", "webgpu", "tensorrt"
    assert [budget("memcpy", "bert-base", name) for name in targets] == [4, 3, 0, 9]
    assert budget("memcpy", "mlp", "cuda") == 9
    targets = "tensorrt-dry", "tensorrt-profiles", "tensorrt-profiles-dry"
    assert [budget("rebuilds", "bert", name) for name in targets] == [2, 5, 0]
    budget = run_context_with(CONFIG, max_memcpy="7").settings.budget_for
    assert (budget("memcpy", "bert", "cuda"), budget("rebuilds", "bert", "tensorrt")) == (7, 2)
    assert run_context_with().settings.budget_for("memcpy", "bert", "cuda") is None


@pytest.mark.parametrize("value", ["-1", "true", "1.5", "{}", "{ cudda = 1 }", "[1]"])
def test_bad_budget_names_its_key(run_context_with, value):
    with pytest.raises(InputError, match="max_memcpy"):
        run_context_with(f"[cases.a]\nmax_memcpy = {value}")


def run_with(targets, **statuses):
    """A run with a `rebuilds` result for each target in `statuses`, and a budget on `targets`."""
    infos, results = {}, []
    for name, status in statuses.items():
        offers = ("build_evidence",) if name in ("tensorrt", "openvino") else ()
        infos[name] = TargetInfo(True, offers=offers)
        metrics = {"max_rebuilds": 0} if name in targets or "*" in targets else {}
        results.append(Result("a", name, "rebuilds", status, metrics=metrics))
    asked = {"budgets": [{"case": "a", "check": "rebuilds", "targets": targets}]}
    return Results(1, {}, infos, tuple(results), asked=asked)


@pytest.mark.parametrize(
    ("run", "status"),
    [
        (run_with(["*"], tensorrt="pass", cuda="inconclusive"), 0),
        (run_with(["*"], tensorrt="pass", openvino="inconclusive"), 3),
        (run_with(["*"], cuda="inconclusive"), 3),
        (run_with(["cuda", "tensorrt"], tensorrt="pass", cuda="inconclusive"), 3),
        (run_with(["migraphx"], tensorrt="pass"), 3),
    ],
)
def test_budget_that_was_not_measured_does_not_look_kept(run, status):
    assert conclude(run)[0] == status


def test_budget_for_an_absent_target_is_not_kept():
    run = run_with(["migraphx", "tensorrt"], tensorrt="pass")
    assert conclude(run) == (3, "the configured max_rebuilds was not checked on migraphx")


@needs_dry
def test_configured_log_and_budget_gate_a_run(epcheck):
    epcheck.write("logs/shapes.jsonl", '{"x": [4, 4]}\n{"x": [8, 4]}\n{"x": [4, 4]}\n{"x": [1, 4]}')
    epcheck.configure("""
        [cases.negate]
        shape_log = "logs/shapes.jsonl"
        max_rebuilds = { tensorrt = 1 }
    """)
    run = epcheck.run(epcheck.model("negate", NEGATE), "--target=tensorrt-dry")
    result = run.one(check="rebuilds")
    assert (run.status, result["kind"], result["metrics"]["budget"]) == (1, "budget", 1)
    assert "run 3 (line 4 of the log): N=1, having seen 4 to 8\ncure: " in result["message"]
    assert '"trt_profile_opt_shapes": "x:4x4",' in run.output
    assert '"trt_profile_max_shapes": "x:8x4",' in epcheck("report").output


@needs_dry
def test_a_configured_profile_that_no_target_uses_is_a_warning(epcheck):
    shapes = 'min_shapes = "x:1x4"\nopt_shapes = "x:4x4"\nmax_shapes = "x:8x4"'
    epcheck.configure(f"[cases.negate]\n{shapes}\nmax_rebuilds = 0")
    words = "--target=tensorrt-dry", "--check=rebuilds", "--verify-advice=no"
    outcome = epcheck.run(epcheck.model("negate", NEGATE), *words)
    assert "no target of this run builds with the profile" in outcome.output
    assert "`trt_profile_max_shapes = x:8x4`" in (outcome.folder / "report.md").read_text()
