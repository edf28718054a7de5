"""Races threads that use a provider at the same time, and checks that each gets its own answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from epcheck.checks import races, verdicts
from epcheck.checks.isolation import comparison
from epcheck.checks.isolation.live_sessions import SessionTracker, TrackedSession
from epcheck.checks.isolation.metrics import IsolationMetrics
from epcheck.checks.isolation.session_group import with_outputs
from epcheck.checks.outcomes import stop
from epcheck.checks.parity.judge import DRY
from epcheck.errors import InputError
from epcheck.processes.worker import Response
from epcheck.providers.directml import DIRECTML, ONE_THREAD_PER_SESSION
from epcheck.records.messages import CANNOT_CARRY, RaceAttempt, RaceJob
from epcheck.records.results import Verdict
from epcheck.worker.bit_equality import identical

__tracebackhide__ = True

_SAME_ANSWERS = "all threads have the same answer, so a swap would not show"
_RunsAlone = Sequence[tuple[dict[str, Any], float]]
"""For each thread, its outputs and its seconds while no other thread was at work."""


@dataclass(frozen=True)
class RaceThread:
    """What one thread of a race does, over and over."""

    job: RaceJob
    session: TrackedSession
    step: int


def new_thread(
    tracker: SessionTracker,
    kind: Literal["run", "open", "copy"],
    session: TrackedSession,
    step: int,
) -> RaceThread:
    """A thread that runs a session's step, does so in a new session, or copies its inputs."""
    tracker.require_open(session, step)
    job = RaceJob(kind, session.spec.key, dict(session.steps[step].feeds))
    if kind == "open":
        job = replace(job, model=str(session.spec.model), stack=tracker.group.stack(session.spec))
    return RaceThread(job, session, step)


def race(
    tracker: SessionTracker, threads: Sequence[RaceThread], locked: bool = False, attempts: int = 2
) -> None:
    """Runs the threads together, with a new seed for each attempt, and adds one verdict."""
    if len(threads) < 2 or attempts < 1:
        raise InputError("a race needs two threads or more, and at least one attempt")
    if tracker.dry:
        # It has no numbers, and the stand-in for TensorRT would deadlock on a session's creation.
        stop(Verdict("not_run", DRY))
    if not locked:
        _refuse_shared_directml_session(tracker, threads)
        tracker.group.tainted = True
    first_seed, jobs = tracker.context.settings.race_seed, [thread.job for thread in threads]
    outcomes: list[Verdict] = []
    alone = _run_each_alone(tracker, threads)
    for seed in range(first_seed, first_seed + attempts):
        if outcomes and outcomes[-1].status == "fail":
            _restart(tracker)
            alone = _run_each_alone(tracker, threads)
        response = tracker.group.race(seed, jobs, alone, locked)
        outcomes.append(_judge_attempt(tracker, response, threads, alone))
        if outcomes[-1].kind == "timeout":
            break
    verdict = races.judge(outcomes, first_seed)
    for key in "attempts", "failures", "seed":
        tracker.pending.metrics[key] = verdict.metrics[key]
    if verdict.status == "pass":
        overlaps = sum(IsolationMetrics.read(outcome.metrics).overlaps for outcome in outcomes)
        tracker.pending.metrics |= IsolationMetrics(overlaps=overlaps).as_dict()
        how = "waited for" if locked else "began during"
        verdict = verdicts.with_remark(verdict, f"{overlaps} calls {how} another")
        first_outputs, _ = alone[0]
        if all(identical(outputs, first_outputs) for outputs, _ in alone):
            verdict = verdicts.with_remark(verdict, _SAME_ANSWERS)
    tracker.pending.add(verdict)


def _refuse_shared_directml_session(tracker: SessionTracker, threads: Sequence[RaceThread]) -> None:
    running = [thread.session.spec.key for thread in threads if thread.job.kind == "run"]
    if len(set(running)) < len(running) and DIRECTML in tracker.group.worker.provider_names:
        stop(Verdict("not_run", ONE_THREAD_PER_SESSION))


def _run_each_alone(tracker: SessionTracker, threads: Sequence[RaceThread]) -> _RunsAlone:
    """Runs each thread's job once by itself. A fault here is not a race's, and ends the test."""
    responses = [tracker.group.run_job_alone(thread.job) for thread in threads]
    for thread, response in zip(threads, responses, strict=True):
        if response.failure and response.failure.exception == CANNOT_CARRY:
            stop(Verdict("not_run", response.failure.message))
        outputs, _ = tracker.value_of(response)
        if thread.job.kind != "copy":
            record = with_outputs(thread.session.opened, outputs)
            verdict = tracker.judge_run(thread.session, thread.step, record)
            if verdict.status != "pass":
                stop(verdict)
    return [response.value for response in responses]


def _restart(tracker: SessionTracker) -> None:
    """Replaces the process by a new one with the same sessions."""
    tracker.group.worker.stop()
    for session in tracker.sessions:
        if failure := tracker.group.open(session.spec).failure:
            tracker.stop_on(failure)


def _judge_attempt(
    tracker: SessionTracker, response: Response, threads: Sequence[RaceThread], alone: _RunsAlone
) -> Verdict:
    """Judges the answers that differ from those alone. A pass needs calls that overlapped."""
    if response.failure:
        return verdicts.failed_verdict(response.failure)
    attempt: RaceAttempt = response.value
    undecided = []
    for index, (thread, odd_answers) in enumerate(zip(threads, attempt.odd_answers, strict=True)):
        for outputs in odd_answers:
            owners = [i for i, (expected, _) in enumerate(alone) if identical(outputs, expected)]
            verdict = comparison.odd_answer(index, owners, _parity(tracker, thread, outputs))
            if verdict.status == "fail":
                return verdict
            if verdict.status != "pass":
                undecided.append(verdict)
    if undecided:
        return undecided[0]
    if not attempt.overlaps:
        return Verdict("inconclusive", f"none of {attempt.calls} calls began during another")
    return IsolationMetrics(overlaps=attempt.overlaps).added_to(Verdict("pass"))


def _parity(tracker: SessionTracker, thread: RaceThread, outputs: dict[str, Any]) -> Verdict:
    """Judges outputs that differ from the thread's own alone. A copy must not differ at all."""
    if thread.job.kind == "copy":
        return Verdict("fail", "its copy came back changed", "mismatch")
    return tracker.parity(thread.session, thread.step, with_outputs(thread.session.opened, outputs))
