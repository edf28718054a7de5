"""An entry excuses what it was written for, and no more."""

import pytest

from epcheck.baselines import file as baseline
from epcheck.baselines import shipped_names, stale
from epcheck.baselines.judge import Baseline
from epcheck.cli import main
from epcheck.records.results import Result, Results
from epcheck.records.targets import TargetInfo, TargetSpec
from epcheck.results import run_warnings, status, store
from epcheck.results.derived import derive

SIZED = {
    "memcpy": lambda n: {"to_host": n - 1, "from_host": 1},
    "rebuilds": lambda n: {"rebuilds": n},
    "isolation": lambda n: {"growth_per_cycle": {"heap_bytes": n / 2}},
}


def over(check, size, case="m"):
    metrics = SIZED[check](size) | {"budget": 0}
    return Result(case, "acme", check, "fail", kind="budget", metrics=metrics)


def accept(folder, *results):
    store.write(Results(1, {}, {"acme": TargetInfo(True)}, results), folder)
    assert main(["baseline", str(folder), "--baseline", str(folder / "known.toml")]) == 0
    known = Baseline([baseline.read(folder / "known.toml")])
    return lambda result: known.judge(result, {}, {})


@pytest.mark.parametrize("check", SIZED)
def test_a_known_overrun_does_not_excuse_a_larger_one(check, tmp_path):
    judge = accept(tmp_path, over(check, 4))
    assert [judge(over(check, size)).known for size in (3, 4, 9)] == [True, True, False]
    assert judge(over(check, 9)).baseline.startswith("known only up to 4")
    assert accept(tmp_path, over(check, 9))(over(check, 9)).known


def test_accepting_one_cases_growth_does_not_loosen_anothers_limit(tmp_path):
    accept(tmp_path, over("memcpy", 4, "a"), over("memcpy", 4, "b"))
    file = tmp_path / "known.toml"
    file.write_text(file.read_text().replace("Not reviewed", "Ours"))
    judge = accept(tmp_path, over("memcpy", 9, "a"), over("memcpy", 4, "b"))
    assert judge(over("memcpy", 9, "a")).baseline.startswith("Ours")
    assert not judge(over("memcpy", 9, "b")).known


def test_a_run_without_the_budget_does_not_unsettle_a_pattern(tmp_path):
    entry = 'case = "m*"\ntarget = "acme"\ncheck = "memcpy"\nkind = "budget"\nreason = "Ours."'
    (tmp_path / "known.toml").write_text(f"[[known]]\n{entry}")
    assert accept(tmp_path, Result("m", "acme", "memcpy", "pass"))(over("memcpy", 4)).known


def shipped_for(*targets):
    entry = baseline.KnownEntry(
        case="a", target=[*targets], check="parity", kind="crash", reason="Old."
    )
    return baseline.BaselineFile(known=[entry])


def test_a_shipped_entry_does_not_excuse_a_recorded_pass():
    own = baseline.BaselineFile(
        passed=[baseline.PassedEntry(target="webgpu", check="parity", case="a")]
    )
    crash = Result("a", "webgpu", "parity", "fail", kind="crash")
    assert Baseline([], [shipped_for("webgpu")]).judge(crash, {}, {}).known
    assert not Baseline([own], [shipped_for("webgpu")]).judge(crash, {}, {}).known


@pytest.mark.parametrize(
    ("spec", "provider", "entry", "known"),
    [
        (TargetSpec("mine", library="x.so"), "WebGpu", "webgpu", True),
        (TargetSpec("npu", package="x"), "QNN", "qnn", True),
        (TargetSpec("webgpu", library="x.so"), "Acme", "webgpu", False),
        (TargetSpec("mine", library="x.so"), "OpenVINO", "openvino", False),
        (TargetSpec("half"), "Tensorrt", "tensorrt-dry", True),
        (TargetSpec("half-dry", dry=True), "Tensorrt", "tensorrt-dry", True),
        (TargetSpec("half", explicit_profiles=True), "Tensorrt", "tensorrt-dry", False),
    ],
)
def test_shipped_entries_go_by_provider(spec, provider, entry, known):
    usual = shipped_names.aliases_of(
        spec, TargetInfo(True, provider=f"{provider}ExecutionProvider")
    )
    judge = Baseline([], [shipped_names.for_targets(shipped_for(entry), usual)]).judge
    assert judge(Result("a", spec.name, "parity", "fail", kind="crash"), {}, {}).known == known


