"""Starts workers as forks of a process that has imported numpy, which takes most of a start's time.

That process, the fork server, never imports onnxruntime. So each fork loads ONNX Runtime, the
provider and the device from cold, as a new interpreter would.
"""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from epcheck.processes import memory
from epcheck.processes.process import Child, WorkerProcess, spawn
from epcheck.records.messages import Request
from epcheck.worker import wire

_STARTS_WITHOUT_SERVER = 3
"""A small run needs no more workers than this, and would only lose by starting a server too."""
_ANSWER_SECONDS = 60
_POLL_SECONDS = 0.001


class _ServerLostError(Exception):
    """The fork server has ended, or could not do what it was asked."""


class ForkServer:
    """Starts the workers of one interpreter and environment. It lasts while a worker uses it."""

    def __init__(self, python: str, env: Mapping[str, str]) -> None:
        self._spawn = functools.partial(spawn, python, env)
        self._lock = threading.RLock()
        self._process: WorkerProcess | None = None
        self._starts = 0
        self._can_fork = sys.platform == "linux"

    def start_worker(self, log: IO[bytes]) -> Child:
        """Starts a worker that logs to `log`: as a fork if that pays, else as a new interpreter."""
        with self._lock:
            self._starts += 1
            if self._can_fork and self._starts > _STARTS_WITHOUT_SERVER:
                try:
                    return self._fork(log)
                except _ServerLostError:
                    self._can_fork = False
        return self._spawn(log)

    def ask(self, module: str, function: str, *arguments: object) -> Any:
        """Calls a function in the server, and returns its result."""
        assert self._process is not None
        frames = wire.encode(Request(module, function, arguments))
        try:
            with self._lock:
                reply = self._process.exchange(frames, _ANSWER_SECONDS)
        except (EOFError, ValueError) as error:  # the second once it was closed, as Python exits
            raise _ServerLostError from error
        if reply.raised:
            raise _ServerLostError(reply.raised.message)
        return reply.value

    def _fork(self, log: IO[bytes]) -> Child:
        if self._process is None:
            self._process = WorkerProcess(self._spawn)
            weakref.finalize(self, self._process.close)
            # A wrapper script may run the interpreter where this process's files are out of reach.
            if self.ask("os", "getpid") != self._process.pid:
                raise _ServerLostError
        return _Fork(self, log)


class _Fork:
    """A worker that is a child of the fork server, with the methods of `subprocess.Popen`."""

    def __init__(self, server: ForkServer, log: IO[bytes]) -> None:
        self._server = server
        self._status: int | None = None
        self._lock = threading.Lock()
        (its_input, requests), (replies, its_output) = os.pipe(), os.pipe()
        self.stdin = os.fdopen(requests, "wb", wire.BUFFER)
        self.stdout = os.fdopen(replies, "rb", wire.BUFFER)
        paths = [f"/proc/{os.getpid()}/fd/{fd}" for fd in (its_input, its_output, log.fileno())]
        try:
            self.pid: int = server.ask("epcheck.worker.forks", "start_worker", *paths)
        except _ServerLostError:
            self.stdin.close()
            self.stdout.close()
            raise
        finally:
            os.close(its_input)
            os.close(its_output)

    def poll(self) -> int | None:
        """The exit status, which is negative for a signal. None while the process runs."""
        with self._lock:
            if self._status is None and _has_ended(self.pid):
                try:
                    self._status = self._server.ask("epcheck.worker.forks", "exit_status", self.pid)
                except _ServerLostError:
                    self._status = -signal.SIGKILL  # which a fork gets when its server ends
            return self._status

    def wait(self, timeout: float | None = None) -> int:
        started = time.monotonic()
        while (status := self.poll()) is None:
            if timeout is not None and time.monotonic() - started > timeout:
                raise subprocess.TimeoutExpired("a worker", timeout)
            time.sleep(_POLL_SECONDS)
        return status

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)

    def resident_bytes(self) -> int:
        return memory.resident_bytes(self.pid)


def _has_ended(pid: int) -> bool:
    """True if the process is gone, or only waits for its parent to read its status."""
    try:
        stat = Path(f"/proc/{pid}/stat").read_bytes()
    except OSError:
        return True
    return stat.rpartition(b")")[2].split()[0] == b"Z"


_SERVERS: weakref.WeakValueDictionary[object, ForkServer] = weakref.WeakValueDictionary()


def server_for(python: str, env: Mapping[str, str]) -> ForkServer:
    """The fork server that all workers of this interpreter, environment and folder share."""
    key = python, frozenset(env.items()), Path.cwd()
    return _SERVERS.setdefault(key, ForkServer(python, env))
