"""Trials that a worker makes before they are asked for come out as if they had been asked for."""

import os
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from epcheck.api.throwaway import call_request
from epcheck.records.messages import CPU, Request
from epcheck.records.targets import TargetSpec
from epcheck.runner.worker import Batch, Worker
from epcheck.trials.station import Limits, Station
from support import ENDLESS, NEGATE, needs_dry, open_bench, parse, wait_until

LIMITS = Limits(run=60, build=60)
UNKNOWN = '<ir_version: 9, opset_import: ["": 17, "z": 1]> g (float x) => (float y) { y = z.Z(x) }'
GATHER = "g (float[2] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }"


@pytest.fixture(scope="module")
def cpu():
    with closing(Station(TargetSpec("cpu", CPU))) as station:
        yield station


@pytest.fixture
def station(cpu):
    cpu.worker.start()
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


def pid(station):
    return station.worker.ask(Request("os", "getpid", ()), "call", 60).value


def timeless(trial):
    runs = [(run.builds, {k: v.tolist() for k, v in run.outputs.items()}) for run in trial.runs]
    trouble = trial.trouble and replace(trial.trouble, log_tail="")
    return runs, trial.placement, trial.copies, trial.passes, trouble


def test_each_trial_has_its_own_outputs_evidence_and_trouble(station, plan, monkeypatch):
    plans = [
        plan(NEGATE, ones(1), ones(3)),
        plan(UNKNOWN, {"x": np.float32(1)}),
        plan(GATHER, {"x": np.float32([1, 2]), "i": np.int64([5])}),
        plan(GATHER, {"x": np.float32([1, 2]), "i": np.int64([1])}),
    ]
    asked = [timeless(station.trial(*each, LIMITS)) for each in plans]
    assert [trouble and trouble.phase for *_, trouble in asked] == [None, "load", "run", None]

    for each in plans:
        station.expect(*each, LIMITS)
    monkeypatch.delattr(Worker, "ask")
    assert [timeless(station.trial(*each, LIMITS)) for each in plans] == asked


def test_hang_costs_its_own_trial_only(station, plan):
    plans, short = [plan(NEGATE, ones(1)), plan(ENDLESS, ones(1)), plan(NEGATE, ones(2))], 0.3
    limits = [LIMITS, replace(LIMITS, run=short), LIMITS]
    for each, limit in zip(plans, limits, strict=True):
        station.expect(*each, limit)
    before, hung, after = (station.trial(*p, limit) for p, limit in zip(plans, limits, strict=True))
    assert (hung.trouble.kind, hung.trouble.phase, hung.trouble.step) == ("timeout", "run", 0)
    assert hung.placement
    assert (before.trouble, after.trouble) == (None, None)
    assert after.runs[0].outputs["y"].shape == (2, 4)


def test_trial_too_large_to_send_ahead_keeps_its_place(station, plan):
    process = pid(station)
    plans = [plan(NEGATE, ones(rows)) for rows in (1, 200_000, 3)]
    for each in plans:
        station.expect(*each, LIMITS)
    shapes = [station.trial(*each, LIMITS).runs[0].outputs["y"].shape for each in plans]
    assert shapes == [(1, 4), (200_000, 4), (3, 4)]
    assert pid(station) == process


@pytest.mark.parametrize("upset", ["a trial that wasn't expected", "one that is never asked for"])
def test_no_result_comes_from_a_process_with_an_untold_past(station, plan, upset):
    process, plans = pid(station), [plan(NEGATE, ones(rows)) for rows in (1, 2, 3)]
    for each in plans:
        station.expect(*each, LIMITS)
    if upset == "a trial that wasn't expected":
        started = station.worker.startup
        assert station.trial(*plan(NEGATE, ones(9)), LIMITS).runs[0].outputs["y"].shape == (9, 4)
        assert station.worker.startup is started  # blame asks the very process that failed
        station.trial(*plans[0], LIMITS)
    assert [len(station.trial(*p, LIMITS).runs[0].outputs["y"]) for p in plans[1:]] == [2, 3]
    assert pid(station) != process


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


def test_crash_names_its_phase_and_has_its_own_last_words(station):
    worker = station.worker
    batches = batch(["a"], ["b"]), batch(["c"], ["d", "crash"], ["e"]), batch(["f"])
    assert all(map(worker.send_ahead, batches))
    assert [(e.log, e.trouble) for e in worker.collect(batches[0])] == [("a", None), ("b", None)]
    loaded, ran = worker.collect(batches[1])
    assert (loaded.log, loaded.trouble, ran.log) == ("c", None, "d")
    assert (ran.trouble.kind, ran.trouble.phase, ran.trouble.log_tail) == ("crash", "run", "cd")
    assert not worker.owes(batches[2])


def test_answer_that_took_too_long_is_a_timeout_though_nobody_waited(station, tmp_path):
    slow = batch(["a", str(tmp_path / "done")], timeout=0.05)
    assert station.worker.send_ahead(slow)
    wait_until((tmp_path / "done").exists)
    (answer,) = station.worker.collect(slow)
    assert (answer.trouble.kind, answer.trouble.phase) == ("timeout", "load")


@needs_dry
def test_clean_refusal_keeps_a_devices_worker_and_an_error_does_not(tmp_path, plan):
    with closing(open_bench(tmp_path)) as bench:
        station = bench.roster.stations["cuda-dry"]
        process = pid(station)
        assert station.trial(*plan(UNKNOWN), LIMITS).trouble.is_clean_refusal
        assert pid(station) == process
        assert station.trial(*plan(NEGATE, {"z": np.float32(1)}), LIMITS).trouble.phase == "run"
        assert pid(station) != process


def test_expected_trials_go_on_in_a_new_process_before_the_next_is_asked_for(
    station, plan, monkeypatch
):
    hang, after = plan(ENDLESS, ones(1)), plan(NEGATE, ones(2))
    short = replace(LIMITS, run=0.3)
    station.expect(*hang, short)
    station.expect(*after, LIMITS)
    assert station.trial(*hang, short).trouble.kind == "timeout"
    station.resume()
    monkeypatch.delattr(Worker, "ask")
    assert station.trial(*after, LIMITS).runs[0].outputs["y"].shape == (2, 4)
