"""Runs a model both plainly and on the caller's buffers, and measures its peak memory."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from epcheck.checks import verdicts
from epcheck.checks.context import CheckContext, Dims
from epcheck.checks.device_meter import meter_of
from epcheck.checks.outcomes import stop
from epcheck.checks.outputs import output_sizes
from epcheck.checks.outputs.bound_runs import BindingPlan, BoundRuns
from epcheck.checks.outputs.judge import (
    OutputsObservation,
    judge_buffers,
    judge_copies,
    judge_findings,
    judge_refusals,
)
from epcheck.checks.outputs.metrics import OutputsMetrics
from epcheck.errors import InputError
from epcheck.execution.executor import CachedRecord
from epcheck.execution.record_builder import Feeds
from epcheck.execution.target_worker import TargetWorker
from epcheck.hardware import is_software
from epcheck.inputs.generate import generate
from epcheck.model.types import Model, Step
from epcheck.oracle.expected import ExpectedOutput
from epcheck.providers.base import is_on
from epcheck.records.bindings import Memory
from epcheck.records.observations import SessionRecord, WorkerFailure
from epcheck.records.results import Verdict
from epcheck.textfiles import unknown_name

__tracebackhide__ = True

_CAPTURE_OPTIONS = ("enable_cuda_graph", "enable_hip_graph", "enableGraphCapture")
_WARM_UP_MODEL = """<ir_version: 9, opset_import: ["": 17]>
    warm_up (float[4,1] x, float[1,8] w) => (float[4,8] y) { y = Add(x, w) }"""


def observe(
    context: CheckContext,
    model: Model,
    feeds: Sequence[Feeds] = (),
    dims: Dims | None = None,
    only: Sequence[str] | None = None,
    memory: Memory | None = None,
    wrong_buffers: bool = False,
) -> Iterator[OutputsObservation]:
    """Yields the observation of one session that runs each step on the caller's buffers."""
    model = context.fit(model)
    steps = context.steps(model, feeds, dims)
    _require_names("output", only or (), [spec.name for spec in model.outputs], model)
    measured = None
    if only is None and _why_unmeasurable(context) is None:
        measured = output_sizes.first_measurable_step(model, steps)
    names = None if only is None else tuple(only)
    plan = BindingPlan(memories_of(context, memory), names, measured, wrong_buffers)
    yield _run_bound(context, model, steps, plan)


def check_refusals(context: CheckContext, model: Model, feeds: Sequence[Feeds], dims: Dims) -> None:
    """Implements `Target.check_refusals`."""
    steps = context.steps(model, feeds, dims)[-1:]
    plan = BindingPlan(memories_of(context, None), wrong_buffers=True)
    context.add(judge_refusals(_run_bound(context, model, steps, plan)))


def check_decode(
    context: CheckContext,
    model: Model,
    steps: Sequence[Step],
    cache: Mapping[str, str],
    in_place: bool,
    memory: Memory | None,
) -> None:
    """Implements `Target.check_decode`."""
    _require_names("input", cache, model.input_names, model)
    _require_names("output", cache.values(), [spec.name for spec in model.outputs], model)
    plan = BindingPlan(memories_of(context, memory), cache=cache, in_place=in_place)
    context.add(judge_buffers(_run_bound(context, model, steps, plan)))


def measure_copies(
    context: CheckContext, model: Model, steps: Sequence[Step], memory: Memory | None
) -> float:
    """Implements `Target.output_copies`."""
    if why := _why_unmeasurable(context):
        stop(Verdict("not_run", why))
    steps, outputs = output_sizes.steps_to_measure_last(
        model, steps, context.run.cpu, context.settings.timeouts
    )
    if context.worker.provider.engine_glob and not context.dry:
        context.new_session(model, steps, "run")  # or a build's workspace would count as a copy
    plan = BindingPlan(memories_of(context, memory)[-1:], (), (len(steps) - 1, outputs))
    verdict = judge_copies(_run_bound(context, model, steps, plan))
    if verdict.status != "pass":
        stop(verdict)
    ratio = OutputsMetrics.read(verdict.metrics).extra_bytes_over_output_bytes
    # A test's result keeps its largest ratio.
    if ratio >= OutputsMetrics.read(context.pending.metrics).extra_bytes_over_output_bytes:
        context.pending.metrics |= verdict.metrics
        context.add(verdict)
    return ratio


