"""Functions that read the structure of an ONNX model: its nodes, tensors, inputs and types."""

import hashlib
import math
import re
from collections.abc import Iterable, Iterator

import onnx

from epcheck.model.types import Container, Shape, TensorSpec

FunctionKey = tuple[str, str, str]
"""The domain, name and overload that identify a model's local function."""

_BITS = {"float": 32, "double": 64, "bool": 8}


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    """Yields the graphs in a node's attributes, such as the branches of an `If`."""
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def nested_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Yields each node, followed by the nodes of its subgraphs at any depth."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested_nodes(graph.node)


def nested_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yields the graph, then its subgraphs at any depth."""
    yield graph
    for node in nested_nodes(graph.node):
        yield from subgraphs(node)


def respell_standard_domain(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Changes the domain `ai.onnx` to "" in place, and returns the model.

    Most of the onnx package knows only "". ONNX Runtime takes either in the model's opset imports
    and in the top graph, but refuses `ai.onnx` in subgraphs and functions, which so stay invalid.
    """
    for each in (*proto.opset_import, *proto.graph.node):
        if each.domain == "ai.onnx":
            each.domain = ""
    return proto


def local_functions(proto: onnx.ModelProto) -> dict[FunctionKey, onnx.FunctionProto]:
    return {(each.domain, each.name, each.overload): each for each in proto.functions}


def function_key(node: onnx.NodeProto) -> FunctionKey:
    """The key of the local function that the node calls, if it calls one."""
    return node.domain, node.op_type, node.overload


def read_by(node: onnx.NodeProto) -> list[str]:
    """The names of the tensors that a node reads: its inputs, and outer ones in its subgraphs."""
    names = list(node.input)
    for body in subgraphs(node):
        local = {value.name for value in (*body.input, *body.initializer)}
        local |= {sparse.values.name for sparse in body.sparse_initializer}
        local |= {name for inner in body.node for name in inner.output}
        used = [name for inner in body.node for name in read_by(inner)]
        used += [value.name for value in body.output]
        names += [name for name in used if name not in local]
    return [name for name in dict.fromkeys(names) if name]


def tensors(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Yields every tensor stored in the model. A sparse tensor gives its values and its indices."""
    for tensor in _stored_tensors(proto):
        yield from (
            [tensor] if isinstance(tensor, onnx.TensorProto) else (tensor.values, tensor.indices)
        )


def sparse_tensors(proto: onnx.ModelProto) -> Iterator[onnx.SparseTensorProto]:
    return (each for each in _stored_tensors(proto) if isinstance(each, onnx.SparseTensorProto))


def _stored_tensors(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto | onnx.SparseTensorProto]:
    """Yields the tensors in initializers and attributes, one level of subgraphs at a time."""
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
    """Hashes the operators, attributes, connections, and shapes of inputs, outputs and weights.

    Baselines store the digest, so what goes into it must never change.
    """
    facts: list[object] = [sorted((each.domain, each.version) for each in proto.opset_import)]
    for spec in map(spec_of, (*proto.graph.input, *proto.graph.output)):
        facts.append((spec.name, spec.elem_type, spec.shape))
    facts += sorted((tensor.data_type, tuple(tensor.dims)) for tensor in tensors(proto))
    in_functions = (node for function in proto.functions for node in function.node)
    for node in nested_nodes((*proto.graph.node, *in_functions)):
        facts.append((node.domain, node.op_type, tuple(node.input), tuple(node.output)))
        if node.op_type != "Constant":  # its attribute is a weight
            for each in sorted(node.attribute, key=lambda attribute: attribute.name):
                facts.append((each.name, each.i, each.f, each.s, tuple(each.ints)))
    return hashlib.sha256(repr(facts).encode(errors="backslashreplace")).hexdigest()[:12]


def stored_bytes(elem_type: int, shape: Iterable[int]) -> int:
    """The size of a tensor as ONNX packs it. A string or an unknown type counts as one bit."""
    name = type_name(elem_type)
    width = re.match(r"[a-z]+(\d+)", name)
    bits = int(width[1]) if width else _BITS.get(name, 1)
    return (math.prod(shape) * bits + 7) // 8


def op_types(proto: onnx.ModelProto) -> tuple[str, ...]:
    """The distinct operator types in order of first use, in subgraphs and called functions too."""
    unvisited = local_functions(proto)

    def visit(nodes: Iterable[onnx.NodeProto]) -> Iterator[str]:
        for node in nested_nodes(nodes):
            yield node.op_type
            if function := unvisited.pop(function_key(node), None):
                yield from visit(function.node)

    return tuple(dict.fromkeys(visit(proto.graph.node)))


def graph_inputs(graph: onnx.GraphProto) -> tuple[list[TensorSpec], list[TensorSpec]]:
    """Returns the inputs that must be fed, and those that may be fed to override an initializer."""
    initialized = {tensor.name for tensor in graph.initializer}
    initialized |= {tensor.values.name for tensor in graph.sparse_initializer}
    specs = [spec_of(value) for value in graph.input]
    return (
        [spec for spec in specs if spec.name not in initialized],
        [spec for spec in specs if spec.name in initialized],
    )


def spec_of(value: onnx.ValueInfoProto) -> TensorSpec:
    """Describes a value's type and shape, unwrapping containers such as sequences."""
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
                shape = _read_shape(tensor.shape) if tensor.HasField("shape") else None
                return TensorSpec(value.name, tensor.elem_type, shape, tuple(containers))


def type_name(elem_type: int) -> str:
    """The name of an element type in ONNX text, such as `float` or `int64`."""
    if elem_type in onnx.TensorProto.DataType.values():
        return str(onnx.TensorProto.DataType.Name(elem_type)).lower()
    return f"type {elem_type}"


def _read_shape(shape: onnx.TensorShapeProto) -> Shape:
    # Some exporters write -1 or "?" for a size that they don't know.
    return tuple(
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else (None if dim.dim_param in ("", "?", "-1") else dim.dim_param)
        for dim in shape.dim
    )
