"""Where a throwaway's functions run, and what trouble means there."""

import os
import sys
from dataclasses import dataclass, replace

from epcheck.api.outcomes import Notes, stop
from epcheck.api.workbench import Workbench
from epcheck.checks import common
from epcheck.records.messages import Stack
from epcheck.records.observations import Trial, Trouble
from epcheck.records.results import Verdict
from epcheck.records.targets import TargetSpec
from epcheck.runner.worker import Exchange, ForkingWorker, Worker, request
from epcheck.trials import evidence
from epcheck.trials.station import Station

# macOS's system libraries don't survive a fork.
_CAN_FORK = hasattr(os, "fork") and sys.platform != "darwin"


def of_trouble(trouble: Trouble) -> Verdict:
    if trouble.exception == "SkipTest":
        return Verdict("not_run", trouble.message.splitlines()[0].removeprefix("SkipTest: "))
    verdict = common.failure(trouble)
    return replace(verdict, kind="invariant") if trouble.exception == "AssertionError" else verdict


@dataclass(frozen=True)
class NoProvider:
    bench: Workbench | None = None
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
        if not (self.bench and _CAN_FORK):
            return Worker(self.python, env, imports)
        new = ForkingWorker(self.python, env, imports)
        return self.bench.forking.setdefault((self.python, self.preload), new)

    def versions(self, worker: Worker) -> dict[str, str]:
        """Starts the worker. Only a free-threaded one's versions differ from the run's."""
        if self.python is None:
            return {}
        started = worker.start()
        if trouble := started.trouble:
            why = ": ".join([trouble.message, *trouble.log_tail.splitlines()[-1:]])
            stop(Verdict("not_run", f"the free-threaded {self.python} is not usable: {why}"))
        return dict(started.value)

    def judge(self, answer: Exchange) -> Verdict:
        return of_trouble(answer.trouble) if answer.trouble else Verdict("pass")


class OnTarget:
    """Never forked: a driver's threads and contexts would not come along."""

    def __init__(self, spec: TargetSpec, provider: str, notes: Notes) -> None:
        self._station, self._provider, self._notes = Station(spec), provider, notes

    @property
    def stack(self) -> Stack:
        return self._station.stack()

    def worker(self) -> Worker:
        return self._station.worker

    def judge(self, answer: Exchange) -> Verdict:
        self._notes.used_target = True
        driver = (answer.driver,) if answer.driver else ()
        seen = Trial(self._provider, self._station.spec.dry, driver=driver)
        for placement in evidence.placements(answer.log):
            placed = self._station.placed(placement)
            self._notes.add(common.unless_provider_ran(placed, Verdict("pass")))
        if answer.trouble is None:
            return Verdict("pass")
        plain = of_trouble(answer.trouble)
        if plain.status != "fail":
            return plain
        verdict = common.of_trouble(seen, answer.trouble)
        return replace(verdict, kind=plain.kind) if verdict.status == "fail" else verdict
