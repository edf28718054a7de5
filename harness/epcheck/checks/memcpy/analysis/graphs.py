"""Walks a model's graphs, and takes out of them what ONNX Runtime has put in."""

import re
from collections.abc import Iterator, Mapping

import onnx

from epcheck.model.graph import nested_nodes
from epcheck.records.copies import MEMCPY, Copy, Scope

CAST_FOR_CPU = "InsertedPrecisionFreeCast_"
"""Begins the names of the casts around a CPU node with no float16 kernel, and of their tensors."""

HostEnd = tuple[Scope, str, str, int]
"""A copied tensor, with the operator and the input of a node that reads it on the host."""

_DUPLICATE = re.compile(r"(.*)_token_\d+", re.DOTALL)


def described(node: onnx.NodeProto) -> str:
    """By its operator and first output, since it may have no name."""
    return f"{node.op_type}({next(filter(None, node.output), '').removeprefix(CAST_FOR_CPU)})"


def bodies(node: onnx.NodeProto, scope: Scope) -> Iterator[tuple[Scope, onnx.GraphProto]]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield (*scope, f"{described(node)}.{attribute.name}"), attribute.g


def scoped(graph: onnx.GraphProto, scope: Scope = ()) -> Iterator[tuple[Scope, onnx.GraphProto]]:
    """A graph comes before its subgraphs, and may be changed before they are looked for."""
    yield scope, graph
    for node in graph.node:
        for inner, body in bodies(node, scope):
            yield from scoped(body, inner)


def name_nodes(proto: onnx.ModelProto) -> bool:
    """Gives each node a name that tells it from all others in a log. Says if any needed one."""
    taken, changed = {""}, False
    tops = [*proto.graph.node, *(node for function in proto.functions for node in function.node)]
    for node in nested_nodes(tops):
        if node.name in taken or not isinstance(node.name, str) or not node.name.isprintable():
            # The optimizer names new tensors after nodes, so users will see these.
            name = "".join(char if char.isprintable() else "?" for char in described(node))
            while name in taken:
                name += "'"
            node.name, changed = name, True
        taken.add(node.name)
    return changed


def take_out_copies(main: onnx.GraphProto) -> tuple[list[Copy], set[HostEnd]]:
    """Leaves the graph as it was before the Memcpy nodes were inserted."""
    copies, host_ends = [], set()
    constants: dict[Scope, dict[str, onnx.TensorProto]] = {}
    for scope, graph in scoped(main):
        nodes = [node for node in graph.node if node.op_type not in MEMCPY]
        former, on_host = {}, set()
        for node in graph.node:
            if direction := MEMCPY.get(node.op_type):
                # The tensor keeps its name on the host, and has a new one on the device.
                ends = node.input[0], node.output[0]
                host, device = ends if direction == "from_host" else ends[::-1]
                former[device] = host
                on_host.add(host)
                copies.append(Copy(scope, host, direction))
        for node in nodes:
            ports = enumerate(node.input)
            host_ends |= {(scope, name, node.op_type, at) for at, name in ports if name in on_host}
        outer = constants.get(scope[:-1], {})
        constants[scope] = outer | {tensor.name: tensor for tensor in graph.initializer}
        _rewire(graph, nodes, former | _duplicates(graph, outer))
    return copies, host_ends


def _duplicates(graph: onnx.GraphProto, outer: Mapping[str, onnx.TensorProto]) -> dict[str, str]:
    """The device's twins of outer initializers. Those of a graph's own make no difference."""
    read = {name for node in graph.node if node.op_type not in MEMCPY for name in node.input}
    return {
        twin.name: found[1]
        for twin in graph.initializer
        if (found := _DUPLICATE.fullmatch(twin.name))
        and found[1] in read
        and (original := outer.get(found[1]))
        and (original.data_type, original.dims) == (twin.data_type, twin.dims)
    }


def _rewire(graph: onnx.GraphProto, nodes: list[onnx.NodeProto], names: Mapping[str, str]) -> None:
    if not names:
        return
    for node in nodes:
        for ports in (node.input, node.output):
            ports[:] = [names.get(name, name) for name in ports]
    graph.ClearField("node")
    graph.node.extend(nodes)
