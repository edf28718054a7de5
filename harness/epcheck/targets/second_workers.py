"""Shares a suite's cases between two workers, for targets that compute on the host's own cores.

Compiling a small model keeps only one core busy. A GPU gets no second worker, because a fault in
one case could then affect another case's result.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from epcheck import hardware
from epcheck.execution.executor import Executor
from epcheck.execution.record_builder import Timeouts
from epcheck.execution.target_worker import TargetWorker
from epcheck.model.types import Model
from epcheck.records.messages import CPU
from epcheck.records.targets import TargetInfo
from epcheck.targets.pool import TargetPool

_CASES_PER_TURN = 16
"""Consecutive cases test the same operator, whose kernels only one worker then has to compile."""


@dataclass
class _SecondWorker:
    """A target's second worker, and the names of the cases that were assigned to it."""

    worker: TargetWorker
    executor: Executor
    cases: set[str] = field(default_factory=set)
    dealt: int = 0
    """The number of cases that were assigned to either worker."""


class SecondWorkers:
    """Starts a second worker for each target that benefits, and assigns cases to it."""

    def __init__(
        self, target_pool: TargetPool, executors: Mapping[str, Executor], timeouts: Timeouts
    ) -> None:
        self._target_pool, self._executors, self._timeouts = target_pool, executors, timeouts
        self._by_target: dict[str, _SecondWorker | None] = {}

    def deal(self, target: str, model: Model) -> None:
        """Assigns a case to the target's main or second worker. The two take turns."""
        if target not in self._by_target:
            self._by_target[target] = self._start(target)
        if second := self._by_target[target]:
            if second.dealt // _CASES_PER_TURN % 2:
                second.cases.add(model.name)
            second.dealt += 1

    def executor_for(self, target: str, model: Model) -> Executor:
        """The executor of the worker that the case was assigned to, by default the main worker."""
        second = self._by_target.get(target)
        return second.executor if second and model.name in second.cases else self._executors[target]

    def close(self) -> None:
        for second in self._by_target.values():
            if second:
                second.worker.stop()

    def _start(self, target: str) -> _SecondWorker | None:
        """Starts a target's second worker. None if it wouldn't help, or fails to start."""
        if not _benefits_from_second_worker(self._target_pool.infos[target]):
            return None
        worker = TargetWorker(self._target_pool.workers[target].spec)
        if worker.start().failure:
            return None
        return _SecondWorker(worker, self._executors[target].with_worker(worker, self._timeouts))


def _benefits_from_second_worker(info: TargetInfo) -> bool:
    """True if the target computes on the host, and the host has a core to spare.

    The CPU provider is an exception: it is about as quick as the harness, which needs a core too.
    """
    on_the_host = hardware.is_software(info.device) or info.device == hardware.cpu_name()
    return on_the_host and info.provider != CPU and not info.stack and hardware.usable_cores() > 1
