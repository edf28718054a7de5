"""Has an operator's recipe make a node whose main operand has the shape of an existing tensor.

A recipe draws named sizes, and computes its operands' shapes from them. Changing one size at a time
shows which axis it decides, and so what it must be.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from epcheck.suites.builder import nodes
from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.nodes import GeneratedNode
from epcheck.suites.builder.recipes import RECIPES
from epcheck.suites.builder.values import Shape, stable_hash

T = TypeVar("T")
_USUAL_SIZES = (2, 3, 4, 8)
_RANKS = (2, 3, 3, 4, 4, 4)
"""Rank 4 is the commonest, since many operators take only images."""


@dataclass
class FittedChoices(NodeChoices):
    """Choices that give a recipe certain shapes and sizes when it asks for them."""

    index: int = 1
    """An odd index allows the recipes of images a batch of 2."""
    common: bool = True
    variant: int | None = None
    """If given, this decides the options in place of the seed, which still decides the sizes.

    Variant 0 has the plainest option of every choice, and the others that of most choices.
    """
    wanted: Shape | None = None
    """The shape that the main operand should have. None leaves that to the recipe."""
    partner: Shape | None = None
    """The shape of another tensor, for an operand that broadcasts."""
    sizes: dict[str, int] = field(default_factory=dict)
    """The sizes by name. One that is missing is drawn, and added."""

    def size(self, name: str, *, empty: bool = True, long: bool = True, fixed: bool = False) -> int:
        if name not in self.sizes:
            sizes = self.overrides.get("size", _USUAL_SIZES)
            self.sizes[name] = sizes[stable_hash(self.seed, name) % len(sizes)]
        return self.sizes[name]

    def rank(self, least: int = 0, most: int = 6) -> int:
        drawn = _RANKS[stable_hash(self.seed, "rank") % len(_RANKS)]
        return min(max(drawn if self.wanted is None else len(self.wanted), least), most)

    def shape(self, min_rank: int = 0, max_rank: int = 6, *, empty: bool = True) -> Shape:
        if self.wanted is not None and min_rank <= len(self.wanted) <= max_rank:
            return self.wanted
        return super().shape(min_rank, max_rank, empty=empty)

    def broadcastable(self, shape: Shape, name: str) -> Shape:
        if self.partner is not None and broadcasts_to(self.partner, shape):
            return self.partner
        return super().broadcastable(shape, name)

    def _select(self, name: str, options: Sequence[T], shift: int = 0) -> T:
        """Takes any option. These nodes form no series that would have to go through them all."""
        options = self.overrides.get(name.partition("[")[0], options)
        if self.variant is None:
            return options[stable_hash(self.seed, name) % len(options)]
        lot, position = divmod(stable_hash(self.variant, name), len(options))
        return _plainest(name, options) if self.variant == 0 or lot % 3 else options[position]


def _plainest(name: str, options: Sequence[T]) -> T:
    """The option that leaves something out, or else the first. Plain padding is explicit."""
    if name == "explicit":
        return options[-1]
    return next((option for option in options if option is None or option is False), options[0])


def broadcasts_to(shape: Shape, full: Shape) -> bool:
    pairs = zip(shape[::-1], full[::-1], strict=False)
    return len(shape) <= len(full) and all(size in (1, other) for size, other in pairs)


def main_operand(node: GeneratedNode) -> int | None:
    """The index of the data operand that has the wanted shape, or else of the recipe's main one."""
    choices = node.choices
    assert isinstance(choices, FittedChoices)
    data = {
        index: operand.shape
        for index, operand in enumerate(node.operands)
        if operand is not None and nodes.is_data(operand) and operand.dtype == choices.dtype
    }
    for index, shape in data.items():
        if shape == choices.wanted and not getattr(node.operands[index], "ordinary", False):
            return index
    main = RECIPES[choices.op].main_input
    return main if main in data else None


def main_shape(node: GeneratedNode) -> Shape | None:
    index = main_operand(node)
    operand = None if index is None else node.operands[index]
    return None if operand is None else operand.shape


def fit(choices: FittedChoices) -> GeneratedNode:
    """Generates a node whose main operand's shape is as near to the wanted one as sizes get it.

    This changes `choices.sizes`.
    """
    node, wanted = nodes.generate(choices), choices.wanted
    for name in list(choices.sizes):
        shape = main_shape(node)
        if shape is None or wanted is None or shape == wanted or len(shape) != len(wanted):
            break
        if size := _solve(choices, name, shape, wanted):
            choices.sizes[name] = size
            node = nodes.generate(choices)
    return node


def _solve(choices: FittedChoices, name: str, shape: Shape, wanted: Shape) -> int | None:
    """The new value of one size that gives its axis the wanted length, if there is such a value."""
    size = choices.sizes[name]
    for trial in size + 1, 1:  # a recipe may cap a size, and then only a smaller one shows its axis
        changed = main_shape(nodes.generate(replace(choices, sizes=choices.sizes | {name: trial})))
        for now, then, goal in zip(shape, changed or (), wanted, strict=False):
            if now == then:
                continue
            steps, rest = divmod((goal - now) * (trial - size), then - now)
            return size + steps if steps and not rest and size + steps > 0 else None
    return None
