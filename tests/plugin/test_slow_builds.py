"""A run on TensorRT makes few engine builds, and says what it has left out for that."""

import os
import tomllib
from collections import Counter
from pathlib import Path

import pytest

from epcheck import shipped
from epcheck.baselines.file import matches
from epcheck.plugin import slow_builds
from support import NEGATE, needs_dry

pytestmark = [needs_dry, pytest.mark.slow]

TARGETS = "--target", "tensorrt", "--target", "tensorrt-profiles"
SOURCE = Path(shipped.__file__).parents[1]
STATIC = "static (float[2,4] x) => (float[2,4] y) { a = Relu(x) y = Neg(a) }"


def run_as_on_a_gpu(epcheck, *words):
    """Runs both TensorRT targets with the dry driver under them. Also returns its events."""
    events = epcheck.write("events", "")
    paths = os.pathsep.join([str(Path(__file__).with_name("as_on_a_gpu")), str(SOURCE)])
    env = f"env = {{ PYTHONPATH = '{paths}', EVENTS = '{events}' }}"
    epcheck.write("epcheck.toml", f"[targets.tensorrt]\n{env}\n[targets.tensorrt-profiles]\n{env}")
    outcome = epcheck.run(*TARGETS, "--format", "none", *words)
    return outcome, Counter(events.read_text().splitlines())


def builds(events):
    return events["build from cold"] + events["build with timing cache"]


def test_the_core_suite_takes_few_builds_and_covers_the_same(epcheck):
    outcome, events = run_as_on_a_gpu(epcheck)
    assert outcome.status == 0, outcome.output
    assert 40 < builds(events) <= slow_builds.MAX_BUILDS
    results = [result for result in outcome.results() if result["target"]]
    left_out = [result for result in results if result["metrics"].get("left_out")]
    ran = [result for result in results if result["status"] != "not_run"]
    assert {result["status"] for result in left_out} == {"not_run"}
    assert "only with --all-cases" in outcome.output
    assert "proves little" not in outcome.output

    passed = {result["check"] for result in outcome.results(status="pass")}
    assert passed == {result["check"] for result in outcome.results()}
    left_out_operators = {op for result in left_out for op in result["ops"]}
    assert left_out_operators <= {op for result in ran for op in result["ops"]}
    compared = {op for result in ran if result["check"] == "parity" for op in result["ops"]}
    assert left_out_operators - compared == {"QuantizeLinear"}

    for entry in known_defects("tensorrt"):
        targets = [name.removesuffix("-dry") for name in as_list(entry["target"])]
        cases = [r["case"] for r in ran if r["target"] in targets or "*" in targets]
        assert any(matches(name, case) for name in as_list(entry["case"]) for case in cases), entry


def as_list(value):
    return value if isinstance(value, list) else [value]


def known_defects(provider):
    """The shipped baselines' entries about the core suite on this provider, or on any."""
    for path in shipped.BASELINES.glob("*.toml"):
        if path.stem in (provider, "outputs", "isolation"):
            for entry in tomllib.loads(path.read_text())["known"]:
                applies = any(t == "*" or t.startswith(provider) for t in as_list(entry["target"]))
                if applies and not as_list(entry["case"])[0].startswith("state/"):
                    yield entry


def test_each_known_defect_of_migraphx_has_a_case():
    selected = {
        *slow_builds.WITH_PROFILES,
        *slow_builds.WITHOUT_PROFILES,
        *slow_builds.FOR_OTHER_PROVIDERS,
    }
    for entry in known_defects("migraphx"):
        assert any(matches(name, case) for name in as_list(entry["case"]) for case in selected)


def test_a_case_that_is_named_runs_on_both_targets(epcheck):
    outcome, _ = run_as_on_a_gpu(epcheck, "-k", "test_static_shape")
    assert [result["status"] for result in outcome.results()] == ["pass", "pass"]


def test_static_models_are_built_once_for_both_targets_with_one_builder(epcheck):
    models = [epcheck.model(op, STATIC.replace("Neg", op)) for op in ("Neg", "Abs")]
    outcome, events = run_as_on_a_gpu(epcheck, *models)
    assert {result["status"] for result in outcome.results()} == {"pass"}
    assert [r["metrics"]["builds"][0] for r in outcome.results(check="rebuilds")] == [1] * 4
    # Each target's probe loads the builder and builds once. Then one target does all the work.
    assert events == {"build from cold": 2 + 2, "load builder": 2 + 1}


def test_builds_that_are_not_timed_share_a_timing_cache(epcheck):
    models = epcheck.model("static", STATIC), epcheck.model("dynamic", NEGATE)
    outcome, events = run_as_on_a_gpu(epcheck, *models, "--check", "parity", "--dim", "N=2")
    assert {result["status"] for result in outcome.results()} == {"pass"}
    assert events == {"build from cold": 2, "build with timing cache": 1 + 2, "load builder": 2 + 2}
