"""What `latency` writes to results.json. The parts are the dataclasses of `records/latency.py`."""

from __future__ import annotations

from typing import Self

from epcheck.checks.metrics import Metrics
from epcheck.records.latency import Conditions, Latency, Timing, read_latency


class LatencyMetrics(Metrics):
    """The fields of a `Latency`, and its medians once more for readers that need nothing else."""

    median_seconds: dict[str, float] | None = None
    """By shape, with the tensors on the host."""
    first_token_seconds: dict[str, float] | None = None
    """For a decoder: the time to the first token, by the shape of each prompt."""
    tokens_per_second: dict[str, float] | None = None
    """For a decoder: the rate of generating, by the shape of each run of one token."""
    timings: tuple[Timing, ...] = ()
    conditions: Conditions | None = None
    noise: str | None = None
    remarks: tuple[str, ...] = ()
    unverified: str | None = None

    @classmethod
    def of(cls, latency: Latency) -> Self:
        metrics = cls(median_seconds=latency.median_seconds, **vars(latency))
        host = [timing for timing in latency.timings if timing.tensors == "host"]
        if first := {t.shape: t.first_token_seconds for t in host if t.first_token_seconds}:
            metrics.first_token_seconds = first
        if rates := {t.shape: t.tokens_per_second for t in host if t.tokens_per_second}:
            metrics.tokens_per_second = rates
        return metrics

    @property
    def latency(self) -> Latency | None:
        """The times that these metrics hold, or None if they hold no valid time."""
        return read_latency(self.as_dict())
