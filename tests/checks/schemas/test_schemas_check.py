import json
import os
import sys

import pytest

from support import Epcheck, needs_dry, release_table

pytestmark = pytest.mark.slow

USE_AFTER_FREE = "schema_registry/deregistering_during_inference"
LOST_RANGE = "schema_races/two_writers_widen_one_range"
SESSIONS = "schema_sessions/results_stay_right_while_schemas_come_and_go"
FREE_THREADED = "EPCHECK_TEST_FREE_THREADED_PYTHON"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    if FREE_THREADED not in os.environ:
        pytest.skip(f"{FREE_THREADED} is not set")
    epcheck = Epcheck(tmp_path_factory.mktemp("schemas"))
    epcheck.configure(f"free_threaded_python = {json.dumps(os.environ[FREE_THREADED])}\n")
    return epcheck.run("--check", "schemas", "--target", "cpu", "--race-seed", "7")


def test_real_defects_are_known_and_races_pass_under_a_lock(run):
    assert run.status == 0, run.output
    assert {r["status"] for r in run.results()} == {"pass", "fail"}
    assert not run.results(fixed=True)
    for race in USE_AFTER_FREE, LOST_RANGE:
        for way in "unguarded", "free_threaded-unguarded":
            found = run.one(case=f"{race}[{way}]")
            assert (found["known"], found["blame"]) == (True, "runtime")
    locked = [r for r in run.results() if "under_a_lock" in r["case"]]
    assert len(locked) == len([r for r in run.results() if "unguarded" in r["case"]]) == 18
    for result in [*locked, run.one(case=SESSIONS)]:
        attempts = result["metrics"]["attempts"]
        assert result["message"] == f"not seen: 0 of {attempts} attempts failed (seed 7)"
        assert (result["metrics"]["failures"], result["metrics"]["seed"]) == (0, 7)

    crashed = run.results(kind="crash")
    assert any("free_threaded-unguarded" in r["case"] for r in crashed)
    for result in crashed:
        tally = "{failures} of {attempts} attempt".format(**result["metrics"])
        assert result["message"].startswith(tally)
        assert "--race-seed 7" in result["repeat"]
    versions = run.one(case=f"{LOST_RANGE}[free_threaded-unguarded]")["metrics"]["versions"]
    assert versions.keys() == {"python", "onnx"}


@needs_dry
def test_what_cannot_be_checked_is_not_run(epcheck):
    epcheck.configure(release_table("openvino", "old_openvino"))  # which has no onnx
    targets = "--target", "openvino", "--target", "cuda-dry"
    selection = "--check", "schemas", "-k", "come_and_go or (free_threaded and one_range)"
    run = epcheck.run(*selection, *targets, "--free-threaded-python", sys.executable)
    assert run.status == 3
    assert {r["status"] for r in run.results()} == {"not_run"}
    assert "has no onnx" in run.one(target="openvino")["message"]
    assert "dry run" in run.one(target="cuda-dry")["message"]
    assert all("the GIL is on" in r["message"] for r in run.results(target=None))


# One registry with many faults that the real one lacks, so that a single run shows them all.
BROKEN_REGISTRY = """
    import sys
    if "boot.py" in sys.argv[0]:
        from onnx import defs
        register, deregister, kept = defs.register_schema, defs.deregister_schema, []

        def last_one_wins(schema):
            if defs.has(schema.name, schema.since_version, schema.domain):
                old = defs.get_schema(schema.name, schema.since_version, schema.domain)
                deregister(old.name, old.since_version, old.domain)
            register(schema)

        def keeps_it(name, version, domain):
            kept.append(defs.get_schema(name, version, domain))
            deregister(name, version, domain)
            if domain != "":
                register(kept[-1])

        defs.register_schema, defs.deregister_schema = last_one_wins, keeps_it
"""
SESSIONS_THAT_USE_THE_REGISTRY = """
    import onnxruntime
    real_run = onnxruntime.InferenceSession.run

    def run(*args, **kwargs):
        import sys
        defs = sys.modules.get("onnx.defs")
        return [-y if defs and not defs.has("Relu") else y for y in real_run(*args, **kwargs)]

    onnxruntime.InferenceSession.run = run
"""


def test_laws_fail_on_planted_faults(epcheck):
    epcheck.write("plant/sitecustomize.py", BROKEN_REGISTRY)
    epcheck.env["PYTHONPATH"] = str(epcheck.folder / "plant")
    planted = epcheck.write("target/sitecustomize.py", SESSIONS_THAT_USE_THE_REGISTRY).parent
    epcheck.configure(f"targets.cpu.env.PYTHONPATH = {json.dumps(str(planted))}")
    selection = "not (free_threaded or during or writer) or (one_name and under_a_lock)"
    run = epcheck.run("--check", "schemas", "--target", "cpu", "-k", selection)
    assert run.status == 1
    broken = {r["case"].partition("/")[2] for r in run.results(status="fail", known=False)}
    assert broken >= {
        "registration_order_does_not_matter",
        "two_sets_give_their_union",
        "duplicate_is_refused_and_the_first_kept",
        "deregistering_removes_that_schema_alone",
        "deregistering_a_domain_leaves_nothing_and_touches_no_other[custom]",
        "built_in_schemas_can_be_registered_again",
        "built_in_schema_cannot_be_shadowed[after_a_lookup]",
        "deregistering_gives_the_memory_back[one_name]",
        "inference_function_lives_as_long_as_its_schema",
        "registry_behaves_like_a_dictionary",
        "two_writers_of_one_name[under_a_lock]",
    }
    assert "a wrong result with the schemas missing" in run.one(case=SESSIONS)["message"]
    shortened = run.one(case="schema_model/registry_behaves_like_a_dictionary")["message"]
    assert shortened.count("register(") == 2, shortened
    unconfigured = run.one(case="schema_races/two_writers_of_one_name[free_threaded-under_a_lock]")
    assert unconfigured["status"] == "not_run"
    assert "--free-threaded-python" in unconfigured["message"]
