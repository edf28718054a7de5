"""Runs a test's functions in processes of their own, once or as the attempts of a race."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, ParamSpec, TypeVar, cast

from epcheck.api.launchers import PlainLauncher, TargetLauncher
from epcheck.checks import races, verdicts
from epcheck.checks.outcomes import PendingResult, stop
from epcheck.errors import InputError
from epcheck.processes.function_source import excerpt_of
from epcheck.processes.worker import ForkingWorker, Response, Worker, request
from epcheck.records.messages import Request, Stack
from epcheck.records.results import Verdict
from epcheck.run_context import RunContext

P = ParamSpec("P")
T = TypeVar("T")

__tracebackhide__ = True

_ATTEMPT_SECONDS = 20.0
_NO_INTERPRETER = "no free-threaded Python is configured: give --free-threaded-python"


class Throwaway:
    """Runs functions in new processes, for tests that may corrupt or crash them."""

    def __init__(
        self,
        timeout: float,
        launcher: PlainLauncher | TargetLauncher | None = None,
        pending: PendingResult | None = None,
        seed: int = 0,
    ) -> None:
        self._timeout, self._seed = timeout, seed
        self._launcher = launcher or PlainLauncher()
        self._pending = pending or PendingResult()

    def preloading(self, *modules: str, free_threaded: bool = False) -> "Throwaway":
        """Returns a throwaway whose processes are forks of one that has imported `modules`.

        Those processes have the GIL, or with `free_threaded` are verified to run without it.
        """
        if not isinstance(self._launcher, PlainLauncher):
            raise InputError("a target's process can't be forked: use the `throwaway` fixture")
        run_context = self._launcher.run_context
        python = None
        if free_threaded:
            python = run_context.settings.free_threaded_python if run_context else None
            if python is None:
                stop(Verdict("not_run", _NO_INTERPRETER))
        launcher = PlainLauncher(run_context, python, modules)
        return Throwaway(self._timeout, launcher, self._pending, self._seed)

    def call(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Returns what the module-level `function` returns. An exception or crash is a failure."""
        with self._worker() as worker:
            response = worker.ask(self._request(function, args, kwargs), "call", self._timeout)
        if (verdict := self._launcher.judge(response)).status != "pass":
            stop(verdict)
        return cast("T", response.value)

    def race(
        self,
        function: Callable[..., str | None],
        /,
        *args: Any,
        attempts: int = 5,
        seed: int | None = None,
        limit: float | None = _ATTEMPT_SECONDS,
        cpu_limit: float | None = None,
        fresh: bool = False,
    ) -> None:
        """Calls `function(seed, *args)` with one seed after another, and records how many failed.

        An attempt fails by returning what went wrong, raising, crashing, or taking more than
        `limit` seconds or `cpu_limit` seconds of CPU time, imports aside. A hang ends the race.
        With `limit=None` it has as long as a `call`. Attempts share a process until one fails,
        unless they are `fresh` or `preloading`.
        """
        if attempts < 1:
            raise InputError(f"a race needs at least one attempt, not {attempts}")
        seed = self._seed if seed is None else seed
        if isinstance(self._launcher, PlainLauncher) and self._launcher.preload is not None:
            fresh = True  # as forks are, also on a system that can't fork
        outcomes: list[Verdict] = []
        with self._worker() as worker:
            for attempt_seed in range(seed, seed + attempts):
                message = self._request(function, (attempt_seed, *args), {}, cpu_limit)
                outcome = self._attempt(worker, function, message, limit or self._timeout)
                outcomes.append(outcome)
                if outcome.kind == "timeout" or outcome.status not in ("pass", "fail"):
                    break
                if fresh or outcome.status != "pass":
                    _discard(worker)
        verdict = races.judge(outcomes, seed)
        for key in "attempts", "failures", "seed":
            self._pending.metrics[key] = verdict.metrics[key]
        if verdict.status != "pass":
            stop(verdict)
        self._pending.add(verdict)

    def _attempt(
        self, worker: Worker, function: Callable[..., object], message: Request, limit: float
    ) -> Verdict:
        """Runs one attempt. The function's imports come first, and don't count towards `limit`."""
        response = Response()
        if not isinstance(worker, ForkingWorker):
            imports = request("worker.calls.warm_up", excerpt_of(function))
            response = worker.ask(imports, "call", self._timeout)
        if not response.failure:
            response = worker.ask(message, "call", limit)
        verdict = self._launcher.judge(response)
        if verdict.status != "pass" or not response.value:
            return verdict
        dry = verdicts.SEEN_DRY if response.driver else ""
        return Verdict("fail", f"{response.value}{dry}", "invariant", "unknown")

    def _request(
        self,
        function: Callable[..., object],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        cpu_limit: float | None = None,
    ) -> Request:
        message = call_request(function, args, kwargs, self._launcher.stack)
        without_gil = isinstance(self._launcher, PlainLauncher) and bool(self._launcher.python)
        return replace(message, args=(*message.args, cpu_limit, without_gil))

    @contextlib.contextmanager
    def _worker(self) -> Iterator[Worker]:
        """Lends a worker, and records its libraries' versions if they differ from the run's."""
        launcher, worker = self._launcher, self._launcher.worker()
        try:
            if isinstance(launcher, PlainLauncher) and (versions := launcher.versions(worker)):
                self._pending.versions = self._pending.metrics["versions"] = versions
            yield worker
        finally:
            _discard(worker)


def without_provider(run_context: RunContext, pending: PendingResult) -> Throwaway:
    """Returns the throwaway that the `throwaway` fixture gives."""
    settings = run_context.settings
    return Throwaway(settings.timeouts.run, PlainLauncher(run_context), pending, settings.race_seed)


def _discard(worker: Worker) -> None:
    """Stops a used worker. A forking worker is kept, since only its forks run anything."""
    if not isinstance(worker, ForkingWorker):
        worker.stop()


def call_request(
    function: Callable[..., object],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    stack: Stack = (),
) -> Request:
    """The request that has a worker call a module-level function, whose source it carries."""
    return request("worker.calls.call", excerpt_of(function), args, kwargs, stack)
