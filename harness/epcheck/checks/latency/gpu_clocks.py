"""Sums up a GPU's state during a timing, and says how much of a change of time it can explain."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence

from epcheck.records.gpu import IDLE, POWER_CAP, GpuState

HOW_TO_LOCK = (
    "lock the clocks with `nvidia-smi --lock-gpu-clocks` or `rocm-smi --setperfdeterminism`"
)
_SAME_CLOCKS = math.log(1.03)
_LEAST_SHARE_THROTTLED = 0.25
"""A reason that fewer of the readings have moves neither a median nor a fastest run."""


def typical(readings: Sequence[GpuState]) -> GpuState | None:
    """The median clocks and the highest temperature, of the readings at which the GPU was busy."""
    readings = [each for each in readings if IDLE not in each.throttled_by] or readings
    if not readings:
        return None
    reasons = Counter(reason for each in readings for reason in each.throttled_by)
    least = _LEAST_SHARE_THROTTLED * len(readings)
    return GpuState(
        _median(each.core_mhz for each in readings),
        _median(each.memory_mhz for each in readings),
        max((each.celsius for each in readings if each.celsius is not None), default=None),
        statistics.mode(each.power_state for each in readings),
        tuple(sorted(reason for reason, count in reasons.items() if count >= least)),
    )


def may_slow(before: GpuState | None, after: GpuState | None) -> float:
    """The log of the largest slowdown that the change of state can explain. 0 if none is known."""
    before, after = before or GpuState(), after or GpuState()
    if set(throttling(after)) - set(throttling(before)):
        return math.inf  # the reported clock needn't show it
    if IDLE in before.throttled_by + after.throttled_by:
        return 0.0  # an idle GPU's low clock follows from the work that it gets
    clocks = (before.core_mhz, after.core_mhz), (before.memory_mhz, after.memory_mhz)
    drop = max((math.log(old / new) for old, new in clocks if old and new), default=0.0)
    return drop if drop > _SAME_CLOCKS else 0.0


def differ(one: GpuState | None, other: GpuState | None) -> bool:
    return bool(may_slow(one, other) or may_slow(other, one))


def throttling(state: GpuState) -> list[str]:
    """The reasons that a healthy GPU doesn't have. Many run at their power cap under any load."""
    return [reason for reason in state.throttled_by if reason not in (IDLE, POWER_CAP)]


def in_words(state: GpuState | None) -> str:
    """Describes a state, as in `1590 MHz, memory 5001 MHz, 71 C, P0, power cap`."""
    if state is None:
        return ""
    parts = (
        state.core_mhz and f"{state.core_mhz} MHz",
        state.memory_mhz and f"memory {state.memory_mhz} MHz",
        state.celsius and f"{state.celsius} C",
        state.power_state,
        *state.throttled_by,
    )
    return ", ".join(part for part in parts if part)


def _median(values: Iterable[int | None]) -> int | None:
    known = [value for value in values if value]
    return statistics.median_high(known) if known else None
