"""Decides what kind of graph a random case has, such as its size and type, and has it grown."""

from dataclasses import replace
from pathlib import Path

from epcheck.loading.load import load_generated
from epcheck.model.graph import graph_digest
from epcheck.model.types import Model, Step
from epcheck.suites.builder.graph import GraphBuilder
from epcheck.suites.builder.values import seeded_random, stable_hash
from epcheck.suites.random_graphs import bodies
from epcheck.suites.random_graphs.growth import GraphGrower
from epcheck.suites.random_graphs.probes import TakenOperators, usual_opset
from epcheck.suites.random_graphs.tensors import Evaluate, TensorArithmetic
from epcheck.suites.random_graphs.wiring import TensorGraph

MIN_NODES, MAX_NODES = 5, 30
_MAX_NODES_IN_16_BITS = 16
_NODES_OF_AN_IF = 8
"""The most nodes that an If or a Loop adds, with those of its bodies."""
_MAX_DRAWS, _DRAWS_BEFORE_A_NEW_INPUT = 300, 30
_SIMPLE_OPERATORS = ("Neg", "Abs", "Sin", "Softsign", "Atan", "Flatten")
"""One of these that the provider declines splits some graphs between it and the CPU."""
_ANY_OPERATOR = TakenOperators({"Add": ("float32",)})
"""For a provider that takes nothing to make a graph of, whose cases then say `fallback`."""


def make_model(
    case_id: str, taken: TakenOperators, evaluate: Evaluate, precision: str, scratch: Path
) -> Model:
    """Builds a case's model for a target of that precision, and stores it in `scratch`."""
    graph = build(case_id, taken, evaluate, precision)
    proto, steps = graph.model(), [Step(feeds, {}) for feeds in graph.feeds]
    model = load_generated(case_id, proto, steps, scratch)
    return replace(model, graph_digest=graph_digest(proto))


def build(
    case_id: str, taken: TakenOperators, evaluate: Evaluate, precision: str = "fp32"
) -> GraphBuilder:
    """Builds a case's graph. The cases of a seed start with each of the operators in turn."""
    taken = taken if taken.types else _ANY_OPERATOR
    seed, _, number = case_id.rpartition("/")
    rng, ops = seeded_random(case_id), sorted(taken.types, key=lambda op: stable_hash(seed, op))
    first = ops[int(number) % len(ops)]
    floats = [dtype for dtype in taken.types[first] if "float" in dtype]
    dtype = max(floats, default="float32") if rng.rand() < 0.8 else min(floats, default="float32")
    in_16_bits = dtype == "float16" or precision != "fp32"
    dynamic = taken.dynamic_shapes and rng.rand() < 0.25
    has_body = rng.rand() < 0.1
    # The last node may bring a MatMul with it, which is one more.
    size = rng.randint(MIN_NODES, _MAX_NODES_IN_16_BITS if in_16_bits else MAX_NODES)
    runs = rng.randint(2, 4) if dynamic else 1 + int(has_body or rng.rand() < 0.2)
    builder = GraphBuilder(usual_opset(first), runs)
    graph = TensorGraph(builder, TensorArithmetic(evaluate, builder.opset, in_16_bits, rng), rng)
    grower = GraphGrower(graph, taken, dtype)
    grower.start(first, dynamic)
    declined = [op for op in _SIMPLE_OPERATORS if op not in taken.types]
    if has_body:
        size = min(size, MAX_NODES - 4)  # the If or Loop and its Identity nodes aren't counted
        _grow(grower, max(size - _NODES_OF_AN_IF, 0) // 2, dynamic)
        if sources := [tensor for tensor in graph.tensors if tensor.dtype == dtype]:
            graph.one_of((bodies.add_if, bodies.add_loop))(grower, sources[-1])
    elif declined and graph.chance(0.15):
        _grow(grower, size // 2, dynamic)
        grower.extend(graph.one_of(declined))
    _grow(grower, size, dynamic)
    if not graph.steps:
        return build(case_id, _ANY_OPERATOR, evaluate, precision)
    _add_outputs(graph)
    return builder


def _grow(grower: GraphGrower, size: int, dynamic: bool) -> None:
    """Adds nodes until the graph has that many. If no tensor suits them, it adds a new input."""
    graph, misses = grower.graph, 0
    for _ in range(_MAX_DRAWS):
        if len(graph.steps) >= size:
            return
        op = grower.draw_operator()
        if not graph.tensors or misses >= _DRAWS_BEFORE_A_NEW_INPUT:
            added = grower.start(op, dynamic)
        else:
            added = grower.extend(op)
        misses = 0 if added else misses + 1


def _add_outputs(graph: TensorGraph) -> None:
    """Makes outputs of the results that no other shows, and of a few that later nodes read."""
    inputs = graph.builder.feeds[0]
    results = [tensor for tensor in graph.tensors if tensor.name not in inputs]
    outputs = [t for t in results if t in graph.unseen or graph.chance(0.08)]
    if len(outputs) == 1:
        outputs.insert(0, graph.one_of(results))
    graph.builder.output(*(tensor.name for tensor in outputs))
