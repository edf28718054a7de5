"""Whether two runs were alike enough for their times to be compared."""

import re

from epcheck.hardware import is_software
from epcheck.records.latency import Conditions, read_latency
from epcheck.records.results import Result, Results

_DRIVER = re.compile(r" \(driver ([^)]*)\)")
_MUST_MATCH = {
    "device": "device",
    "cpu": "processor",
    "cores": "number of cores",
    "threads": "number of threads",
    "precision": "precision",
}


def unlike(old: Conditions, new: Conditions) -> str | None:
    """Why times can't be compared, or None. New versions and drivers are what is under test."""
    if old.software != new.software:
        return "one ran on a software adapter and the other didn't"
    pairs = ((word, getattr(old, key), getattr(new, key)) for key, word in _MUST_MATCH.items())
    differences = [
        f"the {word} differs ({before or 'default'}, then {after or 'default'})"
        for word, before, after in pairs
        if before != after and None not in (before, after)
    ]
    return differences[0] if differences else None


def conditions_of(run: Results, result: Result) -> Conditions:
    """A latency result has its own. Any other, such as one of `rebuilds`, has the run's."""
    latency = read_latency(result.metrics)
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
    found = _DRIVER.search(device or "")
    return (_DRIVER.sub("", device or ""), found[1]) if found else (device, None)
