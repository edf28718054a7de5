"""Gives the checks a model's expected outputs, from the cache or by evaluation in a worker."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

from epcheck.debug_log import PROGRESS
from epcheck.errors import EvaluationBugError, EvaluationError
from epcheck.execution.record_builder import Timeouts
from epcheck.execution.target_worker import TargetWorker
from epcheck.lines import first_line
from epcheck.loading.datasets import contradiction
from epcheck.model.types import Model, Step
from epcheck.oracle.cache import AnswerCache
from epcheck.oracle.expected import Answer, LayerComparison, from_plain
from epcheck.oracle.stored import with_stored
from epcheck.processes import exit_reasons
from epcheck.processes.native_log import without_source_locations
from epcheck.processes.worker import START_SECONDS, Response, request
from epcheck.records.arithmetic import Arithmetic
from epcheck.records.observations import SessionRecord, WorkerFailure
from epcheck.records.overrides import Override
from epcheck.records.targets import Precision

_FAULT_SIGNALS = ("SIGSEGV", "SIGFPE", "SIGABRT", "SIGBUS", "SIGILL", "SIGTRAP")
_MOMENT = 0.001
_ACTIVITIES = {
    "expected_outputs": "evaluating in float64",
    "judge_nodes": "judging each node",
    "signal_to_noise": "measuring each layer's error",
}
_PLAIN = Arithmetic()
_WITH_A_FAST_ALGORITHM = re.compile("Conv$|ConvTranspose$|Tanh|Gelu|Scatter")

Tensors = Mapping[str, Any]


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
        self._cache = AnswerCache(cpu.spec.custom_op_libraries)
        self._last_failure: tuple[Path, EvaluationError] | None = None
        """The last failed evaluation, so that each target doesn't wait for the same timeout."""
        self._case: tuple[Model, Sequence[Step]] | None = None
        self._answers: dict[tuple[Precision, Arithmetic], Answer] = {}

    def answer(
        self,
        model: Model,
        steps: Sequence[Step],
        precision: Precision,
        arithmetic: Arithmetic = _PLAIN,
    ) -> Answer:
        """The expected outputs of each step, for a target that computes float32 in `precision`.

        Raises EvaluationError if the evaluation doesn't finish.
        """
        if self._case is None or self._case[0] is not model or self._case[1] is not steps:
            self._case, self._answers = (model, steps), {}
        key = precision, _as_far_as_it_matters(arithmetic, model, precision)
        if key not in self._answers:
            computed = self._compute(model, steps, *key)
            self._answers[key] = tuple(
                with_stored(outputs, step.expected or {}, precision)
                for outputs, step in zip(computed, steps, strict=True)
            )
        return self._answers[key]

    def judge_nodes(
        self,
        model: Model,
        steps: Sequence[Step],
        tensors: Sequence[Tensors],
        precision: Precision,
        arithmetic: Arithmetic,
        override: Override | None = None,
    ) -> list[dict[str, LayerComparison]]:
        """Judges the inner `tensors` of each run, each on the provider's own earlier ones."""
        feeds = [dict(step.feeds) for step in steps]
        arguments = feeds, list(map(dict, tensors)), precision, arithmetic, override
        runs = self._result("judge_nodes", model, len(steps), arguments)
        return [{name: LayerComparison(**plain) for name, plain in run.items()} for run in runs]

    def signal_to_noise(
        self, model: Model, step: Step, sessions: Sequence[Tensors]
    ) -> list[dict[str, float | None]]:
        """The SQNR of each session's tensors, against the model's exact tensors of those names."""
        arguments = dict(step.feeds), list(map(dict, sessions))
        return list(self._result("signal_to_noise", model, 1, arguments))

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
            outputs = self._compute(model, [steps[step]], "fp32", _PLAIN)[0].values()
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

    def _compute(
        self, model: Model, steps: Sequence[Step], precision: Precision, arithmetic: Arithmetic
    ) -> Answer:
        """Evaluates the model. Stored outputs play no part."""
        feeds = [dict(step.feeds) for step in steps]
        arguments = feeds, precision, arithmetic, not model.fixed
        runs = self._result("expected_outputs", model, len(steps), arguments, _is_decided)
        return tuple({name: from_plain(plain) for name, plain in run.items()} for run in runs)

    def _result(
        self,
        job: str,
        model: Model,
        runs: int,
        arguments: tuple[Any, ...],
        is_worth_caching: Callable[[Any], bool] = bool,
    ) -> Any:
        """The result of one of the engine's jobs, from the cache if it is there."""
        entry = self._cache.path_for((job, model.digest, arguments))
        if self._last_failure and self._last_failure[0] == entry:
            raise self._last_failure[1]
        if (cached := self._cache.read(entry)) is not None:
            return cached
        response = self._run_job(job, model, runs, (*arguments, True))
        if _crashed_by_itself(response.failure):
            response = self._run_job(job, model, runs, (*arguments, True))
        # A crash that repeats is the CPU provider's, on some node. Other evaluators may do better.
        without_cpu = _crashed_by_itself(response.failure)
        if without_cpu:
            response = self._run_job(job, model, runs, (*arguments, False))
        if response.failure:
            self._last_failure = entry, _error_of(response.failure)
            raise self._last_failure[1]
        if not without_cpu and is_worth_caching(response.value):
            # Few of ONNX's node tests are large, and each run would start a worker just for them.
            self._cache.write(entry, response.value, of_a_suite=model.fixed and not model.onnx_rule)
        return response.value

    def _run_job(self, job: str, model: Model, runs: int, arguments: tuple[Any, ...]) -> Response:
        """Has the CPU worker do a job, and logs its progress. The import is timed apart."""
        imported = self._cpu.ask(request("oracle.engine.prepare"), "call", START_SECONDS)
        if imported.failure:
            return imported
        seconds = self._seconds_per_step * max(1, runs)
        deadline = time.monotonic() + seconds
        message = request("oracle.engine.start", job, str(model.path), *arguments)
        while True:
            response = self._cpu.ask(message, "call", max(deadline - time.monotonic(), _MOMENT))
            if response.failure and response.failure.kind == "timeout":
                return Response(failure=exit_reasons.of_timeout("call", seconds, ""))
            if response.failure:
                return response
            share, result = response.value
            if result is not None:
                return Response(result)
            PROGRESS.info("%s: %.0f%%", _ACTIVITIES[job], 100 * share)
            message = request("oracle.engine.resume")


