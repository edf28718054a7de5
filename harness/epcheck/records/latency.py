"""What a `latency` result's metrics hold, and how to read them back."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from epcheck.records.bindings import Memory

CALM = 0.05
"""The most of its time that a calm process loses to other work."""


@dataclass(frozen=True)
class TimingSeries:
    """What a comparison needs of one timing: seconds, with an entry for each fresh process."""

    medians: tuple[float, ...]
    floors: tuple[float, ...] = ()
    """The quickest run, which other work on the machine moves least."""
    references: tuple[float, ...] = ()
    """A fixed workload's time between the blocks of runs: how fast the machine itself was."""
    contention: tuple[float, ...] = ()
    """The share of the process's time that it lost to other work on the machine."""
    group: str | None = None
    """Series of one group were measured interleaved, so their entries pair up."""
    of: Literal["run", "build"] = "run"
    delays: tuple[float, ...] = ()
    """The share of each floor that other work may have added."""


@dataclass(frozen=True)
class Timing:
    """One shape of one case on one target."""

    shape: str
    """Such as `N=4`: its key in `median_seconds`."""
    tensors: Memory
    """`host` is a plain `session.run`; `device` has inputs and outputs bound on the device."""
    median_seconds: float
    series: TimingSeries
    dims: dict[str, int] = field(default_factory=dict)
    interval_seconds: tuple[float, float] | None = None
    """The median's 95% confidence interval."""
    percentile_seconds: dict[str, float] = field(default_factory=dict)
    """Of `p90`, `p95`, `p99` and `p99.9`, those that there are enough samples for."""
    samples: int = 0
    runs_per_second: float | None = None
    batch: int | None = None
    """The symbolic first dimension that the inputs share."""
    create_seconds: float | None = None
    first_run_seconds: float | None = None
    peak_host_bytes: int | None = None
    """Beyond what the process held before it created the session."""
    peak_device_bytes: int | None = None

    @property
    def key(self) -> tuple[str, Memory]:
        return self.shape, self.tensors

    @property
    def label(self) -> str:
        return self.shape if self.tensors == "host" else f"{self.shape}, on device"


@dataclass(frozen=True)
class Conditions:
    """What a time depends on, besides the software under test. None where it isn't known."""

    cpu: str | None = None
    cores: int | None = None
    """Those that the process may use."""
    device: str | None = None
    driver: str | None = None
    software: bool = False
    """The device is a software adapter."""
    precision: str | None = None
    """As timed, which for NVIDIA's providers is coarser than what `parity` checks."""
    threads: int | None = None
    """The session's `intra_op_num_threads`; 0 is ONNX Runtime's own choice."""
    versions: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Latency:
    timings: tuple[Timing, ...]
    conditions: Conditions | None = None
    noise: str | None = None
    """Why the machine counts as noisy."""
    remarks: tuple[str, ...] = ()
    """What was left unmeasured, and why."""

    @property
    def median_seconds(self) -> dict[str, float]:
        """By shape, with host tensors."""
        return {each.shape: each.median_seconds for each in self.timings if each.tensors == "host"}


def read_latency(metrics: Mapping[str, Any]) -> Latency | None:
    """None if they hold no time. A bare `median_seconds` gives series of one entry."""
    try:
        timings = tuple(map(_timing, metrics.get("timings") or ()))
        conditions = metrics.get("conditions")
        conditions = Conditions(**_known(Conditions, conditions)) if conditions else None
        noise, remarks = metrics.get("noise"), tuple(map(str, metrics.get("remarks") or ()))
    except (AttributeError, KeyError, TypeError, ValueError):  # a vendor's own, of the same name
        timings, conditions, noise, remarks = (), None, None, ()
    medians = metrics.get("median_seconds")
    if not timings and isinstance(medians, Mapping):
        timings = tuple(
            Timing(str(shape), "host", seconds, TimingSeries((seconds,)), _dims(str(shape)))
            for shape, seconds in medians.items()
            if _is_time(seconds)
        )
    return Latency(timings, conditions, str(noise) if noise else None, remarks) if timings else None


def build_series(nights: Sequence[Mapping[str, Any]]) -> TimingSeries | None:
    """The time spent building, from the metrics of one or more like `rebuilds` results."""
    listed = (metrics.get("build_seconds") for metrics in nights)
    totals = tuple(sum(filter(_is_time, each)) for each in listed if isinstance(each, list))
    return TimingSeries(totals, of="build") if totals and all(totals) else None


def _timing(data: Mapping[str, Any]) -> Timing:
    given, lists = _known(Timing, data), _known(TimingSeries, data["series"])
    lists |= {key: tuple(value) for key, value in lists.items() if isinstance(value, list)}
    given["series"] = series = TimingSeries(**lists)
    times = (given["median_seconds"], *series.medians, *series.floors, *series.references)
    if not (series.medians and all(map(_is_time, times))):
        raise ValueError("not a time")
    if interval := given.get("interval_seconds"):
        given["interval_seconds"] = tuple(interval)
    return Timing(**given)


def _known(record: Any, data: Mapping[str, Any]) -> dict[str, Any]:
    """A later epcheck may have added keys."""
    return {each.name: data[each.name] for each in fields(record) if each.name in data}


def _dims(shape: str) -> dict[str, int]:
    pairs = (part.strip().partition("=") for part in shape.split(","))
    return {name: int(size) for name, _, size in pairs if size.isdecimal()}


def _is_time(value: object) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool) and 0 < value < math.inf
