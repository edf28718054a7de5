"""Which machine a result comes from, once runs are merged or kept in a history."""

import os
from dataclasses import asdict, replace
from typing import Any

from epcheck.checks.latency import comparability
from epcheck.records.latency import Conditions, build_series, read_latency
from epcheck.records.results import Result, Results

AT = "@"
"""Between a target's name and its runner's, in a merge. No configured name has it."""


def named() -> dict[str, Any]:
    """For a run's `environment`."""
    name = os.environ.get("EPCHECK_RUNNER", "").strip()
    return {"runner": name} if name else {}


def base_name(target: str) -> str:
    return target.partition(AT)[0]


def device_of(run: Results, target: str) -> str | None:
    info = run.targets.get(target)
    return comparability.split_driver(info.device if info else None)[0]


def conditions_of(run: Results, result: Result) -> Conditions:
    own = result.metrics.get("conditions")
    if isinstance(own, dict) and not read_latency(result.metrics):
        return Conditions(**{k: v for k, v in own.items() if k in Conditions.__dataclass_fields__})
    return comparability.conditions_of(run, result)


def with_conditions(result: Result, run: Results) -> Result:
    """A time that leaves its run takes along what it was measured on."""
    timed = build_series([result.metrics]) or read_latency(result.metrics)
    if not timed or result.metrics.get("conditions"):
        return result
    own = asdict(conditions_of(run, result))
    return replace(result, metrics=result.metrics | {"conditions": own})


def hardware_in_words(conditions: Conditions) -> str:
    """Equal only where times may be compared."""
    device, cpu = conditions.device, conditions.cpu
    parts = [
        device,
        cpu if cpu and str(cpu) not in str(device) else None,
        conditions.cores and f"{conditions.cores} cores",
        conditions.threads and f"{conditions.threads} threads",
        conditions.precision,
    ]
    return ", ".join(str(part) for part in parts if part) or "unknown hardware"
