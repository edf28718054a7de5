"""Threads that use a provider at the same time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from epcheck.api.outcomes import stop
from epcheck.api.process.sessions import LiveSession, Sessions
from epcheck.checks import common, isolation, parity, races
from epcheck.errors import InputError
from epcheck.records.messages import CANNOT_CARRY, Job, Overlap
from epcheck.records.results import Verdict
from epcheck.runner.worker import Exchange
from epcheck.trials.company import with_outputs
from epcheck.worker.sameness import identical

__tracebackhide__ = True


@dataclass(frozen=True)
class Thread:
    """What one thread of a race does, over and over."""

    job: Job
    session: LiveSession
    step: int


class Racing(Sessions):
    def running(self, session: LiveSession, step: int = 0) -> Thread:
        return Thread(
            Job("run", session._guest.key, dict(self._feeds(session, step))), session, step
        )

    def opening(self, like: LiveSession, step: int = 0) -> Thread:
        """Creates another session like this one, runs it once and destroys it."""
        stack, model = self._company.stack(like._guest), str(like._guest.model)
        thread = self.running(like, step)
        return replace(thread, job=replace(thread.job, kind="open", model=model, stack=stack))

    def copying(self, session: LiveSession, step: int = 0) -> Thread:
        """Copies the inputs of a step to new device memory, and back."""
        thread = self.running(session, step)
        return replace(thread, job=replace(thread.job, kind="copy"))

    def race(self, *threads: Thread, locked: bool = False, attempts: int = 2) -> None:
        """Each thread must get its own answers. If `locked`, the calls take turns."""
        if len(threads) < 2 or attempts < 1:
            raise InputError("a race needs two threads or more, and at least one attempt")
        if self._dry:
            # Besides, the stand-in for TensorRT would deadlock with a session being created.
            stop(Verdict("not_run", parity.DRY))
        self._company.spoilt |= not locked
        outcomes: list[Verdict] = []
        rehearsed = self._rehearse(threads)
        for seed in range(self._seed, self._seed + attempts):
            if outcomes and outcomes[-1].status == "fail":
                self._start_over()
                rehearsed = self._rehearse(threads)
            answer = self._company.race(seed, [each.job for each in threads], rehearsed, locked)
            outcomes.append(self._outcome(answer, threads, rehearsed))
            if outcomes[-1].kind == "timeout":
                break
        verdict = races.judge(outcomes, self._seed)
        overlaps = sum(outcome.metrics.get("overlaps", 0) for outcome in outcomes)
        self._notes.metrics |= {
            key: verdict.metrics[key] for key in ("attempts", "failures", "seed")
        }
        if verdict.status == "pass":
            began = f"{overlaps} calls {'waited for' if locked else 'began during'} another"
            verdict = common.with_remark(verdict, began)
            if all(identical(each.value[0], rehearsed[0].value[0]) for each in rehearsed):
                verdict = common.with_remark(verdict, isolation.ONE_ANSWER)
            self._notes.metrics["overlaps"] = overlaps
        self._notes.add(verdict)

    def _rehearse(self, threads: Sequence[Thread]) -> list[Exchange]:
        """Each call once, with no other thread at work. What is wrong here is no race's doing."""
        answers = [self._company.rehearse(thread.job) for thread in threads]
        for thread, answer in zip(threads, answers, strict=True):
            if answer.trouble and answer.trouble.message.startswith(CANNOT_CARRY):
                stop(Verdict("not_run", answer.trouble.message))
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
        self._company.station.close()
        for session in self._live:
            if trouble := self._company.open(session._guest).trouble:
                self._stop(trouble)

    def _outcome(
        self, answer: Exchange, threads: Sequence[Thread], rehearsed: Sequence[Exchange]
    ) -> Verdict:
        if answer.trouble:
            return common.failure(answer.trouble)
        seen: Overlap = answer.value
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

    def _parity(self, thread: Thread, outputs: dict[str, Any]) -> Verdict:
        if thread.job.kind == "copy":
            return Verdict("fail", "its copy came back changed", "mismatch")
        session = thread.session
        seen = with_outputs(session._opened, outputs)
        return self._judges.parity(session._model, session._steps, thread.step, seen)
