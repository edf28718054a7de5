"""A provider on the host's cores gets two workers for a suite, and that changes no result."""

from functools import partial

import numpy as np
import pytest

from epcheck import hardware
from epcheck.loading.discover import generated
from epcheck.loading.load import load_generated
from epcheck.model.types import Step
from epcheck.plugin import lookahead
from epcheck.processes.worker import Worker
from epcheck.suites import node
from epcheck.targets import second_workers
from support import parse

PRODUCT = "g (float[2,K] a, float[K,2] b) => (float[2,2] y) { y = MatMul(a, b) }"
# WebGPU dies of an empty inner axis. Each of the two workers gets such a case.
INNER_SIZES = (1, 2, 0, 0, 3, 4)


def make(name, inner, scratch):
    feeds = {"a": np.ones((2, inner), "f"), "b": np.ones((inner, 2), "f")}
    step = Step(feeds, {}, {"y": np.full((2, 2), inner, "f")})
    return load_generated(name, parse(PRODUCT), [step], scratch)


@pytest.fixture
def run(pytester, monkeypatch):
    names = {f"onnx/product{index}": inner for index, inner in enumerate(INNER_SIZES)}
    cases = [generated(name, partial(make, name, inner)) for name, inner in names.items()]
    monkeypatch.setattr(node, "cases", lambda given: cases)
    monkeypatch.setattr(lookahead, "_MANY", len(cases))
    monkeypatch.setattr(second_workers, "_CASES_PER_TURN", 3)
    workers, collect = [], Worker.collect
    monkeypatch.setattr(Worker, "collect", lambda w, batch: workers.append(w) or collect(w, batch))

    def run(target, cores):
        workers.clear()
        monkeypatch.setattr(hardware, "usable_cores", lambda: cores)
        arguments = "--ep-suite=onnx", f"--ep-target={target}", "--ep-blame-time=0"
        reports = pytester.inline_run(*arguments).getreports("pytest_runtest_logreport")
        results = [report.epcheck["result"] for report in reports if hasattr(report, "epcheck")]
        assert all(worker._process is None for worker in workers)
        return [result["kind"] or result["status"] for result in results], len(set(workers))

    return run


def test_two_workers_give_the_results_of_one(run, needs):
    needs("webgpu")
    expected = ["pass", "pass", "crash", "crash", "pass", "pass"]
    assert run("webgpu", cores=2) == (expected, 2)
    assert run("webgpu", cores=1) == (expected, 1)


def test_the_cpu_provider_gets_no_second_worker(run):
    assert run("cpu", cores=2) == (["pass"] * len(INNER_SIZES), 1)
