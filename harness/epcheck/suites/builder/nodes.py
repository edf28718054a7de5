"""Fits a recipe's call to the operator's schema, and adds it to a graph."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.graph import GraphBuilder
from epcheck.suites.builder.recipes import RECIPES, Call, Recipe
from epcheck.suites.builder.schemas import SchemaParameter
from epcheck.suites.builder.values import Array, RandomOperand, fill, random_for

Operand = RandomOperand | Array | None
"""An array steers the operator, as axes and indices do."""
Supply = Literal["usual", "inputs", "weights", "first", "overridable"]
"""Which operands are constants: those that steer, none, all but the first, or the first as well as
those that steer. `overridable` is `weights`, as initializers that are inputs too."""


@dataclass(frozen=True)
class GeneratedNode:
    draw: NodeChoices
    operands: tuple[Operand, ...]
    attributes: dict[str, Any]
    outputs: tuple[str, ...]

    def can_share_a_session_with(self, other: "GeneratedNode") -> bool:
        """They differ only in what an input may change: its sizes and values."""
        return self._outline() == other._outline()

    def _outline(self) -> str:
        # The length of a list of axes or sizes decides a rank.
        forms = [
            None
            if each is None
            else (each.dtype, len(each.shape), each.shape if self._is_list(each) else None)
            for each in self.operands
        ]
        return repr((forms, self.attributes, self.outputs))

    def _is_list(self, operand: RandomOperand | Array) -> bool:
        return not isinstance(operand, RandomOperand) and operand.ndim == 1


def drawn(draw: NodeChoices, recipe: Recipe | None = None) -> GeneratedNode:
    signature, recipe = draw.signature, recipe or RECIPES[draw.op]
    call, main = recipe.make(draw), signature.inputs[recipe.typed_by]
    given: dict[int, Any] = {
        place: value
        for place, value in enumerate(call.operands)
        if not signature.formal(place).optional or draw.pick(f"input {place}", (True, True, False))
    }
    # Not as a set, whose order differs between processes and would decide which twins there are.
    attributes = {
        name: draw.setting(name) for name in signature.attributes if name not in call.named
    }
    for name, value in call.named.items():
        if name in signature.attributes:
            attributes[name] = value
        elif (place := signature.place_of(name)) is not None:
            given[place] = value
    places = range(max(given) + 1)
    return GeneratedNode(
        draw,
        tuple(_typed(draw, main, signature.formal(at), given.get(at)) for at in places),
        {name: value for name, value in sorted(attributes.items()) if value is not None},
        _outputs(draw, call),
    )


def redrawn(node: GeneratedNode, **shifts: int) -> GeneratedNode:
    return drawn(replace(node.draw, shifts={**node.draw.shifts, **shifts}, asked={}))


def operands_of(runs: Sequence[GeneratedNode], kinds: Sequence[str]) -> list[list[Array] | None]:
    """Each operand's value in each run."""
    draw = runs[0].draw
    return [
        None
        if first is None
        else [
            _filled(node.operands[place], kind, draw.seed, draw.index, place, run)
            for run, (node, kind) in enumerate(zip(runs, kinds, strict=True))
        ]
        for place, first in enumerate(runs[0].operands)
    ]


def supplied(
    graph: GraphBuilder, node: GeneratedNode, place: int, values: list[Array] | None, how: Supply
) -> str:
    if values is None:
        return ""
    name = node.draw.signature.formal(place).name
    steers = not isinstance(node.operands[place], RandomOperand)
    first, same_shape = values[0], all(value.shape == values[0].shape for value in values)
    if how == "overridable" and place and same_shape:
        return graph.overridable(name, values)
    if steers:
        # A node with nothing but constants is folded before any provider sees it.
        constant = place and how != "inputs" and all(np.array_equal(first, v) for v in values)
    else:
        others = any(isinstance(each, RandomOperand) for each in node.operands[1:])
        constant = same_shape and (how == "weights" if place else how == "first" and others)
    return graph.constant(name, first) if constant else graph.input(name, values)


def add(
    graph: GraphBuilder, runs: Sequence[GeneratedNode], kinds: Sequence[str], how: Supply = "usual"
) -> None:
    node = runs[0]
    names = [supplied(graph, node, *each, how) for each in enumerate(operands_of(runs, kinds))]
    graph.output(*graph.node(node.draw.op, names, node.attributes, node.outputs))


def _filled(operand: Operand, kind: str, *seed: object) -> Array:
    assert operand is not None
    if not isinstance(operand, RandomOperand):
        return operand
    return fill(operand, operand.dtype or "", kind, random_for(*seed))


def _typed(
    draw: NodeChoices, main: SchemaParameter, formal: SchemaParameter, value: Any
) -> Operand:
    if value is None or (isinstance(value, RandomOperand) and value.dtype):
        return value
    if formal.parameter == main.parameter:
        dtype = draw.dtype
    elif (draw.op, formal.name) == ("Pad", "axes"):
        dtype = "int64"  # ONNX's shape inference refuses the int32 that the schema allows
    elif formal.types == ("int32", "int64"):
        dtype = draw.pick(formal.parameter, formal.types)
    elif isinstance(value, np.ndarray) and value.dtype.name in formal.types:
        dtype = value.dtype.name
    else:
        dtype = draw.dtype if draw.dtype in formal.types else formal.types[0]
    return (
        replace(value, dtype=dtype)
        if isinstance(value, RandomOperand)
        else np.array(value).astype(dtype)
    )


def _outputs(draw: NodeChoices, call: Call) -> tuple[str, ...]:
    formals = draw.signature.outputs
    if call.outputs is not None:
        return tuple(formals[min(at, len(formals) - 1)].name for at in range(call.outputs))
    names = [
        formal.name
        if not formal.optional or (not draw.common and draw.flip(f"output {at}"))
        else ""
        for at, formal in enumerate(formals)
    ]
    return tuple(names) if any(names) else (formals[0].name,)