def _is_decided(runs: list[dict[str, Any]]) -> bool:
    """False if some output is unknown, since an evaluator's failure may be temporary."""
    outputs = (output for run in runs for output in run.values())
    return not any(output["doubt"] and not output["random"] for output in outputs)


def _as_far_as_it_matters(arithmetic: Arithmetic, model: Model, precision: Precision) -> Arithmetic:
    """Drops the traits that can't change this model's tolerance, so that targets share answers."""
    is_affected = precision == "tf32" or any(map(_WITH_A_FAST_ALGORITHM.search, model.ops))
    return Arithmetic(
        arithmetic.float32_sums and _has_16_bit_floats(model),
        arithmetic.fast_algorithms and is_affected,
    )


def _has_16_bit_floats(model: Model) -> bool:
    if any("float16" in use.dtype for use in model.operators):
        return True
    halves = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
    return any(spec.elem_type in halves for spec in (*model.inputs, *model.outputs))


def _crashed_by_itself(failure: WorkerFailure | None) -> bool:
    """True for a crash that didn't come from a lack of memory, a user or the kernel."""
    if failure is None or failure.kind != "crash" or "bad_alloc" in failure.log_tail:
        return False
    return failure.signal in _FAULT_SIGNALS


def _error_of(failure: WorkerFailure) -> EvaluationError:
    """The exception for a failed evaluation. An unexpected exception is a bug in epcheck."""
    cause = first_line(failure.message)
    if failure.phase == "call" and failure.exception not in (None, "MemoryError", "ImportError"):
        return EvaluationBugError(f"the float64 evaluation failed: {failure.message}")
    if failure.kind == "timeout":
        return EvaluationError(f"the float64 evaluation failed: {cause} (--timeout)")
    return EvaluationError(f"the float64 evaluation failed: {cause}")
