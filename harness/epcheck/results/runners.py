"""Tells which machine a result comes from, once runs are merged or kept in a history."""

import os
from dataclasses import asdict, replace
from typing import Any

from epcheck.checks.latency import comparability
from epcheck.lines import joined
from epcheck.records.latency import Conditions, build_series, read_latency
from epcheck.records.results import Result, Results
from epcheck.records.targets import DRY_SUFFIX

AT = "@"
"""Joins a target's name and its runner's in a merge. No configured name contains it."""


def named() -> dict[str, Any]:
    """The `runner` item of a run's `environment`, if EPCHECK_RUNNER is set."""
    name = os.environ.get("EPCHECK_RUNNER", "").strip()
    return {"runner": name} if name else {}


def base_name(target: str) -> str:
    """A target's name without the runner that a merge may have added."""
    return target.partition(AT)[0]


def device_of(run: Results, target: str) -> str | None:
    """A target's device, without the driver's version."""
    info = run.targets.get(target)
    return comparability.split_driver(info.device if info else None)[0]


def is_dry(run: Results, result: Result) -> bool:
    """True for a result from a dry driver. A minimal file may say so only in the target's name."""
    info = run.targets.get(result.target or "")
    return result.dry or (info.dry if info else base_name(result.target or "").endswith(DRY_SUFFIX))


def conditions_of(run: Results, result: Result) -> Conditions:
    """The hardware that a result was timed on: as stored in the result, or else the run's."""
    stored = result.metrics.get("conditions")
    if stored is not None and not read_latency(result.metrics):
        return Conditions(
            **{k: v for k, v in stored.items() if k in Conditions.__dataclass_fields__}
        )
    return comparability.conditions_of(run, result)


def with_conditions(result: Result, run: Results) -> Result:
    """Stores the hardware in a timed result, so that it is still known outside the result's run."""
    timed = build_series([result.metrics]) or read_latency(result.metrics)
    if not timed or result.metrics.get("conditions"):
        return result
    conditions = asdict(conditions_of(run, result))
    return replace(result, metrics=result.metrics | {"conditions": conditions})


def hardware_in_words(conditions: Conditions) -> str:
    """Describes the hardware. Two descriptions are equal only where times may be compared."""
    parts = [conditions.device]
    if conditions.cpu and conditions.cpu not in str(conditions.device):
        parts.append(conditions.cpu)
    if conditions.cores:
        parts.append(f"{conditions.cores} cores")
    if conditions.threads:
        parts.append(f"{conditions.threads} threads")
    return joined(*parts, conditions.precision, separator=", ") or "unknown hardware"
