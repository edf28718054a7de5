"""Starts one worker process, talks to it through pipes, and stops it when it breaks a limit."""

from __future__ import annotations

import contextlib
import functools
import math
import mmap
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import IO, Any, NoReturn, Protocol, cast

from epcheck.processes import memory, native_log
from epcheck.records.messages import Reply
from epcheck.worker import batches, boot, wire

if sys.platform == "win32":
    from epcheck.processes.windows import Job

LOG_LIMIT = 256 << 20
"""The most bytes that one request may log."""
_WATCH_INTERVAL = 0.05
_PIPE_BYTES = _MAX_STARTUP_OUTPUT = 1 << 20
_REPLY_THAT_ALWAYS_FITS, _IMPOSSIBLE_REPLY = 64 << 20, 1 << 48
_REPLY_SHARE = 0.25
"""The share of the free memory that a reply may take. Comparing outputs makes several copies."""
_PYTHON_BYTES_PER_JSON_BYTE = 8


class _ReplyRefusedError(Exception):
    """A reply would harm the harness. The message completes "the worker ... and was stopped"."""


class Child(Protocol):
    """A started process, as `subprocess.Popen` presents one."""

    pid: int

    @property
    def stdin(self) -> IO[bytes] | None: ...

    @property
    def stdout(self) -> IO[bytes] | None: ...

    def poll(self) -> int | None: ...

    def wait(self, timeout: float | None = None) -> int: ...

    def kill(self) -> None:
        """Kills the process and whatever it started, such as a compiler."""

    def resident_bytes(self) -> int:
        """The memory of the process and of whatever it started."""


Starter = Callable[[IO[bytes]], Child]
"""Starts a worker that writes its log to the given file."""


class WorkerProcess:
    """A running worker, with a watchdog thread that enforces its time, log and memory limits.

    The constructor raises OSError if the interpreter can't be started.
    """

    def __init__(self, start: Starter) -> None:
        self.timed_out = False
        self.stop_reason: str | None = None
        """Why the process was killed, such as "logged more than 256 MiB"."""
        self._memory_limit = memory.worker_limit()
        self._deadline = math.inf
        self.greeted = False
        """True once the process has shown that it is a worker."""
        self._log = _open_log()
        self._closing = threading.Event()
        started: Future[Child] = Future()
        self._watchdog = threading.Thread(
            target=self._start_and_watch, args=(start, started), daemon=True
        )
        self._watchdog.start()
        try:
            self._child = started.result()
        except OSError:
            self._log.close()
            raise
        self._requests = cast("IO[bytes]", self._child.stdin)
        self._replies = cast("IO[bytes]", self._child.stdout)

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def alive(self) -> bool:
        return self._child.poll() is None

    def exchange(self, frames: wire.Frames, timeout: float) -> Reply:
        """Sends the frames, if any, and returns the reply. Raises EOFError if the process ends."""
        with self._deadline_in(timeout):
            self._await_greeting()
            wire.send(self._requests, frames)
            return self._receive_reply()

    @functools.cached_property
    def pipe_capacity(self) -> int:
        """The bytes that can be sent to a busy worker without blocking. Enlarges the pipes."""
        if sys.platform != "linux":
            return 2048 if sys.platform == "win32" else 8192
        import fcntl

        for pipe in self._requests, self._replies:
            with contextlib.suppress(OSError):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        # A pipe is a ring of pages, which may be half empty.
        return max(0, fcntl.fcntl(self._requests, fcntl.F_GETPIPE_SZ) // 2 - mmap.PAGESIZE)

    def send_ahead(self, frames: wire.Frames) -> None:
        """Sends frames without waiting for a reply. They must fit in `pipe_capacity`."""
        with contextlib.suppress(OSError):  # a dead process shows when its reply is missing
            wire.send(self._requests, frames)

    def next_of_batch(self, timeout: float) -> tuple[Reply | None, str]:
        """Reads a batch's next reply and its log. The reply is None if it took too long.

        Raises EOFError if the process ends.
        """
        with self._deadline_in(timeout):
            reply = self._receive_reply()
            seconds, log = batches.receive_trailer(self._replies)
        # The watchdog's clock runs only while the harness waits.
        return None if seconds > timeout + _WATCH_INTERVAL else reply, native_log.decode(log)

    def pause(self, paused: bool) -> None:
        """Pauses or resumes the process, on Linux. Elsewhere it might outlive its parent."""
        if sys.platform == "linux" and self.alive:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, signal.SIGSTOP if paused else signal.SIGCONT)

    def take_log(self) -> str:
        """What the process has logged since the last call."""
        self._log.seek(max(0, os.fstat(self._log.fileno()).st_size - LOG_LIMIT))
        text = native_log.decode(self._log.read())
        self._log.seek(0)
        self._log.truncate()
        return text

    def wait(self) -> int:
        """The exit status of a process that has closed its pipe; negative for a signal."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self._child.wait(5)
        self._child.kill()
        return self._child.wait()

    def close(self) -> None:
        """Kills the process, and frees its pipes, log and watchdog."""
        self._child.kill()
        self._child.wait()
        self._closing.set()
        if threading.current_thread() is not self._watchdog:  # a finalizer runs on any thread
            self._watchdog.join()
        for stream in self._requests, self._replies, self._log:
            with contextlib.suppress(OSError):
                stream.close()

    @contextlib.contextmanager
    def _deadline_in(self, timeout: float) -> Iterator[None]:
        """Has the watchdog limit the block's time, and turns a broken pipe into EOFError."""
        self._deadline = time.monotonic() + timeout
        try:
            yield
        except OSError as error:
            raise EOFError from error
        finally:
            self._deadline = math.inf

    def _receive_reply(self) -> Reply:
        """Reads a reply. If that is garbled or too large, kills the process and raises EOFError."""
        try:
            reply = wire.receive(self._replies, check_size=_check_reply_size)
        except _ReplyRefusedError as error:
            self._abort(str(error))
        except (ValueError, TypeError, LookupError, RecursionError, MemoryError) as error:
            self._abort(f"sent a reply that can't be read ({type(error).__name__})")
        if not isinstance(reply, Reply):
            self._abort("sent a garbled reply")
        return reply

    def _abort(self, reason: str) -> NoReturn:
        """Kills the process, and raises EOFError as if it had ended by itself."""
        self.stop_reason = reason
        self._child.kill()
        raise EOFError

    def _await_greeting(self) -> None:
        # An interpreter's start-up files may print before the worker takes over its output.
        remaining = _MAX_STARTUP_OUTPUT
        while not self.greeted:
            line = self._replies.readline(remaining)
            if not line:
                raise EOFError
            remaining -= len(line)
            if not remaining:
                self._abort("printed without end")
            self.greeted = line.endswith(wire.GREETING)

    def _start_and_watch(self, start: Starter, started: Future[Child]) -> None:
        """The watchdog thread: starts the process, and kills it when it breaks a limit."""
        # Linux kills a worker when the *thread* that started it ends, so this one starts it.
        try:
            child = start(self._log)
        except (OSError, ValueError) as error:
            started.set_exception(OSError(getattr(error, "strerror", None) or str(error)))
            return
        started.set_result(child)
        memory.prefer_for_oom_kill(child.pid)
        memory_watchdog = memory.MemoryWatchdog(child.resident_bytes, self._memory_limit)
        while not self._closing.wait(_WATCH_INTERVAL):
            if time.monotonic() > self._deadline:
                self.timed_out = True
            elif os.fstat(self._log.fileno()).st_size > LOG_LIMIT:
                self.stop_reason = f"logged more than {LOG_LIMIT >> 20} MiB"
            elif stop_reason := memory_watchdog.stop_reason():
                self.stop_reason = stop_reason
            elif child.poll() is None:
                continue
            child.kill()
            return


