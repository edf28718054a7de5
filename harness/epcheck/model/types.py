"""The plain description of a model and of its runs, which the rest of epcheck works with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from epcheck.model.decoder import Decoder, Tokens
from epcheck.model.domains import Domain
from epcheck.model.profile_syntax import Profiles

Container = Literal["sequence", "optional", "map", "sparse", "opaque"]
Shape = tuple[int | str | None, ...]


def shape_text(shape: Shape) -> str:
    """Writes a shape for a message, as in `[N, ?, 3]`."""
    return f"[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"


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
    """The values that are valid for an input. None if any value of its type is."""

    @property
    def is_dynamic(self) -> bool:
        return self.shape is None or not all(isinstance(size, int) for size in self.shape)

    def admits(self, shape: Sequence[int]) -> bool:
        """True if `shape` has the declared rank and fixed sizes. A symbolic size matches any."""
        if self.shape is None:
            return True
        pairs = zip(shape, self.shape, strict=False)
        return len(shape) == len(self.shape) and all(a == b for a, b in pairs if isinstance(b, int))


@dataclass(frozen=True)
class Step:
    """One run of a model. Values are arrays, lists for sequences, and None for empty optionals."""

    feeds: Mapping[str, Any]
    dims: Mapping[str, int]
    """The size of each symbolic dimension in this run."""
    expected: Mapping[str, Any] | None = None
    """Stored outputs, perhaps only some of them."""
    commonest: bool = False
    """True if the step replays the most frequent row of a shape log."""
    line: int | None = None
    """The line of the shape log that the step replays."""
    renamed: tuple[tuple[str, str], ...] = ()
    """For each stored value that was matched by position, its own name and the model's."""
    order_is_doubtful: bool = False
    """True if one of those values would fit another input or output too."""
    tokens: Tokens | None = None
    """The size of the run, if it is part of a decoder's loop."""
    carried: Mapping[str, tuple[int, str]] = field(default_factory=dict)
    """The inputs that are still to be taken from an earlier run: how many runs back, and from which
    output. Until then `feeds` has generated values for them. See `execution.decoder_loop`."""
    guessed: tuple[str, ...] = field(default=(), compare=False)
    """The dimensions whose sizes epcheck chose, since nobody gave any. See `sizes.dim_label`."""


class OperatorUse(NamedTuple):
    """A version of an operator, and the element type on which a model uses it."""

    name: str
    """The operator type, with its domain in front unless that is the standard one."""
    opset: int
    """The opset in which this version of the operator appeared."""
    dtype: str


class OpsetInfo(NamedTuple):
    """A model's IR version and standard opset, and how far that opset could be lowered."""

    ir_version: int
    opset: int
    needed: int
    """The oldest opset in which every operator is the same as in `opset`."""
    needed_by: str
    """The operator type that sets `needed`."""


class Repetition(NamedTuple):
    """Says that a case also runs with each tensor of `period` rows repeated so many `times`."""

    period: int
    times: int

    def applies_to(self, shape: Sequence[int]) -> bool:
        return len(shape) > 0 and shape[0] == self.period


@dataclass(frozen=True)
class Model:
    """A model on disk, and its signature. The weights stay in the file."""

    name: str
    path: Path
    """An .onnx file, with any external data beside it."""
    digest: str
    """SHA-256 of the file and its external data. Stored data sets are no part of it."""
    inputs: tuple[TensorSpec, ...]
    """The inputs that must be fed, which leaves out those with an initializer."""
    outputs: tuple[TensorSpec, ...]
    ops: tuple[str, ...]
    """Distinct operator types in order of first use, subgraphs and local functions included."""
    dims: tuple[str, ...]
    """Symbolic input dimensions as written, and the names that their expressions use."""
    stored: tuple[Step, ...] = field(default=(), repr=False, compare=False)
    """The steps whose inputs come with the model: a test folder's data sets, or a suite's."""
    default_dims: Mapping[str, tuple[int, ...]] = field(default_factory=dict, compare=False)
    """The sizes that the model's metadata asks for."""
    overridable: tuple[TensorSpec, ...] = field(default=(), repr=False, compare=False)
    """Inputs that have an initializer, and may be fed."""
    profiles: Profiles | None = field(default=None, repr=False, compare=False)
    """The user's TensorRT profiles, for the targets that take explicit ones."""
    fixed: bool = field(default=False, compare=False)
    """True for a suite's case. Its stored steps are the test, so no option replaces them."""
    skip_if_declined: bool = field(default=False, compare=False)
    """True for a suite's case whose outputs matter only if the provider takes a node."""
    operators: tuple[OperatorUse, ...] = field(default=(), repr=False, compare=False)
    subjects: tuple[str, ...] = field(default=(), repr=False, compare=False)
    """The operators that a suite's case is there to test; the others are only their neighbours."""
    settings: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    """For each output, how the node under test is set up. See `loading.node_settings`."""
    repetition: Repetition | None = field(default=None, repr=False, compare=False)
    in_narrower_types: tuple["Model", ...] = field(default=(), repr=False, compare=False)
    """The same case in types that take less memory, of which parity prefers the first that runs."""
    stamp: OpsetInfo | None = field(default=None, repr=False, compare=False)
    """How far the opset can be lowered. None for a user's model, which is tested as it is."""
    onnx_rule: tuple[float, float] | None = field(default=None, repr=False, compare=False)
    """The `rtol` and `atol` of one of ONNX's node tests."""
    computed: tuple[TensorSpec, ...] = field(default=(), repr=False, compare=False)
    """The inner tensors of a user's model, one of each known type and shape, for size limits."""
    graph_digest: str = field(default="", repr=False, compare=False)
    """A digest of the graph's structure, which training or saving it again doesn't change."""
    decoder: Decoder | None = field(default=None, repr=False, compare=False)
    declared_inputs: tuple[str, ...] = field(default=(), repr=False, compare=False)
    """The inputs whose values the model's metadata asks for."""
    updated_inputs: frozenset[str] = field(default=frozenset(), repr=False, compare=False)
    """The inputs that a node writes to by its specification, so that a run may change them."""
    ort_path: Path | None = None
    """The user's .ort file, if the model is one. `path` is then a copy of its graph as ONNX."""
    make_twin: "Callable[[], Model] | None" = field(default=None, repr=False, compare=False)
    """Makes a suite's model with the same names and shapes, but other weights or attributes."""

    @property
    def session_path(self) -> Path:
        """The file that a target's sessions are created from."""
        return self.ort_path or self.path

    @property
    def stored_bytes(self) -> int:
        """The size of the stored steps' inputs."""
        feeds = (value for step in self.stored for value in step.feeds.values())
        return sum(getattr(value, "nbytes", 0) for value in feeds)

    @property
    def input_names(self) -> tuple[str, ...]:
        """The names of all inputs that may be fed, the overridable ones included."""
        return tuple(spec.name for spec in (*self.inputs, *self.overridable))
