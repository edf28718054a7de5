"""Chooses the targets of a run, and owns their worker processes."""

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

TF32_BY_OPTION = "tf32 by option"
"""The `use` of a spare worker in which one session may have TF32 and another not."""
_PROBES_AT_ONCE = 4
_Interpreter = tuple[str | None, tuple[tuple[str, str], ...]]
"""A target's `python` and `env`, which together decide what is installed."""

Side = Literal["target", "cpu"]
"""Where a failure is run again: on its target, or on the CPU provider of the same build."""


def new_rerun_workers(spec: TargetSpec) -> dict[Side, TargetWorker]:
    """New workers for running a failure again: on the target, and on its build's CPU provider."""
    return {"target": TargetWorker(spec), "cpu": TargetWorker(_cpu_of_same_build(spec))}


def _cpu_of_same_build(spec: TargetSpec) -> TargetSpec:
    """The CPU provider, with the target's interpreter and the settings of its sessions."""
    return TargetSpec(
        "cpu",
        CPU,
        python=spec.python,
        env=spec.env,
        session_options=spec.session_options,
        custom_op_libraries=spec.custom_op_libraries,
    )


class TargetPool:
    """Probes targets, and keeps a worker for each, with the extra workers that checks ask for.

    Before a target is probed, a short-lived worker, the describer, reports what is installed in the
    target's interpreter.
    """

    def __init__(self, specs: dict[str, TargetSpec]) -> None:
        self.workers = {name: TargetWorker(spec) for name, spec in specs.items()}
        self._infos: dict[str, TargetInfo] = {}
        self._extra_workers: dict[tuple[str, tuple[object, ...]], TargetWorker] = {}
        self._rerun_workers: dict[str, dict[Side, TargetWorker]] = {}
        self._installations: dict[_Interpreter, Installation | WorkerFailure] = {}
        self._describers: dict[_Interpreter, Worker] = {}

    @property
    def infos(self) -> dict[str, TargetInfo]:
        """The result of each probe so far, by target, in the order of the configuration."""
        return {name: self._infos[name] for name in self.workers if name in self._infos}

    def adopt(self, describer: Worker) -> None:
        """Takes over a worker that was launched early with `DESCRIBE`, in epcheck's interpreter."""
        self._describers[None, ()] = describer

    def launch(self, named: Sequence[str]) -> None:
        """Starts the workers of the first few named targets, without waiting for them.

        A target that the user names is most likely installed, so it needn't wait for the describer.
        A CPU target is left out, because it takes over the describer's process.
        """
        for name in named[:_PROBES_AT_ONCE]:
            if self.workers[name].spec.provider != CPU:
                self.workers[name].launch()

    def refuse_wrong_files(self, named: Sequence[str]) -> None:
        """Raises `InputError` if a named target's `python` or `library` is the wrong kind of file.

        That is bad input, unlike a missing device.
        """
        workers = [self.workers[name] for name in named]
        for worker in workers:
            validation.check_libraries(worker.spec)
        if any(worker.spec.python for worker in workers):
            for worker, installation in zip(workers, self._describe(workers), strict=True):
                validation.check_python(worker.spec, installation)

    def choose(self, named: Sequence[str]) -> list[str]:
        """Probes targets, and returns the names of those that the run covers.

        Named targets are all covered, even if they can't be opened. Without names, the run covers
        every target that opens, and a GPU's first target if none of that GPU's targets opens.
        """
        if named:
            self.launch(named)
            self.probe(named)
            self._require(named)
            return list(named)
        real_of_dry = {
            name + DRY_SUFFIX: name for name in self.workers if name + DRY_SUFFIX in self.workers
        }
        self.probe(name for name in self.workers if name not in real_of_dry)
        self.probe(dry for dry, real in real_of_dry.items() if self._should_probe_dry(dry, real))
        self._require_a_provider_for_each_gpu()
        return [name for name, info in self.infos.items() if info.available or info.required]

    def probe(self, names: Iterable[str]) -> None:
        """Probes the targets, several at a time, and adds the results to `infos`."""
        workers = [self.workers[name] for name in names]
        installations = self._describe(workers)
        pool = ThreadPoolExecutor(_PROBES_AT_ONCE)
        try:
            for worker, info in zip(workers, pool.map(probe, workers, installations), strict=True):
                self._infos[worker.spec.name] = info
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def require_wrapped(self, chosen: Sequence[str]) -> None:
        """Probes the targets that the chosen ones wrap, and requires any that can't be opened.

        A comparison with a wrapped target that can't be made must not look as if it had been.
        """
        wrappers = [self._infos[name] for name in chosen if self._infos[name].available]
        wrapped = dict.fromkeys(name for info in wrappers for name in info.wraps)
        self.probe(name for name in wrapped if name not in self._infos)
        self._require(name for name in wrapped if not self._infos[name].available)

    def spare(self, name: str, use: str = "", **env: str) -> TargetWorker:
        """An extra worker for a target, for work that must not affect the target's main worker.

        Each `use` and set of further environment variables gets another. The target's come first.
        """
        key = name, ("spare", use, *env.items())
        if key not in self._extra_workers:
            spec = self.workers[name].spec
            if use == TF32_BY_OPTION:
                stack = tuple(replace(member, tf32_by_option=True) for member in spec.stack)
                spec = replace(spec, tf32_by_option=True, stack=stack)
            self._extra_workers[key] = TargetWorker(replace(spec, env={**env, **spec.env}))
        return self._extra_workers[key]

    def rerun_workers(self, name: str) -> dict[Side, TargetWorker]:
        """The workers that run a suite's failed cases again. They last for the whole run."""
        if name not in self._rerun_workers:
            self._rerun_workers[name] = new_rerun_workers(self.workers[name].spec)
        return self._rerun_workers[name]

    def part(self, name: str, indexes: tuple[int, ...]) -> TargetWorker:
        """A worker with only some members of a stack. With no `indexes`, it has only the CPU."""
        spec = self.workers[name].spec
        members = [members_of(spec)[index] for index in indexes] or [_cpu_of_same_build(spec)]
        base = TargetSpec(
            name, python=spec.python, env=spec.env, session_options=spec.session_options
        )
        return self._extra_workers.setdefault((name, indexes), TargetWorker(stacked(base, members)))

    def close(self) -> None:
        """Stops every worker."""
        workers = [*self.workers.values(), *self._extra_workers.values()]
        for by_side in self._rerun_workers.values():
            workers += by_side.values()
        for worker in workers:
            worker.stop()
        self._stop_describers()

    def _should_probe_dry(self, dry: str, real: str) -> bool:
        """True if a dry target should stand in for its real target, which can't be opened.

        The provider must be installed, unless the user has configured the dry target.
        """
        info = self._infos[real]
        return not info.available and (info.installed or self.workers[dry].spec.configured)

    def _require_a_provider_for_each_gpu(self) -> None:
        """Requires a GPU vendor's first target if the machine has its GPU and no target opens."""
        for vendor in hardware.gpu_vendors():
            candidates = [
                name
                for name, worker in self.workers.items()
                if worker.provider.gpu_vendor == vendor and not worker.spec.dry
            ]
            if not any(self._infos[name].available for name in candidates):
                self._require(candidates[:1])

    def _require(self, names: Iterable[str]) -> None:
        """Marks targets as required: the run is incomplete if they can't be opened."""
        for name in names:
            self._infos[name] = replace(self._infos[name], required=True)

    def _describe(self, workers: Sequence[TargetWorker]) -> list[Installation | WorkerFailure]:
        """What is installed for each worker. Each interpreter is asked once, all in parallel."""
        specs = [worker.spec for worker in workers]
        keys = [(spec.python, tuple(sorted(spec.env.items()))) for spec in specs]
        for python, env in set(keys) - self._installations.keys():
            self._describers.setdefault((python, env), Worker(python, dict(env), DESCRIBE)).launch()
        try:
            for key, worker in zip(keys, workers, strict=True):
                if key not in self._installations:
                    response = self._describers[key].start()
                    self._installations[key] = response.failure or response.value
                # A CPU target takes over the describer's process. Other providers need a new one,
                # because the log of importing onnxruntime may be evidence about them.
                is_cpu = worker.spec.provider == CPU and not worker.spec.stack
                if is_cpu and key in self._describers:
                    worker.inherit(self._describers[key])
        finally:
            self._stop_describers()
        return [self._installations[key] for key in keys]

    def _stop_describers(self) -> None:
        while self._describers:
            self._describers.popitem()[1].stop()
