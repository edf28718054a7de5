"""What a user may set in place of a derived tolerance."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Override:
    """An element may also differ by `atol + rtol * abs(wanted)`."""

    reason: str
    rtol: float = 0.0
    atol: float = 0.0
