"""Small questions about ONNX graphs."""

from collections.abc import Iterator
from dataclasses import dataclass

from epcheck.dry.protos import GraphProto, NodeProto, ValueInfoProto

DYNAMIC = -1
Shape = tuple[int, ...]


@dataclass(frozen=True)
class GraphPort:
    """An input or output of a graph."""

    name: str
    element_type: int
    """0 for what is not a tensor."""
    shape: Shape | None
    """None if not even the rank is declared."""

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
    weights = {tensor.name for tensor in graph.initializer}
    return {value.name: GraphPort.of(value) for value in graph.input if value.name not in weights}


def output_ports(graph: GraphProto) -> list[GraphPort]:
    return [GraphPort.of(value) for value in graph.output]


def bodies(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for body in bodies(node):
            yield from all_graphs(body)


def with_nested_nodes(node: NodeProto) -> Iterator[NodeProto]:
    """The nodes of its bodies at any depth, then the node: producers come before consumers."""
    for body in bodies(node):
        for inner in body.node:
            yield from with_nested_nodes(inner)
    yield node