def test_the_suites_file_of_a_target_is_read_only_for_that_target(tmp_path, monkeypatch):
    for name in "core", "suites_cpu", "suites_webgpu":
        (tmp_path / f"{name}.toml").touch()
    monkeypatch.setattr("epcheck.shipped.BASELINES", tmp_path)
    assert [path.stem for path in shipped_names.paths_for([])] == ["core"]
    assert [path.stem for path in shipped_names.paths_for(["cpu"])] == ["core", "suites_cpu"]


def test_a_provider_under_another_name_has_its_known_defects(epcheck, needs):
    needs("webgpu")
    epcheck.configure('[targets.mine]\npackage = "onnxruntime_ep_webgpu"')
    run = epcheck.run("--suite", "onnx", "--target", "mine", "-k", "reduce_min_empty_set-")
    assert (run.status, run.one()["known"]) == (0, True)


def run_with(file, *results):
    asked = {"known": stale.record("f", file.known), "passed": stale.record("f", file.passed)}
    return derive(Results(1, {}, {"acme": TargetInfo(True)}, results, True, asked))


def parity(case, kind=None, **more):
    return Result(case, "acme", "parity", "fail" if kind else "pass", kind=kind, **more)


@pytest.mark.parametrize("other", ["edge/seed5/shapes/Add", "own/Add", "tests/test_a.py::Add"])
def test_a_run_of_other_cases_prunes_nothing(other, tmp_path):
    passes = "edge/shapes/Abs", "mlp", "inserted_copies/a"
    accept(tmp_path, parity("edge/shapes/Add", "crash"), *map(parity, passes))
    file = tmp_path / "known.toml"
    entry = 'case = "*Add"\ntarget = "acme"\ncheck = "parity"\nkind = "error"\nreason = "Ours."'
    file.write_text(f'{file.read_text()}[[known]]\n{entry}\nfailing = ["edge/values/Add"]\n')
    before = baseline.read(file)
    run = run_with(before, parity(other))
    assert not run.stale
    store.write(run, tmp_path)
    assert main(["baseline", str(tmp_path), "--baseline", str(file), "--prune"]) == 0
    assert baseline.read(file).known == before.known
    assert set(baseline.read(file).passed[0].case) == {*passes, other}


def test_cases_that_the_baseline_never_saw_are_set_apart_from_regressions():
    file = baseline.BaselineFile(
        passed=[baseline.PassedEntry(target="acme", check="parity", case="edge/old")]
    )
    old = Baseline([file]).judge(parity("edge/old", "crash"), {}, {})
    run = run_with(file, old, parity("edge/new", "crash"), parity("edge/fine"), parity("onnx/a"))
    assert run.results[0].baseline == "it passed before"
    assert "the case is new" in run.results[1].baseline
    assert status.conclude(run) == (1, "2 new failures")
    (warning,) = run_warnings.warnings_of(run)
    assert "lacks 1 failure and 1 pass on acme (edge/new, edge/fine)" in warning


def test_one_finding_needs_one_reason(tmp_path):
    cases = [f"edge/fusions/rms_norm-18-float32-form{n}" for n in range(3)]
    accept(tmp_path, *(parity(c, "crash", message="it died", ops=tuple("ABCD")) for c in cases))
    assert [entry.case for entry in baseline.read(tmp_path / "known.toml").known] == [cases]
