"""What `isolation` writes to results.json. `checks/races.py` adds the counts of a race."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from epcheck.checks.metrics import Metrics


class WrappedComparison(Metrics):
    """How a provider that wraps others compares with one of them, on one model."""

    nodes: dict[str, int] | None
    """The number of nodes that each provider took on the wrapped target."""
    uncovered: dict[str, int]
    """The operators that only the wrapper leaves to the CPU, with their counts."""
    parity: str | None
    """The status of the wrapped target's parity."""
    identical: bool | None
    """True if the outputs are equal bit for bit. None if there were no numbers to compare."""


class IsolationMetrics(Metrics):
    """The measurements of the isolation tests. Each test records only a few of them."""

    cycles: int | None = None
    """The number of sessions that were created, run and destroyed in search of a leak."""
    growth_per_cycle: dict[str, float | None] | None = None
    """By resource. The growth is None for a resource that can't be read."""
    device_meter: str | None = None
    """What measured the device memory."""
    budget: int | float | None = None
    """The bytes of heap that a cycle may leave behind."""
    overlaps: int = 0
    """The number of a race's calls that began during another."""
    overwritten: Sequence[str] = ()
    """The runs whose outputs changed after they were returned."""
    options: dict[str, Any] | None = None
    """The options that leaked into another session. None stands for turning the optimizer off."""
    wrapped: dict[str, WrappedComparison] | None = None
    """By the name of the wrapped target."""
    refusal: str | None = None
    """The error with which a damaged compiled model was refused."""
    second_name_refused: str | None = None
    """The error with which a plugin library refused to be registered under a second name."""
