"""Runs on buffers that the caller supplies: what a worker is asked, and what it saw."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

Memory = Literal["host", "device"]


@dataclass(frozen=True)
class BindingRequest:
    """One run through the session's IOBinding."""

    feeds: dict[str, Any]
    fills: dict[str, Any]
    """What each output's buffer holds before the run, which also gives its type and shape."""
    memory: Memory
    allocated: tuple[str, ...] = ()
    """The outputs that ONNX Runtime is left to allocate."""
    slot: int = 0
    """Each output has two allocations, 0 and 1, which are used again as shapes change."""
    carried: dict[str, str] = field(default_factory=dict)
    """Inputs that are bound to an output's buffer in the other slot, as it stands."""
    shared: dict[str, str] = field(default_factory=dict)
    """Inputs that are bound to the very buffer that an output is written to."""
    room: int = 0
    """The bytes that a provider would write if it ignored a buffer's shape."""
    may_refuse: bool = False


@dataclass(frozen=True)
class BoundRun:
    contents: dict[str, Any]
    """Of each output's buffer, and of those that ONNX Runtime allocated."""
    error: str | None = None
    moved: tuple[str, ...] = ()
    """Outputs for which the binding now holds some other memory than the caller's."""
    overruns: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The guard bytes that changed before and after an output's buffer."""
    changed_inputs: tuple[str, ...] = ()
    stale_writes: tuple[str, ...] = ()
    """Outputs whose buffer changed while it was not bound."""
    guarded: bool = True


@dataclass(frozen=True)
class PeakMemory:
    """How memory grew in the first run that had large outputs."""

    memory: Memory
    output_bytes: int
    in_host_ram: bool
    """Host memory is, and so is a software adapter's."""
    host: int | None
    """The caller's buffers included: their pages are first touched by the run."""
    device: int | None
    device_meter: str | None = None
    meter_is_shared: bool = False
    error: str | None = None
