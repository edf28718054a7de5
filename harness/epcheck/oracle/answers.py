"""Gives the checks a model's expected outputs, from the cache or by evaluation in a worker."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from epcheck.errors import EvaluationBugError, EvaluationError
from epcheck.execution.record_builder import Timeouts
from epcheck.execution.target_worker import TargetWorker
from epcheck.lines import first_line
from epcheck.loading.datasets import contradiction
from epcheck.model.types import Model, Step
from epcheck.oracle.cache import AnswerCache
from epcheck.oracle.expected import Answer, from_plain
from epcheck.oracle.stored import with_stored
from epcheck.processes.native_log import without_source_locations
from epcheck.processes.worker import START_SECONDS, Response, request
from epcheck.records.observations import SessionRecord, WorkerFailure
from epcheck.records.targets import Precision

_FAULT_SIGNALS = ("SIGSEGV", "SIGFPE", "SIGABRT", "SIGBUS", "SIGILL", "SIGTRAP")


class Oracle:
    """Says what a model's outputs should be, and whether its inputs are valid.

    The answers for the last case stay in memory, since every target asks about it in turn.
    """

    def __init__(self, cpu: TargetWorker, timeouts: Timeouts) -> None:
        self._cpu = cpu
        self._seconds_per_step = timeouts.evaluation
        # Whether the CPU provider accepts a model must not depend on a short limit.
        self._timeouts = Timeouts(
            max(timeouts.run, Timeouts().run), max(timeouts.build, Timeouts().build)
        )
        self._cache = AnswerCache()
        self._last_failure: tuple[Path, EvaluationError] | None = None
        """The last failed evaluation, so that each target doesn't wait for the same timeout."""
        self._case: tuple[Model, Sequence[Step]] | None = None
        self._answers: dict[Precision, Answer] = {}

    def answer(self, model: Model, steps: Sequence[Step], precision: Precision) -> Answer:
        """The expected outputs of each step, for a target that computes float32 in `precision`.

        Raises EvaluationError if the evaluation doesn't finish.
        """
        if self._case is None or self._case[0] is not model or self._case[1] is not steps:
            self._case, self._answers = (model, steps), {}
        if precision not in self._answers:
            computed = self._compute(model, steps, precision)
            self._answers[precision] = tuple(
                with_stored(outputs, step.expected or {}, precision)
                for outputs, step in zip(computed, steps, strict=True)
            )
        return self._answers[precision]

    def refusal(self, model: Model, steps: Sequence[Step], step: int) -> str | None:
        """The CPU provider's error for a step's inputs, if the spec defines no outputs either."""
        # Stored outputs show that something has run the inputs, unless the data contradicts itself.
        vouched_for = steps[step].expected and not steps[step].order_is_doubtful
        if vouched_for and not contradiction(model.inputs, steps[step]):
            return None
        failure = self._run_on_cpu(model, [steps[step]]).failure
        if failure is None or failure.phase != "run":
            return None
        try:
            outputs = self._compute(model, [steps[step]], "fp32")[0].values()
            undefined = any(output.doubt or output.open_because for output in outputs)
        except EvaluationError:
            if model.fixed:  # in a suite's case, a refusal would be `inconclusive`, not bad input
                raise
            undefined = True
        return without_source_locations(failure.message) if undefined else None

    def loads(self, model: Model) -> bool:
        """True if the CPU provider can load the model, with optimizations off."""
        return self._run_on_cpu(model, []).load is not None

    def _run_on_cpu(self, model: Model, steps: Sequence[Step]) -> SessionRecord:
        feeds = [step.feeds for step in steps]
        return self._cpu.run_session(str(model.path), feeds, {}, self._timeouts, optimize=False)

    def _compute(self, model: Model, steps: Sequence[Step], precision: Precision) -> Answer:
        """Evaluates the model, or reads the result from the cache. Stored outputs play no part."""
        feeds = [dict(step.feeds) for step in steps]
        entry = self._cache.path_for((model.digest, feeds, precision))
        if self._last_failure and self._last_failure[0] == entry:
            raise self._last_failure[1]
        if (cached := self._cache.read(entry)) is not None:
            return _answer_from_plain(cached)
        response = self._evaluate(model, feeds, precision, ask_cpu=True)
        if _crashed_by_itself(response.failure):
            response = self._evaluate(model, feeds, precision, ask_cpu=True)
        # A crash that repeats is the CPU provider's, on some node. Other evaluators may do better.
        without_cpu = _crashed_by_itself(response.failure)
        if without_cpu:
            response = self._evaluate(model, feeds, precision, ask_cpu=False)
        if response.failure:
            self._last_failure = entry, _error_of(response.failure)
            raise self._last_failure[1]
        answer = _answer_from_plain(response.value)
        # An evaluator's failure may be temporary, so only a complete answer is cached.
        undecided = any(out.doubt and not out.random for step in answer for out in step.values())
        if not (without_cpu or undecided):
            self._cache.write(entry, response.value)
        return answer

    def _evaluate(
        self, model: Model, feeds: list[dict[str, Any]], precision: Precision, ask_cpu: bool
    ) -> Response:
        """Calls the engine in the CPU worker. Importing the engine has a time limit of its own."""
        imported = self._cpu.ask(request("oracle.engine.prepare"), "call", START_SECONDS)
        if imported.failure:
            return imported
        message = request("oracle.engine.evaluate", str(model.path), feeds, precision, ask_cpu)
        return self._cpu.ask(message, "call", self._seconds_per_step * max(1, len(feeds)))


def _answer_from_plain(steps: list[dict[str, Any]]) -> Answer:
    return tuple({name: from_plain(plain) for name, plain in step.items()} for step in steps)


def _crashed_by_itself(failure: WorkerFailure | None) -> bool:
    """True for a crash that didn't come from a lack of memory, a user or the kernel."""
    if failure is None or failure.kind != "crash" or "bad_alloc" in failure.log_tail:
        return False
    return failure.signal in _FAULT_SIGNALS or sys.platform == "win32"


def _error_of(failure: WorkerFailure) -> EvaluationError:
    """The exception for a failed evaluation. An unexpected exception is a bug in epcheck."""
    cause = first_line(failure.message)
    if failure.phase == "call" and failure.exception not in (None, "MemoryError", "ImportError"):
        return EvaluationBugError(f"the float64 evaluation failed: {failure.message}")
    if failure.kind == "timeout":
        return EvaluationError(f"the float64 evaluation failed: {cause} (--timeout)")
    return EvaluationError(f"the float64 evaluation failed: {cause}")
