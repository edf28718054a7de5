import os
import threading
import time
from unittest import SkipTest

import pytest

import epcheck
from epcheck.api.throwaway import without_provider
from epcheck.baselines import file as baseline
from epcheck.baselines.judge import apply
from epcheck.checks.outcomes import NotChecked, PendingResult
from epcheck.records.results import Result
from support import open_run_context


@pytest.fixture
def pending():
    return PendingResult()


@pytest.fixture
def run_context(run_context_with):
    return run_context_with()


@pytest.fixture(params=["started", "forked"])
def process(request, run_context, pending):
    plain = without_provider(run_context, pending)
    return plain.preloading("json") if request.param == "forked" else plain


def follow(seed, script):
    match script[seed]:
        case "crash":
            os.kill(os.getpid(), 9)
        case "exit":
            os._exit(0)
        case "spin":
            while True:
                pass
        case "sleep":
            time.sleep(600)
        case "skip":
            raise SkipTest("no such thing here")
        case "raise":
            raise KeyError("k")
    return script[seed]


def test_every_attempt_is_counted_whatever_it_did(process):
    with pytest.raises(epcheck.CheckFailed) as failed:
        process.race(follow, ["unused", "wrong", None, "crash", "raise"], attempts=4, seed=1)
    verdict = failed.value.verdict
    assert verdict.message.startswith("3 of 4 attempts failed (seed 1); with seed 3: ")
    assert verdict.kind == "crash"
    assert verdict.metrics["failures_by_kind"] == {"invariant": 1, "crash": 1, "error": 1}
    assert verdict.metrics["failing_seeds"] == [1, 3, 4]


@pytest.mark.parametrize(
    ("hang", "limits"), [("spin", {"cpu_limit": 0.1}), ("sleep", {"limit": 1})]
)
def test_hang_ends_the_race_and_spares_the_next(process, pending, hang, limits):
    with pytest.raises(epcheck.CheckFailed, match="1 of 1 attempt failed") as failed:
        process.race(follow, [hang], **limits)
    assert failed.value.kind == "timeout"
    process.race(follow, [None, None], attempts=2)
    assert pending.conclusion().message == "not seen: 0 of 2 attempts failed (seed 0)"


def test_attempt_that_was_not_made_is_no_pass(process):
    with pytest.raises(NotChecked, match="no such thing here"):
        process.race(follow, [None, "skip"])
    with pytest.raises(epcheck.CheckFailed, match="exited with status 0"):
        process.race(follow, ["exit"], attempts=1)


def leave_a_trace():
    seen = os.environ.get("EPCHECK_TRACE")
    os.environ["EPCHECK_TRACE"] = "yes"
    return seen


def test_copies_share_nothing(run_context, pending):
    forked = without_provider(run_context, pending).preloading()
    assert [forked.call(leave_a_trace) for _ in range(2)] == [None, None]


def test_unusable_free_threaded_python_is_named(tmp_path, pending):
    run_context = open_run_context(tmp_path, 'free_threaded_python = "gone/python"')
    with pytest.raises(NotChecked, match="gone/python is not usable"):
        without_provider(run_context, pending).preloading(free_threaded=True).race(follow, [None])
    with pytest.raises(epcheck.InputError, match="no interpreter at 'gone/python'"):
        open_run_context(tmp_path, **{"free-threaded-python": "gone/python"})


def test_known_crash_does_not_excuse_another_attempts_error():
    entry = baseline.KnownEntry(case="race", check="custom", kind="crash", reason="known")

    def known(**kinds):
        metrics = {"failures_by_kind": kinds}
        result = Result("race", None, "custom", "fail", kind="crash", metrics=metrics)
        return apply([entry], result, {}).known

    assert known(crash=2)
    assert not known(crash=1, error=1)


@pytest.mark.parametrize(
    ("line", "locked", "order"),
    [(0, False, "!ab"), (1, False, "a!b"), (2, False, "ab!"), (1, True, "ab!"), (3, False, "ab!")],
)
def test_interleave(monkeypatch, line, locked, order):
    monkeypatch.setattr("epcheck.worker.threads._PATIENCE_SECONDS", 600)
    done = []

    def steps():
        done.append("a")
        done.append("b")

    lock = threading.Lock() if locked else None
    paused = epcheck.interleave(steps, lambda: done.append("!"), within=steps, line=line, lock=lock)
    assert ("".join(done), paused) == (order, line < 3)


def test_together_runs_at_once_and_passes_errors_on():
    meeting = threading.Barrier(2, timeout=600)
    assert sorted(epcheck.together(meeting.wait, meeting.wait)) == [0, 1]
    with pytest.raises(ZeroDivisionError):
        epcheck.together(lambda: None, lambda: 1 / 0)


def count_earlier_attempts(seed):
    import json

    json.attempts = getattr(json, "attempts", 0) + 1
    return "an earlier attempt ran in this process" if json.attempts > 1 else None


def test_preloading_attempts_are_fresh_without_fork(monkeypatch, run_context, pending):
    monkeypatch.setattr("epcheck.api.launchers._CAN_FORK", False)
    throwaway = without_provider(run_context, pending)
    throwaway.preloading("json").race(count_earlier_attempts, attempts=2)
    assert (pending.metrics["attempts"], pending.metrics["failures"]) == (2, 0)
