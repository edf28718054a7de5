"""The two kinds of process in which a `Throwaway` runs functions: plain, or on a target.

A launcher makes the worker for such a process, and judges that worker's responses.
"""

import os
import sys
from dataclasses import dataclass, replace

from epcheck.checks import verdicts
from epcheck.checks.outcomes import PendingResult, stop
from epcheck.execution import evidence
from epcheck.execution.target_worker import TargetWorker
from epcheck.lines import first_line
from epcheck.processes.worker import ForkingWorker, Response, Worker, request
from epcheck.records.messages import Stack
from epcheck.records.observations import SessionRecord, WorkerFailure
from epcheck.records.results import Verdict
from epcheck.records.targets import TargetSpec
from epcheck.run_context import RunContext

# macOS's system libraries don't survive a fork.
_CAN_FORK = hasattr(os, "fork") and sys.platform != "darwin"


def verdict_on_call(failure: WorkerFailure) -> Verdict:
    """The verdict on a test's function that skipped itself, raised, crashed or hung in a worker."""
    if failure.exception == "SkipTest":
        return Verdict("not_run", first_line(failure.message).removeprefix("SkipTest: "))
    verdict = verdicts.failed_verdict(failure)
    return replace(verdict, kind="invariant") if failure.exception == "AssertionError" else verdict


@dataclass(frozen=True)
class PlainLauncher:
    """Launches processes that have no provider."""

    run_context: RunContext | None = None
    python: str | None = None
    """A free-threaded interpreter, in place of epcheck's own."""
    preload: tuple[str, ...] | None = None
    """If not None, each call runs in a fork of a process that has imported these modules."""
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
        """Starts a free-threaded worker and returns its versions. Any other has the run's."""
        if self.python is None:
            return {}
        started = worker.start()
        if failure := started.failure:
            why = ": ".join([failure.message, *failure.log_tail.splitlines()[-1:]])
            stop(Verdict("not_run", f"the free-threaded {self.python} is not usable: {why}"))
        return dict(started.value)

    def judge(self, response: Response) -> Verdict:
        return verdict_on_call(response.failure) if response.failure else Verdict("pass")


class TargetLauncher:
    """Launches processes on a target. It never forks, which would lose a driver's threads."""

    def __init__(self, spec: TargetSpec, provider: str, pending: PendingResult) -> None:
        self._worker, self._provider, self._pending = TargetWorker(spec), provider, pending

    @property
    def stack(self) -> Stack:
        return self._worker.stack()

    def worker(self) -> Worker:
        return self._worker

    def judge(self, response: Response) -> Verdict:
        """Records where each of the call's sessions ran, and returns the call's verdict."""
        self._pending.used_target = True
        driver = (response.driver,) if response.driver else ()
        record = SessionRecord(self._provider, self._worker.spec.dry, driver=driver)
        for placement in evidence.placements(response.log):
            placed = self._worker.placement_record(placement)
            self._pending.add(verdicts.unless_provider_ran(placed, Verdict("pass")))
        if response.failure is None:
            return Verdict("pass")
        plain = verdict_on_call(response.failure)
        if plain.status != "fail":
            return plain
        verdict = verdicts.of_failure(record, response.failure)
        return replace(verdict, kind=plain.kind) if verdict.status == "fail" else verdict
