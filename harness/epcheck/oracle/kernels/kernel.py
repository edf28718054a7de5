"""Describes a kernel: epcheck's own implementation of an operator, with its rounding model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from epcheck.oracle.float_types import Array, DType


class Node(Protocol):
    """What a kernel may know of its node."""

    name: str
    """The operator type, after its domain unless that is ONNX's own."""
    version: int
    outputs: list[str]
    """The names of the outputs that the node has, without the omitted ones."""

    @property
    def attributes(self) -> dict[str, Any]:
        """The attributes that the node sets. Defaults are not filled in."""


@dataclass(frozen=True)
class Roundoffs:
    """The largest relative error of one rounding, in each part of a target's arithmetic."""

    values: float
    """For results, stored intermediate tensors and elementwise arithmetic."""
    factors: float
    """For the operands of a matrix product. In TF32 this is larger than `values`."""
    sums: float
    """For the running sum of a matrix product. This may be smaller than `values`."""
    truncation: float = 0.0
    """The share by which a matrix product is too small, if TF32 truncates its operands."""
    tanh: float = 0.0
    """The further relative error of tanh, if the target may use a GPU's instruction for it."""


@dataclass(frozen=True)
class Unspecified:
    """The parts of a node's outputs that the specification doesn't fix.

    Outputs are listed by their position in the operator's signature.
    """

    reason: str
    """Names those parts, such as "cache slots past the sequence's end"."""
    masks: Sequence[Array | None] = ()
    """For each output, the elements that may hold anything. A mask broadcasts to its output."""
    options: Sequence[Sequence[Any]] = ()
    """In place of masks: up to four other lists of outputs, which would be right too."""
    padding: bool = False
    """True if the masked elements are padding, so that a pass needn't show anything about them."""


Values = Sequence[Any]
"""A node's inputs or outputs by their position, with None for an omitted one."""


@dataclass(frozen=True)
class Kernel:
    """How to compute an operator, and how far a correct provider may be from the result."""

    compute: Callable[..., Values]
    """Takes the `Node` and then its inputs, with floats as float64, and returns the outputs.

    It raises for invalid inputs, and for whatever it doesn't implement. The other evaluators are
    then asked.
    """
    attributes: str | None = None
    """The names of all attributes that `compute` understands, separated by spaces.

    The kernel alone decides the outputs of a node that sets no others. With None it is only one
    evaluator in the vote.
    """
    behaviour: Literal["rounds", "exact", "piecewise", "quantizes"] = "rounds"
    """Whether the operator does arithmetic, only moves values, only compares them and looks them
    up, or ends by rounding to integers."""
    errors: Callable[[Node, Values, Values, Roundoffs], Sequence[Array | None]] | None = None
    """From the inputs and outputs, the absolute error of each element of each float output.

    This is a usual size, about two standard deviations, for the least accurate implementation that
    is still correct. The tolerance is a few times as large. Without it, the float inputs are
    perturbed, and the outputs get a few roundoffs of their usual size.
    """
    unspecified: Callable[[Node, Values, Values], Unspecified | None] | None = None
    """From the inputs and outputs, what the specification leaves open."""
    output_types: Callable[[Node, Sequence[DType | None]], Sequence[DType | None]] | None = None
    """From the inputs' declared types, that of each output.

    Without it, a float output has the type that ONNX infers, or else that of the first float input.
    """

    def decides(self, node: Node) -> bool:
        """True if the kernel's outputs for this node need no second opinion."""
        if self.attributes is None:
            return False
        return node.attributes.keys() <= set(self.attributes.split())
