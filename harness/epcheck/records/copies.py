"""Copies between host and device: what the log says of them, and the graph that they sit in."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

Direction = Literal["to_host", "from_host"]
Memory = Literal["host", "device"]
Scope = tuple[str, ...]
"""The way to a subgraph, one entry for each level. Empty for the main graph."""
NodeKey = tuple[str, str]
"""An operator type and a node's name: all that the log tells of a node."""

MEMCPY: dict[str, Direction] = {"MemcpyToHost": "to_host", "MemcpyFromHost": "from_host"}


@dataclass(frozen=True)
class SessionLog:
    """What the creation of a session told of single nodes and tensors."""

    added: tuple[tuple[Direction, str], ...] = ()
    placed: dict[str, tuple[NodeKey, ...]] = field(default_factory=dict)
    """By provider, without the Memcpy nodes. The lists are empty where one provider has all."""
    without_kernel: frozenset[NodeKey] = frozenset()
    kept_on_cpu: frozenset[str] = frozenset()
    """The names of the nodes that ONNX Runtime took for shape arithmetic."""
    rewrites: tuple[str, ...] = ()
    """Each optimizer pass that changed the graph, as often as it did."""


@dataclass(frozen=True)
class Copies:
    """The Memcpy nodes that ONNX Runtime inserted, subgraphs included."""

    to_host: int
    from_host: int
    log: SessionLog = field(default=SessionLog(), compare=False, repr=False)

    @property
    def total(self) -> int:
        return self.to_host + self.from_host


@dataclass(frozen=True)
class Copy:
    scope: Scope
    tensor: str
    direction: Direction


@dataclass(frozen=True)
class Port:
    """An input or output of a node."""

    tensor: str
    memory: Memory | None
    """Where the kernel wants or leaves it. None where that isn't known."""
    index: int = 0


@dataclass(frozen=True, eq=False)
class PlacedNode:
    op: str
    name: str
    provider: str | None
    """None where the log can't tell this node from another."""
    reads: tuple[Port, ...]
    """Explicit inputs only: what its subgraphs take from outside is theirs."""
    writes: tuple[Port, ...]


@dataclass(frozen=True)
class PlacedGraph:
    """A graph as it is once the providers have their nodes, and before any copy is inserted."""

    nodes: tuple[PlacedNode, ...]
    constants: frozenset[str] = frozenset()
    """Its own initializers."""
    scope: Scope = ()
    subgraphs: tuple[PlacedGraph, ...] = ()

    def nested(self) -> Iterator[PlacedGraph]:
        yield self
        for graph in self.subgraphs:
            yield from graph.nested()


Reason = Literal[
    "operator",
    "opset",
    "dtype",
    "no_kernel",
    "shape_arithmetic",
    "declined",
    "host_input",
    "host_output",
    "unknown",
]


@dataclass(frozen=True)
class Cause:
    """Why the nodes of one operator type have a tensor on the host."""

    op: str | None
    reason: Reason
    why: str
    other_opset: int | None = None
    """One at which the provider took such a node, alone."""
    other_dtype: tuple[int, int] | None = None
    """Likewise an element type of the node's, and the one that was put in its place."""


@dataclass(frozen=True)
class ExplainedCopy:
    copy: Copy
    cause: Cause
    node: str | None
    """The node's name, or its operator and output where it has none."""
    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    bytes: int | None = None


@dataclass(frozen=True)
class Prediction:
    """The copies that ONNX Runtime's rules call for, set against those that it inserted."""

    copies: tuple[Copy, ...] = ()
    undecided: tuple[str, ...] = ()
    """The tensors that may or may not need a copy, for all that is known of their nodes."""
    violations: tuple[str, ...] = ()


@dataclass(frozen=True)
class Remedy:
    """A change to the model, and the copies that a session of the changed model had."""

    change: str
    copies: Copies


@dataclass(frozen=True)
class Capture:
    """Whether the provider would capture the model as a CUDA graph."""

    blockers: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()
    confirmed: bool = False
    """A session with capture switched on was created, and the provider agreed."""


@dataclass(frozen=True)
class CopyReport:
    """All that was found out about a session's copies."""

    copies: tuple[ExplainedCopy, ...] = ()
    prediction: Prediction | None = None
    dims: dict[str, int] = field(default_factory=dict)
    """The sizes at which the bytes are given."""
    remedies: tuple[Remedy, ...] = ()
    capture: Capture | None = None
    gaps: tuple[str, ...] = ()
    """What could not be found out, and why."""
    contradiction: str | None = None
    """How the graph itself shows that the log's count is wrong."""
