"""The harness's handle on a worker: a child process that executes requests.

The process is started when it is needed, and again after it has died. Its crashes, timeouts and
exceptions are never raised in the harness: they come back as a `WorkerFailure` in a `Response`.
"""

from __future__ import annotations

import contextlib
import functools
import io
import logging
import os
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from epcheck.debug_log import LOG
from epcheck.processes import exit_reasons, fork_server, native_log
from epcheck.processes.interpreter import find_interpreter
from epcheck.processes.process import WorkerProcess, spawn
from epcheck.processes.secrets import Secrets
from epcheck.records.messages import DriverActivity, Reply, Request
from epcheck.records.observations import Phase, WorkerFailure
from epcheck.worker import batches, wire

START_SECONDS = 300.0
"""The time limit for starting an interpreter and loading a vendor's libraries from a cold disk."""
_RECENT_LOG_CHARS = _MAX_ERROR_LENGTH = 20_000


@dataclass(frozen=True)
class Response:
    """The outcome of one request: its value or its failure, and what was logged meanwhile."""

    value: Any = None
    failure: WorkerFailure | None = None
    log: str = ""
    driver: DriverActivity | None = None


TimedRequest = tuple[Request, Phase, float]
"""A request, its phase and its time limit."""


class Batch:
    """The requests of one session, from its creation on, encoded as one message."""

    def __init__(self, requests: Sequence[TimedRequest]) -> None:
        self.limits = [(phase, timeout) for _, phase, timeout in requests]
        self.message = batches.encode([message for message, _, _ in requests])


def request(function: str, *args: object) -> Request:
    """A request to call `module.function`, where the module is named below `epcheck`."""
    module, _, name = function.rpartition(".")
    return Request(f"epcheck.{module}", name, args)


