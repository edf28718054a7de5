"""Runs a short piece of native code in another process, where a crash harms nothing.

That is a fork of this process, unless a run makes many calls: a worker takes as long to start as
twenty forks, and then answers ten times as fast. Windows has no fork, and always uses the worker.
"""

import atexit
import contextlib
import faulthandler
import functools
import gc
import itertools
import os
import pickle
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from typing import NoReturn

from epcheck.processes import exit_reasons, memory
from epcheck.processes.worker import Worker, request
from epcheck.worker.lifetime import die_with

SECONDS = 120
"""The time limit of one call."""
_LEAST_BYTES, _BYTES_PER_INPUT_BYTE = 2 << 30, 16
_CALLS_WITHOUT_WORKER, _MOST_BYTES_FOR_WORKER = 20, 1 << 20
_CALLS = itertools.count()
_WORKER_LOCK = threading.Lock()
_RAISED = 3
"""The fork's exit status after an exception. Without a message, it was a MemoryError."""


class NativeError(ValueError):
    """The native code failed. If it raised an exception, this has the same message."""


class NativeCrashError(NativeError):
    """The native code crashed, or ran out of time or memory."""


def call_isolated(name: str, work: Callable[[], bytes], input_bytes: int) -> bytes:
    """Calls `work` in another process, and returns its result. Raises `NativeError` if it fails.

    `name` says in an error what was running, and `input_bytes` scales the memory limit. Whatever
    `work` changes is lost, and it must be possible to pickle it.
    """
    if sys.platform == "win32":
        return _call_in_worker(name, work)
    if next(_CALLS) >= _CALLS_WITHOUT_WORKER and input_bytes <= _MOST_BYTES_FOR_WORKER:
        # An earlier model may have damaged the worker, so after a crash a fork decides.
        with contextlib.suppress(NativeCrashError):
            return _call_in_worker(name, work)
    return call_in_fork(name, work, input_bytes)


def call_in_fork(name: str, work: Callable[[], bytes], input_bytes: int) -> bytes:
    """Like `call_isolated`, but always in a new fork."""
    parent, (reader, writer) = os.getpid(), os.pipe()
    # The other threads only watch workers and write results, and `work` needs no lock of theirs.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if child == 0:
        _work_and_exit(work, input_bytes, parent, writer)
    os.close(writer)
    try:
        with os.fdopen(reader, "rb", buffering=0) as pipe:
            output = pipe.readall()
    except BaseException:
        os.kill(child, signal.SIGKILL)
        raise
    finally:
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status == 0:
        return output
    if status == _RAISED and output:
        raise NativeError(output.decode())
    raise NativeCrashError(f"{name} {_describe_exit(status)}")


def _call_in_worker(name: str, work: Callable[[], bytes]) -> bytes:
    message = request("processes.forked_call.call_pickled", pickle.dumps(work))
    with _WORKER_LOCK:
        response = _worker().ask(message, "call", SECONDS)
    if failure := response.failure:
        if failure.kind == "timeout":
            raise NativeCrashError(f"{name} did not finish it within {SECONDS} s")
        if failure.exception == "MemoryError":
            raise NativeCrashError(f"{name} ran out of memory on it")
        raise NativeCrashError(f"{name} crashed on it ({failure.message})")
    if isinstance(response.value, str):
        raise NativeError(response.value)
    return bytes(response.value)


@functools.cache
def _worker() -> Worker:
    worker = Worker(on_start=request("processes.forked_call.limit_process", _LEAST_BYTES))
    atexit.register(worker.stop)
    return worker


def call_pickled(work: bytes) -> bytes | str:
    """Runs in the worker. Returns the work's result, or the message of its exception."""
    try:
        return bytes(pickle.loads(work)())
    except MemoryError:
        raise
    except Exception as error:
        return _one_line_message(error)


def _work_and_exit(
    work: Callable[[], bytes], input_bytes: int, parent: int, writer: int
) -> NoReturn:
    """Runs in the fork: writes the result or the error's message to the pipe, and exits."""
    status = 1
    try:
        _prepare_fork(parent)
        limit_process(_LEAST_BYTES + _BYTES_PER_INPUT_BYTE * input_bytes)
        try:
            output, outcome = work(), 0
        except MemoryError:
            output, outcome = b"", _RAISED
        except Exception as error:
            output, outcome = _one_line_message(error).encode(errors="replace"), _RAISED
        with os.fdopen(writer, "wb") as pipe:
            pipe.write(output)
        status = outcome
    finally:
        os._exit(status)


def _prepare_fork(parent: int) -> None:
    """Silences the fork, and limits its time."""
    gc.disable()  # the parent's garbage may own files and processes
    faulthandler.disable()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    if sys.platform == "linux":
        die_with(parent)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(SECONDS)
    memory.prefer_for_oom_kill(os.getpid())


def limit_process(most_bytes: int) -> None:
    """Limits this process's additional memory, and turns core dumps off. Windows has neither."""
    if sys.platform == "win32":
        return
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if mapped := memory.address_space():
        most = mapped + int(min(most_bytes, memory.available()))
        with contextlib.suppress(ValueError, OSError):  # the user's own limit is lower
            resource.setrlimit(resource.RLIMIT_AS, (most, most))


def _one_line_message(error: Exception) -> str:
    detail = error.args[0] if len(error.args) == 1 else error
    text = detail.decode(errors="replace") if isinstance(detail, bytes) else str(detail)
    return " ".join(text.split()) or type(error).__name__


def _describe_exit(status: int) -> str:
    if status == _RAISED:
        return "ran out of memory on it"
    if status == -signal.SIGALRM:
        return f"did not finish it within {SECONDS} s"
    cause = exit_reasons.signal_name(-status) if status < 0 else f"status {status}"
    return f"crashed on it ({cause})"
