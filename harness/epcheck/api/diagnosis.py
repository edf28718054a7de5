"""Hands a target of the run to `diagnose`."""

import math
from collections.abc import Mapping
from typing import Any

from epcheck.api.workbench import Workbench
from epcheck.corpus.model import Model
from epcheck.diagnose.lab import Lab, Setting, Side, stations_for
from epcheck.errors import InputError
from epcheck.trials.station import Station


def open_lab(
    bench: Workbench, target: str, model: Model, seconds: float, lasting: bool = False
) -> Lab:
    setting = Setting(
        bench.roster.stations[target],
        bench.observers[target],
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


def time_allowed(given: Mapping[str, Any], option: str, default: float) -> float:
    text = given.get(option)
    try:
        seconds = default if text is None else float(text)
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise InputError(f"--{option} needs a number of seconds, 0 or more, not {text!r}")
    return seconds
