"""`--check isolation` as a user runs it, on real defects."""

from support import NEGATE


def test_webgpus_defects_are_flagged_and_known(epcheck, needs):
    needs("webgpu")
    cases = "two_sessions_on_two or invalid_option or InstanceNormalization"
    outcome = epcheck.run("--check=isolation", "--target=webgpu", "--target=cpu", "-k", cases)
    assert outcome.status == 0, outcome.output
    failed = {r["case"].partition("/")[2]: r for r in outcome.results(status="fail")}
    assert failed.keys() == {
        "two_sessions_on_two_threads[free]",
        "an_invalid_option_is_refused_in_any_session",
        "twins_keep_their_own_attributes[InstanceNormalization-epsilon]",
    }
    assert all(r["known"] and r["target"] == "webgpu" for r in failed.values())
    assert len(outcome.results(target="cpu", status="pass")) == 3
    assert outcome.one(target="webgpu", status="pass")["case"].endswith("[locked]")


def test_own_models_on_a_stack_and_beside_targets_that_cant_open(epcheck, needs):
    needs("openvino")
    epcheck.configure("""
        [targets.both]
        stack = ["openvino", "cpu"]
        [targets.apart]
        stack = ["openvino", "webgpu"]
        [targets.wrapper]
        provider = "CPUExecutionProvider"
        wraps = ["rocm"]
    """)
    targets = [f"--target={name}" for name in ("cpu", "both", "apart", "wrapper")]
    outcome = epcheck.run(epcheck.model("negate", NEGATE), "--check=isolation", *targets)
    assert outcome.status == 3
    assert "apart, rocm" in outcome.output or "rocm, apart" in outcome.output
    assert "its member webgpu can't be opened in" in outcome.file["targets"]["apart"]["cause"]
    assert list(outcome.file["targets"]["both"]["stack"]) == ["openvino", "cpu"]
    statuses = {r["target"]: r["status"] for r in outcome.results()}
    assert statuses == {"cpu": "pass", "both": "pass", "apart": "not_run", "wrapper": "not_run"}
