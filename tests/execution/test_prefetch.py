"""Trials that a worker makes before they are asked for come out as if they had been asked for."""

import os
import time
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np
import pytest

from epcheck.api.throwaway import call_request
from epcheck.execution.record_builder import Timeouts
from epcheck.execution.target_worker import TargetWorker
from epcheck.processes.worker import Batch, Worker
from epcheck.records.messages import CPU, Request
from epcheck.records.targets import TargetSpec
from support import ENDLESS, NEGATE, needs_dry, open_run_context, parse, wait_until

LIMITS = Timeouts(run=60, build=60)
UNKNOWN = '<ir_version: 9, opset_import: ["": 17, "z": 1]> g (float x) => (float y) { y = z.Z(x) }'
GATHER = "g (float[2] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }"


@pytest.fixture(scope="module")
def cpu():
    with ExitStack() as stack:
        worker = TargetWorker(TargetSpec("cpu", CPU))
        stack.callback(worker.stop)
        yield worker


@pytest.fixture
def worker(cpu):
    cpu.start()
    return cpu


@pytest.fixture
def plan(tmp_path):
    def plan(text, *feeds):
        path = tmp_path / f"{hash(text)}.onnx"
        if not path.exists():  # the worker may be reading it
            path.write_bytes(parse(text).SerializeToString())
        return str(path), list(feeds), {}

    return plan


def ones(rows):
    return {"x": np.ones((rows, 4), np.float32)}


def pid(worker):
    return worker.ask(Request("os", "getpid", ()), "call", 60).value


def timeless(record):
    runs = [(run.builds, {k: v.tolist() for k, v in run.outputs.items()}) for run in record.runs]
    failure = record.failure and replace(record.failure, log_tail="")
    return runs, record.placement, record.copies, record.passes, failure


def test_each_trial_has_its_own_outputs_evidence_and_trouble(worker, plan, monkeypatch):
    plans = [
        plan(NEGATE, ones(1), ones(3)),
        plan(UNKNOWN, {"x": np.float32(1)}),
        plan(GATHER, {"x": np.float32([1, 2]), "i": np.int64([5])}),
        plan(GATHER, {"x": np.float32([1, 2]), "i": np.int64([1])}),
    ]
    asked = [timeless(worker.run_session(*each, LIMITS)) for each in plans]
    assert [failure and failure.phase for *_, failure in asked] == [None, "load", "run", None]

    for each in plans:
        worker.prefetch(*each, LIMITS)
    monkeypatch.delattr(Worker, "ask")
    assert [timeless(worker.run_session(*each, LIMITS)) for each in plans] == asked


def test_hang_costs_its_own_trial_only(worker, plan):
    plans, short = [plan(NEGATE, ones(1)), plan(ENDLESS, ones(1)), plan(NEGATE, ones(2))], 0.3
    timeouts = [LIMITS, replace(LIMITS, run=short), LIMITS]
    for each, limit in zip(plans, timeouts, strict=True):
        worker.prefetch(*each, limit)
    before, hung, after = (
        worker.run_session(*p, limit) for p, limit in zip(plans, timeouts, strict=True)
    )
    assert (hung.failure.kind, hung.failure.phase, hung.failure.step) == ("timeout", "run", 0)
    assert hung.placement
    assert (before.failure, after.failure) == (None, None)
    assert after.runs[0].outputs["y"].shape == (2, 4)


def test_trial_too_large_to_send_ahead_keeps_its_place(worker, plan):
    process = pid(worker)
    plans = [plan(NEGATE, ones(rows)) for rows in (1, 200_000, 3)]
    for each in plans:
        worker.prefetch(*each, LIMITS)
    shapes = [worker.run_session(*each, LIMITS).runs[0].outputs["y"].shape for each in plans]
    assert shapes == [(1, 4), (200_000, 4), (3, 4)]
    assert pid(worker) == process


@pytest.mark.parametrize("upset", ["a trial that wasn't expected", "one that is never asked for"])
def test_no_result_comes_from_a_process_with_an_untold_past(worker, plan, upset):
    process, plans = pid(worker), [plan(NEGATE, ones(rows)) for rows in (1, 2, 3)]
    for each in plans:
        worker.prefetch(*each, LIMITS)
    if upset == "a trial that wasn't expected":
        started = worker.startup
        assert worker.run_session(*plan(NEGATE, ones(9)), LIMITS).runs[0].outputs["y"].shape == (
            9,
            4,
        )
        assert worker.startup is started  # blame asks the very process that failed
        worker.run_session(*plans[0], LIMITS)
    assert [len(worker.run_session(*p, LIMITS).runs[0].outputs["y"]) for p in plans[1:]] == [2, 3]
    assert pid(worker) != process


def say(words, then=None):
    os.write(2, words.encode())
    if then == "crash":
        os.abort()
    if isinstance(then, str):
        time.sleep(0.3)
        open(then, "w").close()  # noqa: PTH123


def batch(*steps, timeout=60):
    phases = "load", "run", "teardown"
    calls = [call_request(say, step, {}) for step in steps]
    return Batch([(call, phase, timeout) for call, phase in zip(calls, phases, strict=False)])


def test_crash_names_its_phase_and_has_its_own_last_words(worker):
    batches = batch(["a"], ["b"]), batch(["c"], ["d", "crash"], ["e"]), batch(["f"])
    assert all(map(worker.send_ahead, batches))
    assert [(e.log, e.failure) for e in worker.collect(batches[0])] == [("a", None), ("b", None)]
    loaded, ran = worker.collect(batches[1])
    assert (loaded.log, loaded.failure, ran.log) == ("c", None, "d")
    assert (ran.failure.kind, ran.failure.phase, ran.failure.log_tail) == ("crash", "run", "cd")
    assert not worker.owes(batches[2])


def test_answer_that_took_too_long_is_a_timeout_though_nobody_waited(worker, tmp_path):
    slow = batch(["a", str(tmp_path / "done")], timeout=0.05)
    assert worker.send_ahead(slow)
    wait_until((tmp_path / "done").exists)
    (answer,) = worker.collect(slow)
    assert (answer.failure.kind, answer.failure.phase) == ("timeout", "load")


@needs_dry
def test_clean_refusal_keeps_a_devices_worker_and_an_error_does_not(tmp_path, plan):
    with closing(open_run_context(tmp_path)) as run_context:
        worker = run_context.target_pool.workers["cuda-dry"]
        process = pid(worker)
        assert worker.run_session(*plan(UNKNOWN), LIMITS).failure.is_clean_refusal
        assert pid(worker) == process
        assert (
            worker.run_session(*plan(NEGATE, {"z": np.float32(1)}), LIMITS).failure.phase == "run"
        )
        assert pid(worker) != process


def test_expected_trials_go_on_in_a_new_process_before_the_next_is_asked_for(
    worker, plan, monkeypatch
):
    hang, after = plan(ENDLESS, ones(1)), plan(NEGATE, ones(2))
    short = replace(LIMITS, run=0.3)
    worker.prefetch(*hang, short)
    worker.prefetch(*after, LIMITS)
    assert worker.run_session(*hang, short).failure.kind == "timeout"
    worker.prefetcher.resume()
    monkeypatch.delattr(Worker, "ask")
    assert worker.run_session(*after, LIMITS).runs[0].outputs["y"].shape == (2, 4)
