"""Asks a provider about its kernels, by creating sessions of models with one node each.

Whether a kernel has an input or output on the host or on the device is read from such a session's
memory plan. The prediction is therefore independent of the Memcpy nodes that it is checked against.
"""

from collections.abc import Iterable, Sequence

import onnx
from onnx import TypeProto, helper

from epcheck.checks.memcpy.analysis.graph_placement import GraphPlacement
from epcheck.checks.memcpy.analysis.graphs import subgraphs_of, walk_graphs
from epcheck.checks.memcpy.analysis.sessions import KernelSupport, ProbeSessions
from epcheck.checks.memcpy.analysis.tensors import TensorSizes
from epcheck.model.graph import read_by
from epcheck.records.copies import Memory, PlacedGraph, PlacedNode, Port, Scope
from epcheck.records.messages import CPU, Stack

Site = tuple[Scope, onnx.NodeProto]
"""A node of the optimized model, with the subgraph that it is in."""
_PortMemories = dict[str, Memory]
"""Where a kernel has each tensor of its one-node model. They are named `in0`, `out0` and so on."""


class KernelProbe:
    """Finds out which nodes of a graph the device has kernels for, and what memory those use."""

    def __init__(
        self, placement: GraphPlacement, tensors: TensorSizes, sessions: ProbeSessions
    ) -> None:
        self._placement, self._tensors, self._sessions = placement, tensors, sessions
        self._memories: dict[object, _PortMemories] = {}
        self.stack: Stack = sessions.kernel_stack(bool(placement.compiled))
        """The providers that nodes are tried on. Empty if the device has only a compiler."""
        self.sites: dict[PlacedNode, Site] = {}
        """The source of each node that `placed_graph` has made."""

    def placed_graph(self, partition_memory: Memory | None) -> PlacedGraph:
        """The graph with each node's provider, and the memory of each of its inputs and outputs.

        `partition_memory` is where a compiled partition has its inputs and outputs.
        """
        main = self._placement.proto.graph
        sites = [(scope, node) for scope, graph in walk_graphs(main) for node in graph.node]
        sites = [(scope, node) for scope, node in sites if self._may_have_device_kernel(node)]
        self._probe_memories(sites, with_constants=False)
        # Some kernels can't be created without the values of their constant inputs.
        remaining = [site for site in sites if _site_key(site) not in self._memories]
        self._probe_memories(remaining, with_constants=True)
        return self._place_graph(main, (), partition_memory)

    def takes(self, protos: Sequence[onnx.ModelProto]) -> list[bool | None]:
        """Whether the provider takes each one-node model. None for one that is invalid."""
        return [support.taken for support in self._sessions.try_nodes(protos, self.stack)]

    def is_constant_input(self, node: PlacedNode, index: int) -> bool:
        scope, proto = self.sites[node]
        return index < len(proto.input) and self._tensors.is_constant(scope, proto.input[index])

    def one_node_model(self, site: Site, with_constants: bool) -> onnx.ModelProto | None:
        """A model of the node alone, with empty subgraphs. None if an input's type isn't known.

        `with_constants` keeps the inputs' sizes and small constant values. Otherwise only ranks
        are kept, so that many nodes make the same model, which a worker tries only once.
        """
        scope, source = site
        node = onnx.NodeProto(op_type=source.op_type, domain=source.domain)
        node.attribute.extend(sorted(source.attribute, key=lambda attribute: attribute.name))
        node.input.extend(f"in{index}" if name else "" for index, name in enumerate(source.input))
        node.output.extend(
            f"out{index}" if name else "" for index, name in enumerate(source.output)
        )
        graph = onnx.GraphProto(name="alone")
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output if name)
        # Each input of the new model, with the scope and name of the tensor that it stands for.
        inputs = [
            (new, scope, old) for new, old in zip(node.input, source.input, strict=True) if new
        ]
        inner_scopes = sorted(inner for inner, _ in subgraphs_of(source, scope))
        for inner, (_, body) in zip(inner_scopes, subgraphs_of(node, ()), strict=True):
            types = [
                self._tensors.type_as_written(inner, value.name) if with_constants else None
                for value in body.output
            ]
            inputs += [(new, inner, old) for new, old in _empty_subgraph(body, len(inputs), types)]
        for name, old_scope, old in inputs:
            if with_constants and (value := self._tensors.small_constant(old_scope, old)):
                graph.initializer.add().CopyFrom(value)
                graph.initializer[-1].name = name
            elif type_ := self._tensors.type_as_written(old_scope, old):
                declared = type_ if with_constants else _without_sizes(type_)
                graph.input.append(helper.make_value_info(name, declared))
            else:
                return None
        graph.node.append(node)
        model = self._placement.proto
        opsets = [opset for opset in model.opset_import if opset.domain in ("", node.domain)]
        return onnx.ModelProto(
            ir_version=max(model.ir_version, 4), opset_import=opsets, graph=graph
        )

    def _may_have_device_kernel(self, node: onnx.NodeProto) -> bool:
        placement, key = self._placement, (node.op_type, node.name)
        if key in placement.compiled or placement.providers[key] == CPU:
            return False
        return placement.providers[key] is not None or placement.inserted is not None

    def _probe_memories(self, sites: list[Site], with_constants: bool) -> None:
        """Tries each node alone, and keeps the memories of those that the provider takes."""
        models = {
            _site_key(site): model
            for site in sites
            if (model := self.one_node_model(site, with_constants))
        }
        supports = self._sessions.try_nodes(list(models.values()), self.stack)
        for (key, model), support in zip(models.items(), supports, strict=True):
            if support.taken:
                self._memories[key] = _port_memories(model.graph, support)

    def _place_graph(
        self, graph: onnx.GraphProto, scope: Scope, partition_memory: Memory | None
    ) -> PlacedGraph:
        nodes, subgraphs = [], []
        for node in graph.node:
            nodes.append(self._place_node(node, scope, partition_memory))
            self.sites[nodes[-1]] = scope, node
            if (node.op_type, node.name) not in self._placement.compiled:
                for inner, body in subgraphs_of(node, scope):
                    subgraphs.append(self._place_graph(body, inner, partition_memory))
        constants = {tensor.name for tensor in graph.initializer}
        constants |= {tensor.values.name for tensor in graph.sparse_initializer}
        return PlacedGraph(tuple(nodes), frozenset(constants), scope, tuple(subgraphs))

    def _place_node(
        self, node: onnx.NodeProto, scope: Scope, partition_memory: Memory | None
    ) -> PlacedNode:
        provider = self._placement.providers[node.op_type, node.name]
        memories = self._memories.get(_site_key((scope, node)), {})
        if provider is None:  # what the kernel has on the host is there on either provider
            memories = {port: memory for port, memory in memories.items() if memory == "host"}
        default: Memory | None = "host" if provider == CPU else None
        inputs = list(node.input)
        unknown = set()
        if (node.op_type, node.name) in self._placement.compiled:
            # A partition absorbs its subgraphs, and takes their inputs as its own. Whether it also
            # absorbs an outer initializer is up to its provider.
            default = partition_memory
            inputs = list(read_by(node))
            unknown = {name for name in inputs if scope and self._tensors.is_constant(scope, name)}

        def ports(prefix: str, names: Iterable[str]) -> tuple[Port, ...]:
            placed = []
            for index, name in enumerate(names):
                if name:
                    memory = None if name in unknown else memories.get(f"{prefix}{index}", default)
                    placed.append(Port(name, memory, index))
            return tuple(placed)

        reads, writes = ports("in", inputs), ports("out", node.output)
        return PlacedNode(node.op_type, node.name, provider, reads, writes)


