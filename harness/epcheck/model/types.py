"""What the rest of epcheck knows about a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from epcheck.model.domains import Domain
from epcheck.model.profile_syntax import Profiles

Container = Literal["sequence", "optional", "map", "sparse", "opaque"]
Shape = tuple[int | str | None, ...]


@dataclass(frozen=True)
class TensorSpec:
    """A graph input or output. In a container, type and shape are those of the elements."""

    name: str
    elem_type: int
    """An `onnx.TensorProto.DataType`."""
    shape: Shape | None
    """A size, a symbolic name or None for each axis; None where even the rank is unknown."""
    containers: tuple[Container, ...] = ()
    """Outermost first; empty for a plain tensor."""
    domain: Domain | None = None
    """The values that are valid for an input, where not all of its type are."""

    @property
    def is_dynamic(self) -> bool:
        return self.shape is None or not all(isinstance(size, int) for size in self.shape)

    def admits(self, shape: Sequence[int]) -> bool:
        """Whether it has the declared rank and sizes. A name stands for any size."""
        if self.shape is None:
            return True
        pairs = zip(shape, self.shape, strict=False)
        return len(shape) == len(self.shape) and all(a == b for a, b in pairs if isinstance(b, int))


@dataclass(frozen=True)
class Step:
    """One run. Values are arrays, lists for sequences, and None for empty optionals."""

    feeds: Mapping[str, Any]
    dims: Mapping[str, int]
    expected: Mapping[str, Any] | None = None
    """Stored outputs, perhaps only some of them."""
    commonest: bool = False
    """It has the sizes that a shape log has most often."""
    line: int | None = None
    """Its row's, in that log."""


class OperatorUse(NamedTuple):
    name: str
    """With its domain in front, if that isn't the standard one."""
    opset: int
    """The one in which this version of it appeared."""
    dtype: str


class OpsetInfo(NamedTuple):
    """A model's IR version and standard opset, and how far that opset could be lowered."""

    ir_version: int
    opset: int
    needed: int
    """The oldest opset in which every operator is the same as in `opset`."""
    needed_by: str


@dataclass(frozen=True)
class Model:
    """A model on disk, and its signature. The weights stay in the file."""

    name: str
    path: Path
    """An .onnx file, with any external data beside it."""
    digest: str
    """SHA-256 of the file and its external data. Stored data sets are no part of it."""
    inputs: tuple[TensorSpec, ...]
    """Those that must be fed: an input with an initializer isn't listed."""
    outputs: tuple[TensorSpec, ...]
    ops: tuple[str, ...]
    """Distinct operator types in order of first use, subgraphs and local functions included."""
    dims: tuple[str, ...]
    """Symbolic input dimensions as written, and the names that their expressions use."""
    stored: tuple[Step, ...] = field(default=(), repr=False, compare=False)
    default_dims: Mapping[str, tuple[int, ...]] = field(default_factory=dict, compare=False)
    """The sizes that the model's metadata asks for."""
    overridable: tuple[TensorSpec, ...] = field(default=(), repr=False, compare=False)
    """Inputs that have an initializer, and may be fed."""
    profiles: Profiles | None = field(default=None, repr=False, compare=False)
    """The user's own, for the targets with explicit profiles."""
    fixed: bool = field(default=False, compare=False)
    """A suite's case: its stored steps are the test, so no option replaces them."""
    operators: tuple[OperatorUse, ...] = field(default=(), repr=False, compare=False)
    subjects: tuple[str, ...] = field(default=(), repr=False, compare=False)
    """The operators that a suite's case is there to test; the others are only their neighbours."""
    settings: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    """By output, how the subject's node is set up. See `loading.node_settings`."""
    stamp: OpsetInfo | None = field(default=None, repr=False, compare=False)
    """Only a suite's cases have one: a user's model is tested as it is."""
    onnx_rule: tuple[float, float] | None = field(default=None, repr=False, compare=False)
    """The `rtol` and `atol` of one of ONNX's node tests."""
    computed: tuple[TensorSpec, ...] = field(default=(), repr=False, compare=False)
    """In a user's model, one of each type and shape that its nodes are known to compute."""
    graph_digest: str = field(default="", repr=False, compare=False)
    """Of a file's nodes, inputs and outputs. Training or saving it again doesn't change this."""

    @property
    def input_names(self) -> tuple[str, ...]:
        """Of all that may be fed."""
        return tuple(spec.name for spec in (*self.inputs, *self.overridable))
