"""Runs a model in other orders, on guarded memory, beside other sessions, and on two threads.

All of that happens in a worker of the check's own, so that no other check meets the damage.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from epcheck.checks import verdicts
from epcheck.checks.context import CheckContext
from epcheck.checks.outputs.observe import refuse_graph_capture
from epcheck.checks.parity.judge import DRY
from epcheck.checks.state import one_session, threads
from epcheck.checks.state.faults import Fault
from epcheck.checks.state.judge import StateObservation
from epcheck.checks.state.other_sessions import OtherSessions
from epcheck.checks.state.trial import Trial, with_second_step
from epcheck.execution.record_builder import RecordBuilder, trivial_model
from epcheck.execution.target_worker import TargetWorker
from epcheck.model.types import Model, Step
from epcheck.processes.worker import request
from epcheck.records.observations import SessionRecord, WorkerFailure
from epcheck.records.results import Verdict

__tracebackhide__ = True

_NO_THREAD_CACHES = "glibc.malloc.tcache_count=0"
"""malloc counts what these caches hold as in use, and they fill as fast as a small leak grows."""
_MAX_LOSSES = 5
"""Once threads have brought a worker down for this many operators, a suite races no more."""
_LOST_TO_THREADS: WeakKeyDictionary[TargetWorker, set[tuple[str, ...]]] = WeakKeyDictionary()
_LEAKS = ("run_leak", "session_leak")


def observe(context: CheckContext, model: Model) -> Iterator[StateObservation]:
    """Yields one observation, or under `static_shapes` one for each set of input shapes."""
    if context.dry:
        context.add(Verdict("not_run", DRY))
        return
    refuse_graph_capture(context)
    model = context.fit(model)
    for variant in context.variants(model, context.steps(model)):
        if cached := context.taken_session("state", variant):
            yield _observe(context, variant.model, with_second_step(variant.steps), cached.record)


def worker_of(context: CheckContext) -> TargetWorker:
    """The check's own worker for the target."""
    return context.run.target_pool.spare(context.name, GLIBC_TUNABLES=_NO_THREAD_CACHES)


def _observe(
    context: CheckContext, model: Model, steps: Sequence[Step], shared: SessionRecord
) -> StateObservation:
    """Runs all parts. A fault that may have damaged the worker's process ends that process."""
    worker = worker_of(context)
    lost_to_threads = _LOST_TO_THREADS.setdefault(worker, set())
    stack = worker.stack(worker.options(None) | shared.derived_options)
    trials: list[Trial] = []  # finding a profile can take more than one session

    def script(session: RecordBuilder) -> None:
        trials.append(Trial(context, session, stack, model, steps, StateObservation(shared)))
        _run_parts(trials[-1], may_race=len(lost_to_threads) < _MAX_LOSSES or not model.fixed)

    executor = context.executor.with_worker(worker)
    record = executor.observe(model, steps, "run", script=script, suite_case=worker.needs_no_log)
    seen = trials[-1].seen if trials else StateObservation(shared)
    if record.failure:
        name, how = trials[-1].activity if trials else ("later_session", "in a second session")
        seen.faults.append(_of_failure(name, how, record.failure))
        if name in threads.INTERRUPTIONS:
            lost_to_threads.add(model.subjects or model.ops)
    if any(fault.name not in _LEAKS for fault in seen.failures):
        worker.stop()
    return seen


def _run_parts(trial: Trial, may_race: bool) -> None:
    """Runs the parts from the safest to the riskiest, while later ones can still be judged."""
    idle_model = trivial_model() if trial.context.worker.keeps_device_open else None
    trial.ask(request("worker.state_runs.begin", idle_model, trial.stack))
    one_session.run_in_another_order(trial)
    one_session.run_between_other_bytes(trial)
    one_session.run_on_own_buffers(trial)
    one_session.look_at_returned_outputs(trial)
    if failures := trial.seen.failures:
        trial.seen.faults = failures[:1]  # the others most likely follow from it
        return
    others = OtherSessions(trial)
    others.run_beside_twin()
    if not trial.seen.failures:
        others.run_in_turn()
    one_session.look_at_returned_outputs(trial)
    if not may_race:
        trial.seen.untested.append(f"threads (they ended the worker for {_MAX_LOSSES} operators)")
    elif all(fault.name in _LEAKS for fault in trial.seen.failures):
        threads.race(trial, others)
    trial.ask(request("worker.state_runs.end"))


def _of_failure(name: str, how: str, failure: WorkerFailure) -> Fault:
    """The fault for an error, a crash or a timeout that the shared session didn't have."""
    verdict = verdicts.failed_verdict(replace(failure, step=None))
    return Fault(name, f"{how}: {verdicts.error_text(failure)}", failure.kind, verdict.metrics)
