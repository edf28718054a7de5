"""Hands a target of the run to `diagnose`."""

from epcheck.api.workbench import Workbench
from epcheck.corpus.model import Model
from epcheck.diagnose.lab import Lab, Setting, Side, stations_for
from epcheck.trials.station import Station


def open_lab(
    bench: Workbench, target: str, model: Model, seconds: float, lasting: bool = False
) -> Lab:
    setting = Setting(
        bench.roster.stations[target],
        bench.lanes.observer_for(target, model),
        bench.oracle,
        bench.settings.limits,
        bench.roster.infos[target].precision or "fp32",
        bench.settings.override_for(model.name, target),
        bench.scratch,
    )
    return Lab(setting, seconds, lasting_stations(bench, target) if lasting else None)


def lasting_stations(bench: Workbench, target: str) -> dict[Side, Station]:
    if target not in bench.labs:
        bench.labs[target] = stations_for(bench.roster.stations[target].spec)
    return bench.labs[target]
