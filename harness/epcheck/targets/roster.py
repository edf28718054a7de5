"""Which targets a run takes."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from epcheck.providers.stacked import members_of
from epcheck.records.messages import CPU, DESCRIBE, Installation
from epcheck.records.observations import Trouble
from epcheck.records.targets import DRY_SUFFIX, TargetInfo, TargetSpec
from epcheck.runner.worker import Worker
from epcheck.targets import hardware, wrong_files
from epcheck.targets.probe import probe
from epcheck.targets.stacks import stacked
from epcheck.trials.station import Station

_PROBES_AT_ONCE = 4
_Interpreter = tuple[str | None, tuple[tuple[str, str], ...]]


class Roster:
    """Probes targets, and keeps the workers of those that open."""

    def __init__(self, specs: dict[str, TargetSpec]) -> None:
        self.stations = {name: Station(spec) for name, spec in specs.items()}
        self._infos: dict[str, TargetInfo] = {}
        self._others: dict[tuple[str, tuple[int, ...] | None], Station] = {}
        self._installations: dict[_Interpreter, Installation | Trouble] = {}
        self._scouts: dict[_Interpreter, Worker] = {}

    @property
    def infos(self) -> dict[str, TargetInfo]:
        """Every target that was probed."""
        return {name: self._infos[name] for name in self.stations if name in self._infos}

    def adopt(self, scout: Worker) -> None:
        """One that was launched with `DESCRIBE`, in this interpreter and environment."""
        self._scouts[None, ()] = scout

    def launch(self, named: Sequence[str]) -> None:
        """Named targets are most likely there, so they needn't wait to hear it."""
        for name in named[:_PROBES_AT_ONCE]:
            if self.stations[name].spec.provider != CPU:
                self.stations[name].worker.launch()

    def refuse_wrong_files(self, named: Sequence[str]) -> None:
        """A `python` or `library` that is no such thing is bad input, unlike a missing device."""
        stations = [self.stations[name] for name in named]
        for station in stations:
            wrong_files.check_libraries(station.spec)
        if any(station.spec.python for station in stations):
            for station, installation in zip(stations, self._describe(stations), strict=True):
                wrong_files.check_python(station.spec, installation)

    def choose(self, named: Sequence[str]) -> list[str]:
        """The named targets whether they open or not; with none, all that open."""
        if named:
            self.launch(named)
            self.probe(named)
            self._require(named)
            return list(named)
        twins = {name + DRY_SUFFIX: name for name in self.stations}
        twins = {twin: real for twin, real in twins.items() if twin in self.stations}
        self.probe(name for name in self.stations if name not in twins)
        self.probe(twin for twin, real in twins.items() if self._stands_in(twin, real))
        self._require_a_provider_for_each_gpu()
        return [name for name, info in self.infos.items() if info.available or info.required]

    def probe(self, names: Iterable[str]) -> None:
        stations = [self.stations[name] for name in names]
        installations = self._describe(stations)
        pool = ThreadPoolExecutor(_PROBES_AT_ONCE)
        try:
            for station, info in zip(
                stations, pool.map(probe, stations, installations), strict=True
            ):
                self._infos[station.spec.name] = info
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def require_wrapped(self, chosen: Sequence[str]) -> None:
        """A comparison that can't be made must not look as if it had been."""
        wrappers = [self._infos[name] for name in chosen if self._infos[name].available]
        wrapped = dict.fromkeys(name for info in wrappers for name in info.wraps)
        self.probe(name for name in wrapped if name not in self._infos)
        self._require(name for name in wrapped if not self._infos[name].available)

    def spare(self, name: str) -> Station:
        """A second worker for a target, for what must not touch its first."""
        return self._others.setdefault((name, None), Station(self.stations[name].spec))

    def part(self, name: str, members: tuple[int, ...]) -> Station:
        """Some members of a stack, by their places. With none, the CPU of the same interpreter."""
        spec = self.stations[name].spec
        chosen = [members_of(spec)[at] for at in members] or [TargetSpec("cpu", CPU)]
        own = TargetSpec(
            name, python=spec.python, env=spec.env, session_options=spec.session_options
        )
        return self._others.setdefault((name, members), Station(stacked(own, chosen)))

    def close(self) -> None:
        for station in (*self.stations.values(), *self._others.values()):
            station.close()
        self._dismiss_scouts()

    def _stands_in(self, twin: str, real: str) -> bool:
        info = self._infos[real]
        return not info.available and (info.installed or self.stations[twin].spec.configured)

    def _require_a_provider_for_each_gpu(self) -> None:
        for vendor in hardware.gpu_vendors():
            own = [
                name
                for name, station in self.stations.items()
                if station.provider.gpu_vendor == vendor and not station.spec.dry
            ]
            if not any(self._infos[name].available for name in own):
                self._require(own[:1])

    def _require(self, names: Iterable[str]) -> None:
        for name in names:
            self._infos[name] = replace(self._infos[name], required=True)

    def _describe(self, stations: Sequence[Station]) -> list[Installation | Trouble]:
        """Each interpreter is asked once, and all at the same time."""
        keys = [(each.spec.python, tuple(sorted(each.spec.env.items()))) for each in stations]
        for key in set(keys) - self._installations.keys():
            self._scouts.setdefault(key, Worker(key[0], dict(key[1]), DESCRIBE)).launch()
        try:
            for key, station in zip(keys, stations, strict=True):
                if key not in self._installations:
                    answer = self._scouts[key].start()
                    self._installations[key] = answer.trouble or answer.value
                # For any other provider, the log of importing onnxruntime may be evidence.
                if key in self._scouts and station.spec.provider == CPU and not station.spec.stack:
                    station.worker.inherit(self._scouts[key])
        finally:
            self._dismiss_scouts()
        return [self._installations[key] for key in keys]

    def _dismiss_scouts(self) -> None:
        while self._scouts:
            self._scouts.popitem()[1].stop()
