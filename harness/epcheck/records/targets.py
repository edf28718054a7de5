"""The records of a target: as it is declared, and as a probe found it.

A target is what tests run on: a provider, with its options and a Python interpreter.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from epcheck.records.messages import Options

Precision = Literal["fp32", "tf32", "fp16", "bf16"]
"""The precisions that a provider may compute in, from the finest to the coarsest."""
Need = Literal[
    "device_memory", "explicit_profiles", "real_numbers", "build_evidence", "engine_cache", "plugin"
]
"""A capability that a test can require and a target can offer."""

DRY_SUFFIX = "-dry"


@dataclass(frozen=True)
class Support:
    """An operator that a vendor says the provider runs."""

    op: str
    """The operator's type, with its domain in front unless it is one of ONNX's."""
    first_opset: int = 0
    last_opset: int | None = None
    dtypes: tuple[str, ...] = ()
    """The element types, as ONNX's text format spells them. Empty means all types."""


@dataclass(frozen=True)
class TargetSpec:
    """The declaration of a target: a provider, its options and an interpreter."""

    name: str
    provider: str | None = None
    library: str | None = None
    package: str | None = None
    device: int = 0
    python: str | None = None
    options: Options = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    dry: bool = False
    """True if the provider runs on a stand-in driver in place of a GPU."""
    explicit_profiles: bool = False
    static_shapes: bool | None = None
    """True if each model gets fixed input shapes, with a session for each. None if not said."""
    precision: Precision | None = None
    configured: bool = False
    """True if the user's configuration mentions the target."""
    build_log: str | None = None
    """A regular expression for the log line of a build. It replaces the provider's own patterns."""
    cache_option: str | None = None
    """The provider option that names its cache folder."""
    cache_glob: str | None = None
    """Matches the files in the cache folder of which each build writes one."""
    cache_options: Options = field(default_factory=dict)
    """Further options that turn the cache on."""
    stack: tuple[TargetSpec, ...] = ()
    """A stack's members, in order of priority. `provider` and `options` are the first member's."""
    wraps: tuple[str, ...] = ()
    """The targets whose coverage and numbers this one must match."""
    other_options: tuple[Options, ...] = ()
    """Sets of options with which another session in the process might override `options`."""
    supports: tuple[Support, ...] = ()
    dealt_device: int | str | None = None
    """The device that this process was assigned, if the run is spread over several."""
    session_options: Options = field(default_factory=dict)
    """ONNX Runtime's configuration entries for each of the target's sessions."""
    custom_op_libraries: tuple[str, ...] = ()
    """The paths of the run's libraries of custom operators, which every session gets."""
    tf32_by_option: bool = False
    """True if the process must leave TF32 to each session's option, so that sessions can differ."""

    @property
    def entry(self) -> str:
        """The target's name in a `Stack`. A plugin's provider may be unknown until it is loaded."""
        return self.provider or self.library or self.package or ""


@dataclass(frozen=True)
class TargetInfo:
    """What a probe found out about a target: an entry under `targets` in results.json.

    The target's `env` is left out, because it may hold secrets.
    """

    available: bool
    dry: bool = False
    installed: bool = True
    configured: bool = False
    required: bool = False
    """True if the run is incomplete without this target."""
    provider: str | None = None
    device: str | None = None
    precision: Precision | None = None
    offers: tuple[Need, ...] = ()
    options: Options = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    cause: str | None = None
    """Why the target is not available. `cure` says what to do about that."""
    cure: str | None = None
    warnings: tuple[str, ...] = ()
    stack: dict[str, str] = field(default_factory=dict)
    """The provider of each member of a stack, in order of priority."""
    wraps: tuple[str, ...] = ()
    session_options: Options = field(default_factory=dict)
    unknown_options: tuple[str, ...] = ()
    """In words, each configured option that the provider ignores."""
    variables: dict[str, str] = field(default_factory=dict)
    """The inherited environment variables that may change the results or the device."""
