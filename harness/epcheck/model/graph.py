"""Reads the structure of a ModelProto."""

import hashlib
import math
import re
from collections.abc import Iterable, Iterator

import onnx

from epcheck.model.types import Container, Shape, TensorSpec

_BITS = {"float": 32, "double": 64, "bool": 8}


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def nested_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Each node, followed by those of its subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested_nodes(graph.node)


def nested_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in nested_nodes(graph.node):
        yield from subgraphs(node)


def read_by(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and the outer tensors that its subgraphs use."""
    read = list(node.input)
    for body in subgraphs(node):
        own = {value.name for value in (*body.input, *body.initializer)}
        own |= {sparse.values.name for sparse in body.sparse_initializer}
        own |= {name for inner in body.node for name in inner.output}
        used = [name for inner in body.node for name in read_by(inner)]
        read += (name for name in (*used, *(v.name for v in body.output)) if name not in own)
    return [name for name in dict.fromkeys(read) if name]


def tensors(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Every tensor that the model holds, in initializers and in attributes."""
    for held in _held(proto):
        yield from [held] if isinstance(held, onnx.TensorProto) else (held.values, held.indices)


def sparse_tensors(proto: onnx.ModelProto) -> Iterator[onnx.SparseTensorProto]:
    return (held for held in _held(proto) if isinstance(held, onnx.SparseTensorProto))


def _held(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto | onnx.SparseTensorProto]:
    graphs = [proto.graph]
    graphs += (g for info in proto.training_info for g in (info.initialization, info.algorithm))
    attributes = [each for function in proto.functions for each in function.attribute_proto]
    attributes += (each for f in proto.functions for node in f.node for each in node.attribute)
    while graphs or attributes:
        for graph in graphs:
            yield from graph.initializer
            yield from graph.sparse_initializer
            attributes += (each for node in graph.node for each in node.attribute)
        graphs = []
        for attribute in attributes:
            for field, value in attribute.ListFields():
                if field.name in ("t", "sparse_tensor"):
                    yield value
                elif field.name in ("tensors", "sparse_tensors"):
                    yield from value
                elif field.name in ("g", "graphs"):
                    graphs += [value] if field.name == "g" else value
        attributes = []


def graph_digest(proto: onnx.ModelProto) -> str:
    """A digest of the operators, their attributes and connections, and the shapes of the inputs,
    outputs and weights. Baselines store it, so what goes into it must never change."""
    facts: list[object] = [sorted((each.domain, each.version) for each in proto.opset_import)]
    for spec in map(spec_of, (*proto.graph.input, *proto.graph.output)):
        facts.append((spec.name, spec.elem_type, spec.shape))
    facts += sorted((tensor.data_type, tuple(tensor.dims)) for tensor in tensors(proto))
    in_functions = (node for function in proto.functions for node in function.node)
    for node in nested_nodes((*proto.graph.node, *in_functions)):
        facts.append((node.domain, node.op_type, tuple(node.input), tuple(node.output)))
        for each in sorted(node.attribute, key=lambda attribute: attribute.name):
            if node.op_type != "Constant":  # whose attribute is a weight
                facts.append((each.name, each.i, each.f, each.s, tuple(each.ints)))
    return hashlib.sha256(repr(facts).encode(errors="backslashreplace")).hexdigest()[:12]


def stored_bytes(elem_type: int, shape: Iterable[int]) -> int:
    """As ONNX packs a tensor. A string, or a type that is unknown, counts as a bit."""
    name = type_name(elem_type)
    bits = re.match(r"[a-z]+(\d+)", name)
    return -(-math.prod(shape) * (int(bits[1]) if bits else _BITS.get(name, 1)) // 8)


def op_types(proto: onnx.ModelProto) -> tuple[str, ...]:
    unvisited = {(f.domain, f.name, f.overload): f for f in proto.functions}

    def visit(nodes: Iterable[onnx.NodeProto]) -> Iterator[str]:
        for node in nested_nodes(nodes):
            yield node.op_type
            if function := unvisited.pop((node.domain, node.op_type, node.overload), None):
                yield from visit(function.node)

    return tuple(dict.fromkeys(visit(proto.graph.node)))


def graph_inputs(graph: onnx.GraphProto) -> tuple[list[TensorSpec], list[TensorSpec]]:
    """The inputs that must be fed, and those that may be, to override an initializer."""
    initialized = {tensor.name for tensor in graph.initializer}
    initialized |= {tensor.values.name for tensor in graph.sparse_initializer}
    specs = [spec_of(value) for value in graph.input]
    return (
        [spec for spec in specs if spec.name not in initialized],
        [spec for spec in specs if spec.name in initialized],
    )


def spec_of(value: onnx.ValueInfoProto) -> TensorSpec:
    containers: list[Container] = []
    type_ = value.type
    while True:
        match type_.WhichOneof("value"):
            case "sequence_type":
                containers.append("sequence")
                type_ = type_.sequence_type.elem_type
            case "optional_type":
                containers.append("optional")
                type_ = type_.optional_type.elem_type
            case "map_type":
                containers.append("map")
                type_ = type_.map_type.value_type
            case "sparse_tensor_type":
                sparse = type_.sparse_tensor_type
                return TensorSpec(value.name, sparse.elem_type, None, (*containers, "sparse"))
            case "opaque_type":
                return TensorSpec(value.name, 0, None, (*containers, "opaque"))
            case _:
                tensor = type_.tensor_type
                shape = _shape(tensor.shape) if tensor.HasField("shape") else None
                return TensorSpec(value.name, tensor.elem_type, shape, tuple(containers))


def type_name(elem_type: int) -> str:
    """An element type as ONNX text spells it."""
    if elem_type in onnx.TensorProto.DataType.values():
        return str(onnx.TensorProto.DataType.Name(elem_type)).lower()
    return f"type {elem_type}"


def _shape(shape: onnx.TensorShapeProto) -> Shape:
    # Some exporters write -1 or "?" for a size that they don't know.
    return tuple(
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else (None if dim.dim_param in ("", "?", "-1") else dim.dim_param)
        for dim in shape.dim
    )
