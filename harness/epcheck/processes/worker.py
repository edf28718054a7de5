"""A worker as its callers see it: always there, and never raising on its behalf."""

from __future__ import annotations

import contextlib
import io
import logging
import os
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from epcheck.debug_log import LOG
from epcheck.processes import exit_reasons, native_log
from epcheck.processes.process import WorkerProcess
from epcheck.processes.secrets import Secrets
from epcheck.records.messages import DriverActivity, Reply, Request
from epcheck.records.observations import Phase, WorkerFailure
from epcheck.worker import batches, wire

START_SECONDS = 300.0
"""For starting the interpreter and loading a vendor's libraries from a cold disk."""
_RECENT = _LONGEST_ERROR = 20_000


@dataclass(frozen=True)
class Response:
    """What came of one request."""

    value: Any = None
    failure: WorkerFailure | None = None
    log: str = ""
    driver: DriverActivity | None = None


Ask = tuple[Request, Phase, float]
"""A request, its phase and its time limit."""


class Batch:
    """A session's requests from its load on."""

    def __init__(self, asks: Sequence[Ask]) -> None:
        self.limits = [(phase, timeout) for _, phase, timeout in asks]
        self.message = batches.encode([message for message, _, _ in asks])


def request(function: str, *args: object) -> Request:
    """A call of `module.function`, named below the epcheck package."""
    module, _, name = function.rpartition(".")
    return Request(f"epcheck.{module}", name, args)


