"""The request and the replies for runs that use an IOBinding with buffers that the caller owns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

Memory = Literal["host", "device"]


@dataclass(frozen=True)
class BindingRequest:
    """Asks a worker for one run through the open session's IOBinding."""

    feeds: dict[str, Any]
    fills: dict[str, Any]
    """What each output's buffer holds before the run, which also gives its type and shape."""
    memory: Memory
    allocated: tuple[str, ...] = ()
    """The outputs that ONNX Runtime is left to allocate."""
    slot: int = 0
    """Which of each output's two buffers to use, 0 or 1. Both are reused as shapes change."""
    carried: dict[str, str] = field(default_factory=dict)
    """Maps an input to the output whose buffer in the other slot it is bound to, unchanged."""
    shared: dict[str, str] = field(default_factory=dict)
    """Maps an input to the output whose buffer it shares in this run, for an in-place update."""
    room: int = 0
    """The bytes to allocate at least: what a provider would write if it ignored a buffer's shape.
    """
    may_refuse: bool = False
    """If True, an error of the run is returned in `BoundRun.error`, and is not raised."""


@dataclass(frozen=True)
class BoundRun:
    """What a run through an IOBinding did to the caller's buffers."""

    contents: dict[str, Any]
    """The value of each output after the run, including those that ONNX Runtime allocated."""
    error: str | None = None
    moved: tuple[str, ...] = ()
    """Outputs for which the binding now holds some other memory than the caller's."""
    overruns: dict[str, tuple[int, int]] = field(default_factory=dict)
    """By output, how many guard bytes changed before its buffer and after it."""
    changed_inputs: tuple[str, ...] = ()
    stale_writes: tuple[str, ...] = ()
    """Outputs whose buffer changed while it was not bound."""
    guarded: bool = True
    """True if every output's buffer had guard bytes, so that an overrun would show."""


@dataclass(frozen=True)
class PeakMemory:
    """How much a worker's memory grew during the first bound run that had large outputs."""

    memory: Memory
    output_bytes: int
    in_host_ram: bool
    """True if the buffers are in the host's RAM: they are host memory, or a software adapter's."""
    host: int | None
    """The growth in bytes. It includes the caller's buffers, whose pages the run touches first."""
    device: int | None
    device_meter: str | None = None
    """The name of what measured `device`."""
    meter_is_shared: bool = False
    """True if `device` also counts the memory of other processes."""
    error: str | None = None
    why_no_meter: str = ""
    """Why the memory of a provider's device can't be measured, if it can't."""
