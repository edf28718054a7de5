"""Adds a generated node to a graph between other nodes, which optimizers move, merge or drop.

Each function of `NEIGHBOURS` builds the edge suite's `neighbours` cases of one label. These cases
have one run on ordinary values, and the node's later operands are initializers where possible.
"""

from collections.abc import Callable

import numpy as np

from epcheck.suites.builder import nodes
from epcheck.suites.builder.graph import GraphBuilder
from epcheck.suites.builder.nodes import GeneratedNode
from epcheck.suites.builder.schemas import FLOATS, onnx_type
from epcheck.suites.builder.values import ORDINARY, Array, RandomOperand


def _between_transposes(graph: GraphBuilder, node: GeneratedNode) -> None:
    """Puts a Transpose before each data operand of the first operand's rank, and after each result.

    The permutation goes to or from channels-last, or reverses the axes.
    """
    operands = nodes.operand_values([node], [ORDINARY])
    rank = operands[0][0].ndim if operands[0] else 0
    perms = [list(range(rank))[::-1]]
    if rank > 2:
        perms = [[0, rank - 1, *range(1, rank - 1)], [0, *range(2, rank), 1], *perms]
    perm = node.choices.pick("neighbour", perms)
    inverse, names = np.argsort(perm), []
    for index, (operand, values) in enumerate(zip(node.operands, operands, strict=True)):
        is_data = isinstance(operand, RandomOperand) and not operand.ordinary
        if is_data and values and rank and values[0].ndim == rank:
            source = graph.input("x", [values[0].transpose(inverse).copy()])
            names += graph.node("Transpose", [source], {"perm": perm})
        else:
            names.append(nodes.add_operand(graph, node, index, values, "weights"))
    for result in nodes.add_node(graph, node, names):
        _, result_rank = graph.type_and_rank(result)
        if result_rank > 1:
            order = inverse if result_rank == rank else list(range(result_rank))[::-1]
            [result] = graph.node("Transpose", [result], {"perm": order}, ["y"])
        graph.output(result)


def _between_factor_and_bias(graph: GraphBuilder, node: GeneratedNode) -> None:
    """Puts a factor before the node, and a bias and an activation after: what kernels fold in."""

    def add_factor(x: Array) -> str:
        half = graph.input("x", [np.asarray(x / 2).astype(x.dtype)])
        return graph.node("Mul", [half, graph.constant("two", np.array(2, x.dtype))])[0]

    for result in _add_after(graph, node, add_factor):
        dtype, _ = graph.type_and_rank(result)
        if dtype in FLOATS:
            bias = graph.constant("bias", np.array(0.5, dtype))
            activation = node.choices.pick("neighbour", ("Relu", "Sigmoid", "LeakyRelu"))
            [result] = graph.node(activation, graph.node("Add", [result, bias]), outputs=["y"])
        graph.output(result)


def _between_casts(graph: GraphBuilder, node: GeneratedNode) -> None:
    """Puts a Cast before the node and after each result, as in a model of mixed precision."""
    source_type, first = node.choices.pick("neighbour", ("float16", "int32")), node.operands[0]
    if node.choices.dtype == "float16":
        source_type = "float32"
    elif not isinstance(first, RandomOperand) or first.constrain:
        source_type = "float16"  # rounding to integers could make the values invalid

    def add_cast(x: Array) -> str:
        source = graph.input("x", [x.astype(source_type)])
        return graph.node("Cast", [source], {"to": onnx_type(x.dtype)})[0]

    for result in _add_after(graph, node, add_cast):
        dtype, _ = graph.type_and_rank(result)
        to = "float16" if dtype == "float32" else "float32"
        graph.output(*graph.node("Cast", [result], {"to": onnx_type(to)}, ["y"]))


def _add_after(
    graph: GraphBuilder, node: GeneratedNode, add_producer: Callable[[Array], str]
) -> list[str]:
    """Adds the node, and returns the names of its results.

    If the first operand is a float, `add_producer` adds a node that computes its value.
    """
    names = []
    for index, values in enumerate(nodes.operand_values([node], [ORDINARY])):
        if index == 0 and values and values[0].dtype.name in FLOATS:
            names.append(add_producer(values[0]))
        else:
            names.append(nodes.add_operand(graph, node, index, values, "weights"))
    return nodes.add_node(graph, node, names)


NEIGHBOURS: dict[str, Callable[[GraphBuilder, GeneratedNode], None]] = {
    "transposed": _between_transposes,
    "scaled": _between_factor_and_bias,
    "cast": _between_casts,
}
"""By the label in the case's id."""
