"""The records of what was observed while a provider ran a session, which the checks judge."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from epcheck.records.copies import Copies as Copies
from epcheck.records.messages import CANNOT_CARRY, CPU, DriverActivity, Options

Phase = Literal["start", "load", "run", "teardown", "call"]

StoredProfile = dict[str, dict[int, tuple[tuple[int, int, int], ...]]]
"""A TensorRT `.profile` file: by tensor and axis, a (min, opt, max) for each profile."""

CANNOT_PROFILE = "CannotProfileError"
"""The `WorkerFailure.exception` of a model for which no explicit profile can be given."""
NOT_SUPPORTED = re.compile(
    r"(?i)(not|n't)( yet| currently)? (support|implement)|unsupported|only\b.*\bsupported"
)
"""Matches an error which says that something is not supported or not implemented."""
CAST_WITHOUT_KERNEL = r"Type Error: .* input parameter \(InsertedPrecisionFreeCast_"
"""How older releases refuse a float16 node that no provider took, if float32 is invalid for it."""
_CLEAN_REFUSAL = re.compile(
    r"Could not find an implementation for|Provider type for .* is not set"
    r"|Unsupported model IR version|only \*guarantees\* support for models stamped"
    r"|is not a registered function/op|No Op registered for|Failed to find kernel for"
    rf"|is not currently registered or supported|{CAST_WITHOUT_KERNEL}"
    # ONNX Runtime adds attributes to its own operators without giving them a new version.
    r'|"com\.microsoft", -1\).* Unrecognized attribute'
)
_CAPABILITY_ERROR = re.compile(r"GetCapability\(\) for \S+ failed")
# No clean refusal: the original nodes had kernels, or they wouldn't have been assigned and fused.
_FUSED_WITHOUT_KERNEL = re.compile(r"Failed to find kernel for \S+ \(node:'[^']*(Fusion|fused)")


@dataclass(frozen=True)
class WorkerFailure:
    """The error, crash or timeout with which a request to a worker ended."""

    kind: Literal["error", "crash", "timeout"]
    phase: Phase
    message: str
    signal: str | None = None
    log_tail: str = ""
    step: int | None = None
    """The index of the run that failed, if it was a run."""
    exception: str | None = None
    """The name of the exception's class, for an error."""
    logged: tuple[str, ...] = ()
    """What the log says of an error, beyond its message."""

    @property
    def is_clean_refusal(self) -> bool:
        """True if the model was refused before anything was run or built for it."""
        if self.kind != "error" or self.phase != "load":
            return False
        if self.exception in (CANNOT_CARRY, CANNOT_PROFILE):
            return True
        refused = _CLEAN_REFUSAL.search(self.message) is not None
        return refused and not _FUSED_WITHOUT_KERNEL.search(self.message)


@dataclass(frozen=True)
class Build:
    """One compilation of an engine by a provider."""

    engine: str | None
    """The engine's name. None if the provider's log doesn't give it."""
    seconds: float | None
    key: str | None = None
    """Identifies what was built, for a provider that logs each use of it and not only the build."""


@dataclass(frozen=True)
class SuspectedBuild:
    """A run that logged no build, yet was busy for long enough to hide one."""

    busy_seconds: float
    """The lesser of wall and CPU time: neither a loaded machine nor many threads add to it."""
    repeat_seconds: float
    """The time of the same run when it was repeated at once."""


@dataclass(frozen=True)
class Placement:
    """Where the nodes of the optimized graph run. Memcpy nodes are left out."""

    nodes: dict[str, int]
    """The number of nodes on each provider. A compiled partition is one node."""
    ops: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Each provider's operators. ONNX Runtime lists them only if providers share the graph."""
    taken: dict[str, tuple[str, ...]] | None = None
    """The operators that each provider was given, before it fused or compiled them.

    None if this release of ONNX Runtime doesn't record them.
    """
    cpu_nodes: tuple[str, ...] = field(default=(), compare=False)
    """The names of the CPU provider's nodes, which are listed when `ops` are."""

    def ran_on(self, provider: str) -> bool:
        """True if the provider took a node. Always true of the CPU provider."""
        # A graph that folds into constants has no node, and the CPU computed those.
        return provider == CPU or self.nodes.get(provider, 0) > 0


@dataclass(frozen=True)
class Passes:
    """ONNX Runtime's graph transformers in one session, in the order in which they ran."""

    ran: tuple[str, ...] = ()
    modified: tuple[str, ...] = ()
    """The passes that changed the graph, or that began and never ended."""


@dataclass(frozen=True)
class CallRecord:
    """The record of one call: the creation of a session, or one run of it."""

    seconds: float
    builds: tuple[Build, ...] | None = None
    """None where the provider gives no evidence of its builds."""
    engines_written: int | None = None
    """The number of files written to the engine cache, which confirms `builds`. None without one.
    """
    outputs: dict[str, Any] = field(default_factory=dict)
    contradiction: str | None = None
    """How the call's log shows that lines about builds are missing."""
    suspected_build: SuspectedBuild | None = None


@dataclass(frozen=True)
class SessionRecord:
    """The record of one session from creation to teardown, as far as it got."""

    provider: str
    """ONNX Runtime's name for the provider. In a stack, the first member that took a node."""
    dry: bool
    load: CallRecord | None = None
    runs: tuple[CallRecord, ...] = ()
    placement: Placement | None = None
    copies: Copies | None = None
    """None where the log didn't hold the evidence."""
    failure: WorkerFailure | None = None
    cold: bool = True
    """True if the session could reuse nothing that an earlier session had built."""
    steady_seconds: tuple[float, ...] | None = None
    """Each step's time when it is repeated."""
    driver: tuple[DriverActivity, ...] = ()
    """What the dry driver counted during each request, including a request that failed."""
    passes: Passes = Passes()
    derived_options: Options = field(default_factory=dict)
    """What was added to the target's options for this model, such as a profile."""
    seconds: float = 0.0
    """The wall time of the whole session, which is what repeating it may cost."""
    ignored_options: dict[str, str] = field(default_factory=dict)
    """Each option that the provider was seen to ignore, with the evidence."""
    stored_profiles: dict[str, StoredProfile] = field(default_factory=dict)
    """The profiles in the engine folder when the session ended, by the stem of the file."""
    stack: tuple[str, ...] = ()
    """The providers of a stack's members, in order of priority."""
    logged: tuple[str, ...] = ()
    """The errors that were logged at creation, if the provider took no node."""
    placement_before_failure: Placement | None = None
    """Where the nodes had been placed when the session's creation failed, if it got that far."""
    skipped_runs: bool = False
    """True if nothing was run, because the provider took no node. See `Model.skip_if_declined`."""

    def but(self, **changes: Any) -> SessionRecord:
        """Returns a changed copy."""
        return replace(self, **changes)

    @property
    def stages(self) -> tuple[CallRecord, ...]:
        """The session's creation, followed by its runs."""
        return () if self.load is None else (self.load, *self.runs)

    @property
    def fell_back(self) -> bool:
        """True if the provider took no node, so that other providers did all the work."""
        return self.placement is not None and not self.placement.ran_on(self.provider)

    @property
    def capability_error(self) -> str | None:
        """A plugin's error as it chose its nodes. ONNX Runtime only logs that, and goes on."""
        return next((text for text in self.logged if _CAPABILITY_ERROR.search(text)), None)

    @property
    def builds(self) -> list[int] | None:
        """The number of builds at creation and in each run. None if there is no evidence."""
        if any(stage.builds is None for stage in self.stages):
            return None
        return [len(stage.builds or ()) for stage in self.stages]
