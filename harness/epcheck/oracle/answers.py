"""The oracle as the checks see it."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from epcheck.errors import EvaluationBugError, EvaluationError
from epcheck.execution.record_builder import Timeouts
from epcheck.execution.target_worker import TargetWorker
from epcheck.loading.datasets import contradiction
from epcheck.model.types import Model, Step
from epcheck.oracle.cache import AnswerCache
from epcheck.oracle.expected import Answer, from_plain
from epcheck.oracle.stored import with_stored
from epcheck.processes.native_log import without_source_locations
from epcheck.processes.worker import START_SECONDS, Response, request
from epcheck.records.observations import WorkerFailure
from epcheck.records.targets import Precision

_FAULT_SIGNALS = ("SIGSEGV", "SIGFPE", "SIGABRT", "SIGBUS", "SIGILL", "SIGTRAP")


class Oracle:
    """Remembers the last case, which every target then asks about."""

    def __init__(self, cpu: TargetWorker, timeouts: Timeouts) -> None:
        self._cpu = cpu
        self._seconds_per_step = timeouts.evaluation
        # Whether the CPU provider accepts a model must not depend on a short limit.
        self._timeouts = Timeouts(
            max(timeouts.run, Timeouts().run), max(timeouts.build, Timeouts().build)
        )
        self._cache = AnswerCache()
        self._last_failure: tuple[Path, EvaluationError] | None = None
        """So that each target doesn't wait for the same timeout."""
        self._case: tuple[Model, Sequence[Step]] | None = None
        self._answers: dict[Precision, Answer] = {}

    def answer(self, model: Model, steps: Sequence[Step], precision: Precision) -> Answer:
        """Each output at each step, for a target that computes float32 in `precision`.

        Raises EvaluationError if the evaluation doesn't finish.
        """
        if self._case is None or self._case[0] is not model or self._case[1] is not steps:
            self._case, self._answers = (model, steps), {}
        if precision not in self._answers:
            self._answers[precision] = tuple(
                with_stored(computed, step.expected or {}, precision)
                for computed, step in zip(
                    self._computed(model, steps, precision), steps, strict=True
                )
            )
        return self._answers[precision]

    def refusal(self, model: Model, steps: Sequence[Step], step: int) -> str | None:
        """Why a step's inputs don't suit the model, if the CPU and the spec both reject them."""
        # Stored outputs show that something has run them, unless the data contradicts itself.
        if steps[step].expected and not contradiction(model.inputs, steps[step]):
            return None
        feeds = [steps[step].feeds]
        failure = self._cpu.run_session(
            str(model.path), feeds, {}, self._timeouts, optimize=False
        ).failure
        if failure is None or failure.phase != "run":
            return None
        try:
            outputs = self._computed(model, [steps[step]], "fp32")[0].values()
            undefined = any(wanted.doubt or wanted.open_because for wanted in outputs)
        except EvaluationError:
            if model.fixed:  # where a refusal would be `inconclusive`, and not bad input
                raise
            undefined = True
        return without_source_locations(failure.message) if undefined else None

    def loads(self, model: Model) -> bool:
        """Whether the CPU provider takes the model, with optimizations off."""
        record = self._cpu.run_session(str(model.path), [], {}, self._timeouts, optimize=False)
        return record.load is not None

    def _computed(self, model: Model, steps: Sequence[Step], precision: Precision) -> Answer:
        feeds = [dict(step.feeds) for step in steps]
        entry = self._cache.path_for((model.digest, feeds, precision))
        if self._last_failure and self._last_failure[0] == entry:
            raise self._last_failure[1]
        if (cached := self._cache.read(entry)) is not None:
            return _from_plain(cached)
        reply = self._evaluate(model, feeds, precision, ask_cpu=True)
        if _is_native_fault(reply.failure):
            reply = self._evaluate(model, feeds, precision, ask_cpu=True)
        # A fault that repeats is the CPU provider's on some node. The other sources may answer.
        without_cpu = _is_native_fault(reply.failure)
        if without_cpu:
            reply = self._evaluate(model, feeds, precision, ask_cpu=False)
        if reply.failure:
            self._last_failure = entry, _error_of(reply.failure)
            raise self._last_failure[1]
        answer = _from_plain(reply.value)
        # A source may have failed for a passing reason, so only a full answer is kept.
        in_doubt = any(each.doubt and not each.random for step in answer for each in step.values())
        if not (without_cpu or in_doubt):
            self._cache.write(entry, reply.value)
        return answer

    def _evaluate(
        self, model: Model, feeds: list[dict[str, Any]], precision: Precision, ask_cpu: bool
    ) -> Response:
        worker = self._cpu
        imported = worker.ask(request("oracle.engine.prepare"), "call", START_SECONDS)
        if imported.failure:
            return imported
        message = request("oracle.engine.evaluate", str(model.path), feeds, precision, ask_cpu)
        return worker.ask(message, "call", self._seconds_per_step * max(1, len(feeds)))


def _from_plain(steps: list[dict[str, Any]]) -> Answer:
    return tuple({name: from_plain(each) for name, each in step.items()} for step in steps)


def _is_native_fault(failure: WorkerFailure | None) -> bool:
    """Whether the worker crashed by itself. Any other signal comes from a user or the kernel."""
    if failure is None or failure.kind != "crash" or "bad_alloc" in failure.log_tail:
        return False
    return failure.signal in _FAULT_SIGNALS or sys.platform == "win32"


def _error_of(failure: WorkerFailure) -> EvaluationError:
    cause = failure.message.splitlines()[0]
    if failure.phase == "call" and failure.exception not in (None, "MemoryError", "ImportError"):
        return EvaluationBugError(f"the float64 evaluation failed: {failure.message}")
    if failure.kind == "timeout":
        return EvaluationError(f"the float64 evaluation failed: {cause} (--timeout)")
    return EvaluationError(f"the float64 evaluation failed: {cause}")
