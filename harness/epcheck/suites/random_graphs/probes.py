"""Finds which operators a provider takes, and in which types, by loading small models."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import onnx

from epcheck.suites.builder import nodes, schemas
from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.graph import GraphBuilder
from epcheck.suites.builder.recipes import RECIPES
from epcheck.suites.builder.values import ORDINARY

PlaceNodes = Callable[[onnx.ModelProto], Collection[str] | None]
"""Loads a model, and returns the operator types that the provider took. None if it didn't load."""

_MAIN_TYPES = ("float32", "float16", "int32", "int64")
_NARROW_TYPES = ("uint8", "int8", "bool")
"""These are probed only for Cast, and for operators that have no float32."""
_OPERATORS_PER_MODEL = 12
"""Operators share a model, since a session may cost an engine build."""
_NODES_PER_OPERATOR = 3
"""A provider may decline some attributes, and one node that it takes is enough."""


@dataclass(frozen=True)
class TakenOperators:
    """What a provider takes."""

    types: dict[str, tuple[str, ...]]
    """By operator, the types of its main input."""
    dynamic_shapes: bool = True


def usual_opset(op: str) -> int:
    """The opset nearest to the usual one at which the operator's recipe applies."""
    return next(opset for opset in schemas.opsets(op) if opset >= RECIPES[op].min_opset)


def probe(place_nodes: PlaceNodes) -> TakenOperators:
    """Tries every operator that has a recipe, unless it is deprecated."""
    candidates: dict[tuple[str, int, str], list[str]] = defaultdict(list)
    for op in sorted(RECIPES):
        if (opset := usual_opset(op)) >= schemas.USUAL_OPSET:
            for dtype in _types_to_probe(op, opset):
                # ONNX Runtime's placement names no domain, so a model has only one.
                candidates[dtype, opset, op.rpartition(".")[0]].append(op)
    types: dict[str, tuple[str, ...]] = {}
    for (dtype, _, _), ops in sorted(candidates.items()):
        for start in range(0, len(ops), _OPERATORS_PER_MODEL):
            for op in _taken(place_nodes, ops[start : start + _OPERATORS_PER_MODEL], dtype):
                types[op] = (*types.get(op, ()), dtype)
    return TakenOperators(dict(sorted(types.items())), _takes_dynamic_shapes(place_nodes, types))


def _types_to_probe(op: str, opset: int) -> list[str]:
    allowed = RECIPES[op].types(schemas.operator_schema(op, opset))
    narrow = _NARROW_TYPES if op == "Cast" or "float32" not in allowed else ()
    return [dtype for dtype in (*_MAIN_TYPES, *narrow) if dtype in allowed]


def _taken(place_nodes: PlaceNodes, ops: Sequence[str], dtype: str) -> list[str]:
    """The operators that the provider takes. If their model doesn't load, each half is tried."""
    placed = place_nodes(_model(ops, dtype))
    if placed is not None:
        return [op for op in ops if op.rpartition(".")[2] in placed]
    if len(ops) == 1:
        return []
    half = len(ops) // 2
    return _taken(place_nodes, ops[:half], dtype) + _taken(place_nodes, ops[half:], dtype)


def _model(ops: Sequence[str], dtype: str) -> onnx.ModelProto:
    """A model with a few independent nodes of each operator, whose weights are constants."""
    graph = GraphBuilder(usual_opset(ops[0]), runs=1)
    for op in ops:
        schema = schemas.operator_schema(op, graph.opset)
        for index in range(_NODES_PER_OPERATOR):
            node = nodes.generate(NodeChoices(schema, dtype, "probe", index, common=True))
            nodes.add(graph, [node], [ORDINARY], "usual" if index == 1 else "weights")
    return graph.model()


def _takes_dynamic_shapes(place_nodes: PlaceNodes, types: dict[str, tuple[str, ...]]) -> bool:
    """True if the provider takes one of its first few operators with a symbolic first size too."""
    ops = [op for op in sorted(types) if "." not in op and usual_opset(op) == schemas.USUAL_OPSET]
    for op in ops[:3]:
        model = _model([op], types[op][0])
        for value in model.graph.input:
            for dim in value.type.tensor_type.shape.dim[:1]:
                dim.dim_param = f"N{dim.dim_value}"
        if op in (place_nodes(model) or ()):
            return True
    return False
