"""Finds which operators a provider takes, and in which types, by loading small models."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import onnx
import onnx.compose

from epcheck.suites.builder import nodes, schemas
from epcheck.suites.builder.graph import GraphBuilder
from epcheck.suites.builder.recipes import RECIPES
from epcheck.suites.builder.values import ORDINARY
from epcheck.suites.random_graphs.fitting import FittedChoices

PlaceNodes = Callable[[onnx.ModelProto], Mapping[str, bool] | None]
"""Loads a model, and returns None if that fails.

Otherwise it returns each operator type that the provider took, and whether it took all such nodes.
"""

_MAIN_TYPES = ("float32", "float16", "int32", "int64")
_NARROW_TYPES = ("uint8", "int8", "bool")
"""These are probed only for Cast, and for operators that have no float32."""
_OPERATORS_PER_MODEL = 12
"""Operators share a model, since a session may cost an engine build."""
_VARIANTS = range(16)
"""See `FittedChoices.variant`."""
_MAX_RANDOM_NODES = 9


@dataclass(frozen=True)
class TakenOperators:
    """What a provider takes."""

    types: dict[str, tuple[str, ...]]
    """By operator, the types of its main input."""
    variants: dict[str, list[int]] = field(default_factory=dict)
    """For each operator of which the provider declines some nodes, the variants that it takes."""
    dynamic_shapes: bool = True


def usual_opset(op: str) -> int:
    """The opset nearest to the usual one at which the operator's recipe applies."""
    return next(opset for opset in schemas.opsets(op) if opset >= RECIPES[op].min_opset)


def probe(place_nodes: PlaceNodes) -> TakenOperators:
    """Tries every operator that has a recipe, unless it is deprecated."""
    current = [op for op in sorted(RECIPES) if usual_opset(op) >= schemas.USUAL_OPSET]
    types: dict[str, tuple[str, ...]] = {}
    partly_taken: dict[str, str] = {}
    for ops, dtype in _batches((op, dtype) for op in current for dtype in _types_to_probe(op)):
        for op, fully in _taken(place_nodes, ops, dtype).items():
            types[op] = (*types.get(op, ()), dtype)
            if not fully:
                partly_taken.setdefault(op, dtype)
    variants = defaultdict(list)
    for ops, dtype in _batches(partly_taken.items()):
        for variant in _VARIANTS:
            for op in _taken(place_nodes, ops, dtype, variant):
                variants[op].append(variant)
    types = dict(sorted(types.items()))
    return TakenOperators(types, dict(variants), _takes_dynamic_shapes(place_nodes, types))


def _types_to_probe(op: str) -> list[str]:
    allowed = RECIPES[op].types(schemas.operator_schema(op, usual_opset(op)))
    narrow = _NARROW_TYPES if op == "Cast" or "float32" not in allowed else ()
    return [dtype for dtype in (*_MAIN_TYPES, *narrow) if dtype in allowed]


def _batches(pairs: Iterable[tuple[str, str]]) -> Iterator[tuple[list[str], str]]:
    """Groups pairs of an operator and a type into the operators of one model, and their type."""
    groups = defaultdict(list)
    for op, dtype in pairs:
        # ONNX Runtime's placement names no domain, so a model has only one.
        groups[dtype, usual_opset(op), op.rpartition(".")[0]].append(op)
    for (dtype, _, _), ops in groups.items():
        for start in range(0, len(ops), _OPERATORS_PER_MODEL):
            yield ops[start : start + _OPERATORS_PER_MODEL], dtype


def _taken(
    place_nodes: PlaceNodes, ops: Sequence[str], dtype: str, variant: int | None = None
) -> dict[str, bool]:
    """The taken operators, as for `PlaceNodes`. If their model doesn't load, each half is tried."""
    placed = place_nodes(_model(ops, dtype, variant))
    if placed is not None:
        return {op: placed[name] for op in ops if (name := op.rpartition(".")[2]) in placed}
    if len(ops) == 1:  # only some of its nodes may fail to load
        return dict.fromkeys(_taken(place_nodes, ops, dtype, 0), False) if variant is None else {}
    first, second = ops[: len(ops) // 2], ops[len(ops) // 2 :]
    return _taken(place_nodes, first, dtype, variant) | _taken(place_nodes, second, dtype, variant)


def _model(ops: Sequence[str], dtype: str, variant: int | None) -> onnx.ModelProto:
    """A model with the nodes of each of the operators, which must share a domain."""
    model = onnx.ModelProto()
    model.CopyFrom(_model_of_one(ops[0], dtype, variant))
    for op in ops[1:]:
        model.graph.MergeFrom(_model_of_one(op, dtype, variant).graph)
    return model


@functools.lru_cache(_OPERATORS_PER_MODEL)
def _model_of_one(op: str, dtype: str, variant: int | None) -> onnx.ModelProto:
    """A node of that variant, or else a plain node and some random ones. Weights are constants."""
    graph = GraphBuilder(usual_opset(op), runs=1)
    schema = schemas.operator_schema(op, graph.opset)
    random_nodes = [None] * min(1 + schema.option_count, _MAX_RANDOM_NODES)
    for seed, each in enumerate([0, *random_nodes] if variant is None else [variant]):
        node = nodes.generate(FittedChoices(schema, dtype, str(seed), variant=each))
        nodes.add(graph, [node], [ORDINARY], "weights")
    return onnx.compose.add_prefix(graph.model(), f"{op}_", inplace=True)


def _takes_dynamic_shapes(place_nodes: PlaceNodes, types: dict[str, tuple[str, ...]]) -> bool:
    """True if the provider takes one of its first few operators with a symbolic first size too."""
    for op in list(types)[:3]:
        model = _model([op], types[op][0], None)
        for value in model.graph.input:
            for dim in value.type.tensor_type.shape.dim[:1]:
                dim.dim_param = f"N{dim.dim_value}"
        if op.rpartition(".")[2] in (place_nodes(model) or ()):
            return True
    return False
