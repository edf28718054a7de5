"""What else changed: the versions, drivers and options that might explain the rest."""

from collections.abc import Mapping

from epcheck.checks.latency.comparability import split_driver
from epcheck.records.changes import VersionChange
from epcheck.records.results import Results

Versions = dict[str, dict[str, str]]
"""By target, with "" for epcheck's own environment."""


def of(run: Results) -> Versions:
    own = run.environment.get("versions")
    found = {"": {str(k): str(v) for k, v in own.items()} if isinstance(own, dict) else {}}
    for name, info in run.targets.items():
        if info.available:
            device, driver = split_driver(info.device)
            options = {f"option {key}": value for key, value in info.options.items()}
            options |= {f"session option {k}": v for k, v in info.session_options.items()}
            each = {**info.versions, "device": device, "driver": driver, **options}
            found[name] = {key: str(value) for key, value in each.items() if value is not None}
    return found


def between(
    old: Versions, new: Versions, targets: Mapping[str, str] | None = None
) -> tuple[VersionChange, ...]:
    """`targets` maps old names to new. By default, those that both have."""
    names = {name: name for name in new} if targets is None else {"": "", **targets}
    return tuple(
        VersionChange(key, old[before].get(key), new[after].get(key), after or None)
        for before, after in names.items()
        if before in old and after in new
        for key in old[before] | new[after]
        if old[before].get(key) != new[after].get(key)
    )
