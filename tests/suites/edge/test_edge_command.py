"""`--suite edge` as a vendor runs it, on real providers."""

import shlex


def test_real_defect_is_grouped_and_its_command_repeats_it_alone(epcheck, needs):
    needs("openvino")
    chosen = "sequences/Where- or sequences/Gather-"
    run = epcheck.run("--suite", "edge", "--target", "openvino", "--edge-seed", "4", "-k", chosen)
    assert run.status == 1
    (finding,) = run.file["findings"]
    assert (finding["blame"], sorted(finding["subjects"])) == ("provider", ["Gather", "Where"])
    assert "wrong once an initializer is overridden" in run.output
    assert run.results(status="pass")

    again = epcheck(*shlex.split(finding["repeat"])[1:], "--blame-time", "0")
    assert again.one()["case"] == finding["cases"][0]
    assert again.one()["kind"] == "mismatch"


def test_time_budget_ends_the_run_and_leaves_no_result_for_the_rest(epcheck):
    options = "--edge-time", "0.5", "--blame-time", "0"
    run = epcheck.run("--suite", "edge", "--target", "cpu", *options)
    assert run.file["complete"]
    assert 1 <= len(run.results()) <= 30
    assert not run.results(status="not_run")
    assert all(result["case"].startswith("edge/seed1/") for result in run.results())


def test_seed_without_the_suite_is_refused(epcheck):
    run = epcheck.run("--edge-seed", "3")
    assert run.status == 2
    assert "--edge-seed needs --suite edge" in run.output


def test_a_verdict_does_not_depend_on_the_cases_before_it(epcheck, needs):
    """WebGPU keeps an earlier InstanceNormalization's epsilon while its device is open."""
    needs("webgpu")
    words = "--suite", "edge", "--target", "webgpu", "--blame-time", "0"
    run = epcheck.run(*words, "-k", "/InstanceNormalization- and float32")
    warned = [r for r in run.results() if "passed alone" in str(r["metrics"].get("warnings"))]
    assert {result["status"] for result in warned} == {"pass"}
    assert run.one(case="edge/sequences/InstanceNormalization-18-float32-twins")["kind"]
