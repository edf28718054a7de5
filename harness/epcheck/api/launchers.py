"""Where a throwaway's functions run, and what trouble means there."""

import os
import sys
from dataclasses import dataclass, replace

from epcheck.checks import verdicts
from epcheck.checks.outcomes import PendingResult, stop
from epcheck.execution import evidence
from epcheck.execution.target_worker import TargetWorker
from epcheck.processes.worker import ForkingWorker, Response, Worker, request
from epcheck.records.messages import Stack
from epcheck.records.observations import SessionRecord, WorkerFailure
from epcheck.records.results import Verdict
from epcheck.records.targets import TargetSpec
from epcheck.run_context import RunContext

# macOS's system libraries don't survive a fork.
_CAN_FORK = hasattr(os, "fork") and sys.platform != "darwin"


def of_failure(failure: WorkerFailure) -> Verdict:
    if failure.exception == "SkipTest":
        return Verdict("not_run", failure.message.splitlines()[0].removeprefix("SkipTest: "))
    verdict = verdicts.failed_verdict(failure)
    return replace(verdict, kind="invariant") if failure.exception == "AssertionError" else verdict


@dataclass(frozen=True)
class PlainLauncher:
    run_context: RunContext | None = None
    python: str | None = None
    """A free-threaded interpreter, in place of epcheck's own."""
    preload: tuple[str, ...] | None = None
    stack: Stack = ()

    def worker(self) -> Worker:
        if self.preload is None:
            return Worker()
        # epcheck's own interpreter may be a free-threaded one too.
        env = {} if self.python else {"PYTHON_GIL": "1"}
        imports = request("worker.forks.preload", self.preload)
        if not (self.run_context and _CAN_FORK):
            return Worker(self.python, env, imports)
        new = ForkingWorker(self.python, env, imports)
        return self.run_context.forking.setdefault((self.python, self.preload), new)

    def versions(self, worker: Worker) -> dict[str, str]:
        """Starts the worker. Only a free-threaded one's versions differ from the run's."""
        if self.python is None:
            return {}
        started = worker.start()
        if failure := started.failure:
            why = ": ".join([failure.message, *failure.log_tail.splitlines()[-1:]])
            stop(Verdict("not_run", f"the free-threaded {self.python} is not usable: {why}"))
        return dict(started.value)

    def judge(self, answer: Response) -> Verdict:
        return of_failure(answer.failure) if answer.failure else Verdict("pass")


class TargetLauncher:
    """Never forked: a driver's threads and contexts would not come along."""

    def __init__(self, spec: TargetSpec, provider: str, pending: PendingResult) -> None:
        self._worker, self._provider, self._pending = TargetWorker(spec), provider, pending

    @property
    def stack(self) -> Stack:
        return self._worker.stack()

    def worker(self) -> Worker:
        return self._worker

    def judge(self, answer: Response) -> Verdict:
        self._pending.used_target = True
        driver = (answer.driver,) if answer.driver else ()
        seen = SessionRecord(self._provider, self._worker.spec.dry, driver=driver)
        for placement in evidence.placements(answer.log):
            placed = self._worker.placement_record(placement)
            self._pending.add(verdicts.unless_provider_ran(placed, Verdict("pass")))
        if answer.failure is None:
            return Verdict("pass")
        plain = of_failure(answer.failure)
        if plain.status != "fail":
            return plain
        verdict = verdicts.of_failure(seen, answer.failure)
        return replace(verdict, kind=plain.kind) if verdict.status == "fail" else verdict
