"""One worker process, with its log and a watchdog."""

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
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import IO, cast

from epcheck.processes import memory, replies
from epcheck.records.messages import Reply
from epcheck.worker import batches, boot, wire

LOG_LIMIT = 256 << 20
"""Bytes that one request may log."""
_WATCH_INTERVAL = 0.05
_PIPE_BYTES = _CHATTER_BYTES = 1 << 20


class WorkerProcess:
    """Raises OSError if the interpreter can't be started."""

    def __init__(self, python: str, env: Mapping[str, str]) -> None:
        self.timed_out = False
        self.excess: str | None = None
        """What it was stopped for, such as "logged more than 256 MiB"."""
        self._memory_limit = memory.worker_limit()
        self._deadline = math.inf
        self.greeted = False
        self._log = _open_log()
        self._closing = threading.Event()
        started: Future[subprocess.Popen[bytes]] = Future()
        self._watchdog = threading.Thread(
            target=self._start_and_watch, args=(python, env, started), daemon=True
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
        """Send the frames, if any, and return the answer. EOFError means that it has ended."""
        with self._waiting(timeout):
            self._await_greeting()
            wire.send(self._requests, frames)
            return self._reply()

    @functools.cached_property
    def room(self) -> int:
        """Bytes that can be sent to a busy worker without waiting for it."""
        if sys.platform != "linux":
            return 2048 if sys.platform == "win32" else 8192
        import fcntl

        for pipe in self._requests, self._replies:
            with contextlib.suppress(OSError):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        # A pipe is a ring of pages, which may be half empty.
        return max(0, fcntl.fcntl(self._requests, fcntl.F_GETPIPE_SZ) // 2 - mmap.PAGESIZE)

    def send_ahead(self, frames: wire.Frames) -> None:
        """No more than there is `room` for."""
        with contextlib.suppress(OSError):  # its end shows where an answer is missing
            wire.send(self._requests, frames)

    def next_of_batch(self, timeout: float) -> tuple[Reply | None, str]:
        """A reply, or None if it came too late, and its log. Raises EOFError as `exchange` does."""
        with self._waiting(timeout):
            reply = self._reply()
            seconds, log = batches.receive_account(self._replies)
        # The watchdog's clock runs only while the harness waits.
        return None if seconds > timeout + _WATCH_INTERVAL else reply, log

    def pause(self, paused: bool) -> None:
        """Only on Linux does a paused process die with its parent."""
        if sys.platform == "linux" and self.alive:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, signal.SIGSTOP if paused else signal.SIGCONT)

    def take_log(self) -> str:
        """What the process has written since the last call."""
        self._log.seek(max(0, os.fstat(self._log.fileno()).st_size - LOG_LIMIT))
        text = self._log.read().decode(errors="replace")
        self._log.seek(0)
        self._log.truncate()
        return text

    def wait(self) -> int:
        """The exit status of a process that has closed its pipe; negative for a signal."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self._child.wait(5)
        _kill(self._child)
        return self._child.wait()

    def close(self) -> None:
        _kill(self._child)
        self._child.wait()
        self._closing.set()
        self._watchdog.join()
        for stream in self._requests, self._replies, self._log:
            with contextlib.suppress(OSError):
                stream.close()

    @contextlib.contextmanager
    def _waiting(self, timeout: float) -> Iterator[None]:
        self._deadline = time.monotonic() + timeout
        try:
            yield
        except OSError as error:
            raise EOFError from error
        finally:
            self._deadline = math.inf

    def _reply(self) -> Reply:
        try:
            return replies.receive(self._replies)
        except replies.ReplyRefusedError as error:
            self._stop_for(str(error))
            raise EOFError from error

    def _stop_for(self, excess: str) -> None:
        self.excess = excess
        _kill(self._child)

    def _await_greeting(self) -> None:
        # An interpreter's start-up files may print before the worker takes over its output.
        left = _CHATTER_BYTES
        while not self.greeted:
            line = self._replies.readline(left)
            if not line:
                raise EOFError
            if not (left := left - len(line)):
                self._stop_for("printed without end")
                raise EOFError
            self.greeted = line.endswith(wire.GREETING)

    def _start_and_watch(
        self, python: str, env: Mapping[str, str], started: Future[subprocess.Popen[bytes]]
    ) -> None:
        # Linux kills a worker when the *thread* that started it ends, so this one starts it.
        try:
            child = subprocess.Popen(
                [python, str(Path(boot.__file__)), str(os.getpid())],
                bufsize=wire.BUFFER,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=env,
                start_new_session=True,  # or Ctrl-C would look like a provider's crash
            )
        except (OSError, ValueError) as error:
            started.set_exception(OSError(getattr(error, "strerror", None) or str(error)))
            return
        started.set_result(child)
        memory.sacrifice_first(child.pid)
        gauge = memory.MemoryWatchdog(child.pid, self._memory_limit)
        while not self._closing.wait(_WATCH_INTERVAL):
            if time.monotonic() > self._deadline:
                self.timed_out = True
            elif os.fstat(self._log.fileno()).st_size > LOG_LIMIT:
                self.excess = f"logged more than {LOG_LIMIT >> 20} MiB"
            elif excess := gauge.excess():
                self.excess = excess
            elif child.poll() is None:
                continue
            _kill(child)
            return


def _open_log() -> IO[bytes]:
    """In append mode, which lets it be emptied while the worker keeps it open."""
    if sys.platform == "win32":
        return tempfile.TemporaryFile("a+b", buffering=0)
    import fcntl

    try:
        # Each line is a system call, and a session logs over a hundred.
        log: IO[bytes] = os.fdopen(os.memfd_create("epcheck-log"), "a+b", buffering=0)
    except (AttributeError, OSError):
        log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
    fcntl.fcntl(log, fcntl.F_SETFL, os.O_APPEND)
    return log


def _kill(child: subprocess.Popen[bytes]) -> None:
    """End the worker and whatever it started, such as a compiler."""
    if sys.platform == "win32":
        child.kill()
    else:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
