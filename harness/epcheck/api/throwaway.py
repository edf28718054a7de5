"""Functions that run in a worker."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ParamSpec, TypeVar, cast

from epcheck.api.outcomes import stop
from epcheck.checks.common import failure
from epcheck.records.messages import Request, Stack
from epcheck.runner.excerpt import excerpt_of
from epcheck.runner.worker import Exchange, Worker, request

P = ParamSpec("P")
T = TypeVar("T")


class Throwaway:
    """Runs each function in a new process, for tests that may corrupt or crash it."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout

    def call(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Return what the module-level `function` returns. An exception or crash is a failure."""
        __tracebackhide__ = True
        worker = Worker()
        try:
            answer = worker.ask(call_request(function, args, kwargs), "call", self._timeout)
        finally:
            worker.stop()
        return cast("T", value_of(answer))


def call_request(
    function: Callable[..., object],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    stack: Stack = (),
) -> Request:
    return request("worker.calls.call", excerpt_of(function), args, kwargs, stack)


def value_of(answer: Exchange) -> Any:
    __tracebackhide__ = True
    if answer.trouble:
        verdict = failure(answer.trouble)
        asserted = answer.trouble.exception == "AssertionError"
        stop(replace(verdict, kind="invariant") if asserted else verdict)
    return answer.value
