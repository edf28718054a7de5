"""What is known of a provider's arithmetic, beside its precision."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Arithmetic:
    """The traits of a provider that its tolerance depends on."""

    float32_sums: bool = False
    """True if it adds up 16-bit products in float32."""
    fast_algorithms: bool = False
    """True if it may use a GPU's less exact algorithms, such as Winograd's."""