class Worker:
    """Sends requests to a worker process, which starts on first use and again after a death.

    `env` overrides this process's environment; None removes a variable. Every new process first
    executes `on_start`. Failures never show `secrets`, which by default are those of `env`.
    """

    name = ""
    """What the debug log calls the worker."""
    may_be_fork = True
    """False if each process needs a memory layout of its own, which forks of one server share."""

    def __init__(
        self,
        python: str | None = None,
        env: Mapping[str, str | None] | None = None,
        on_start: Request | None = None,
        secrets: Secrets | None = None,
    ) -> None:
        self.secrets = secrets or Secrets(
            (key, value) for key, value in (env or {}).items() if value
        )
        self._python = find_interpreter(python) if python else sys.executable
        self._env = _environment(env or {}, other_python=python is not None)
        self._fork_server = fork_server.server_for(self._python, self._env)
        self._on_start = on_start or Request("os", "getpid", ())
        self._process: WorkerProcess | None = None
        self._starting = 0
        """The unread replies to `on_start`: this worker's, and that of one that it inherited."""
        self._recent_log = ""
        self._pending: deque[Batch] = deque()
        """The batches that were sent ahead, and whose replies are still unread."""
        self._pending_bytes = 0
        self.startup = Response()
        """The latest process's response to `on_start`."""

    @property
    def is_started(self) -> bool:
        """True from the launch of a process until it is stopped."""
        return self._process is not None

    def launch(self) -> None:
        """Starts a process without waiting for it to be ready."""
        if self._process is None:
            with contextlib.suppress(OSError):  # `start` will report the error
                self._adopt(self._new_process())

    def inherit(self, other: Worker) -> None:
        """Takes over another worker's started process, if its interpreter and environment match."""
        same_setup = (self._python, self._env) == (other._python, other._env)
        if same_setup and self._process is None and other._process:
            self._adopt(other._process)
            self._starting += other._starting
            other._process, other._starting = None, 0

    def start(self) -> Response:
        """Makes sure that a process is ready. Returns its response to `on_start`."""
        if not self._starting:
            if self._process is not None and self._process.alive:
                return self.startup
            self.stop()
            try:
                self._adopt(self._new_process())
            except OSError as error:
                text = f"can't start Python: {error}"
                failure = WorkerFailure("error", "start", text, exception=exit_reasons.NOT_PYTHON)
                return Response(failure=failure)
        while self._starting:
            assert self._process is not None
            self._starting -= 1
            self.startup = self._exchange(self._process, [], "start", START_SECONDS)
            if self.startup.failure:
                self.stop()
        return self.startup

    def ask(self, message: Request, phase: Phase, timeout: float) -> Response:
        """Sends a request and waits for its response. Batches that are pending are discarded."""
        self._discard_batches()
        # A run or a teardown belongs to the process that holds the session, dead or alive.
        if self._process is None or self._starting or phase not in ("run", "teardown"):
            started = self.start()
            if started.failure:
                return started
            self._recent_log = ""
        assert self._process is not None
        self._debug("request %s.%s (%s)", message.module, message.function, phase)
        return self._exchange(self._process, wire.encode(message), phase, timeout)

    def send_ahead(self, batch: Batch) -> bool:
        """Sends a batch without waiting. Returns False if no process is ready or it would block."""
        process = None if self._starting else self._process
        if process is None or self._pending_bytes + len(batch.message) > process.pipe_capacity:
            return False
        # A process that died while idle must not cost this batch its result.
        if not self._pending and not process.alive:
            return False
        self._debug("requests sent ahead: %s", ", ".join(phase for phase, _ in batch.limits))
        process.send_ahead([batch.message])
        self._pending.append(batch)
        self._pending_bytes += len(batch.message)
        return True

    def is_next(self, batch: Batch) -> bool:
        """True if the batch's replies come next. `stop` and any other request discard them."""
        return bool(self._pending) and self._pending[0] is batch

    def collect(self, batch: Batch) -> list[Response]:
        """Reads the responses to the next batch, up to its first failure."""
        assert self._process is not None
        assert self.is_next(batch)
        self._pending_bytes -= len(self._pending.popleft().message)
        self._recent_log = ""
        responses: list[Response] = []
        for phase, timeout in batch.limits:
            responses.append(self._next_of_batch(self._process, phase, timeout))
            if responses[-1].failure:
                break
        return responses

    @contextlib.contextmanager
    def resumed(self) -> Iterator[None]:
        """Lets the process run during the block, and pauses it afterwards."""
        if self._process is not None:
            self._process.pause(False)
        yield
        if self._process is not None:
            self._process.pause(True)

    def stop(self) -> None:
        """Kills the process, if there is one. The next request starts another."""
        self._pending.clear()
        self._pending_bytes, self._starting = 0, 0
        if self._process is not None:
            self._debug("stopped")
            process, self._process = self._process, None
            process.close()

    def _new_process(self) -> WorkerProcess:
        if self.may_be_fork:
            return WorkerProcess(self._fork_server.start_worker)
        return WorkerProcess(functools.partial(spawn, self._python, self._env))

    def _adopt(self, process: WorkerProcess) -> None:
        """Makes `process` this worker's process, and sends it `on_start`."""
        self._process, self._starting = process, 1
        self._debug("started %s, for %s", self._python, self.name or self._on_start.function)
        process.send_ahead(wire.encode(self._on_start))

    def _exchange(
        self, process: WorkerProcess, frames: wire.Frames, phase: Phase, timeout: float
    ) -> Response:
        try:
            reply = process.exchange(frames, timeout)
        except EOFError:
            return self._response_to_death(process, phase, timeout)
        except BaseException:
            self.stop()  # interrupted halfway through a message
            raise
        return self._response_to(reply, phase, self._remember_log(process.take_log()))

    def _next_of_batch(self, process: WorkerProcess, phase: Phase, timeout: float) -> Response:
        try:
            reply, log = process.next_of_batch(timeout)
        except EOFError:
            return self._response_to_death(process, phase, timeout)
        except BaseException:
            self.stop()
            raise
        log = self._remember_log(log)
        if reply is None:
            self._debug("timed out (%s) after %g s", phase, timeout)
            self.stop()
            failure = exit_reasons.of_timeout(phase, timeout, self._log_tail())
            return Response(failure=failure, log=log)
        return self._response_to(reply, phase, log)

    def _discard_batches(self) -> None:
        """Reads and drops the replies to all pending batches."""
        while self._pending:
            failure = self.collect(self._pending[0])[-1].failure
            if failure and not failure.is_clean_refusal:
                self.stop()  # the failure may have harmed the process, and nobody will check

    def _debug(self, template: str, *values: object) -> None:
        """Writes to the debug log. Arguments and results are left out: they hold users' data."""
        if LOG.isEnabledFor(logging.DEBUG):
            pid = self._process.pid if self._process else "-"
            LOG.debug("worker %s: %s", pid, self.secrets.hide(template % values))

    def _log_tail(self) -> str:
        """The last lines that the current session has logged, without secrets."""
        recent = self.secrets.hide(self._recent_log)
        start = recent.rfind("\n", 0, max(0, len(recent) - _RECENT_LOG_CHARS)) + 1
        return native_log.tail(recent[start:])

    def _response_to(self, reply: Reply, phase: Phase, log: str) -> Response:
        """Converts a reply to a response, in which an exception becomes a failure."""
        if reply.raised is None:
            self._debug("reply (%s): %s", phase, type(reply.value).__name__)
            return Response(reply.value, log=log, driver=reply.driver)
        raised = reply.raised
        self._debug(
            "reply (%s): %s: %s\n%s", phase, raised.type_name, raised.message, raised.traceback
        )
        text = raised.message.strip() or raised.type_name
        if phase == "call":
            text = f"{raised.type_name}: {text}\n{raised.traceback}".rstrip()
        text, tail = self.secrets.hide(text)[:_MAX_ERROR_LENGTH], self._log_tail()
        failure = WorkerFailure("error", phase, text, log_tail=tail, exception=raised.type_name)
        return Response(failure=failure, log=log, driver=reply.driver)

    def _response_to_death(self, process: WorkerProcess, phase: Phase, timeout: float) -> Response:
        """Cleans up after a process that ended during a request, and says why it ended."""
        status = process.wait()
        log = self._remember_log(process.take_log())
        tail = self._log_tail()
        self._debug("died (%s) with status %s; its log ends:\n%s", phase, status, tail)
        self.stop()
        failure = exit_reasons.of_process(process, status, phase, timeout, tail)
        return Response(failure=failure, log=log)

    def _remember_log(self, log: str) -> str:
        """Keeps the end of the log for a failure's tail. Returns the log without colour codes."""
        log = native_log.without_colour(log)
        kept = 2 * _RECENT_LOG_CHARS
        self._recent_log = (self._recent_log + log[-kept:])[-kept:]
        return log


class ForkingWorker(Worker):
    """A worker that executes each request in a new fork of its process, as `on_start` left it."""

    def ask(self, message: Request, phase: Phase, timeout: float) -> Response:
        outer = super().ask(request("worker.forks.execute_in_fork", message), phase, timeout)
        if outer.failure:
            return outer
        status, reply = outer.value
        if status or not reply:
            failure = exit_reasons.of_exit_status(status, phase, self._log_tail())
            return Response(failure=failure, log=outer.log)
        return self._response_to(wire.receive(io.BytesIO(reply)), phase, outer.log)


def _environment(changes: Mapping[str, str | None], other_python: bool) -> dict[str, str]:
    """The environment of a worker process. Another interpreter doesn't get this one's paths."""
    merged: dict[str, str | None] = dict(os.environ)
    if other_python:
        merged |= {"PYTHONPATH": None, "PYTHONHOME": None, "PYTHONDONTWRITEBYTECODE": "1"}
    # pytest changes its variable for each test, and workers that differ share no fork server.
    merged |= {**changes, "ORT_DISABLE_TELEMETRY": "1", "PYTEST_CURRENT_TEST": None}
    return {name: value for name, value in merged.items() if value is not None}
