"""A second worker for a suite's cases, where the provider computes on the host's own cores.

Compiling a small model keeps one core busy. A GPU gets no second worker: a fault of one case could
then reach another's result.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from epcheck.checks.likeness import is_software
from epcheck.corpus.model import Model
from epcheck.records.messages import CPU
from epcheck.records.targets import TargetInfo
from epcheck.targets import hardware
from epcheck.targets.roster import Roster
from epcheck.trials.observer import Observer
from epcheck.trials.station import Limits, Station


@dataclass
class _Lane:
    station: Station
    observer: Observer
    cases: set[str] = field(default_factory=set)
    is_next: bool = False


class Lanes:
    def __init__(self, roster: Roster, observers: Mapping[str, Observer], limits: Limits) -> None:
        self._roster, self._observers, self._limits = roster, observers, limits
        self._second: dict[str, _Lane | None] = {}

    def deal(self, target: str, model: Model) -> None:
        """The two workers take turns."""
        if target not in self._second:
            self._second[target] = self._open(target)
        if lane := self._second[target]:
            if lane.is_next:
                lane.cases.add(model.name)
            lane.is_next = not lane.is_next

    def observer_for(self, target: str, model: Model) -> Observer:
        """The target's own, unless the case was dealt to the second worker."""
        lane = self._second.get(target)
        return lane.observer if lane and model.name in lane.cases else self._observers[target]

    def close(self) -> None:
        for lane in filter(None, self._second.values()):
            lane.station.close()

    def _open(self, target: str) -> _Lane | None:
        if not _gains_by_it(self._roster.infos[target]):
            return None
        station = Station(self._roster.stations[target].spec)
        if station.worker.start().trouble:
            return None
        return _Lane(station, self._observers[target].on(station, self._limits))


def _gains_by_it(info: TargetInfo) -> bool:
    """The CPU provider is quicker than pytest already."""
    on_the_host = is_software(info.device) or info.device == hardware.cpu_name()
    return on_the_host and info.provider != CPU and not info.stack and hardware.usable_cores() > 1
