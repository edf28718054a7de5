"""Lists the versions, drivers and options that differ between runs, and may explain a change."""

from collections.abc import Mapping

from epcheck.checks.latency.comparability import split_driver
from epcheck.records.changes import VersionChange
from epcheck.records.results import Results

Versions = dict[str, dict[str, str]]
"""By target, with "" for epcheck's own environment."""


def of(run: Results) -> Versions:
    """The versions, device, driver and options of each target that the run opened."""
    versions = {"": dict(run.environment.get("versions", {}))}
    for name, info in run.targets.items():
        if info.available:
            device, driver = split_driver(info.device)
            options = {f"option {key}": value for key, value in info.options.items()}
            options |= {f"session option {k}": v for k, v in info.session_options.items()}
            options |= {f"variable {key}": value for key, value in info.variables.items()}
            facts = {**info.versions, "device": device, "driver": driver, **options}
            versions[name] = {key: str(value) for key, value in facts.items() if value is not None}
    return versions


def between(
    old: Versions, new: Versions, targets: Mapping[str, str] | None = None
) -> tuple[VersionChange, ...]:
    """The differences. `targets` maps old target names to new; by default equal names pair up."""
    names = {name: name for name in new} if targets is None else {"": "", **targets}
    changes = []
    for old_name, new_name in names.items():
        if old_name in old and new_name in new:
            before, after = old[old_name], new[new_name]
            for key in before | after:
                if before.get(key) != after.get(key):
                    changes.append(
                        VersionChange(key, before.get(key), after.get(key), new_name or None)
                    )
    return tuple(changes)
