"""Checks that one session's options, or a provider that takes no node, change no other session."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from epcheck.checks import verdicts
from epcheck.checks.context import CheckContext
from epcheck.checks.isolation import comparison, stacks
from epcheck.checks.isolation.session_group import SessionGroup, SessionSpec, open_group
from epcheck.checks.outcomes import stop
from epcheck.model.types import Model, Step
from epcheck.records.messages import CPU, Options
from epcheck.records.observations import SessionRecord
from epcheck.records.results import Verdict
from epcheck.targets.pool import TF32_BY_OPTION

__tracebackhide__ = True

_NO_OPTIONS = "epcheck knows no option of this provider to vary; list some in `other_options`"
_UNREPEATABLE = "the numbers vary from process to process, so they can't show a leak"


def check_options(context: CheckContext, model: Model, changes: Sequence[Options]) -> None:
    """Implements `Target.check_options`."""
    worker, steps = context.worker, context.steps(model)
    tried: Sequence[Options | None] = (
        changes or worker.spec.other_options or worker.provider.other_options(worker.spec)
    )
    if not tried:
        if context.provider != CPU:
            stop(Verdict("not_run", _NO_OPTIONS))
        tried = [None]  # the CPU provider has no options, so the optimizer is turned off instead
    for each in tried:
        # Builds that share their kernel timings choose the same kernels, and so give the same bits.
        with context.executor.timing_cache() as cache:
            caching = worker.provider.timing_cache_options(cache.folder)
            compare = partial(_in_both_orders, context, model, steps, each, caching)
            own, other = compare(fresh=len(tried) > 1)
            if any(comparison.differ_only_in_outputs(*pair) for pair in (own, other)):
                again = compare(fresh=True)
                if any(map(comparison.difference, (*own, *other), (*again[0], *again[1]))):
                    stop(Verdict("inconclusive", _UNREPEATABLE))
        verdict = comparison.judge_options(each, own, other)
        if verdict.status != "pass":
            context.run.target_pool.spare(context.name).stop()  # it may have kept the options
        context.add(verdict)


def check_idle(context: CheckContext, model: Model) -> None:
    """Implements `Target.check_idle`."""
    if context.provider == CPU:
        stop(Verdict("not_run", "the CPU provider can't be listed after itself"))
    step = context.steps(model)[0]
    cpu = context.run.target_pool.part(context.name, ())
    cpu_alone = cpu.run_session(
        str(model.session_path), [step.feeds], {}, context.settings.timeouts
    )
    with open_group(context) as group:
        session = replace(group.new_spec(model.session_path), cpu_first=True)
        (cpu_first,) = _create_then_run(group, [session], step, may_be_refused=())
    idle = [name for name in context.worker.provider_names if name != CPU]
    verdict = stacks.lost_priority(CPU, cpu_first, cpu_alone)
    verdict = verdict or stacks.changed_by_idle(idle, cpu_first, cpu_alone)
    same = "the nodes" if context.dry else "the nodes and every bit of the outputs"
    context.add(verdict or Verdict("pass", f"{same} are as without the provider"))


def _in_both_orders(
    context: CheckContext,
    model: Model,
    steps: Sequence[Step],
    changes: Options | None,
    caching: Options,
    fresh: bool,
) -> tuple[comparison.FirstAndSecond, comparison.FirstAndSecond]:
    """The records of a session with the target's own options, and of one with the `changes`."""

    def specs(group: SessionGroup) -> tuple[SessionSpec, SessionSpec]:
        usual, changed = (
            group.new_spec(model.session_path, caching),
            group.new_spec(model.session_path, caching | (changes or {})),
        )
        return usual, replace(changed, optimize=changes is not None)

    # The variable that turns TF32 off for a whole process would hide a leak of the option.
    use = TF32_BY_OPTION if "use_tf32" in (changes or {}) else ""
    # A process that is not fresh has had the target's own options first in any case.
    with open_group(context, fresh or bool(use), use) as group:
        usual, changed = specs(group)
        usual_first, changed_second = _create_then_run(group, [usual, changed], steps[0], [changed])
    with open_group(context, fresh=True, use=use) as group:
        usual, changed = specs(group)
        changed_first, usual_second = _create_then_run(group, [changed, usual], steps[0], [changed])
    return (usual_first, usual_second), (changed_first, changed_second)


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
        stop(verdicts.of_failure(group.record, failure))
    return records
