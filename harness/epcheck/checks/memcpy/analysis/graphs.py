"""Walks a model's subgraphs, names its nodes, and removes the Memcpy nodes from a saved graph."""

import re
from collections.abc import Iterator, Mapping

import onnx

from epcheck.model.graph import nested_nodes
from epcheck.records.copies import MEMCPY, Copy, Scope

CAST_FOR_CPU = "InsertedPrecisionFreeCast_"
"""Begins the names of the casts around a CPU node with no float16 kernel, and of their tensors."""

HostRead = tuple[Scope, str, str, int]
"""A copied tensor's scope and name, and the operator and input index that read it on the host."""

_DUPLICATE_NAME = re.compile(r"(.*)_token_\d+", re.DOTALL)


def describe_node(node: onnx.NodeProto) -> str:
    """A node's operator and first output, as in `Relu(y)`, since it may have no name."""
    output = next((name for name in node.output if name), "")
    return f"{node.op_type}({output.removeprefix(CAST_FOR_CPU)})"


def subgraphs_of(node: onnx.NodeProto, scope: Scope) -> Iterator[tuple[Scope, onnx.GraphProto]]:
    """Yields the direct subgraphs of a node that is in `scope`, each with its own scope."""
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield (*scope, f"{describe_node(node)}.{attribute.name}"), attribute.g


def walk_graphs(
    graph: onnx.GraphProto, scope: Scope = ()
) -> Iterator[tuple[Scope, onnx.GraphProto]]:
    """Yields the graph and all its subgraphs, each with its scope.

    A graph comes before its subgraphs, and the caller may change it before those are looked for.
    """
    yield scope, graph
    for node in graph.node:
        for inner, body in subgraphs_of(node, scope):
            yield from walk_graphs(body, inner)


def name_nodes(proto: onnx.ModelProto) -> bool:
    """Gives each node a name that is unique and printable in a log. True if any needed one."""
    used = {""}
    changed = False
    in_functions = [node for function in proto.functions for node in function.node]
    for node in nested_nodes([*proto.graph.node, *in_functions]):
        if node.name in used or not isinstance(node.name, str) or not node.name.isprintable():
            # The optimizer names new tensors after nodes, so users will see these names.
            name = "".join(char if char.isprintable() else "?" for char in describe_node(node))
            while name in used:
                name += "'"
            node.name, changed = name, True
        used.add(node.name)
    return changed


def remove_copies(main: onnx.GraphProto) -> tuple[list[Copy], set[HostRead]]:
    """Restores, in place, the graph as it was before the Memcpy nodes were inserted.

    Returns those copies, and the inputs at which nodes read a copied tensor on the host.
    """
    copies, host_reads = [], set()
    constants: dict[Scope, dict[str, onnx.TensorProto]] = {}
    for scope, graph in walk_graphs(main):
        nodes = [node for node in graph.node if node.op_type not in MEMCPY]
        original_names, on_host = {}, set()
        for node in graph.node:
            if direction := MEMCPY.get(node.op_type):
                # The tensor keeps its name on the host, and has a new one on the device.
                ends = node.input[0], node.output[0]
                host, device = ends if direction == "from_host" else ends[::-1]
                original_names[device] = host
                on_host.add(host)
                copies.append(Copy(scope, host, direction))
        for node in nodes:
            for index, name in enumerate(node.input):
                if name in on_host:
                    host_reads.add((scope, name, node.op_type, index))
        outer = constants.get(scope[:-1], {})
        constants[scope] = outer | {tensor.name: tensor for tensor in graph.initializer}
        if renames := original_names | _duplicated_initializers(graph, outer):
            _replace_nodes(graph, nodes, renames)
    return copies, host_reads


def _duplicated_initializers(
    graph: onnx.GraphProto, outer: Mapping[str, onnx.TensorProto]
) -> dict[str, str]:
    """Maps each duplicate that the device got of an outer initializer to the original's name.

    Duplicates of a graph's own initializers make no difference to the copies.
    """
    read = {name for node in graph.node if node.op_type not in MEMCPY for name in node.input}
    duplicates = {}
    for tensor in graph.initializer:
        match = _DUPLICATE_NAME.fullmatch(tensor.name)
        original = outer.get(match[1]) if match and match[1] in read else None
        if original and (original.data_type, original.dims) == (tensor.data_type, tensor.dims):
            duplicates[tensor.name] = original.name
    return duplicates


def _replace_nodes(
    graph: onnx.GraphProto, nodes: list[onnx.NodeProto], renames: Mapping[str, str]
) -> None:
    """Makes `nodes` the graph's nodes, with their tensors renamed."""
    for node in nodes:
        for names in (node.input, node.output):
            names[:] = [renames.get(name, name) for name in names]
    graph.ClearField("node")
    graph.node.extend(nodes)
