"""What the plugin does for speed changes no result. pytest runs in this process, to save time."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from epcheck.loading.discover import generated
from epcheck.loading.load import load_generated
from epcheck.model.types import Step
from epcheck.plugin import lookahead
from epcheck.processes.worker import Worker
from epcheck.run_context import RunContext
from epcheck.suites import node
from support import ENDLESS, NEGATE, parse

ONES = np.ones((2, 4), np.float32)
SUITE = {"alpha": NEGATE, "alphabet": NEGATE, "endless": ENDLESS, "beta": NEGATE}
WORDS = ("--ep-suite=onnx", "--ep-target=cpu", "--ep-blame-time=0", "--ep-build-timeout=60")


def make(name, scratch):
    step = Step({"x": ONES}, {}, {"y": -ONES})
    return load_generated(f"onnx/{name}", parse(SUITE[name]), [step], scratch)


@pytest.fixture(autouse=True)
def small_suite(monkeypatch):
    cases = [generated(f"onnx/{name}", partial(make, name)) for name in SUITE]
    monkeypatch.setattr(node, "cases", lambda given: cases)


def results(pytester, *words, plugins=()):
    recorder = pytester.inline_run(*WORDS, "--ep-timeout=0.5", *words, plugins=plugins)
    reports = [r for r in recorder.getreports("pytest_runtest_logreport") if hasattr(r, "epcheck")]
    assert all(report.nodeid.endswith(report.location[2]) for report in reports)
    return [report.epcheck["result"] for report in reports]


def test_running_ahead_gives_the_results_of_waiting(pytester, monkeypatch):
    collected, collect = [], Worker.collect
    monkeypatch.setattr(Worker, "collect", lambda *args: collected.append(1) or collect(*args))
    ahead = results(pytester)
    assert [r["kind"] or r["status"] for r in ahead] == ["pass", "pass", "timeout", "pass"]
    assert len(collected) == 4

    monkeypatch.setattr(lookahead, "CASES_AHEAD", 0)
    waited = results(pytester)
    assert len(collected) == 4
    for result in ahead + waited:
        result["metrics"].pop("log_tail", None)
    assert ahead == waited


def test_running_ahead_pauses_once_the_inputs_are_large(pytester, monkeypatch):
    events, expect, collect = [], RunContext.expect, Worker.collect
    monkeypatch.setattr(RunContext, "expect", lambda *args: events.append("sent") or expect(*args))
    monkeypatch.setattr(Worker, "collect", lambda *args: events.append("read") or collect(*args))
    monkeypatch.setattr(lookahead, "BYTES_AHEAD", ONES.nbytes)
    assert [r["status"] for r in results(pytester, "-k", "not endless")] == ["pass"] * 3
    assert events == ["sent", "sent", "read", "sent", "read", "read"]


def test_a_session_without_its_log_still_has_placement_and_serves_no_other_check(pytester):
    parity, memcpy = results(pytester, "--ep-check=parity", "--ep-check=memcpy", "-k", "beta")
    assert (parity["status"], parity["metrics"]["nodes"]) == ("pass", {"CPUExecutionProvider": 2})
    assert (memcpy["status"], memcpy["metrics"]["to_host"]) == ("pass", 0)


def children():
    tasks = Path(f"/proc/{os.getpid()}/task").glob("*/children")
    return {child for task in tasks for child in task.read_text().split()}


def test_a_projects_fixture_applies_and_stopping_leaves_no_busy_worker(pytester):
    class Project:
        @pytest.fixture(autouse=True)
        def refuse(self, case):
            assert case.name != "onnx/alphabet"

    before = children()
    stopped = results(pytester, "-x", plugins=[Project()])
    assert [r["status"] for r in stopped] == ["pass", "fail"]
    assert children() <= before


@pytest.mark.parametrize(
    ("expression", "collected", "selected"),
    [
        ("ALPHA", 2, ["alpha", "alphabet"]),
        ("test_parity[onnx/alpha-cpu]", 1, ["alpha"]),
        ("every_model", 4, list(SUITE)),
        ("not alpha", 4, ["endless", "beta"]),
        ("gamma", 1, []),
    ],
)
def test_k_selects_the_same_from_fewer_tests(pytester, expression, collected, selected):
    items, recorder = pytester.inline_genitems("--noconftest", *WORDS, "-k", expression)
    assert sum(item.originalname == "test_parity" for item in items) == collected
    (finish,) = recorder.getcalls("pytest_collection_finish")
    names = [item.callspec.params["case"].id for item in finish.session.items]
    assert names == [f"onnx/{name}" for name in selected]
