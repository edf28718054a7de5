"""What `outputs` writes to results.json."""

from __future__ import annotations

from collections.abc import Sequence

from epcheck.checks.metrics import Metrics


class OutputsMetrics(Metrics):
    """The results of running with the caller's output buffers, and the extra memory used."""

    memories: Sequence[str] = ()
    """Where the buffers were: `host`, `device` or both."""
    bound_outputs: Sequence[str] = ()
    bound_runs: int = 0
    wrong_buffers: int = 0
    """The number of runs with a buffer that doesn't fit its output."""
    refused: int = 0
    """How many of those runs the provider refused."""
    faults: Sequence[str] = ()
    output: str | None = None
    """The output with the first fault."""

    # Where peak memory was measured:
    extra_bytes_over_output_bytes: float = 0.0
    """Near 0 if the outputs are written directly, and near 1 if they are copied."""
    extra_bytes: int | None = None
    output_bytes: int | None = None
    measured_in: str | None = None
    meters: Sequence[str] = ()
