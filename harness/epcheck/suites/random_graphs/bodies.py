"""Adds an If or a Loop to a random graph. Its bodies are grown like the rest of the graph.

A body is a chain of nodes that keep their operand's shape, and may read any outer tensor.
"""

from dataclasses import replace

import numpy as np
import onnx
from onnx import helper

from epcheck.suites.builder.schemas import onnx_type
from epcheck.suites.random_graphs.growth import GraphGrower
from epcheck.suites.random_graphs.tensors import Tensor
from epcheck.suites.random_graphs.wiring import TensorGraph

_MAX_BODY_NODES, _MAX_TRIPS, _DRAWS = 3, 4, 20


def add_if(grower: GraphGrower, source: Tensor) -> None:
    """Adds an If whose condition is an input, so that the runs take different branches."""
    graph = grower.graph
    branches, results = {}, []
    for name in "then_branch", "else_branch":
        body, result = _grow_body(grower, source)
        branches[name] = helper.make_graph(body, name, [], [_declared(result)])
        results.append(result)
    first = graph.rng.randint(2)
    taken = [results[(first + run) % 2] for run in range(graph.runs)]
    condition = graph.builder.input("condition", [np.array(t is results[0]) for t in taken])
    [name] = graph.builder.node("If", [condition], branches, ["if"])
    values = [tensor.values[run] for run, tensor in enumerate(taken)]
    _add_result(graph, replace(taken[0], name=name, values=values))


def add_loop(grower: GraphGrower, source: Tensor) -> None:
    """Adds a Loop that applies its body to `source`, for as long as the values stay fit."""
    graph, builder = grower.graph, grower.graph.builder
    state, first_step = replace(source, name="state"), len(graph.steps)
    body, result = _grow_body(grower, state)
    trips, last = 1, result
    while trips < _MAX_TRIPS and (following := _run_again(graph, first_step, state, last)):
        trips, last = trips + 1, following
    trip = helper.make_tensor_value_info("trip", onnx.TensorProto.INT64, ())
    go, more = (helper.make_tensor_value_info(n, onnx.TensorProto.BOOL, ()) for n in ("go", "more"))
    body.append(helper.make_node("Identity", ["go"], ["more"]))
    subgraph = helper.make_graph(
        body, "body", [trip, go, _declared(state)], [more, _declared(result)]
    )
    count, start = (
        builder.constant("trips", np.array(trips)),
        builder.constant("on", np.array(True)),
    )
    [name] = builder.node("Loop", [count, start, source.name], {"body": subgraph}, ["loop"])
    _add_result(graph, replace(last, name=name))


def _grow_body(grower: GraphGrower, source: Tensor) -> tuple[list[onnx.NodeProto], Tensor]:
    """Grows a chain from `source`, and takes its nodes out of the graph. Returns its end too."""
    graph, last = grower.graph, source
    tensors, unseen, first_step = list(graph.tensors), list(graph.unseen), len(graph.steps)
    length = 1 + graph.rng.randint(_MAX_BODY_NODES)

    def keeps_the_form(results: list[Tensor]) -> bool:
        return [(t.dtype, t.shapes) for t in results] == [(source.dtype, source.shapes)]

    for _ in range(_DRAWS):
        op = grower.draw_operator()
        wanted = len(graph.steps) - first_step < length and onnx.defs.has(op, graph.builder.opset)
        if wanted and grower.extend(op, last, keeps_the_form):
            last = graph.tensors[-1]
    if last is source:
        last = replace(source, name=graph.builder.node("Identity", [source.name], {}, ["same"])[0])
    # Later nodes can't read the body's tensors, and a branch that isn't taken shows no error.
    graph.tensors, graph.unseen = tensors, unseen
    return graph.builder.pop_nodes(max(len(graph.steps) - first_step, 1)), last


def _run_again(graph: TensorGraph, first_step: int, state: Tensor, value: Tensor) -> Tensor | None:
    """The result of a Loop's body for a new value of its state. None unless it is fit to test."""
    now: dict[Tensor | None, Tensor] = {state: value}
    for node, operands, [result] in graph.steps[first_step:]:
        if not (results := graph.arithmetic.results(node, [now.get(t, t) for t in operands])):
            return None
        now[result] = value = results[0]
    return value if value.shapes == state.shapes else None


def _declared(tensor: Tensor) -> onnx.ValueInfoProto:
    """The tensor's type and shape. A size that differs by run is left open."""
    axes = zip(*tensor.shapes, strict=True)
    shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in axes]
    return helper.make_tensor_value_info(tensor.name, onnx_type(tensor.dtype), shape)


def _add_result(graph: TensorGraph, result: Tensor) -> None:
    graph.builder.declare_value(_declared(result))
    graph.tensors.append(result)
    graph.unseen.append(result)
