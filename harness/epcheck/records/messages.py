"""What travels between the harness and a worker."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

CPU = "CPUExecutionProvider"
CANNOT_CARRY = "CannotCarryError"
"""The exception for a value that onnxruntime's Python API can't pass in or out."""
UNWRITTEN = 0x5A
"""Each byte of the host memory that a run is handed. As a float it is neither NaN nor small."""

Options = dict[str, str]
Stack = tuple[tuple[str, Options], ...]
"""Providers with their options, in order of priority. See `TargetSpec.entry` for their names."""


@dataclass(frozen=True)
class Request:
    """Call `function` of `module` in the worker."""

    module: str
    function: str
    args: tuple[Any, ...]


DESCRIBE = Request("epcheck.worker.prepare", "describe", ())
"""Answered with an `Installation`."""


@dataclass(frozen=True)
class DriverActivity:
    """A dry driver's own account of one request."""

    builds: int = 0
    engine_loads: int = 0
    kernel_launches: int = 0
    limits: tuple[str, ...] = ()
    engines_run: tuple[str, ...] = ()


@dataclass(frozen=True)
class WorkerException:
    """An exception inside the worker."""

    type_name: str
    message: str
    traceback: str


@dataclass(frozen=True)
class Reply:
    value: Any = None
    raised: WorkerException | None = None
    driver: DriverActivity | None = None


@dataclass(frozen=True)
class WorkerSetup:
    """What a worker must do, once, before it can open sessions on a provider."""

    provider: str | None = CPU
    library: str | None = None
    package: str | None = None
    device: int = 0
    dry_family: str | None = None
    native_parts: tuple[str, ...] = ()
    """Which of the wheel's `libonnxruntime_providers_<part>.so` need a vendor's libraries."""
    default_log_severity: int = 2
    run_log_severity: int = 2
    behind: tuple[WorkerSetup, ...] = ()
    """The other members of a stack."""
    session_options: Options = field(default_factory=dict)


@dataclass(frozen=True)
class Installation:
    """The onnxruntime that a worker's interpreter has."""

    python: str
    version: str
    providers: tuple[str, ...]
    known_providers: tuple[str, ...]
    wheels: dict[str, str]
    """Every distribution that claims the `onnxruntime` package. More than one is a mix."""


@dataclass(frozen=True)
class SetupReply:
    """What came of a `WorkerSetup`."""

    provider: str
    device: str | None = None
    device_memory: bool = False
    versions: dict[str, str] = field(default_factory=dict)
    missing_libraries: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Each library that would not load, with the other major versions of it that are there."""
    behind: tuple[SetupReply, ...] = ()
    """The other members of a stack."""
    plugin: bool = False


@dataclass(frozen=True)
class LoadReply:
    providers: tuple[str, ...]
    seconds: float
    taken: dict[str, tuple[str, ...]] | None = None
    """See `Placement.taken`."""


@dataclass(frozen=True)
class RunReply:
    providers: tuple[str, ...]
    seconds: float
    outputs: dict[str, Any]
    cpu_seconds: float = 0.0


@dataclass(frozen=True)
class ResourceUsage:
    """What a process holds. None where that can't be read."""

    heap_bytes: int | None
    device_bytes: int | None
    threads: int | None
    descriptors: int | None


@dataclass(frozen=True)
class RaceJob:
    """A call that a thread repeats: a run, a copy of the feeds, or a session's whole life."""

    kind: Literal["run", "copy", "open"]
    session: int
    feeds: dict[str, Any]
    model: str = ""
    stack: Stack = ()


@dataclass(frozen=True)
class RaceAttempt:
    """One attempt at a race between jobs."""

    calls: int
    overlaps: int
    """The calls that began while another was under way."""
    odd_answers: tuple[list[dict[str, Any]], ...]
    """For each job, those furthest from what it gets alone."""


@dataclass(frozen=True)
class FunctionSource:
    """A function of a user's module, as the top-level statements that it depends on."""

    path: str
    source: str
    function: str