def _site_key(site: Site) -> object:
    """Identifies a node by its outputs, since its name need not be unique."""
    scope, node = site
    return scope, *node.output


def _port_memories(graph: onnx.GraphProto, support: KernelSupport) -> _PortMemories:
    inputs = zip(graph.input, support.inputs_on_host or (), strict=False)
    outputs = zip(graph.output, support.outputs_on_host or (), strict=False)
    return {value.name: "host" if on_host else "device" for value, on_host in (*inputs, *outputs)}


def _empty_subgraph(
    body: onnx.GraphProto, first_number: int, constant_types: Sequence[TypeProto | None]
) -> list[tuple[str, str]]:
    """Empties a subgraph, so that it only returns outer values, numbered from `first_number`.

    Returns the name of each such value, with that of the output that it replaces. An output with
    a type in `constant_types` becomes an initializer instead, which needs no Identity kernel.
    """
    outputs = [value.name for value in body.output]
    outer_values: list[tuple[str, str]] = []
    for part in ("node", "initializer", "sparse_initializer", "value_info", "output"):
        body.ClearField(part)
    body.name = "body"
    for index, value in enumerate(body.input):
        value.name = f"carried{index}"
    for index, (old, type_) in enumerate(zip(outputs, constant_types, strict=True)):
        outer, returned = f"outer{first_number + len(outer_values)}", f"returned{index}"
        body.output.add(name=returned)
        if type_ and (element := type_.tensor_type.elem_type) not in (0, onnx.TensorProto.STRING):
            shape = [1] * len(type_.tensor_type.shape.dim)
            body.initializer.append(helper.make_tensor(returned, element, shape, [0]))
        else:
            body.node.append(helper.make_node("Identity", [outer], [returned]))
            outer_values.append((outer, old))
    return outer_values


def _without_sizes(type_: TypeProto) -> TypeProto:
    """The type with only its element type and its rank."""
    tensor = type_.tensor_type
    if not tensor.HasField("shape"):
        return type_
    return helper.make_tensor_type_proto(tensor.elem_type, [None] * len(tensor.shape.dim))
