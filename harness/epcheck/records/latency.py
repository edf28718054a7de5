"""The records in a `latency` result's metrics, and the functions that read them back from JSON."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeGuard

from epcheck.records.bindings import Memory
from epcheck.records.gpu import GpuState

CALM = 0.05
"""The largest share of its time that a process may lose to other work and count as undisturbed."""


@dataclass(frozen=True)
class TimingSeries:
    """One timing as a comparison needs it. Each tuple has an entry for each fresh process."""

    medians: tuple[float, ...]
    """The median seconds of a run."""
    floors: tuple[float, ...] = ()
    """The seconds of the fastest run, which other work on the machine affects least."""
    references: tuple[float, ...] = ()
    """The seconds of a fixed workload between batches of runs: how fast the machine itself was."""
    contention: tuple[float, ...] = ()
    """The share of the process's time that it lost to other work on the machine."""
    group: str | None = None
    """Series of one group were measured interleaved, so their entries pair up."""
    of: Literal["run", "build"] = "run"
    delays: tuple[float, ...] = ()
    """The share of each floor that other work may have added."""
    engines: tuple[int, ...] = ()
    """Which of several separately built engines the process ran, where processes share engines."""
    gpu: GpuState | None = None
    """The GPU's typical state over all the processes."""


@dataclass(frozen=True)
class Timing:
    """The measured latency of one case at one input shape on one target."""

    shape: str
    """The shape's key in `Latency.median_seconds`, such as `N=4`."""
    tensors: Memory
    """`host` is a plain `session.run`; `device` has inputs and outputs bound on the device."""
    median_seconds: float
    series: TimingSeries
    dims: dict[str, int] = field(default_factory=dict)
    interval_seconds: tuple[float, float] | None = None
    """The median's 95% confidence interval."""
    percentile_seconds: dict[str, float] = field(default_factory=dict)
    """`p90`, `p95`, `p99` and `p99.9`, as far as there are enough samples for them."""
    samples: int = 0
    runs_per_second: float | None = None
    batch: int | None = None
    """The size of the symbolic first dimension that the inputs share."""
    create_seconds: float | None = None
    first_run_seconds: float | None = None
    peak_host_bytes: int | None = None
    """The peak memory beyond what the process held before it created the session."""
    peak_device_bytes: int | None = None
    first_token_seconds: float | None = None
    """For a decoder's prompt, the time to the first token: the median of the prompt's run."""
    tokens_per_second: float | None = None
    """For a decoder's run of one token after earlier ones."""
    device_meter: str | None = None
    """What measured `peak_device_bytes`. The figures of two meters can't be compared."""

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
    """The number of cores that the process may use."""
    device: str | None = None
    driver: str | None = None
    software: bool = False
    """True if the device is a software adapter."""
    precision: str | None = None
    """The precision as timed. For NVIDIA's providers it is coarser than what `parity` checks."""
    threads: int | None = None
    """The session's `intra_op_num_threads`; 0 is ONNX Runtime's own choice."""
    versions: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Latency:
    """All that the `latency` check measured for one case on one target."""

    timings: tuple[Timing, ...]
    conditions: Conditions | None = None
    noise: str | None = None
    """Why the machine counts as noisy."""
    remarks: tuple[str, ...] = ()
    """What was left unmeasured, and why."""
    unverified: str | None = None
    """Why the timed answers are not known to be right, if they are not."""

    @property
    def median_seconds(self) -> dict[str, float]:
        """The median time of each shape, with host tensors."""
        return {each.shape: each.median_seconds for each in self.timings if each.tensors == "host"}


def read_latency(metrics: Mapping[str, Any]) -> Latency | None:
    """Reads a result's metrics as a `Latency`. Returns None if they hold no time.

    Metrics that have only `median_seconds` give series of one entry.
    """
    try:
        timings = tuple(map(_read_timing, metrics.get("timings") or ()))
        conditions = metrics.get("conditions")
        conditions = Conditions(**_known_fields(Conditions, conditions)) if conditions else None
        noise, remarks = metrics.get("noise"), tuple(map(str, metrics.get("remarks") or ()))
    except (AttributeError, KeyError, TypeError, ValueError):
        # A vendor's test may record metrics of its own under the same names.
        timings, conditions, noise, remarks = (), None, None, ()
    medians = metrics.get("median_seconds")
    if not timings and isinstance(medians, Mapping):
        timings = tuple(
            Timing(str(shape), "host", seconds, TimingSeries((seconds,)), _parse_dims(str(shape)))
            for shape, seconds in medians.items()
            if _is_time(seconds)
        )
    if not timings:
        return None
    unverified = str(metrics["unverified"]) if metrics.get("unverified") else None
    return Latency(timings, conditions, str(noise) if noise else None, remarks, unverified)


def shown_latency(status: str, metrics: Mapping[str, Any]) -> Latency | None:
    """The times to show for a result: those of a pass, or unverified ones, which need a label."""
    if status == "pass" or (status == "inconclusive" and metrics.get("unverified")):
        return (
            read_latency(metrics) if "median_seconds" in metrics or "timings" in metrics else None
        )
    return None


def build_series(nights: Sequence[Mapping[str, Any]]) -> TimingSeries | None:
    """A series of the total build time in each night's `rebuilds` metrics.

    Returns None if no night has build times, or if any night's total is zero.
    """
    listed = (metrics.get("build_seconds") for metrics in nights)
    totals = tuple(sum(filter(_is_time, each)) for each in listed if isinstance(each, list))
    return TimingSeries(totals, of="build") if totals and all(totals) else None


def _read_timing(data: Mapping[str, Any]) -> Timing:
    """Reads one entry of `timings`. Raises one of the errors that `read_latency` catches."""
    timing, series_fields = _known_fields(Timing, data), _known_fields(TimingSeries, data["series"])
    for key, value in series_fields.items():
        if isinstance(value, list):
            series_fields[key] = tuple(value)
    if gpu := series_fields.get("gpu"):
        series_fields["gpu"] = _read_gpu_state(gpu)
    timing["series"] = series = TimingSeries(**series_fields)
    times = (timing["median_seconds"], *series.medians, *series.floors, *series.references)
    if not (series.medians and all(map(_is_time, times))):
        raise ValueError("not a time")
    if not all(isinstance(engine, int) for engine in series.engines):
        raise ValueError("not an engine's number")
    if interval := timing.get("interval_seconds"):
        timing["interval_seconds"] = tuple(interval)
    return Timing(**timing)


def _read_gpu_state(data: Mapping[str, Any]) -> GpuState:
    """Reads a series' `gpu`. Raises one of the errors that `read_latency` catches."""
    core, memory, celsius = (data.get(key) for key in ("core_mhz", "memory_mhz", "celsius"))
    return GpuState(
        int(core) if _is_time(core) else None,
        int(memory) if _is_time(memory) else None,
        celsius if isinstance(celsius, int) else None,
        str(data["power_state"]) if data.get("power_state") else None,
        tuple(map(str, data.get("throttled_by") or ())),
    )


def _known_fields(record: Any, data: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of `data` that are fields of `record`. A later epcheck may have added keys."""
    return {each.name: data[each.name] for each in fields(record) if each.name in data}


def _parse_dims(shape: str) -> dict[str, int]:
    """Parses a shape such as `N=4, S=128`."""
    pairs = (part.strip().partition("=") for part in shape.split(","))
    return {name: int(size) for name, _, size in pairs if size.isdecimal()}


def _is_time(value: object) -> TypeGuard[float]:
    return isinstance(value, (int, float)) and not isinstance(value, bool) and 0 < value < math.inf
