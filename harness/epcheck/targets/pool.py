"""Which targets a run takes."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Literal

from epcheck import hardware
from epcheck.config.stacks import stacked
from epcheck.execution.target_worker import TargetWorker
from epcheck.processes.worker import Worker
from epcheck.providers.stacked import members_of
from epcheck.records.messages import CPU, DESCRIBE, Installation
from epcheck.records.observations import WorkerFailure
from epcheck.records.targets import DRY_SUFFIX, TargetInfo, TargetSpec
from epcheck.targets import validation
from epcheck.targets.probe import probe

_PROBES_AT_ONCE = 4
_Interpreter = tuple[str | None, tuple[tuple[str, str], ...]]


Side = Literal["target", "cpu"]
"""Where a failure is run again: on its target, or on the CPU provider of the same build."""


def new_rerun_workers(spec: TargetSpec) -> dict[Side, TargetWorker]:
    same_build = TargetSpec(
        "cpu", CPU, python=spec.python, env=spec.env, session_options=spec.session_options
    )
    return {"target": TargetWorker(spec), "cpu": TargetWorker(same_build)}


class TargetPool:
    """Probes targets, and keeps the workers of those that open."""

    def __init__(self, specs: dict[str, TargetSpec]) -> None:
        self.workers = {name: TargetWorker(spec) for name, spec in specs.items()}
        self._infos: dict[str, TargetInfo] = {}
        self._others: dict[tuple[str, tuple[int, ...] | None], TargetWorker] = {}
        self._rerun_workers: dict[str, dict[Side, TargetWorker]] = {}
        self._installations: dict[_Interpreter, Installation | WorkerFailure] = {}
        self._describers: dict[_Interpreter, Worker] = {}

    @property
    def infos(self) -> dict[str, TargetInfo]:
        """Every target that was probed."""
        return {name: self._infos[name] for name in self.workers if name in self._infos}

    def adopt(self, describer: Worker) -> None:
        """One that was launched with `DESCRIBE`, in this interpreter and environment."""
        self._describers[None, ()] = describer

    def launch(self, named: Sequence[str]) -> None:
        """Named targets are most likely there, so they needn't wait to hear it."""
        for name in named[:_PROBES_AT_ONCE]:
            if self.workers[name].spec.provider != CPU:
                self.workers[name].launch()

    def refuse_wrong_files(self, named: Sequence[str]) -> None:
        """A `python` or `library` that is no such thing is bad input, unlike a missing device."""
        workers = [self.workers[name] for name in named]
        for worker in workers:
            validation.check_libraries(worker.spec)
        if any(worker.spec.python for worker in workers):
            for worker, installation in zip(workers, self._describe(workers), strict=True):
                validation.check_python(worker.spec, installation)

    def choose(self, named: Sequence[str]) -> list[str]:
        """The named targets whether they open or not; with none, all that open."""
        if named:
            self.launch(named)
            self.probe(named)
            self._require(named)
            return list(named)
        twins = {name + DRY_SUFFIX: name for name in self.workers}
        twins = {twin: real for twin, real in twins.items() if twin in self.workers}
        self.probe(name for name in self.workers if name not in twins)
        self.probe(twin for twin, real in twins.items() if self._stands_in(twin, real))
        self._require_a_provider_for_each_gpu()
        return [name for name, info in self.infos.items() if info.available or info.required]

    def probe(self, names: Iterable[str]) -> None:
        workers = [self.workers[name] for name in names]
        installations = self._describe(workers)
        pool = ThreadPoolExecutor(_PROBES_AT_ONCE)
        try:
            for worker, info in zip(workers, pool.map(probe, workers, installations), strict=True):
                self._infos[worker.spec.name] = info
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def require_wrapped(self, chosen: Sequence[str]) -> None:
        """A comparison that can't be made must not look as if it had been."""
        wrappers = [self._infos[name] for name in chosen if self._infos[name].available]
        wrapped = dict.fromkeys(name for info in wrappers for name in info.wraps)
        self.probe(name for name in wrapped if name not in self._infos)
        self._require(name for name in wrapped if not self._infos[name].available)

    def spare(self, name: str) -> TargetWorker:
        """A second worker for a target, for what must not touch its first."""
        return self._others.setdefault((name, None), TargetWorker(self.workers[name].spec))

    def rerun_workers(self, name: str) -> dict[Side, TargetWorker]:
        """The workers that run a suite's failed cases again. They last for the whole run."""
        if name not in self._rerun_workers:
            self._rerun_workers[name] = new_rerun_workers(self.workers[name].spec)
        return self._rerun_workers[name]

    def part(self, name: str, members: tuple[int, ...]) -> TargetWorker:
        """Some members of a stack, by their places. With none, the CPU of the same interpreter."""
        spec = self.workers[name].spec
        chosen = [members_of(spec)[at] for at in members] or [TargetSpec("cpu", CPU)]
        own = TargetSpec(
            name, python=spec.python, env=spec.env, session_options=spec.session_options
        )
        return self._others.setdefault((name, members), TargetWorker(stacked(own, chosen)))

    def close(self) -> None:
        rerunning = [each for pair in self._rerun_workers.values() for each in pair.values()]
        for worker in (*self.workers.values(), *self._others.values(), *rerunning):
            worker.stop()
        self._dismiss_describers()

    def _stands_in(self, twin: str, real: str) -> bool:
        info = self._infos[real]
        return not info.available and (info.installed or self.workers[twin].spec.configured)

    def _require_a_provider_for_each_gpu(self) -> None:
        for vendor in hardware.gpu_vendors():
            own = [
                name
                for name, worker in self.workers.items()
                if worker.provider.gpu_vendor == vendor and not worker.spec.dry
            ]
            if not any(self._infos[name].available for name in own):
                self._require(own[:1])

    def _require(self, names: Iterable[str]) -> None:
        for name in names:
            self._infos[name] = replace(self._infos[name], required=True)

    def _describe(self, workers: Sequence[TargetWorker]) -> list[Installation | WorkerFailure]:
        """Each interpreter is asked once, and all at the same time."""
        keys = [(each.spec.python, tuple(sorted(each.spec.env.items()))) for each in workers]
        for key in set(keys) - self._installations.keys():
            self._describers.setdefault(key, Worker(key[0], dict(key[1]), DESCRIBE)).launch()
        try:
            for key, worker in zip(keys, workers, strict=True):
                if key not in self._installations:
                    answer = self._describers[key].start()
                    self._installations[key] = answer.failure or answer.value
                # For any other provider, the log of importing onnxruntime may be evidence.
                if (
                    key in self._describers
                    and worker.spec.provider == CPU
                    and not worker.spec.stack
                ):
                    worker.inherit(self._describers[key])
        finally:
            self._dismiss_describers()
        return [self._installations[key] for key in keys]

    def _dismiss_describers(self) -> None:
        while self._describers:
            self._describers.popitem()[1].stop()
