"""The records of the `memcpy` check: copies between host and device, and their causes.

ONNX Runtime inserts a Memcpy node wherever a tensor crosses between the host and a device.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

Direction = Literal["to_host", "from_host"]
Memory = Literal["host", "device"]
Scope = tuple[str, ...]
"""The path to a subgraph, with one entry for each level. Empty for the main graph."""
NodeKey = tuple[str, str]
"""An operator type and a node's name, which is all that the log says about a node."""

MEMCPY: dict[str, Direction] = {"MemcpyToHost": "to_host", "MemcpyFromHost": "from_host"}


@dataclass(frozen=True)
class SessionLog:
    """What the log of a session's creation says about single nodes and tensors."""

    added: tuple[tuple[Direction, str], ...] = ()
    """The direction and the tensor of each inserted copy."""
    placed: dict[str, tuple[NodeKey, ...]] = field(default_factory=dict)
    """Each provider's nodes, without Memcpy nodes. Empty if one provider has every node."""
    without_kernel: frozenset[NodeKey] = frozenset()
    kept_on_cpu: frozenset[str] = frozenset()
    """The names of the nodes that ONNX Runtime took for shape arithmetic."""
    rewrites: tuple[str, ...] = ()
    """Each optimizer pass that changed the graph, listed once for each time that it did."""


@dataclass(frozen=True)
class Copies:
    """The number of Memcpy nodes that ONNX Runtime inserted, subgraphs included."""

    to_host: int
    from_host: int
    log: SessionLog = field(default=SessionLog(), compare=False, repr=False)

    @property
    def total(self) -> int:
        return self.to_host + self.from_host


@dataclass(frozen=True)
class Copy:
    """One copy of a tensor between host and device."""

    scope: Scope
    tensor: str
    direction: Direction


@dataclass(frozen=True)
class Port:
    """An input or output of a node."""

    tensor: str
    memory: Memory | None
    """Where the kernel reads or writes the tensor. None if that isn't known."""
    index: int = 0


@dataclass(frozen=True, eq=False)
class PlacedNode:
    """A node, with the provider that it was assigned to."""

    op: str
    name: str
    provider: str | None
    """None where the log can't tell this node from another."""
    reads: tuple[Port, ...]
    """The explicit inputs only. What a subgraph reads from outside belongs to its own nodes."""
    writes: tuple[Port, ...]


@dataclass(frozen=True)
class PlacedGraph:
    """A graph as it is once the providers have their nodes, and before any copy is inserted."""

    nodes: tuple[PlacedNode, ...]
    constants: frozenset[str] = frozenset()
    """The names of this graph's own initializers."""
    scope: Scope = ()
    subgraphs: tuple[PlacedGraph, ...] = ()

    def nested(self) -> Iterator[PlacedGraph]:
        """Yields this graph, and then its subgraphs at every depth."""
        yield self
        for graph in self.subgraphs:
            yield from graph.nested()


Reason = Literal[
    "operator",
    "opset",
    "dtype",
    "no_kernel",
    "shape_arithmetic",
    "attribute",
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
    """Another opset at which the provider took such a node, when it was offered alone."""
    other_dtype: tuple[int, int] | None = None
    """An element type of the node, and a replacement with which the provider took the node."""
    obstacles: tuple[str, ...] = ()
    """The attributes and inputs for which the provider declines the node."""


@dataclass(frozen=True)
class ExplainedCopy:
    """A copy, with its cause and the size of its tensor."""

    copy: Copy
    cause: Cause
    node: str | None
    """The node that causes the copy: its name, or its operator and output if it has none."""
    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    bytes: int | None = None


@dataclass(frozen=True)
class Prediction:
    """The copies that ONNX Runtime's rules call for, compared with those that it inserted."""

    copies: tuple[Copy, ...] = ()
    undecided: tuple[str, ...] = ()
    """The tensors whose nodes are too little known to say whether they need a copy."""
    violations: tuple[str, ...] = ()
    """In words, each difference between the predicted copies and the inserted ones."""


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
    """True if a session was created with capture switched on, and the provider agreed."""


@dataclass(frozen=True)
class CopyReport:
    """The result of analysing a session's copies."""

    copies: tuple[ExplainedCopy, ...] = ()
    prediction: Prediction | None = None
    dims: dict[str, int] = field(default_factory=dict)
    """The sizes of the symbolic dimensions for which the copies' bytes are given."""
    remedies: tuple[Remedy, ...] = ()
    capture: Capture | None = None
    gaps: tuple[str, ...] = ()
    """What could not be found out, and why."""
    contradiction: str | None = None
    """How the graph itself shows that the log's count is wrong."""
