"""Runs a model, and gets the right answer to compare its outputs with."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from epcheck.checks import operator_placement, verdicts
from epcheck.checks.context import CheckContext, Dims
from epcheck.checks.parity import onnx_rule, repetition
from epcheck.checks.parity.judge import (
    DRY,
    ParityObservation,
    compare_outputs,
    lower_precisions,
    of_identical,
)
from epcheck.checks.parity.layers import NodeObserver
from epcheck.checks.parity.metrics import ParityMetrics
from epcheck.checks.parity.shared_buffers import check_shared_buffers, compare_except
from epcheck.errors import InputError
from epcheck.execution.executor import CachedRecord
from epcheck.execution.record_builder import Feeds
from epcheck.inputs.static_shapes import ModelVariant
from epcheck.lines import joined
from epcheck.loading import positions
from epcheck.model.types import Model, Step
from epcheck.records.observations import SessionRecord, WorkerFailure
from epcheck.records.results import Verdict
from epcheck.records.targets import Precision

__tracebackhide__ = True

_ALL_STEPS = slice(None)


def observe(
    context: CheckContext, model: Model, feeds: Sequence[Feeds] = (), dims: Dims | None = None
) -> Iterator[ParityObservation]:
    """Yields one observation, or under `static_shapes` one for each set of input shapes."""
    if context.dry:
        obstacle = _record_dry_placement(context, model)
        context.add(Verdict("not_run", f"{DRY}; {obstacle}" if obstacle else DRY))
        return
    model = repetition.narrowest_taken(context, model)
    context.pending.metrics |= operator_placement.operator_metrics(model)
    rule = None if feeds else model.onnx_rule
    if rule:  # it counts as failed by ONNX's rule until a session has shown otherwise
        context.pending.metrics |= ParityMetrics(onnx_rule=False).as_dict()
    model = context.fit(model)
    for variant in context.variants(model, context.steps(model, feeds, dims)):
        if mismatch := _mismatch_before_failure(context, variant):
            yield mismatch
        while cached := context.shared_session("parity", variant.model, variant.steps, "run"):
            if model.fixed and (verdict := _without_comparing(cached)):
                context.add(verdict)
                break
            observation = _compare(context, variant, cached, rule)
            if cached.on_used_device and observation.comparison.status == "fail":
                context.rerun_alone(cached)
                continue
            if model.repetition and observation.comparison.status == "pass":
                verdict = repetition.run_repeated(context, cached, observation.comparison)
                yield replace(observation, comparison=verdict)
                break
            first = observation.comparison
            observation = _with_nodes(context, cached, observation)
            has_wrong_node = observation.nodes and observation.nodes.wrong
            if observation.comparison.status != "fail" and not has_wrong_node:
                excused = ParityMetrics.read(first.metrics).step if first.status == "fail" else None
                shared = check_shared_buffers(context, cached, excused)
                observation = replace(observation, remark=joined(observation.remark, shared))
            yield observation
            break


def check_answers(
    context: CheckContext,
    model: Model,
    steps: Sequence[Step],
    record: SessionRecord,
    until: int | None = None,
    precision: Precision | None = None,
) -> Verdict:
    """The parity of the record's runs before `until`, or of all. Other checks use this too."""
    precision = precision or context.precision
    record = replace(record, runs=record.runs[:until])
    if identical := of_identical(record, model, steps[:until], precision):
        return identical
    return compare_with_oracle(context, model, steps, record, slice(until), precision)


def compare_with_oracle(
    context: CheckContext,
    model: Model,
    steps: Sequence[Step],
    record: SessionRecord,
    ran: slice = _ALL_STEPS,
    precision: Precision | None = None,
    first_run: str = "run 0",
) -> Verdict:
    """The parity of a record that has the steps in `ran`. The oracle evaluates all at once."""
    precision = precision or context.precision
    answer = context.answer(model, steps, precision)
    override = context.settings.override_for(model.name, context.name)
    return compare_outputs(record, steps[ran], answer[ran], precision, override, first_run)


def _without_comparing(cached: CachedRecord) -> Verdict | None:
    """The verdict on a suite's case that the provider declined, if its outputs don't matter."""
    model, record = cached.model, cached.record
    if error := record.capability_error:
        failure = verdicts.failed_verdict(WorkerFailure("error", "load", error))
        return replace(failure, blame="provider")
    if not (model.skip_if_declined and record.fell_back):
        return None
    verdict = verdicts.unjudged_fallback(record)
    if model.onnx_rule and cached.steps is model.stored:
        passed = onnx_rule.passes(record, cached.steps, *model.onnx_rule)
        return ParityMetrics(onnx_rule=passed).added_to(verdict)
    return verdict


def _compare(
    context: CheckContext,
    variant: ModelVariant,
    cached: CachedRecord,
    rule: tuple[float, float] | None,
) -> ParityObservation:
    """Compares the outputs with the right answer, and by ONNX's `rule` for one of its tests."""
    model, steps, record = variant.model, variant.steps, cached.record
    passed = False
    if model.onnx_rule and steps is model.stored:
        passed = onnx_rule.passes(record, steps, *model.onnx_rule)
        context.pending.metrics |= ParityMetrics(onnx_rule=passed).as_dict()
    comparison = check_answers(context, model, steps, record)
    if comparison.kind == "mismatch" and any(step.order_is_doubtful for step in steps):
        _refuse_data_in_doubtful_order(context, model, steps, record)
    if rule:
        comparison = onnx_rule.where_it_disagrees(record, comparison, passed, atol=rule[1])
    # A test, a suite or a stored output may be about empty or non-finite values on purpose.
    generated = context.pending.is_model_check and not model.fixed
    generated = generated and not any(step.expected for step in steps)
    # Many accelerators compute float32 in TF32 or float16, and only their vendor can declare that.
    undeclared = not (context.worker.provider.name or context.worker.spec.precision)
    right_in = None
    # A lower precision is no cure for a stored output that is wrong.
    is_wrong = comparison.kind == "mismatch" and not comparison.metrics.get("stored_disputed")
    if undeclared and is_wrong and not cached.on_used_device:
        for precision in lower_precisions(record):
            if check_answers(context, model, steps, record, precision=precision).status == "pass":
                right_in = precision
                break
    return ParityObservation(
        record,
        comparison,
        right_in=right_in,
        inputs_are_generated=generated,
        failed_on_used_device=cached.failed_on_used_device,
        remark=joined(variant.remark, _describe_renamed(steps)),
    )


