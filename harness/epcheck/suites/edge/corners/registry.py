"""A corner offers a recipe other options for its choices, or replaces it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from epcheck.suites.builder.choices import NodeChoices, ShapeKind
from epcheck.suites.builder.nodes import Supply
from epcheck.suites.builder.recipes import RECIPES, Call, Recipe
from epcheck.suites.builder.schemas import TYPES
from epcheck.suites.builder.values import ORDINARY

Make = Callable[[NodeChoices], Call]


@dataclass(frozen=True)
class Corner:
    label: str
    ops: tuple[str, ...]
    make: Make | None = None
    """By default the operator's own recipe."""
    offered: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    form: ShapeKind = field(default_factory=ShapeKind)
    kinds: tuple[str, ...] = (ORDINARY,)
    """Of values, one a run."""
    opset: int = 0
    dtype: str = ""
    count: int = 4
    """Of nodes. OpenVINO leaves some operators to the CPU in a graph of fewer."""
    supplies: tuple[Supply, ...] = ("usual", "weights")
    """The nodes take them in turn."""
    common: bool = True

    def recipe(self, op: str) -> Recipe:
        if op in RECIPES:
            return replace(RECIPES[op], make=self.make or RECIPES[op].make)
        assert self.make is not None
        return Recipe(self.make, "blends", TYPES, typed_by=0, since=0)


CORNERS: list[Corner] = []


def vary(label: str, ops: str | Iterable[str], **how: Any) -> None:
    names = ops.split() if isinstance(ops, str) else ops
    CORNERS.append(Corner(label, tuple(names), **how))


def corner(label: str, ops: str, **how: Any) -> Callable[[Make], Make]:
    def enter(make: Make) -> Make:
        vary(label, ops, make=make, **how)
        return make

    return enter


def usual(d: NodeChoices) -> Call:
    """What the operator's own recipe makes."""
    return RECIPES[d.op].make(d)
