"""The table of recipes, and the decorator that fills it.

A recipe is a function that makes the arguments of one valid node. It says what an ONNX schema
can't: how the operator's shapes and values must fit together.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.schemas import TYPES, OperatorSchema

Category = Literal["movement", "unary", "general", "no_nan", "finite_only"]
"""Decides which values, and how many cases, an operator gets.

- `movement` only moves data, so a few kinds of values are enough.
- `unary` maps each element of one tensor, so a few shapes are enough.
- `general` gets every kind of values.
- `no_nan` orders its values, and NaN has no place in an order.
- `finite_only` gets no NaN or infinity, because the result would depend on the algorithm.
"""


class Call:
    """The arguments of a node, for any version of its operator.

    A positional argument is an input. If the input is optional, it is left out at random. A named
    argument becomes an attribute or an input, whichever this version has; it is dropped if there is
    neither, or if its value is None. The attributes that aren't named are chosen at random, and so
    are the optional outputs, unless `outputs` says how many outputs there are, or lists the
    positions of those that the node has.

    ONNX can't infer the outputs of ONNX Runtime's own operators. Each has the rank of the first
    operand, and the type of the operands with its type variable. `output_ranks` and `output_types`
    say otherwise, by an output's position.
    """

    def __init__(
        self,
        *operands: Any,
        outputs: int | Sequence[int] | None = None,
        output_ranks: Mapping[int, int] | None = None,
        output_types: Mapping[int, str] | None = None,
        **named: Any,
    ) -> None:
        self.operands, self.outputs, self.named = list(operands), outputs, named
        self.output_ranks, self.output_types = output_ranks or {}, output_types or {}


MakeCall = Callable[[NodeChoices], Call]


@dataclass(frozen=True)
class Recipe:
    """How to generate an operator's nodes, and for which types and opsets."""

    make: MakeCall
    category: Category
    defined_types: tuple[str, ...] = TYPES
    """The types for which the spec defines a result. The schema may allow more, or fewer."""
    main_input: int = 0
    """The index of the input that has the type in the case's id."""
    min_opset: int = 0
    scalable: bool = True
    """False keeps the operator out of the large suite's generic families, which make each size that
    the recipe draws large in turn."""

    def types(self, schema: OperatorSchema) -> list[str]:
        """The types that cases of this operator version can have."""
        return [name for name in schema.inputs[self.main_input].types if name in self.defined_types]


RECIPES: dict[str, Recipe] = {}
"""By operator."""


def recipe(
    ops: str,
    category: Category,
    types: tuple[str, ...] = TYPES,
    main_input: int = 0,
    min_opset: int = 0,
    scalable: bool = True,
) -> Callable[[MakeCall], MakeCall]:
    """Registers the decorated function as the recipe of the space-separated operators `ops`."""

    def register(make: MakeCall) -> MakeCall:
        for op in ops.split():
            RECIPES[op] = Recipe(make, category, types, main_input, min_opset, scalable)
        return make

    return register
