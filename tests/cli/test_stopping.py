"""Timeouts, and runs that are cut short."""

import json
import signal
import sys
from pathlib import Path

import pytest

from support import ENDLESS, NEGATE, descendants, needs_dry, wait_until


def test_hang_costs_one_result(epcheck):
    epcheck.model("a_endless", ENDLESS)
    epcheck.model("b_good", NEGATE)
    run = epcheck.run(".", "--target", "cpu", "--timeout", 1, "--build-timeout", 60)
    failed = run.one(status="fail")
    assert (run.status, failed["kind"], failed["metrics"]["phase"]) == (1, "timeout", "run")
    assert run.one(case="b_good", check="parity")["status"] == "pass"


@needs_dry
def test_slow_builds_get_the_build_timeout(epcheck):
    epcheck.env["EPCHECK_DRY_BUILD_SECONDS"] = "1.5"
    words = [epcheck.model("m", NEGATE), "--dim", "N=2", "--check", "rebuilds"]
    words += ["--target", "tensorrt-dry", "--target", "tensorrt-profiles-dry"]
    assert epcheck.run(*words, "--timeout", 1, "--build-timeout", 60).status == 0

    run = epcheck.run(*words, "--timeout", 60, "--build-timeout", 1)
    assert {r["target"]: (r["kind"], r["metrics"]["phase"]) for r in run.results()} == {
        "tensorrt-dry": ("timeout", "run"),
        "tensorrt-profiles-dry": ("timeout", "load"),
    }
    assert all("dry driver" in r["message"] for r in run.results())


def running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("how", "extra"),
    [("SIGINT", []), ("SIGTERM", []), ("SIGHUP", []), ("SIGKILL", []), ("SIGKILL", ["-n", "1"])],
)
def test_stopped_run_leaves_its_results_and_no_worker(epcheck, how, extra):
    epcheck.env["TMPDIR"] = str(epcheck.folder)
    models = epcheck.model("a_good", NEGATE), epcheck.model("b_endless", ENDLESS)
    stored = epcheck.folder / "reports" / "results.json"
    with epcheck.start(*models, "--target", "cpu", "--check", "parity", *extra) as process:
        wait_until(lambda: stored.exists() and json.loads(stored.read_text())["results"])
        workers = descendants(process.pid)
        process.send_signal(getattr(signal, how))
        output = process.communicate(timeout=60)[0]
    assert workers
    wait_until(lambda: not any(map(running, workers)), seconds=10)
    left = json.loads(stored.read_text())
    assert [(r["case"], r["status"]) for r in left["results"]] == [("a_good", "pass")]
    assert not left["complete"]
    if how != "SIGKILL":
        assert process.returncode == 130
        assert "cut short" in output
        assert not list(epcheck.folder.glob("epcheck-*"))


@pytest.mark.parametrize(
    ("options", "limits"), [({}, (1800, 300)), ({"build_timeout": "900"}, (900, 900))]
)
def test_a_generated_case_has_a_shorter_build_timeout_by_default(run_context_with, options, limits):
    timeouts = run_context_with(**options).settings.timeouts
    assert (timeouts.for_case(False).build, timeouts.for_case(True).build) == limits
