"""A node between others, where optimizers move, merge and drop things."""

from collections.abc import Callable

import numpy as np

from epcheck.suites.builder import nodes
from epcheck.suites.builder.graph import GraphBuilder
from epcheck.suites.builder.nodes import GeneratedNode
from epcheck.suites.builder.schemas import FLOATS, code_of
from epcheck.suites.builder.values import ORDINARY, Array, RandomOperand


def transposed(graph: GraphBuilder, node: GeneratedNode) -> None:
    """Every operand of the first one's rank comes through a Transpose, and the result goes back."""
    operands = nodes.operands_of([node], [ORDINARY])
    rank = (operands[0] or [np.zeros(())])[0].ndim
    layouts = [[0, rank - 1, *range(1, rank - 1)], [0, *range(2, rank), 1]] * (rank > 2)
    perm = node.draw.pick("neighbour", [*layouts, list(range(rank))[::-1]])
    back, names = np.argsort(perm), []
    for place, values in enumerate(operands):
        data = node.operands[place]
        if (
            values
            and rank
            and isinstance(data, RandomOperand)
            and values[0].ndim == rank
            and not data.tame
        ):
            fed = graph.input("x", [values[0].transpose(back).copy()])
            names += graph.node("Transpose", [fed], {"perm": perm})
        else:
            names.append(nodes.supplied(graph, node, place, values, "weights"))
    for result in graph.node(node.draw.op, names, node.attributes, node.outputs):
        if (own := graph.type_of(result)[1]) > 1:
            order = back if own == rank else list(range(own))[::-1]
            [result] = graph.node("Transpose", [result], {"perm": order}, ["y"])
        graph.output(result)


def scaled(graph: GraphBuilder, node: GeneratedNode) -> None:
    """A factor before it, and a bias and an activation after: what gets folded into a kernel."""

    def before(x: Array) -> str:
        half = graph.input("x", [np.asarray(x / 2).astype(x.dtype)])
        return graph.node("Mul", [half, graph.constant("two", np.array(2, x.dtype))])[0]

    for result in _after(graph, node, before):
        if (dtype := graph.type_of(result)[0]) in FLOATS:
            bias = graph.constant("bias", np.array(0.5, dtype))
            activation = node.draw.pick("neighbour", ("Relu", "Sigmoid", "LeakyRelu"))
            [result] = graph.node(activation, graph.node("Add", [result, bias]), outputs=["y"])
        graph.output(result)


def cast(graph: GraphBuilder, node: GeneratedNode) -> None:
    """From another type and back, as in a model of mixed precision."""
    other = node.draw.pick("neighbour", ("float16", "int32"))
    other = "float32" if node.draw.dtype == "float16" else other

    def before(x: Array) -> str:
        first = node.operands[0]
        free = isinstance(first, RandomOperand) and first.within is None
        fed = graph.input("x", [x.astype(other if free or other in FLOATS else "float16")])
        return graph.node("Cast", [fed], {"to": code_of(x.dtype)})[0]

    for result in _after(graph, node, before):
        to = "float16" if graph.type_of(result)[0] == "float32" else "float32"
        graph.output(*graph.node("Cast", [result], {"to": code_of(to)}, ["y"]))


def _after(graph: GraphBuilder, node: GeneratedNode, before: Callable[[Array], str]) -> list[str]:
    names = [
        before(values[0])
        if values and not place and values[0].dtype.name in FLOATS
        else nodes.supplied(graph, node, place, values, "weights")
        for place, values in enumerate(nodes.operands_of([node], [ORDINARY]))
    ]
    return graph.node(node.draw.op, names, node.attributes, node.outputs)


NEIGHBOURS: dict[str, Callable[[GraphBuilder, GeneratedNode], None]] = {
    "transposed": transposed,
    "scaled": scaled,
    "cast": cast,
}