def _describe_renamed(steps: Sequence[Step]) -> str:
    """A remark on the stored values that were matched by position, if there are any."""
    pairs = dict.fromkeys(pair for step in steps for pair in step.renamed)
    matches = ", ".join(f"{stored!r} as {name!r}" for stored, name in pairs)
    return matches and f"stored data matched by position: {matches}"


def _refuse_data_in_doubtful_order(
    context: CheckContext, model: Model, steps: Sequence[Step], record: SessionRecord
) -> None:
    """Raises `InputError` if a mismatch rests only on stored data whose order may be wrong."""
    trusted = [replace(step, expected=None) if step.order_is_doubtful else step for step in steps]
    if compare_with_oracle(context, model, trusted, record).status != "fail":
        raise InputError(
            f"{model.name}: the stored outputs differ from the model's, perhaps because the files "
            f"are in another order ({_describe_renamed(steps)}); {positions.CURE}"
        )


def _with_nodes(
    context: CheckContext, cached: CachedRecord, observation: ParityObservation
) -> ParityObservation:
    """Adds the evidence on each node where it is needed, and names the session to blame."""
    context.blame_next_verdict_on(cached, "run")
    if cached.model.fixed:
        return observation
    verdict, asked = observation.comparison, context.settings.layers
    metrics = ParityMetrics.read(verdict.metrics)
    is_wrong = verdict.status == "fail" and not metrics.stored_disputed
    needs_proof = metrics.noisy and (verdict.status == "pass" or metrics.too_wide)
    # In TF32, the noise of a fast convolution hides a small error in it from later nodes' outputs.
    if metrics.fast_convolutions and context.precision == "tf32" and verdict.status == "pass":
        needs_proof = True
    if not (is_wrong or needs_proof or asked):
        return observation
    observer = NodeObserver(context, cached)
    nodes = observer.observe(metrics.step if is_wrong else None, with_table=is_wrong or asked)
    if is_wrong and metrics.noisy and nodes.explains_outputs:
        others = _compare_other_runs(context, cached, metrics.step or 0)
        if others and others.status == "pass":
            return _with_nodes(context, cached, replace(observation, comparison=others))
    if nodes.wrong and verdict.status != "fail":
        # The whole model's outputs don't show this failure, so only the node's own model can.
        session, its_verdict = observer.wrong_alone or (None, None)
        context.blame_next_verdict_on(session, "run", its_verdict)
    return replace(observation, nodes=nodes)


def _compare_other_runs(context: CheckContext, cached: CachedRecord, step: int) -> Verdict | None:
    """The parity of all runs but one, in which right nodes gave outputs that are far off.

    On rare inputs a model magnifies rounding more than it did in any replica. A bias in many nodes
    would show in the other runs too.
    """
    if len(cached.steps) == 1 or cached.steps[step].expected:
        return None
    verdict = compare_except(context, cached, step)
    warning = f"the model magnifies rounding so much in run {step} that only its nodes are judged"
    warnings = [*(ParityMetrics.read(verdict.metrics).warnings or []), warning]
    return ParityMetrics(warnings=warnings).added_to(verdicts.with_remark(verdict, warning))


def _mismatch_before_failure(
    context: CheckContext, variant: ModelVariant
) -> ParityObservation | None:
    """Finds wrong outputs in the runs before one that failed.

    Otherwise a baseline's entry for that failure would hide them. A suite's case tests one thing,
    so its first failure is enough.
    """
    model = variant.model
    if model.fixed:
        return None
    cached = context.executor.observe_shared(model, variant.steps, "run", for_parity=True)
    if not (cached.record.failure and cached.record.runs):
        return None
    record, steps = cached.record.but(failure=None), variant.steps[: len(cached.record.runs)]
    comparison = compare_with_oracle(context, model, steps, record)
    if comparison.status != "fail":
        return None
    context.add_operator_metrics("parity", cached)
    context.blame_next_verdict_on(CachedRecord(model, steps, record, cached.earlier), "run")
    return ParityObservation(record, comparison, remark=variant.remark)


def _record_dry_placement(context: CheckContext, model: Model) -> str | None:
    """Creates a dry session for the coverage, if no other check will. Returns why it can't."""
    checks = context.settings.checks
    by_others = {"memcpy", "rebuilds"} & set(checks) if checks else not model.fixed
    if by_others or not context.pending.is_model_check:
        return None
    if obstacle := context.run.lowerings[context.name].obstacle(model):
        return obstacle
    model = context.fit(model)
    with contextlib.suppress(InputError):  # no inputs to derive a profile from
        cached = context.executor.observe_shared(model, context.steps_for_loading(model), "load")
        context.add_operator_metrics("parity", cached)
        if failure := cached.record.failure:
            return verdicts.of_failure(cached.record, failure).message
    return None
