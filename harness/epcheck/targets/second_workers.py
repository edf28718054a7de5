"""A second worker for a suite's cases, where the provider computes on the host's own cores.

Compiling a small model keeps one core busy. A GPU gets no second worker: a fault of one case could
then reach another's result.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from epcheck import hardware
from epcheck.execution.executor import Executor
from epcheck.execution.record_builder import Timeouts
from epcheck.execution.target_worker import TargetWorker
from epcheck.hardware import is_software
from epcheck.model.types import Model
from epcheck.records.messages import CPU
from epcheck.records.targets import TargetInfo
from epcheck.targets.pool import TargetPool


@dataclass
class _SecondWorker:
    worker: TargetWorker
    executor: Executor
    cases: set[str] = field(default_factory=set)
    is_next: bool = False


class SecondWorkers:
    def __init__(
        self, target_pool: TargetPool, executors: Mapping[str, Executor], timeouts: Timeouts
    ) -> None:
        self._target_pool, self._executors, self._timeouts = target_pool, executors, timeouts
        self._second: dict[str, _SecondWorker | None] = {}

    def deal(self, target: str, model: Model) -> None:
        """The two workers take turns."""
        if target not in self._second:
            self._second[target] = self._open(target)
        if lane := self._second[target]:
            if lane.is_next:
                lane.cases.add(model.name)
            lane.is_next = not lane.is_next

    def executor_for(self, target: str, model: Model) -> Executor:
        """The target's own, unless the case was dealt to the second worker."""
        lane = self._second.get(target)
        return lane.executor if lane and model.name in lane.cases else self._executors[target]

    def close(self) -> None:
        for lane in filter(None, self._second.values()):
            lane.worker.stop()

    def _open(self, target: str) -> _SecondWorker | None:
        if not _gains_by_it(self._target_pool.infos[target]):
            return None
        worker = TargetWorker(self._target_pool.workers[target].spec)
        if worker.start().failure:
            return None
        return _SecondWorker(worker, self._executors[target].with_worker(worker, self._timeouts))


def _gains_by_it(info: TargetInfo) -> bool:
    """The CPU provider is quicker than pytest already."""
    on_the_host = is_software(info.device) or info.device == hardware.cpu_name()
    return on_the_host and info.provider != CPU and not info.stack and hardware.usable_cores() > 1
