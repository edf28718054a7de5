"""The tolerance that a user may set for a case, beside the one that epcheck derives."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Override:
    """A user's tolerance: an element may also differ by `atol + rtol * abs(expected)`."""

    reason: str
    rtol: float = 0.0
    atol: float = 0.0
