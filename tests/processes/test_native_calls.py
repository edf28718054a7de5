"""After many calls of native code, a worker serves them, with the same results as a fork."""

import ctypes
import sys
from functools import partial

import pytest

from epcheck.model import native
from epcheck.processes import forked_call

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the limits are Linux's")

TEXT = '<ir_version: 9, opset_import: ["": 17]> g (float[2] x) => (y) { y = Relu(x) }'


def outcome(work):
    try:
        return work()
    except native.NativeError as error:
        return type(error), str(error)


def test_a_worker_answers_as_a_fork_does(monkeypatch):
    works = [
        lambda: native.infer_shapes(native.parse_text(TEXT)),
        lambda: native.parse_text("not a model"),
        lambda: forked_call.call_isolated("it", partial(ctypes.string_at, 0), 0),
        lambda: forked_call.call_isolated("it", partial(bytes, 4 << 30), 0),
        lambda: native.parse_text(TEXT),
    ]
    monkeypatch.setattr(forked_call, "_CALLS_WITHOUT_WORKER", 10**9)
    from_forks = list(map(outcome, works))
    assert "SIGSEGV" in from_forks[2][1]
    assert "out of memory" in from_forks[3][1]
    monkeypatch.setattr(forked_call, "_CALLS_WITHOUT_WORKER", 0)
    assert list(map(outcome, works)) == from_forks
    monkeypatch.delattr(forked_call, "call_in_fork")
    assert outcome(works[0]) == from_forks[0]
