"""A recipe says what a schema can't: how an operator's shapes and values must fit together."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.schemas import TYPES, OperatorSchema

Nature = Literal["moves", "maps", "computes", "ranks", "blends"]
"""`maps` works element by element. What one that `blends` makes of NaN and infinity depends on its
algorithm, so it gets finite values only. One that `ranks` gets no NaN, which no order holds."""


class Call:
    """The arguments of a node.

    An optional operand that is given by position is left out at random. One given by name becomes
    an attribute or an input, whichever this version has, or is dropped; None leaves it out. The
    attributes that aren't named are drawn, and so are the optional outputs unless `outputs` says
    how many there are.
    """

    def __init__(self, *operands: Any, outputs: int | None = None, **named: Any) -> None:
        self.operands, self.outputs, self.named = operands, outputs, named


@dataclass(frozen=True)
class Recipe:
    make: Callable[[NodeChoices], Call]
    nature: Nature
    only: tuple[str, ...]
    """The types for which the spec defines a result, of those that the schema allows."""
    typed_by: int
    """The input whose type names a case."""
    since: int

    def types(self, signature: OperatorSchema) -> list[str]:
        return [name for name in signature.inputs[self.typed_by].types if name in self.only]


RECIPES: dict[str, Recipe] = {}


def recipe(
    ops: str, nature: Nature, only: tuple[str, ...] = TYPES, typed_by: int = 0, since: int = 0
) -> Callable[[Callable[[NodeChoices], Call]], Callable[[NodeChoices], Call]]:
    def enter(make: Callable[[NodeChoices], Call]) -> Callable[[NodeChoices], Call]:
        RECIPES.update(dict.fromkeys(ops.split(), Recipe(make, nature, only, typed_by, since)))
        return make

    return enter
