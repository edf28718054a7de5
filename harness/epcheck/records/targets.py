"""A target as it is declared, and as a probe found it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from epcheck.records.messages import Options

Precision = Literal["fp32", "tf32", "fp16", "bf16"]
"""From the finest to the coarsest."""
Need = Literal[
    "device_memory", "explicit_profiles", "real_numbers", "build_evidence", "engine_cache", "plugin"
]

DRY_SUFFIX = "-dry"


@dataclass(frozen=True)
class Support:
    """An operator that a vendor says the provider runs."""

    op: str
    """With its domain in front, unless it is one of ONNX's."""
    first_opset: int = 0
    last_opset: int | None = None
    dtypes: tuple[str, ...] = ()
    """As ONNX text spells them. With none, all."""


@dataclass(frozen=True)
class TargetSpec:
    """A provider, its options and an interpreter."""

    name: str
    provider: str | None = None
    library: str | None = None
    package: str | None = None
    device: int = 0
    python: str | None = None
    options: Options = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    dry: bool = False
    explicit_profiles: bool = False
    static_shapes: bool = False
    """It is given each model with fixed input shapes, in a session for each."""
    precision: Precision | None = None
    configured: bool = False
    """The user's configuration mentions it."""
    build_log: str | None = None
    """A regular expression for the line that tells of a build, in place of the provider's own."""
    cache_option: str | None = None
    """The provider option that names its cache folder."""
    cache_glob: str | None = None
    """The files in that folder of which each build writes one."""
    cache_options: Options = field(default_factory=dict)
    """Further options that turn the cache on."""
    stack: tuple[TargetSpec, ...] = ()
    """A stack's members, in order of priority. Its provider and options are the first's."""
    wraps: tuple[str, ...] = ()
    """The targets whose coverage and numbers this one must match."""
    other_options: tuple[Options, ...] = ()
    """Sets of options that another session of the process might lay over these."""
    supports: tuple[Support, ...] = ()
    dealt_device: int | str | None = None
    """The one of several devices that this process was given."""
    session_options: Options = field(default_factory=dict)
    """ONNX Runtime's configuration entries, for each of its sessions."""

    @property
    def entry(self) -> str:
        """Its name in a `Stack`. A plugin's provider may be unknown until the library is loaded."""
        return self.provider or self.library or self.package or ""


@dataclass(frozen=True)
class TargetInfo:
    """An entry under `targets` in results.json. A target's `env` stays out: it may be secret."""

    available: bool
    dry: bool = False
    installed: bool = True
    configured: bool = False
    required: bool = False
    """The run is incomplete without it."""
    provider: str | None = None
    device: str | None = None
    precision: Precision | None = None
    offers: tuple[Need, ...] = ()
    options: Options = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    cause: str | None = None
    cure: str | None = None
    warnings: tuple[str, ...] = ()
    stack: dict[str, str] = field(default_factory=dict)
    """The provider of each member of a stack, in order of priority."""
    wraps: tuple[str, ...] = ()
    session_options: Options = field(default_factory=dict)
    unknown_options: tuple[str, ...] = ()
    """In words, each configured option that the provider ignores."""
