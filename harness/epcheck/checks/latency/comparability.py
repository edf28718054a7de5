"""Decides whether two runs were alike enough for their times to be compared."""

import re

from epcheck.checks.latency.metrics import LatencyMetrics
from epcheck.hardware import is_software
from epcheck.records.latency import Conditions
from epcheck.records.results import Result, Results

_DRIVER = re.compile(r" \(driver ([^)]*)\)")
_MUST_MATCH = {
    "device": "device",
    "cpu": "processor",
    "cores": "number of cores",
    "threads": "number of threads",
    "precision": "precision",
}
"""The fields of `Conditions` that must be equal, each with its name in a message."""


def why_incomparable(old: Conditions, new: Conditions) -> str | None:
    """Why two times can't be compared, or None if they can. Versions and drivers may differ."""
    if old.software != new.software:
        return "one ran on a software adapter and the other didn't"
    for field, name in _MUST_MATCH.items():
        before, after = getattr(old, field), getattr(new, field)
        if before is not None and after is not None and before != after:
            return f"the {name} differs ({before or 'default'}, then {after or 'default'})"
    return None


def conditions_of(run: Results, result: Result) -> Conditions:
    """The conditions that a latency result recorded, or for any other result those of its run."""
    latency = LatencyMetrics.read(result.metrics).latency
    if latency and latency.conditions:
        return latency.conditions
    info = run.targets.get(result.target or "")
    device, driver = split_driver(info.device if info else None)
    return Conditions(
        cpu=run.environment.get("cpu"),
        cores=run.environment.get("cores"),
        device=device,
        driver=driver,
        software=is_software(device),
        precision=info.precision if info else None,
        versions=info.versions if info else {},
    )


def split_driver(device: str | None) -> tuple[str | None, str | None]:
    """Splits a description such as `T4 (driver 550)` into the device and the driver's version."""
    match = _DRIVER.search(device or "")
    return (_DRIVER.sub("", device or ""), match[1]) if match else (device, None)
