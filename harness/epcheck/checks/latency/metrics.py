"""What `latency` writes to results.json. The parts are the dataclasses of `records/latency.py`."""

from __future__ import annotations

from typing import Self

from epcheck.checks.metrics import Metrics
from epcheck.records.latency import Conditions, Latency, Timing, read_latency


class LatencyMetrics(Metrics):
    """The fields of a `Latency`, and its medians once more for readers that need nothing else."""

    median_seconds: dict[str, float] | None = None
    """By shape, with the tensors on the host."""
    timings: tuple[Timing, ...] = ()
    conditions: Conditions | None = None
    noise: str | None = None
    remarks: tuple[str, ...] = ()

    @classmethod
    def of(cls, latency: Latency) -> Self:
        return cls(median_seconds=latency.median_seconds, **vars(latency))

    @property
    def latency(self) -> Latency | None:
        """The times that these metrics hold, or None if they hold no valid time."""
        return read_latency(self.as_dict())