def memories_of(context: CheckContext, memory: Memory | None) -> tuple[Memory, ...]:
    """The kind of memory that was asked for, or every kind that the target has."""
    if memory is not None and memory not in ("host", "device"):
        raise InputError(unknown_name("memory", str(memory), ("host", "device")))
    has_device = "device_memory" in context.info.offers
    if memory == "device" and not has_device:
        stop(Verdict("not_run", "needs a provider with device memory"))
    if memory is not None:
        return (memory,)
    return ("host", "device") if has_device else ("host",)


def refuse_graph_capture(context: CheckContext) -> None:
    """Ends the test if the target replays a captured graph, which allows no other buffers."""
    for option in _CAPTURE_OPTIONS:
        if is_on(context.worker.options(None).get(option)):
            stop(Verdict("not_run", f"with {option} a session must keep its first buffers"))


def _why_unmeasurable(context: CheckContext) -> str | None:
    """A message, if peak memory on this target says nothing about the provider's copies."""
    if context.dry and context.worker.provider.dry_family == "migraphx":
        return "the dry MIGraphX driver takes no output buffers, which forces the provider to copy"
    return None


def _run_bound(
    context: CheckContext, model: Model, steps: Sequence[Step], plan: BindingPlan
) -> OutputsObservation:
    """Carries out the plan in a new session. If the session doesn't finish, the test ends."""
    refuse_graph_capture(context)
    needs_meter = plan.measured and not is_software(context.info.device)
    runs = BoundRuns(plan, model, steps, meter_of(context) if needs_meter else None)
    if plan.measured and "plugin" in context.info.offers:
        record = _run_in_new_process(context, model, steps, runs)
    else:
        record = context.executor.observe(model, steps, "run", script=runs)

    @functools.cache
    def answer(step: int) -> dict[str, ExpectedOutput]:
        return context.answer(model, [runs.steps[step]])[0]

    provider = context.worker.provider
    built = provider.may_compile and not context.dry and bool(provider.builds(runs.measuring_log))
    override = context.settings.override_for(model.name, context.name)
    observation = OutputsObservation(model, record, runs, answer, override, built)
    if record.failure:
        stop(_judge_failure(context, observation, record.failure))
    if limit := verdicts.stand_in_limit(record, WorkerFailure("error", "run", "")):
        stop(Verdict("not_run", limit))  # the dry driver may be what refused a buffer
    return observation


def _run_in_new_process(
    context: CheckContext, model: Model, steps: Sequence[Step], runs: BoundRuns
) -> SessionRecord:
    """Runs the session in a worker process of its own.

    A plugin may pool its memory across sessions, and a copy would then allocate nothing.
    """
    worker = TargetWorker(context.worker.spec)
    executor = context.executor.with_worker(worker)
    try:
        if worker.provider.builds_last_for_process:
            # Starts the shader compiler, whose memory would otherwise be measured too.
            warm_up = context.run.model(_WARM_UP_MODEL, context.run.scratch)
            executor.observe(warm_up, generate(warm_up, {})[:1], "run")
        return executor.observe(model, steps, "run", script=runs)
    finally:
        worker.stop()


def _judge_failure(
    context: CheckContext, observation: OutputsObservation, failure: WorkerFailure
) -> Verdict:
    """The verdict on a session that stopped before its end."""
    model, record, runs = observation.model, observation.record, observation.runs
    so_far = judge_findings(observation)
    if so_far.status == "fail":  # which may be why the session stopped
        return so_far
    if context.dry and failure.kind == "timeout" and failure.phase == "run":
        return Verdict("not_run", "a dry run timed out; it may be looping on meaningless values")
    if runs.activity is None or failure.phase != "run":  # no buffer was involved
        cached = CachedRecord(model, runs.steps, record, context.executor.earlier)
        verdict = context.verdict_on_failure(model, runs.steps, record)
        return context.keep_for_blame(cached, "run", verdict)
    verdict = verdicts.of_failure(record, failure)
    if verdict.kind == "error":
        for spec in model.outputs:
            if observation.shape_is_random(failure.step or 0, spec.name):
                text = f"output {spec.name!r} has a random shape, which no buffer can fit"
                return Verdict("inconclusive", text)
    return replace(verdict, message=f"{runs.activity}, {verdict.message}")


def _require_names(what: str, names: Iterable[str], known: Sequence[str], model: Model) -> None:
    """Raises `InputError` for a name that is not one of the model's `known` inputs or outputs."""
    for name in names:
        if name not in known:
            raise InputError(f"{model.name}: {unknown_name(what, name, known)}")
