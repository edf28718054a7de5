"""Threads that use a provider at the same time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from epcheck.checks import races, verdicts
from epcheck.checks.isolation import comparison as isolation
from epcheck.checks.isolation.live_sessions import LiveSession, Sessions
from epcheck.checks.isolation.session_group import with_outputs
from epcheck.checks.outcomes import stop
from epcheck.checks.parity import judge as parity
from epcheck.errors import InputError
from epcheck.processes.worker import Response
from epcheck.records.messages import CANNOT_CARRY, RaceAttempt, RaceJob
from epcheck.records.results import Verdict
from epcheck.worker.bit_equality import identical

__tracebackhide__ = True


@dataclass(frozen=True)
class RaceThread:
    """What one thread of a race does, over and over."""

    job: RaceJob
    session: LiveSession
    step: int


class Racing(Sessions):
    def running(self, session: LiveSession, step: int = 0) -> RaceThread:
        return RaceThread(
            RaceJob("run", session._session_spec.key, dict(self._feeds(session, step))),
            session,
            step,
        )

    def opening(self, like: LiveSession, step: int = 0) -> RaceThread:
        """Creates another session like this one, runs it once and destroys it."""
        stack, model = self._group.stack(like._session_spec), str(like._session_spec.model)
        thread = self.running(like, step)
        return replace(thread, job=replace(thread.job, kind="open", model=model, stack=stack))

    def copying(self, session: LiveSession, step: int = 0) -> RaceThread:
        """Copies the inputs of a step to new device memory, and back."""
        thread = self.running(session, step)
        return replace(thread, job=replace(thread.job, kind="copy"))

    def race(self, *threads: RaceThread, locked: bool = False, attempts: int = 2) -> None:
        """Each thread must get its own answers. If `locked`, the calls take turns."""
        if len(threads) < 2 or attempts < 1:
            raise InputError("a race needs two threads or more, and at least one attempt")
        if self._dry:
            # Besides, the stand-in for TensorRT would deadlock with a session being created.
            stop(Verdict("not_run", parity.DRY))
        self._group.spoilt |= not locked
        outcomes: list[Verdict] = []
        rehearsed = self._rehearse(threads)
        for seed in range(self._seed, self._seed + attempts):
            if outcomes and outcomes[-1].status == "fail":
                self._start_over()
                rehearsed = self._rehearse(threads)
            answer = self._group.race(seed, [each.job for each in threads], rehearsed, locked)
            outcomes.append(self._outcome(answer, threads, rehearsed))
            if outcomes[-1].kind == "timeout":
                break
        verdict = races.judge(outcomes, self._seed)
        overlaps = sum(outcome.metrics.get("overlaps", 0) for outcome in outcomes)
        self._pending.metrics |= {
            key: verdict.metrics[key] for key in ("attempts", "failures", "seed")
        }
        if verdict.status == "pass":
            began = f"{overlaps} calls {'waited for' if locked else 'began during'} another"
            verdict = verdicts.with_remark(verdict, began)
            if all(identical(each.value[0], rehearsed[0].value[0]) for each in rehearsed):
                verdict = verdicts.with_remark(verdict, isolation.ONE_ANSWER)
            self._pending.metrics["overlaps"] = overlaps
        self._pending.add(verdict)

    def _rehearse(self, threads: Sequence[RaceThread]) -> list[Response]:
        """Each call once, with no other thread at work. What is wrong here is no race's doing."""
        answers = [self._group.rehearse(thread.job) for thread in threads]
        for thread, answer in zip(threads, answers, strict=True):
            if answer.failure and answer.failure.exception == CANNOT_CARRY:
                stop(Verdict("not_run", answer.failure.message))
            outputs, _ = self._value(answer)
            if thread.job.kind != "copy":
                seen = with_outputs(thread.session._opened, outputs)
                where = self._circumstances(thread.session)
                if (
                    verdict := self._judged(thread.session, thread.step, seen, where)
                ).status != "pass":
                    stop(verdict)
        return answers

    def _start_over(self) -> None:
        self._group.worker.stop()
        for session in self._live:
            if failure := self._group.open(session._session_spec).failure:
                self._stop(failure)

    def _outcome(
        self, answer: Response, threads: Sequence[RaceThread], rehearsed: Sequence[Response]
    ) -> Verdict:
        if answer.failure:
            return verdicts.failed_verdict(answer.failure)
        seen: RaceAttempt = answer.value
        doubts = []
        for at, (thread, odd) in enumerate(zip(threads, seen.odd_answers, strict=True)):
            for outputs in odd:
                owners = [n for n, it in enumerate(rehearsed) if identical(outputs, it.value[0])]
                verdict = isolation.on_a_thread(at, owners, self._parity(thread, outputs))
                if verdict.status == "fail":
                    return verdict
                doubts += [verdict] if verdict.status != "pass" else []
        if doubts:
            return doubts[0]
        if not seen.overlaps:
            return Verdict("inconclusive", f"none of {seen.calls} calls began during another")
        return Verdict("pass", metrics={"overlaps": seen.overlaps})

    def _parity(self, thread: RaceThread, outputs: dict[str, Any]) -> Verdict:
        if thread.job.kind == "copy":
            return Verdict("fail", "its copy came back changed", "mismatch")
        session = thread.session
        seen = with_outputs(session._opened, outputs)
        return self._parity_of_step(session._model, session._steps, thread.step, seen)