def spawn(python: str, env: Mapping[str, str], log: IO[bytes]) -> Child:
    """Starts a worker in a new interpreter.

    The worker gets a process group of its own, or Ctrl-C would look like a provider's crash.
    """
    command = [python, str(Path(boot.__file__)), str(os.getpid())]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
    if sys.platform == "win32":
        return Job(command, bufsize=wire.BUFFER, env=env, **pipes)
    return _ProcessGroup(command, wire.BUFFER, env=env, start_new_session=True, **pipes)


class _ProcessGroup(subprocess.Popen[bytes]):
    """A process that leads a group of its own."""

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)

    def resident_bytes(self) -> int:
        return memory.resident_bytes(self.pid)


def _check_reply_size(outline_bytes: int, tensor_bytes: int) -> None:
    """Refuses a reply that there is no memory for, before it is allocated."""
    size = _PYTHON_BYTES_PER_JSON_BYTE * outline_bytes + tensor_bytes
    if size > _IMPOSSIBLE_REPLY:  # native code has written to the wrong descriptor
        raise _ReplyRefusedError("sent a garbled reply")
    if size <= _REPLY_THAT_ALWAYS_FITS:
        return
    most = _REPLY_SHARE * min(memory.available(), memory.worker_limit())
    if size > most:
        sent, fits = memory.in_gib(size), memory.in_gib(most)
        raise _ReplyRefusedError(f"sent a reply of {sent}, where there is memory for {fits},")


def _open_log() -> IO[bytes]:
    """Opens a file for a worker's log. Append mode lets it be emptied while the worker writes."""
    if sys.platform == "win32":  # there the worker shares the file's position instead
        return tempfile.TemporaryFile("a+b", buffering=0)
    import fcntl

    try:
        # In memory, because each line is a system call, and a session logs over a hundred.
        log: IO[bytes] = os.fdopen(os.memfd_create("epcheck-log"), "a+b", buffering=0)
    except (AttributeError, OSError):
        log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
    fcntl.fcntl(log, fcntl.F_SETFL, os.O_APPEND)
    return log
