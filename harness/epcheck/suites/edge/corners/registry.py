"""The list of corners, and the functions that fill it.

A corner is a case for a rarely used part of an operator's spec. It either overrides some choices of
the operator's recipe (the function that generates its nodes), or brings a recipe of its own.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from epcheck.suites.builder.choices import NodeChoices, ShapeKind
from epcheck.suites.builder.nodes import ConstantMode
from epcheck.suites.builder.recipes.registry import RECIPES, Call, MakeCall, Recipe
from epcheck.suites.builder.values import ORDINARY


@dataclass(frozen=True)
class Corner:
    """How to build one case for each operator of `ops`."""

    label: str
    """The end of the case's id."""
    ops: tuple[str, ...]
    make: MakeCall | None = None
    """Replaces the operator's recipe, if given."""
    overrides: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """By a choice's name, the options that replace the recipe's."""
    shape_kind: ShapeKind = field(default_factory=ShapeKind)
    value_kinds: tuple[str, ...] = (ORDINARY,)
    """The kind of values for each run."""
    opset: int = 0
    """0 stands for the operator's usual opset."""
    dtype: str = ""
    """Empty for the operator's first type."""
    node_count: int = 4
    """OpenVINO leaves some operators to the CPU in a graph of fewer than four nodes."""
    constant_modes: tuple[ConstantMode, ...] = ("usual", "weights")
    """Which operands are initializers. The nodes take these modes in turn."""
    common: bool = True
    """True if the other choices keep to what providers commonly support."""

    def recipe(self, op: str) -> Recipe:
        """The recipe for this corner's nodes. The operator needn't have a registered recipe."""
        if op in RECIPES:
            return replace(RECIPES[op], make=self.make or RECIPES[op].make)
        assert self.make is not None
        return Recipe(self.make, "finite_only")


CORNERS: list[Corner] = []


def add_corner(label: str, ops: str, **fields: Any) -> None:
    """Registers a corner of the space-separated operators `ops`, with other fields of `Corner`."""
    CORNERS.append(Corner(label, tuple(ops.split()), **fields))


def corner(label: str, ops: str, **fields: Any) -> Callable[[MakeCall], MakeCall]:
    """Like `add_corner`, with the decorated function in place of the operators' recipes."""

    def register(make: MakeCall) -> MakeCall:
        add_corner(label, ops, make=make, **fields)
        return make

    return register


def usual_call(choices: NodeChoices) -> Call:
    """The arguments that the operator's registered recipe makes, for a corner to change."""
    return RECIPES[choices.op].make(choices)
