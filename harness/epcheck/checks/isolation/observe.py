"""Runs a model beside other providers or sessions, and without them for comparison."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import get_args

from epcheck.checks import verdicts
from epcheck.checks.context import CheckContext
from epcheck.checks.isolation import racing, stacks
from epcheck.checks.isolation.comparison import differ_only_in_outputs, output_difference
from epcheck.checks.isolation.judge import StackObservation, WrapperObservation
from epcheck.checks.isolation.live_sessions import track_sessions
from epcheck.checks.outcomes import stop
from epcheck.checks.parity.judge import DRY
from epcheck.checks.parity.observe import check_answers, compare_with_oracle
from epcheck.execution.executor import Depth
from epcheck.model.types import Model, Step
from epcheck.records.observations import SessionRecord
from epcheck.records.results import Verdict
from epcheck.records.targets import Precision

__tracebackhide__ = True


def observe(context: CheckContext, model: Model) -> Iterator[StackObservation | WrapperObservation]:
    """Compares a wrapper with the providers that it wraps, and a stack with its members.

    Any other target gets several live sessions, whose `SessionTracker` adds its own verdicts.
    """
    model = context.fit(model)
    spec, steps = context.worker.spec, context.steps(model)
    confirmed = []
    if spec.wraps:
        wrapper = _observe_wrapper(context, model, steps)
        yield wrapper
        verdict = stacks.judge_wrapper(wrapper.record, wrapper.parity, wrapper.wrapped)
        confirmed.append(verdict.message)
    if spec.stack:
        yield from _observe_stack(context, model, steps, confirmed)
    if not (spec.wraps or spec.stack):
        _run_live_sessions(context, model, steps)


def _run_live_sessions(context: CheckContext, model: Model, steps: Sequence[Step]) -> None:
    """Two sessions take the steps in opposite orders, then two threads share one of them."""
    if context.dry:
        stop(Verdict("not_run", DRY))
    cached = context.shared_session("isolation", model, steps, "run")
    if cached is None:
        return
    options = context.worker.options(None) | cached.record.derived_options
    with track_sessions(context, fresh=True) as tracker:
        first = tracker.open(tracker.group.new_spec(model.session_path, options), model, steps)
        second = tracker.open(tracker.group.new_spec(model.session_path, options), model, steps)
        for step in range(len(steps)):
            tracker.run(first, step)
            tracker.run(second, len(steps) - 1 - step)
        raced_steps = 0, min(1, len(steps) - 1)
        racing.race(tracker, [racing.new_thread(tracker, "run", first, s) for s in raced_steps])


def _observe_stack(
    context: CheckContext, model: Model, steps: Sequence[Step], confirmed: list[str]
) -> Iterator[StackObservation]:
    """Ends the test if the members' priority is broken, or an idle member changes the session."""
    cached = context.shared_session("isolation", model, steps, _depth(context.dry))
    if cached is None:
        return
    record = cached.record
    if record.placement is None:
        stop(verdicts.unless_provider_ran(record, Verdict("pass")))
    for index, provider in enumerate(record.stack[:-1]):
        without_later_members = _run_on_members(context, range(index + 1), model, steps, "load")
        if verdict := stacks.lost_priority(provider, record, without_later_members):
            stop(verdicts.unless_provider_ran(record, verdict))
    active = [index for index, name in enumerate(record.stack) if record.placement.ran_on(name)]
    confirmed = [*confirmed, "priority is respected"]
    if len(active) < len(record.stack):
        confirmed.append(_check_idle_members(context, model, steps, record, active))
    parity = None
    if not context.dry:
        parity = check_answers(context, model, steps, replace(record, stack=()))
    members_alone = {}
    if parity and parity.status == "fail":
        for index in active:
            alone = _run_on_members(context, [index], model, steps, "run")
            members_alone[list(context.info.stack)[index]] = (
                verdicts.failed_verdict(alone.failure)
                if alone.failure
                else check_answers(context, model, steps, alone)
            )
    yield StackObservation(record, confirmed, parity, members_alone)


def _check_idle_members(
    context: CheckContext,
    model: Model,
    steps: Sequence[Step],
    record: SessionRecord,
    active: list[int],
) -> str:
    """Ends the test if members that took no node change the session. Returns what held."""
    idle = [name for index, name in enumerate(record.stack) if index not in active]
    depth = _depth(context.dry)
    without = _run_on_members(context, active, model, steps, depth)
    if context.dry:
        record = replace(record, failure=None)  # from a run that another check asked for
    names = " and ".join(map(verdicts.short_name, idle))
    if differ_only_in_outputs(record, without):
        context.run.target_pool.part(context.name, tuple(active)).stop()
        if output_difference(without, _run_on_members(context, active, model, steps, depth)):
            return f"the idle {names} moves no node, and the numbers vary even without it"
    if verdict := stacks.changed_by_idle(idle, record, without):
        stop(verdicts.unless_provider_ran(record, verdict))
    return f"the idle {names} changes nothing"


def _run_on_members(
    context: CheckContext,
    members: Sequence[int],
    model: Model,
    steps: Sequence[Step],
    depth: Depth,
) -> SessionRecord:
    """Records a session on the members of the stack that have these indices."""
    worker = context.run.target_pool.part(context.name, tuple(members))
    return context.executor.with_worker(worker).observe(model, steps, depth)


def _observe_wrapper(
    context: CheckContext, model: Model, steps: Sequence[Step]
) -> WrapperObservation:
    """Runs the model on the target and on each one that it wraps."""
    pool, names = context.run.target_pool, context.worker.spec.wraps
    pool.probe(name for name in names if name not in pool.infos)
    infos = [pool.infos[name] for name in names]
    for name, info in zip(names, infos, strict=True):
        if not info.available:
            stop(Verdict("not_run", f"{name}, which it wraps, can't be opened: {info.cause}"))
    wrapped = [_run_on_wrapped(context, name, model, steps) for name in names]
    record = context.executor.observe_shared(model, steps, _depth(context.dry)).record
    if record.failure and (record.load is None or not context.dry):
        stop(stacks.wrapper_failed(context.verdict_on_failure(model, steps, record), wrapped))
    parity = None
    if not context.dry:
        # The wrapper is held to the wrapped targets' precision, even if it declares a coarser one.
        precisions = [info.precision or "fp32" for info in infos]
        coarsest = max(precisions, key=get_args(Precision).index)
        parity = _parity_at(context, coarsest, model, steps, record)
    context.pending.metrics |= stacks.wrapper_metrics(record, wrapped).as_dict()
    return WrapperObservation(record, parity, wrapped)


def _run_on_wrapped(
    context: CheckContext, name: str, model: Model, steps: Sequence[Step]
) -> stacks.WrappedRun:
    """Runs the model on one wrapped target, and judges it at that target's own precision."""
    info = context.run.target_pool.infos[name]
    record = context.run.executors[name].observe_shared(model, steps, _depth(info.dry)).record
    if info.dry and record.load:
        record = replace(record, failure=None)
    if info.dry or record.failure:
        return stacks.WrappedRun(name, record, None)
    parity = _parity_at(context, info.precision or "fp32", model, steps, record)
    return stacks.WrappedRun(name, record, parity)


def _parity_at(
    context: CheckContext,
    precision: Precision,
    model: Model,
    steps: Sequence[Step],
    record: SessionRecord,
) -> Verdict:
    # A stack's placement is reported once, with the final verdict.
    record = replace(record, stack=())
    return compare_with_oracle(context, model, steps, record, precision=precision)


def _depth(dry: bool) -> Depth:
    """A dry target has no outputs to compare, so its session is only created."""
    return "load" if dry else "run"
