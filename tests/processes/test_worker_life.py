"""A worker survives crashes, hangs and floods of its process, and carries values both ways."""

import os
import sys
import threading

import numpy as np
import pytest

from epcheck.api.throwaway import call_request
from epcheck.processes import fork_server, process
from epcheck.processes.function_source import excerpt_of
from epcheck.processes.worker import Worker, request
from epcheck.worker import wire
from support import wait_until


@pytest.fixture(params=["new interpreter", "fork"])
def worker(request, monkeypatch):
    monkeypatch.setattr(fork_server, "_STARTS_WITHOUT_SERVER", 0)
    worker = Worker()
    worker.may_be_fork = request.param == "fork"
    yield worker
    worker.stop()


def call(worker, function, *args, timeout=60):
    return worker.ask(call_request(function, args, {}), "call", timeout)


def pid():
    return os.getpid()


def echo(value):
    print("noise on standard output")
    os.write(1, b"native noise")
    return value


def segfault():
    import ctypes

    os.write(2, b"last words\n")
    ctypes.string_at(0)


def hang_with_the_gil():
    import ctypes

    ctypes.PyDLL(None).sleep(1000)


def flood():
    while True:
        os.write(2, b"x" * 65536)


def environment():
    return os.environ["ORT_DISABLE_TELEMETRY"], "pytest" in sys.modules


def test_one_process_serves_many_requests(worker):
    assert call(worker, pid).value == call(worker, pid).value != os.getpid()


def test_crash_names_the_signal_and_the_log_then_the_worker_is_back(worker):
    failure = call(worker, segfault).failure
    assert (failure.kind, failure.signal, failure.log_tail) == ("crash", "SIGSEGV", "last words")
    assert call(worker, echo, 1).value == 1


def test_native_hang_is_ended(worker):
    assert call(worker, hang_with_the_gil, timeout=0.3).failure.kind == "timeout"
    assert call(worker, echo, 1).value == 1


def test_flood_is_ended(worker, monkeypatch):
    monkeypatch.setattr(process, "LOG_LIMIT", 1 << 20)
    assert "logged more than" in call(worker, flood).failure.message


def test_death_between_requests_does_not_fail_the_next(worker):
    os.kill(call(worker, pid).value, 9)
    wait_until(lambda: not worker._process.alive)
    assert call(worker, echo, 1).failure is None


def test_death_before_teardown_is_reported_as_that_phase(worker):
    os.kill(call(worker, pid).value, 6)
    failure = worker.ask(request("worker.sessions.unload"), "teardown", 60).failure
    assert (failure.phase, failure.signal) == ("teardown", "SIGABRT")


def test_worker_outlives_the_thread_that_first_used_it(worker):
    pids = []
    thread = threading.Thread(target=lambda: pids.append(call(worker, pid).value))
    thread.start()
    thread.join()
    assert call(worker, pid).value == pids[0]


def origin():
    return os.getppid(), "onnxruntime" in sys.modules


def leave(status):
    sys.exit(status)


def test_a_process_starts_without_onnxruntime_even_if_the_last_one_loaded_it(worker):
    assert worker.ask(request("worker.prepare.describe"), "call", 60).failure is None
    assert call(worker, origin).value[1]
    worker.stop()
    parent, has_onnxruntime = call(worker, origin).value
    assert not has_onnxruntime
    assert (parent != os.getpid()) == (worker.may_be_fork and sys.platform == "linux")


def test_exit_status_is_reported(worker):
    assert call(worker, leave, 7).failure.message == "the worker exited with status 7"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a fork server")
def test_workers_still_start_after_the_fork_server_was_killed(monkeypatch):
    monkeypatch.setattr(fork_server, "_STARTS_WITHOUT_SERVER", 0)
    worker = Worker(env={"OF_THIS_TEST": "1"})
    server = call(worker, origin).value[0]
    assert server != os.getpid()
    os.kill(server, 9)
    wait_until(lambda: not worker._process.alive)
    assert call(worker, origin).value[0] == os.getpid()
    worker.stop()


def test_telemetry_is_off_and_pytest_stays_out():
    worker = Worker(env={"ORT_DISABLE_TELEMETRY": "0"})
    assert call(worker, environment).value == ("1", False)
    worker.stop()


def test_python_may_name_an_environment():
    worker = Worker(sys.prefix, on_start=request("worker.forks.preload", ()))
    assert worker.start().value == {"python": sys.version.split()[0]}
    worker.stop()


def test_values_arrive_unchanged(worker):
    arrays = [
        np.arange(12, dtype=">i4").reshape(3, 4).T,
        np.zeros((2, 0), "f"),
        np.array(True),
        np.array([["é", ""]], object),
        np.float16([np.nan, -np.inf]),
    ]
    plain = {"a": (1, None, b"\0"), 2: [{3}, float("inf"), np.float32(2)]}
    back_arrays, back_plain = call(worker, echo, (arrays, plain)).value
    assert back_plain == plain
    for back, sent in zip(back_arrays, arrays, strict=True):
        assert (back.shape, back.dtype.name) == (sent.shape, sent.dtype.name)
        np.testing.assert_array_equal(back, sent)


def test_large_tensor_travels_as_its_bytes():
    tensor = np.ones(1 << 20, "f")
    assert sum(memoryview(frame).nbytes for frame in wire.encode(tensor)) < tensor.nbytes + 200


def test_what_cannot_travel_is_refused_and_the_worker_stays_usable(worker):
    with pytest.raises(TypeError, match="object can't travel"):
        call(worker, echo, object())
    with pytest.raises(TypeError, match="module level"):
        call(worker, lambda: 1)
    assert call(worker, echo, 1).value == 1


TABLE = {}
TABLE["a"] = 1
TABLE.update(b=2)


def read_table():
    return sum(TABLE.values())


def test_function_source_has_what_the_function_uses_and_no_more(worker):
    assert call(worker, read_table).value == 3
    assert "import" not in excerpt_of(read_table).source
