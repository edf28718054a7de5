"""The choices for a node of the state suite, whose sizes are set for each run and not drawn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from epcheck.suites.builder.choices import NodeChoices, is_off
from epcheck.suites.builder.values import Shape

T = TypeVar("T")

_FIRST_SIZES = (3, 11, 5, 3, 3)
"""The sizes in the order in which a recipe asks. They are odd, so vector loops leave a rest."""
_USUALLY_TRUE = ("explicit", "last", "from the back")
"""The choices between False and True in which exporters make the second."""
_AVOIDED = {"dilated": True, "Tind": "int32", "axes": [-2, -1]}
"""Options on which ONNX Runtime itself raises an error, which would hide the rest of a case."""


@dataclass
class StateChoices(NodeChoices):
    """Choices with given sizes, and optionally of the operator's plainest form."""

    plain: bool = False
    """True for the form that even a small provider takes: default attributes, and the last axis."""
    with_bias: bool = False
    """True if an operand that broadcasts has only the last axis, as a bias does."""
    narrowed: bool = False
    """True if such an operand's last axis has the size 1, which leaves the result's shape alone."""
    sizes: Mapping[str, int] = field(default_factory=dict)
    """By name, the sizes that differ from the first run's."""
    first_sizes: dict[str, int] = field(default_factory=dict)
    """Records the first run's sizes by name."""
    fixed_sizes: set[str] = field(default_factory=set)
    """Records the names of the sizes that must be the same in every run."""

    def size(self, name: str, *, empty: bool = True, long: bool = True, fixed: bool = False) -> int:
        position = min(len(self.first_sizes), len(_FIRST_SIZES) - 1)
        first = self.first_sizes.setdefault(name, _FIRST_SIZES[position])
        if fixed:
            self.fixed_sizes.add(name)
        return self.sizes.get(name, first)

    def rarely(self, name: str) -> bool:
        return not self.common and self.flip(name)

    def axis(self, shape: Shape, *, nonempty: bool = False, name: str = "axis") -> int:
        if not self.plain:
            return super().axis(shape, nonempty=nonempty, name=name)
        return self.maybe_negative(self.pick(name, range(len(shape))[::-1]), len(shape))

    def broadcastable(self, shape: Shape, name: str) -> Shape:
        chosen = shape[-1:] if self.with_bias else super().broadcastable(shape, name)
        return (*chosen[:-1], 1) if self.narrowed and chosen else chosen

    def _select(self, name: str, options: Sequence[T], shift: int = 0) -> T:
        """A plain node leaves out what it can, and otherwise takes the first option."""
        if name in _AVOIDED:
            options = [option for option in options if option != _AVOIDED[name]] or options
        if not self.plain:
            return super()._select(name, options, shift)
        first = next((option for option in options if option is None), options[0])
        if name in _USUALLY_TRUE:
            first = options[-1]
        # A shift should change the node, and 0 mostly means the same as an absent attribute.
        others = [option for option in options if option is not first]
        ordered = [first, *sorted(others, key=is_off)]
        return ordered[shift % len(ordered)]
