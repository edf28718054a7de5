"""The records of what measures a GPU's memory, and of the GPU's clocks."""

from __future__ import annotations

from dataclasses import dataclass

DRY_METER = "the dry driver"
HEAP_METER, MAPPINGS_METER = "the host's heap", "shared mappings"
"""The meters for a software adapter, whose device memory is the host's."""
IDLE, POWER_CAP = "idle", "power cap"


@dataclass(frozen=True)
class DeviceMeter:
    """The source of a target's readings of device memory, or the reason why it has none."""

    name: str = ""
    gpu: str = ""
    """The GPU's UUID from NVML, or its PCI address. Empty if it isn't known."""
    shared: bool = False
    """True if the readings count the memory of other processes too."""
    why_none: str = ""


@dataclass(frozen=True)
class GpuState:
    """A GPU's clocks and temperature. A field is None if the driver doesn't give it."""

    core_mhz: int | None = None
    memory_mhz: int | None = None
    celsius: int | None = None
    power_state: str | None = None
    """NVIDIA's performance state, such as `P0`, or AMD's performance level, such as `auto`."""
    throttled_by: tuple[str, ...] = ()
    """What held the clocks down, such as `power cap`. Only NVIDIA's driver says."""
