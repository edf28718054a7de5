"""Runs a short piece of native code in a copy of this process, where a crash harms nothing.

A worker would have to start and import onnx first, which takes thirty times as long as a fork.
"""

import contextlib
import faulthandler
import gc
import os
import signal
import sys
import warnings
from collections.abc import Callable
from typing import NoReturn

from epcheck.processes import exit_reasons, memory
from epcheck.worker.lifetime import die_with

SECONDS = 120
_LEAST_BYTES, _BYTES_PER_BYTE = 2 << 30, 16
_RAISED = 3


class NativeError(ValueError):
    """It raised, with this message."""


class NativeCrashError(NativeError):
    """It crashed, or ran out of time or memory."""


def sheltered(name: str, work: Callable[[], bytes], input_bytes: int) -> bytes:
    """What `work` returns. Whatever it changes is lost, except on Windows, which has no fork."""
    if sys.platform == "win32":
        try:
            return work()
        except Exception as error:
            raise NativeError(_message(error)) from error
    parent, (reader, writer) = os.getpid(), os.pipe()
    # The other threads only watch workers and write results, and `work` needs no lock of theirs.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if child == 0:
        _work_and_exit(work, input_bytes, parent, writer)
    os.close(writer)
    try:
        with os.fdopen(reader, "rb", buffering=0) as pipe:
            answer = pipe.readall()
    except BaseException:
        os.kill(child, signal.SIGKILL)
        raise
    finally:
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status == 0:
        return answer
    if status == _RAISED and answer:
        raise NativeError(answer.decode())
    raise NativeCrashError(f"{name} {_fate(status)}")


def _work_and_exit(
    work: Callable[[], bytes], input_bytes: int, parent: int, writer: int
) -> NoReturn:
    status = 1
    try:
        _confine(parent, _LEAST_BYTES + _BYTES_PER_BYTE * input_bytes)
        try:
            answer, outcome = work(), 0
        except MemoryError:
            answer, outcome = b"", _RAISED
        except Exception as error:
            answer, outcome = _message(error).encode(errors="replace"), _RAISED
        with os.fdopen(writer, "wb") as pipe:
            pipe.write(answer)
        status = outcome
    finally:
        os._exit(status)


def _confine(parent: int, most_bytes: int) -> None:
    import resource

    gc.disable()  # the parent's garbage may own files and processes
    faulthandler.disable()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    if sys.platform == "linux":
        die_with(parent)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(SECONDS)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    memory.sacrifice_first(os.getpid())
    if held := memory.address_space():
        most = held + int(min(most_bytes, memory.room()))
        with contextlib.suppress(ValueError, OSError):  # the user's own limit is lower
            resource.setrlimit(resource.RLIMIT_AS, (most, most))


def _message(error: Exception) -> str:
    said = error.args[0] if len(error.args) == 1 else error
    text = said.decode(errors="replace") if isinstance(said, bytes) else str(said)
    return " ".join(text.split()) or type(error).__name__


def _fate(status: int) -> str:
    if status == _RAISED:
        return "ran out of memory on it"
    if status == -signal.SIGALRM:
        return f"did not finish it within {SECONDS} s"
    return (
        f"crashed on it ({exit_reasons.signal_name(-status) if status < 0 else f'status {status}'})"
    )
