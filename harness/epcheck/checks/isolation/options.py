"""Checks that one session's options, or a provider that takes no node, change no other session."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from epcheck.checks import verdicts
from epcheck.checks.context import CheckContext
from epcheck.checks.isolation import comparison, stacks
from epcheck.checks.isolation.process import Process, open_group
from epcheck.checks.isolation.session_group import SessionGroup, SessionSpec
from epcheck.checks.outcomes import stop
from epcheck.model.types import Model, Step
from epcheck.records.messages import CPU, Options
from epcheck.records.observations import SessionRecord
from epcheck.records.results import Verdict

__tracebackhide__ = True

_FirstAndSecond = tuple[SessionRecord, SessionRecord]
"""One kind of session, created first in its process and created second."""


def check_options(context: CheckContext, model: Model, changes: Sequence[Options]) -> None:
    """Implements `Target.check_options`."""
    worker, steps = context.worker, context.steps(model)
    tried: Sequence[Options | None] = (
        changes or worker.spec.other_options or worker.provider.other_options(worker.spec)
    )
    if not tried:
        if context.provider != CPU:
            stop(Verdict("not_run", comparison.NO_OPTIONS))
        tried = [None]  # the CPU provider has no options, so the optimizer is turned off instead
    for each in tried:
        own, other = _in_both_orders(context, model, steps, each, fresh=len(tried) > 1)
        if comparison.in_numbers_alone(*own) or comparison.in_numbers_alone(*other):
            again = _in_both_orders(context, model, steps, each, fresh=True)
            if any(map(comparison.difference, (*own, *other), (*again[0], *again[1]))):
                stop(Verdict("inconclusive", comparison.UNREPEATABLE))
        verdict = comparison.options_kept(each, own, other)
        if verdict.status != "pass":
            context.run.target_pool.spare(context.name).stop()  # it may have kept the options
        context.add(verdict)


def check_idle(context: CheckContext, model: Model) -> None:
    """Implements `Target.check_idle`."""
    if context.provider == CPU:
        stop(Verdict("not_run", "the CPU provider can't be behind itself"))
    step = context.steps(model)[0]
    cpu = context.run.target_pool.part(context.name, ())
    cpu_alone = cpu.run_session(str(model.path), [step.feeds], {}, context.settings.timeouts)
    with open_group(context) as group:
        session = replace(Process(context, group)._session_spec(model), behind_cpu=True)
        (behind_cpu,) = _create_then_run(group, [session], step, may_be_refused=())
    idle = [name for name in context.worker.provider_names if name != CPU]
    verdict = stacks.lost_priority(CPU, behind_cpu, cpu_alone)
    verdict = verdict or stacks.changed_by_idle(idle, behind_cpu, cpu_alone)
    same = "the nodes" if context.dry else "the nodes and every bit of the outputs"
    context.add(verdict or Verdict("pass", f"{same} are as without the provider"))


def _in_both_orders(
    context: CheckContext,
    model: Model,
    steps: Sequence[Step],
    changes: Options | None,
    fresh: bool,
) -> tuple[_FirstAndSecond, _FirstAndSecond]:
    """The records of a session with the target's own options, and of one with the `changes`."""
    seen = []
    for order in (1, -1):
        # A process that is not fresh has had the target's own options first in any case.
        with open_group(context, fresh=fresh or order == -1) as group:
            process = Process(context, group)
            own = process._session_spec(model)
            other = replace(process._session_spec(model, changes), optimize=changes is not None)
            seen.append(_create_then_run(group, [own, other][::order], steps[0], [other])[::order])
    (own_first, other_second), (own_second, other_first) = seen
    return (own_first, own_second), (other_first, other_second)


def _create_then_run(
    group: SessionGroup,
    sessions: list[SessionSpec],
    step: Step,
    may_be_refused: Sequence[SessionSpec],
) -> list[SessionRecord]:
    """Creates all the sessions, then runs each once. An unexpected failure ends the test."""

    def checked(session: SessionSpec, record: SessionRecord) -> SessionRecord:
        # An error of a later session may come from an earlier one, which is what is being tested.
        may_raise = session in may_be_refused or session is not sessions[0]
        if record.failure and not (may_raise and record.failure.kind == "error"):
            stop(verdicts.of_failure(record, record.failure))
        return record

    records = [checked(session, group.open(session)) for session in sessions]
    for index, session in enumerate(sessions):
        if not records[index].failure:
            records[index] = checked(session, group.run(session, records[index], step.feeds, ""))
    if failure := group.forget().failure:
        stop(verdicts.of_failure(group.seen, failure))
    return records
