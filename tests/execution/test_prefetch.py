"""A session that a worker runs before it is asked for gives the same record as any other."""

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
def session(tmp_path):
    """Saves a model, and returns the arguments of `prefetch` and `run_session` for it."""

    def session(text, *feeds):
        path = tmp_path / f"{hash(text)}.onnx"
        if not path.exists():  # the worker may be reading it
            path.write_bytes(parse(text).SerializeToString())
        return str(path), list(feeds), {}

    return session


def ones(rows):
    return {"x": np.ones((rows, 4), np.float32)}


def pid(worker):
    return worker.ask(Request("os", "getpid", ()), "call", 60).value


def without_times(record):
    """The parts of a record that are the same each time its session is run."""
    runs = [(run.builds, {k: v.tolist() for k, v in run.outputs.items()}) for run in record.runs]
    failure = record.failure and replace(record.failure, log_tail="")
    return runs, record.placement, record.copies, record.passes, failure


def test_each_session_has_its_own_outputs_evidence_and_failure(worker, session, monkeypatch):
    sessions = [
        session(NEGATE, ones(1), ones(3)),
        session(UNKNOWN, {"x": np.float32(1)}),
        session(GATHER, {"x": np.float32([1, 2]), "i": np.int64([5])}),
        session(GATHER, {"x": np.float32([1, 2]), "i": np.int64([1])}),
    ]
    asked = [without_times(worker.run_session(*arguments, LIMITS)) for arguments in sessions]
    assert [failure and failure.phase for *_, failure in asked] == [None, "load", "run", None]

    for arguments in sessions:
        worker.prefetch(*arguments, LIMITS)
    monkeypatch.delattr(Worker, "ask")
    assert [
        without_times(worker.run_session(*arguments, LIMITS)) for arguments in sessions
    ] == asked


def test_hang_fails_only_its_own_session(worker, session):
    sessions, short = (
        [session(NEGATE, ones(1)), session(ENDLESS, ones(1)), session(NEGATE, ones(2))],
        0.3,
    )
    timeouts = [LIMITS, replace(LIMITS, run=short), LIMITS]
    for arguments, limit in zip(sessions, timeouts, strict=True):
        worker.prefetch(*arguments, limit)
    before, hung, after = (
        worker.run_session(*arguments, limit)
        for arguments, limit in zip(sessions, timeouts, strict=True)
    )
    assert (hung.failure.kind, hung.failure.phase, hung.failure.step) == ("timeout", "run", 0)
    assert hung.placement
    assert (before.failure, after.failure) == (None, None)
    assert after.runs[0].outputs["y"].shape == (2, 4)


def test_session_too_large_to_send_ahead_keeps_its_place(worker, session):
    process = pid(worker)
    sessions = [session(NEGATE, ones(rows)) for rows in (1, 200_000, 3)]
    for arguments in sessions:
        worker.prefetch(*arguments, LIMITS)
    shapes = [
        worker.run_session(*arguments, LIMITS).runs[0].outputs["y"].shape for arguments in sessions
    ]
    assert shapes == [(1, 4), (200_000, 4), (3, 4)]
    assert pid(worker) == process


@pytest.mark.parametrize("upset", ["an unexpected session", "a session that is never asked for"])
def test_no_result_comes_from_a_process_that_ran_an_unreported_session(worker, session, upset):
    process, sessions = pid(worker), [session(NEGATE, ones(rows)) for rows in (1, 2, 3)]
    for arguments in sessions:
        worker.prefetch(*arguments, LIMITS)
    if upset == "an unexpected session":
        started = worker.startup
        record = worker.run_session(*session(NEGATE, ones(9)), LIMITS)
        assert record.runs[0].outputs["y"].shape == (9, 4)
        assert worker.startup is started  # blame asks the very process that failed
        worker.run_session(*sessions[0], LIMITS)
    assert [
        len(worker.run_session(*arguments, LIMITS).runs[0].outputs["y"])
        for arguments in sessions[1:]
    ] == [2, 3]
    assert pid(worker) != process


def write_to_log(text, then=None):
    """Runs in the worker. `then` is "crash", or a file to create after a delay."""
    os.write(2, text.encode())
    if then == "crash":
        os.abort()
    if isinstance(then, str):
        time.sleep(0.3)
        open(then, "w").close()  # noqa: PTH123


def batch(*steps, timeout=60):
    phases = "load", "run", "teardown"
    calls = [call_request(write_to_log, step, {}) for step in steps]
    return Batch([(call, phase, timeout) for call, phase in zip(calls, phases, strict=False)])


def test_crash_names_its_phase_and_has_its_own_log_tail(worker):
    batches = batch(["a"], ["b"]), batch(["c"], ["d", "crash"], ["e"]), batch(["f"])
    assert all(map(worker.send_ahead, batches))
    assert [(response.log, response.failure) for response in worker.collect(batches[0])] == [
        ("a", None),
        ("b", None),
    ]
    loaded, ran = worker.collect(batches[1])
    assert (loaded.log, loaded.failure, ran.log) == ("c", None, "d")
    assert (ran.failure.kind, ran.failure.phase, ran.failure.log_tail) == ("crash", "run", "cd")
    assert not worker.is_next(batches[2])


def test_request_that_took_too_long_is_a_timeout_though_nobody_waited(worker, tmp_path):
    slow = batch(["a", str(tmp_path / "done")], timeout=0.05)
    assert worker.send_ahead(slow)
    wait_until((tmp_path / "done").exists)
    (response,) = worker.collect(slow)
    assert (response.failure.kind, response.failure.phase) == ("timeout", "load")


@needs_dry
def test_clean_refusal_keeps_a_devices_worker_and_an_error_does_not(tmp_path, session):
    with closing(open_run_context(tmp_path)) as run_context:
        worker = run_context.target_pool.workers["cuda-dry"]
        process = pid(worker)
        assert worker.run_session(*session(UNKNOWN), LIMITS).failure.is_clean_refusal
        assert pid(worker) == process
        assert (
            worker.run_session(*session(NEGATE, {"z": np.float32(1)}), LIMITS).failure.phase
            == "run"
        )
        assert pid(worker) != process


def test_prefetching_goes_on_in_a_new_process_before_the_next_session_is_asked_for(
    worker, session, monkeypatch
):
    hang, after = session(ENDLESS, ones(1)), session(NEGATE, ones(2))
    short = replace(LIMITS, run=0.3)
    worker.prefetch(*hang, short)
    worker.prefetch(*after, LIMITS)
    assert worker.run_session(*hang, short).failure.kind == "timeout"
    worker.prefetcher.resume()
    monkeypatch.delattr(Worker, "ask")
    assert worker.run_session(*after, LIMITS).runs[0].outputs["y"].shape == (2, 4)
