"""Reads the inputs, outputs and subgraphs of ONNX graphs.

The dry driver needs these to stand in for the ONNX parsers of TensorRT and MIGraphX.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from epcheck.dry.protos import GraphProto, NodeProto, ValueInfoProto

DYNAMIC = -1
Shape = tuple[int, ...]


@dataclass(frozen=True)
class GraphPort:
    """The name, type and declared shape of a graph's input, output or other value."""

    name: str
    element_type: int
    """ONNX's number for the element type, or 0 if the value is not a tensor."""
    shape: Shape | None
    """Has `DYNAMIC` for each unknown dimension. It is None if not even the rank is declared."""

    @classmethod
    def of(cls, value: ValueInfoProto) -> "GraphPort":
        tensor = value.type.tensor_type
        shape = tuple(
            max(dim.dim_value, DYNAMIC) if dim.HasField("dim_value") else DYNAMIC
            for dim in tensor.shape.dim
        )
        return cls(value.name, tensor.elem_type, shape if tensor.HasField("shape") else None)

    def shape_with(self, size: int) -> Shape:
        """The declared shape, with `size` in each dynamic dimension."""
        return tuple(size if dim == DYNAMIC else dim for dim in self.shape or ())


def input_ports(graph: GraphProto) -> dict[str, GraphPort]:
    """The graph's inputs by name, without those that have an initializer."""
    weights = {tensor.name for tensor in graph.initializer}
    return {value.name: GraphPort.of(value) for value in graph.input if value.name not in weights}


def output_ports(graph: GraphProto) -> list[GraphPort]:
    return [GraphPort.of(value) for value in graph.output]


def bodies(node: NodeProto) -> Iterator[GraphProto]:
    """The subgraphs in a node's attributes, such as the branches of an If."""
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    """The graph, followed by its subgraphs at any depth."""
    yield graph
    for node in graph.node:
        for body in bodies(node):
            yield from all_graphs(body)


def with_nested_nodes(node: NodeProto) -> Iterator[NodeProto]:
    """The nodes of a node's subgraphs at any depth, then the node itself: producers come first."""
    for body in bodies(node):
        yield from all_nodes(body)
    yield node


def all_nodes(graph: GraphProto) -> Iterator[NodeProto]:
    """The nodes of the graph and of its subgraphs at any depth, with producers first."""
    for node in graph.node:
        yield from with_nested_nodes(node)
