"""Functions that run in processes of their own, once or as the attempts of a race."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, ParamSpec, TypeVar, cast

from epcheck.api.outcomes import Notes, stop
from epcheck.api.venues import NoProvider, OnTarget, of_trouble
from epcheck.api.workbench import Workbench
from epcheck.checks import common, races
from epcheck.errors import InputError
from epcheck.records.messages import Request, Stack
from epcheck.records.results import Verdict
from epcheck.runner.excerpt import excerpt_of
from epcheck.runner.worker import Exchange, ForkingWorker, Worker, request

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
        venue: NoProvider | OnTarget | None = None,
        notes: Notes | None = None,
        seed: int = 0,
    ) -> None:
        self._timeout, self._seed = timeout, seed
        self._venue = venue or NoProvider()
        self._notes = notes or Notes()

    def preloading(self, *modules: str, free_threaded: bool = False) -> "Throwaway":
        """A throwaway whose processes are copies of one that has imported `modules` already.

        They have the GIL, or with `free_threaded` are seen to run without it.
        """
        if not isinstance(self._venue, NoProvider):
            raise InputError("a target's process can't be copied: use the `throwaway` fixture")
        bench = self._venue.bench
        python = bench.settings.free_threaded_python if bench and free_threaded else None
        if free_threaded and python is None:
            stop(Verdict("not_run", _NO_INTERPRETER))
        return Throwaway(self._timeout, NoProvider(bench, python, modules), self._notes, self._seed)

    def call(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Return what the module-level `function` returns. An exception or crash is a failure."""
        with self._worker() as worker:
            answer = worker.ask(self._request(function, args, kwargs), "call", self._timeout)
        if (verdict := self._venue.judge(answer)).status != "pass":
            stop(verdict)
        return cast("T", answer.value)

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
        """Call `function(seed, *args)` with one seed after another, and record how many failed.

        An attempt fails by returning what went wrong, raising, crashing, or taking more than
        `limit` seconds or `cpu_limit` seconds of CPU time, imports aside. A hang ends the race.
        With `limit=None` it has as long as a `call`. Attempts share a process until one fails,
        unless they are `fresh` or `preloading`.
        """
        if attempts < 1:
            raise InputError(f"a race needs at least one attempt, not {attempts}")
        seed = self._seed if seed is None else seed
        outcomes: list[Verdict] = []
        with self._worker() as worker:
            for each in range(seed, seed + attempts):
                message = self._request(function, (each, *args), {}, cpu_limit)
                outcome = self._attempt(worker, function, message, limit or self._timeout)
                outcomes.append(outcome)
                if outcome.kind == "timeout" or outcome.status not in ("pass", "fail"):
                    break
                if fresh or outcome.status != "pass":
                    _discard(worker)
        verdict = races.judge(outcomes, seed)
        self._notes.metrics |= {
            key: verdict.metrics[key] for key in ("attempts", "failures", "seed")
        }
        if verdict.status != "pass":
            stop(verdict)
        self._notes.add(verdict)

    def _attempt(
        self, worker: Worker, function: Callable[..., object], message: Request, limit: float
    ) -> Verdict:
        answer = Exchange()
        if not isinstance(worker, ForkingWorker):
            imports = request("worker.calls.warm_up", excerpt_of(function))
            answer = worker.ask(imports, "call", self._timeout)
        if not answer.trouble:
            answer = worker.ask(message, "call", limit)
        verdict = self._venue.judge(answer)
        if verdict.status != "pass" or not answer.value:
            return verdict
        dry = common.SEEN_DRY if answer.driver else ""
        return Verdict("fail", f"{answer.value}{dry}", "invariant", "unknown")

    def _request(
        self,
        function: Callable[..., object],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        cpu_limit: float | None = None,
    ) -> Request:
        message = call_request(function, args, kwargs, self._venue.stack)
        without_gil = isinstance(self._venue, NoProvider) and self._venue.python is not None
        return replace(message, args=(*message.args, cpu_limit, without_gil))

    @contextlib.contextmanager
    def _worker(self) -> Iterator[Worker]:
        worker = self._venue.worker()
        try:
            if isinstance(self._venue, NoProvider) and (versions := self._venue.versions(worker)):
                self._notes.versions = self._notes.metrics["versions"] = versions
            yield worker
        finally:
            _discard(worker)


def without_provider(bench: Workbench, notes: Notes) -> Throwaway:
    return Throwaway(bench.settings.limits.run, NoProvider(bench), notes, bench.settings.race_seed)


def _discard(worker: Worker) -> None:
    if not isinstance(worker, ForkingWorker):  # whose own process runs nothing
        worker.stop()


def call_request(
    function: Callable[..., object],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    stack: Stack = (),
) -> Request:
    return request("worker.calls.call", excerpt_of(function), args, kwargs, stack)


def value_of(answer: Exchange) -> Any:
    if answer.trouble:
        stop(of_trouble(answer.trouble))
    return answer.value