class Worker:
    """Starts on first use, and again after it has died.

    `env` is laid over this process's environment; None removes a variable. Every new process
    first answers `on_start`. No trouble shows `secrets`, which by default are those of `env`.
    """

    name = ""
    """What the debug log calls the worker."""

    def __init__(
        self,
        python: str | None = None,
        env: Mapping[str, str | None] | None = None,
        on_start: Request | None = None,
        secrets: Secrets | None = None,
    ) -> None:
        self.secrets = secrets or Secrets((k, v) for k, v in (env or {}).items() if v)
        self._python = python or sys.executable
        self._env = _environment(env or {}, foreign=python is not None)
        self._on_start = on_start or Request("os", "getpid", ())
        self._process: WorkerProcess | None = None
        self._starting = False
        self._recent_log = ""
        self._owed: deque[Batch] = deque()
        self._owed_bytes = 0
        self.startup = Response()

    def launch(self) -> None:
        """Begins what `start` waits for."""
        if self._process is None:
            with contextlib.suppress(OSError):  # `start` will meet it again
                self._begin(WorkerProcess(self._python, self._env))

    def inherit(self, other: Worker) -> None:
        """Takes over a started process, if it is as one of its own would be."""
        alike = (self._python, self._env) == (other._python, other._env)
        if alike and self._process is None and other._process and not other._starting:
            process, other._process = other._process, None
            self._begin(process)

    def start(self) -> Response:
        """Make sure that a process is ready. Returns its answer to `on_start`."""
        if not self._starting:
            if self._process is not None and self._process.alive:
                return self.startup
            self.stop()
            try:
                self._begin(WorkerProcess(self._python, self._env))
            except OSError as error:
                text = f"can't start Python: {error}"
                return Response(
                    failure=WorkerFailure("error", "start", text, exception=exit_reasons.NOT_PYTHON)
                )
        assert self._process is not None
        self._starting = False
        self.startup = self._exchange(self._process, [], "start", START_SECONDS)
        if self.startup.failure:
            self.stop()
        return self.startup

    def ask(self, message: Request, phase: Phase, timeout: float) -> Response:
        self._skip_batches()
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
        """False if there is no process, or sending would have to wait for it."""
        process = None if self._starting else self._process
        if process is None or self._owed_bytes + len(batch.message) > process.room:
            return False
        # One that died while idle must not cost this batch its result.
        if not self._owed and not process.alive:
            return False
        self._debug("requests sent ahead: %s", ", ".join(phase for phase, _ in batch.limits))
        process.send_ahead([batch.message])
        self._owed.append(batch)
        self._owed_bytes += len(batch.message)
        return True

    def owes(self, batch: Batch) -> bool:
        """Its answers come next. They are lost to `stop`, and to any other request."""
        return bool(self._owed) and self._owed[0] is batch

    def collect(self, batch: Batch) -> list[Response]:
        """The answers that it `owes`, up to the first trouble."""
        assert self._process is not None
        assert self.owes(batch)
        self._owed_bytes -= len(self._owed.popleft().message)
        self._recent_log = ""
        answers: list[Response] = []
        for phase, timeout in batch.limits:
            answers.append(self._next_of_batch(self._process, phase, timeout))
            if answers[-1].failure:
                break
        return answers

    @contextlib.contextmanager
    def resumed(self) -> Iterator[None]:
        """From the end of the first such block on, the process runs only inside them."""
        if self._process is not None:
            self._process.pause(False)
        yield
        if self._process is not None:
            self._process.pause(True)

    def stop(self) -> None:
        self._owed.clear()
        self._owed_bytes, self._starting = 0, False
        if self._process is not None:
            self._debug("stopped")
        process, self._process = self._process, None
        if process is not None:
            process.close()

    def _begin(self, process: WorkerProcess) -> None:
        self._process, self._starting = process, True
        self._debug("started %s, for %s", self._python, self.name or self._on_start.function)
        process.send_ahead(wire.encode(self._on_start))

    def _exchange(
        self, process: WorkerProcess, frames: wire.Frames, phase: Phase, timeout: float
    ) -> Response:
        try:
            reply = process.exchange(frames, timeout)
        except EOFError:
            return self._post_mortem(process, phase, timeout)
        except BaseException:
            self.stop()  # interrupted halfway through a message
            raise
        return self._of_reply(reply, phase, self._noted(process.take_log()))

    def _next_of_batch(self, process: WorkerProcess, phase: Phase, timeout: float) -> Response:
        try:
            reply, log = process.next_of_batch(timeout)
        except EOFError:
            return self._post_mortem(process, phase, timeout)
        except BaseException:
            self.stop()
            raise
        log = self._noted(log)
        if reply is None:
            self._debug("timed out (%s) after %g s", phase, timeout)
            self.stop()
            return Response(failure=exit_reasons.too_late(phase, timeout, self._tail()), log=log)
        return self._of_reply(reply, phase, log)

    def _skip_batches(self) -> None:
        while self._owed:
            failure = self.collect(self._owed[0])[-1].failure
            if failure and not failure.is_clean_refusal:
                self.stop()  # nobody is going to ask whether that has harmed the process

    def _debug(self, template: str, *values: object) -> None:
        """Writes to the debug log. Arguments and results are left out: they hold users' data."""
        if LOG.isEnabledFor(logging.DEBUG):
            pid = self._process.pid if self._process else "-"
            LOG.debug("worker %s: %s", pid, self.secrets.hide(template % values))

    def _tail(self) -> str:
        recent = self.secrets.hide(self._recent_log)
        return native_log.tail(recent[recent.rfind("\n", 0, max(0, len(recent) - _RECENT)) + 1 :])

    def _of_reply(self, reply: Reply, phase: Phase, log: str) -> Response:
        if reply.raised is None:
            self._debug("reply (%s): %s", phase, type(reply.value).__name__)
            return Response(reply.value, log=log, driver=reply.driver)
        raised = reply.raised
        self._debug(
            "reply (%s): %s: %s\n%s", phase, raised.type_name, raised.message, raised.traceback
        )
        text = reply.raised.message.strip() or reply.raised.type_name
        if phase == "call":
            text = f"{reply.raised.type_name}: {text}\n{reply.raised.traceback}".rstrip()
        text, tail = self.secrets.hide(text)[:_LONGEST_ERROR], self._tail()
        failure = WorkerFailure(
            "error", phase, text, log_tail=tail, exception=reply.raised.type_name
        )
        return Response(failure=failure, log=log, driver=reply.driver)

    def _post_mortem(self, process: WorkerProcess, phase: Phase, timeout: float) -> Response:
        status = process.wait()
        log = self._noted(process.take_log())
        tail = self._tail()
        self._debug("died (%s) with status %s; its log ends:\n%s", phase, status, tail)
        self.stop()
        return Response(
            failure=exit_reasons.of_process(process, status, phase, timeout, tail), log=log
        )

    def _noted(self, log: str) -> str:
        log = native_log.without_colour(log)
        self._recent_log = (self._recent_log + log[-2 * _RECENT :])[-2 * _RECENT :]
        return log


class ForkingWorker(Worker):
    """Answers each request in a new copy of its process, as `on_start` has left it."""

    def ask(self, message: Request, phase: Phase, timeout: float) -> Response:
        outer = super().ask(request("worker.forks.in_a_fork", message), phase, timeout)
        if outer.failure:
            return outer
        status, reply = outer.value
        if status or not reply:
            failure = exit_reasons.death(status, phase, self._tail())
            return Response(failure=failure, log=outer.log)
        return self._of_reply(wire.receive(io.BytesIO(reply)), phase, outer.log)


def _environment(changes: Mapping[str, str | None], foreign: bool) -> dict[str, str]:
    merged: dict[str, str | None] = dict(os.environ)
    if foreign:
        merged |= {"PYTHONPATH": None, "PYTHONHOME": None, "PYTHONDONTWRITEBYTECODE": "1"}
    merged |= {**changes, "ORT_DISABLE_TELEMETRY": "1"}
    return {name: value for name, value in merged.items() if value is not None}
