"""The messages that travel between the harness and a worker process."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from epcheck.records.gpu import DeviceMeter

CPU = "CPUExecutionProvider"
CANNOT_CARRY = "CannotCarryError"
"""The name of the exception for a value that onnxruntime's Python API can't pass in or out."""
CUSTOM_OPS_KEY = "custom_op_libraries"
"""The configuration's key for libraries of custom operators, which messages name."""
UNWRITTEN = 0x5A
"""The byte that fills host memory which a run allocates. As a float it is not NaN or small."""

LOG_VERBOSE, LOG_INFO, LOG_WARNING, LOG_ERROR, LOG_FATAL = range(5)
"""ONNX Runtime's log severity levels."""

Options = dict[str, str]
Stack = tuple[tuple[str, Options], ...]
"""Providers with their options, in order of priority. See `TargetSpec.entry` for their names."""

CONTEXT_ENABLE, CONTEXT_PATH = "ep.context_enable", "ep.context_file_path"


def saving_entries(path: str, embed: bool) -> Options:
    """The config entries with which a session saves its model at `path`, with EPContext nodes."""
    return {CONTEXT_ENABLE: "1", CONTEXT_PATH: path, "ep.context_embed_mode": str(int(embed))}


@dataclass(frozen=True)
class Request:
    """Asks a worker to call `function` of `module` with `args`."""

    module: str
    function: str
    args: tuple[Any, ...]


DESCRIBE = Request("epcheck.worker.prepare", "describe", ())
"""Asks a worker for its `Installation`."""


@dataclass(frozen=True)
class DriverActivity:
    """What a dry driver, the stand-in for a GPU's libraries, counted during one request."""

    builds: int = 0
    engine_loads: int = 0
    kernel_launches: int = 0
    limits: tuple[str, ...] = ()
    """A sentence for each time that the dry driver could not do something."""
    engines_run: tuple[str, ...] = ()
    uncertain_operators: tuple[str, ...] = ()
    """The operators that the real library may well place otherwise."""


@dataclass(frozen=True)
class WorkerException:
    """An exception that a request raised inside the worker."""

    type_name: str
    message: str
    traceback: str


@dataclass(frozen=True)
class Reply:
    """A worker's reply to one request: the returned value, or the exception."""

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
    """The dry driver to install in place of the vendor's libraries, if any."""
    native_parts: tuple[str, ...] = ()
    """Which of the wheel's `libonnxruntime_providers_<part>.so` need a vendor's libraries."""
    default_log_severity: int = LOG_WARNING
    run_log_severity: int = LOG_WARNING
    later_members: tuple[WorkerSetup, ...] = ()
    """The setups of a stack's other members, in order of priority."""
    session_options: Options = field(default_factory=dict)
    custom_op_libraries: tuple[str, ...] = ()


@dataclass(frozen=True)
class Installation:
    """The onnxruntime that a worker's interpreter has."""

    python: str
    version: str
    providers: tuple[str, ...]
    """The providers in this build. `known_providers` has all that the release knows by name."""
    known_providers: tuple[str, ...]
    wheels: dict[str, str]
    """The version of each distribution that installs `onnxruntime`. Several mean a mixed install.
    """


@dataclass(frozen=True)
class SetupReply:
    """What a worker found when it loaded the provider of a `WorkerSetup`."""

    provider: str
    device: str | None = None
    device_memory: bool = False
    versions: dict[str, str] = field(default_factory=dict)
    missing_libraries: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Each library that would not load, with the other major versions of it that are there."""
    later_members: tuple[SetupReply, ...] = ()
    """The replies for a stack's other members, in order of priority."""
    plugin: bool = False


@dataclass(frozen=True)
class LoadReply:
    """The reply to the creation of a session."""

    providers: tuple[str, ...]
    seconds: float
    taken: dict[str, tuple[str, ...]] | None = None
    """The operators that each provider was given. See `Placement.taken`."""
    skips_runs: bool = False
    """True if the session is not going to be run, because only the CPU provider took nodes."""


@dataclass(frozen=True)
class RunReply:
    """The reply to one run of a session."""

    providers: tuple[str, ...]
    seconds: float
    outputs: dict[str, Any]
    cpu_seconds: float = 0.0


@dataclass(frozen=True)
class ResourceUsage:
    """The resources that a process holds. A field is None if it can't be read."""

    heap_bytes: int | None
    device_bytes: int | None
    threads: int | None
    descriptors: int | None
    device_meter: DeviceMeter | None = None
    """None if the provider has no device memory."""
    disturbed: bool = False
    """True if a shared meter moved while this process was idle."""


@dataclass(frozen=True)
class RaceJob:
    """A call that a thread repeats: a run, a copy of the feeds, or a session's whole life."""

    kind: Literal["run", "copy", "open"]
    session: int
    """The key of an open session, for `run` and `copy`. `open` uses `model` and `stack`."""
    feeds: dict[str, Any]
    model: str = ""
    stack: Stack = ()


@dataclass(frozen=True)
class RaceAttempt:
    """The outcome of running several jobs at once, each on its own thread."""

    calls: int
    overlaps: int
    """The number of calls that began while another was under way."""
    odd_answers: tuple[list[dict[str, Any]], ...]
    """For each job, the outputs that differ most from those that it gives alone."""


@dataclass(frozen=True)
class FunctionSource:
    """A function of a user's module, as the top-level statements that it depends on."""

    path: str
    source: str
    function: str
