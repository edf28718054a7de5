"""What was seen on a provider. The checks judge these and nothing else."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from epcheck.records.copies import Copies as Copies
from epcheck.records.messages import CANNOT_CARRY, CPU, DriverActivity, Options

Phase = Literal["start", "load", "run", "teardown", "call"]

StoredProfile = dict[str, dict[int, tuple[tuple[int, int, int], ...]]]
"""A TensorRT `.profile` file: by tensor and axis, a (min, opt, max) for each profile."""

CANNOT_PROFILE = "CannotProfileError"
"""Stands for the exception of a model for which no explicit profile can be given."""
_CLEAN_REFUSAL = re.compile(
    r"Could not find an implementation for|Provider type for .* is not set"
    r"|Unsupported model IR version|only \*guarantees\* support for models stamped"
    r"|is not a registered function/op|No Op registered for|Failed to find kernel for"
    r"|is not currently registered or supported"
)
# The nodes as written had kernels, or they wouldn't have been assigned and then fused.
_FUSED_WITHOUT_KERNEL = re.compile(r"Failed to find kernel for \S+ \(node:'[^']*(Fusion|fused)")


@dataclass(frozen=True)
class WorkerFailure:
    """Why a request to a worker gave no answer."""

    kind: Literal["error", "crash", "timeout"]
    phase: Phase
    message: str
    signal: str | None = None
    log_tail: str = ""
    step: int | None = None
    exception: str | None = None
    logged: tuple[str, ...] = ()
    """What the log says of an error, beyond its message."""

    @property
    def is_clean_refusal(self) -> bool:
        """The model was turned down before anything was run or built for it."""
        at_load = self.kind == "error" and self.phase == "load"
        if at_load and self.exception in (CANNOT_CARRY, CANNOT_PROFILE):
            return True
        refused = at_load and _CLEAN_REFUSAL.search(self.message) is not None
        return refused and not _FUSED_WITHOUT_KERNEL.search(self.message)


@dataclass(frozen=True)
class Build:
    engine: str | None
    """None where the provider's log doesn't name it."""
    seconds: float | None
    key: str | None = None
    """Where a provider logs each use of what it has built: what tells one from another."""


@dataclass(frozen=True)
class SuspectedBuild:
    """A run that logged no build, yet was busy for long enough to hide one."""

    busy_seconds: float
    """The lesser of wall and CPU time: neither a loaded machine nor many threads add to it."""
    repeat_seconds: float


@dataclass(frozen=True)
class Placement:
    """Where the nodes of the optimized graph run. Memcpy nodes are left out."""

    nodes: dict[str, int]
    """By provider. A compiled partition is one node."""
    ops: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By provider. ONNX Runtime lists them only when several providers share the graph."""
    taken: dict[str, tuple[str, ...]] | None = None
    """By provider, the operators that it was given, before it fused or compiled them.

    None where the release doesn't record them."""

    def ran_on(self, provider: str) -> bool:
        # A graph that folds into constants has no node, and the CPU computed those.
        return provider == CPU or self.nodes.get(provider, 0) > 0


@dataclass(frozen=True)
class Passes:
    """ONNX Runtime's graph transformers in one session, in the order in which they ran."""

    ran: tuple[str, ...] = ()
    modified: tuple[str, ...] = ()
    """Those that changed the graph, or began and never ended."""


@dataclass(frozen=True)
class CallRecord:
    """The creation of a session, or one run of it."""

    seconds: float
    builds: tuple[Build, ...] | None = None
    """None where the provider gives no evidence of its builds."""
    engines_written: int | None = None
    """Files written to the engine cache: a second witness. None where there is no cache."""
    outputs: dict[str, Any] = field(default_factory=dict)
    contradiction: str | None = None
    """How its log shows that lines about builds are missing."""
    suspicion: SuspectedBuild | None = None


@dataclass(frozen=True)
class SessionRecord:
    """One session from creation to teardown, as far as it got."""

    provider: str
    """In a stack, the first member that took a node."""
    dry: bool
    load: CallRecord | None = None
    runs: tuple[CallRecord, ...] = ()
    placement: Placement | None = None
    copies: Copies | None = None
    """None where the log didn't hold the evidence."""
    failure: WorkerFailure | None = None
    cold: bool = True
    """Nothing that an earlier session built was at hand."""
    steady_seconds: tuple[float, ...] | None = None
    """Each step's time when it is repeated."""
    driver: tuple[DriverActivity, ...] = ()
    """A dry driver's account of each request, a failed one included."""
    passes: Passes = Passes()
    derived_options: Options = field(default_factory=dict)
    """What was added to the target's options for this model, such as a profile."""
    seconds: float = 0.0
    """The wall time of it all, which is what doing it again may cost."""
    ignored_options: dict[str, str] = field(default_factory=dict)
    """Each option that the provider was seen to ignore, with the evidence."""
    stored_profiles: dict[str, StoredProfile] = field(default_factory=dict)
    """Those in the engine folder when the session ended, by the stem of the file."""
    stack: tuple[str, ...] = ()
    """The providers of a stack's members, in order of priority."""
    logged: tuple[str, ...] = ()
    """The errors that were logged while the provider took no node."""

    def but(self, **changes: Any) -> SessionRecord:
        """As `dataclasses.replace`, at a tenth of the time: a trial is changed at every stage."""
        assert changes.keys() <= vars(self).keys()
        changed = object.__new__(SessionRecord)
        vars(changed).update(vars(self), **changes)
        return changed

    @property
    def stages(self) -> tuple[CallRecord, ...]:
        return () if self.load is None else (self.load, *self.runs)

    @property
    def fell_back(self) -> bool:
        return self.placement is not None and not self.placement.ran_on(self.provider)

    @property
    def builds(self) -> list[int] | None:
        """Builds at creation and in each run. None where there is no evidence."""
        if any(stage.builds is None for stage in self.stages):
            return None
        return [len(stage.builds or ()) for stage in self.stages]
