"""Asks a provider about its kernels, by offering it one node at a time.

Where a kernel wants its inputs and leaves its outputs is read from such a session's memory plan.
That owes nothing to the copies that it is used to predict.
"""

from collections.abc import Iterator, Sequence

import onnx
from onnx import TypeProto, helper

from epcheck.checks.memcpy.analysis.graphs import bodies, scoped
from epcheck.checks.memcpy.analysis.layout import GraphPlacement
from epcheck.checks.memcpy.analysis.sessions import Answer, ProbeSessions
from epcheck.checks.memcpy.analysis.tensors import TensorSizes
from epcheck.model.graph import read_by
from epcheck.records.copies import Memory, PlacedGraph, PlacedNode, Port, Scope
from epcheck.records.messages import CPU, Stack

Site = tuple[Scope, onnx.NodeProto]
_Memories = dict[str, Memory]
"""By the name of a port in a lone node's graph."""


class KernelProbe:
    def __init__(
        self, layout: GraphPlacement, tensors: TensorSizes, sessions: ProbeSessions
    ) -> None:
        self._layout, self._tensors, self._sessions = layout, tensors, sessions
        self.stack: Stack = sessions.kernel_stack(bool(layout.compiled))
        self.sites: dict[PlacedNode, Site] = {}

    def placed_graph(self, partitions_in: Memory | None) -> PlacedGraph:
        """`partitions_in` is where a compiled partition has its inputs and outputs."""
        layout = self._layout
        on_device = [
            (scope, node)
            for scope, graph in scoped(layout.proto.graph)
            for node in graph.node
            if (key := (node.op_type, node.name)) not in layout.compiled
            and layout.providers[key] != CPU
            and (layout.providers[key] or layout.inserted is not None)
        ]
        found = self._memories(on_device, constants=False)
        # Some kernels can't be created without the values of their constant inputs.
        again = [site for site in on_device if _key(site) not in found]
        found |= self._memories(again, constants=True)
        return self._placed(layout.proto.graph, (), found, partitions_in)

    def takes(self, protos: Sequence[onnx.ModelProto]) -> list[bool | None]:
        return [answer[0] for answer in self._sessions.offer(protos, self.stack)]

    def alone(self, site: Site, constants: bool) -> onnx.ModelProto | None:
        """The node as a graph of its own. None if the type of an input isn't known."""
        scope, source = site
        node = onnx.NodeProto(op_type=source.op_type, domain=source.domain)
        node.attribute.extend(sorted(source.attribute, key=lambda attribute: attribute.name))
        node.input.extend(name and f"in{at}" for at, name in enumerate(source.input))
        node.output.extend(name and f"out{at}" for at, name in enumerate(source.output))
        graph = onnx.GraphProto(name="alone")
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output if name)
        wanted = [(n, scope, old) for n, old in zip(node.input, source.input, strict=True) if n]
        for (inner, _), (_, body) in zip(
            sorted(bodies(source, scope), key=lambda pair: pair[0]), bodies(node, ()), strict=True
        ):
            types = [self._tensors.as_written(inner, value.name) for value in body.output]
            stand_ins = _hollow_out(body, len(wanted), types if constants else [None] * len(types))
            wanted += [(name, inner, old) for name, old in stand_ins]
        for name, where, old in wanted:
            if constants and (value := self._tensors.constant(where, old)):
                graph.initializer.add().CopyFrom(value)
                graph.initializer[-1].name = name
            elif type_ := self._tensors.as_written(where, old):
                graph.input.append(
                    helper.make_value_info(name, type_ if constants else _rank(type_))
                )
            else:
                return None
        graph.node.append(node)
        model = self._layout.proto
        opsets = [opset for opset in model.opset_import if opset.domain in ("", node.domain)]
        return onnx.ModelProto(
            ir_version=max(model.ir_version, 4), opset_import=opsets, graph=graph
        )

    def _memories(self, sites: list[Site], constants: bool) -> dict[object, _Memories]:
        lone = {_key(site): proto for site in sites if (proto := self.alone(site, constants))}
        answers = self._sessions.offer(list(lone.values()), self.stack)
        return {
            key: dict(_ports(proto.graph, answer))
            for (key, proto), answer in zip(lone.items(), answers, strict=True)
            if answer[0]
        }

    def _placed(
        self,
        graph: onnx.GraphProto,
        scope: Scope,
        found: dict[object, _Memories],
        partitions_in: Memory | None,
    ) -> PlacedGraph:
        nodes, subgraphs = [], []
        for node in graph.node:
            provider = self._layout.providers[node.op_type, node.name]
            compiled = (node.op_type, node.name) in self._layout.compiled
            default = partitions_in if compiled else "host" if provider == CPU else None
            memories = found.get(_key((scope, node)), {})
            if provider is None:  # what the kernel has on the host is there on either provider
                memories = {port: memory for port, memory in memories.items() if memory == "host"}
            # A partition swallows its subgraphs, and takes their inputs for its own.
            inputs = read_by(node) if compiled else list(node.input)
            # Whether it also swallows an outer initializer is up to its provider.
            unsure = {
                n for n in inputs if compiled and scope and self._tensors.is_constant(scope, n)
            }
            reads, writes = (
                tuple(
                    Port(name, None if name in unsure else memories.get(f"{side}{at}", default), at)
                    for at, name in enumerate(names)
                    if name
                )
                for side, names in (("in", inputs), ("out", node.output))
            )
            nodes.append(PlacedNode(node.op_type, node.name, provider, reads, writes))
            self.sites[nodes[-1]] = scope, node
            for inner, body in () if compiled else bodies(node, scope):
                subgraphs.append(self._placed(body, inner, found, partitions_in))
        constants = {tensor.name for tensor in graph.initializer}
        constants |= {tensor.values.name for tensor in graph.sparse_initializer}
        return PlacedGraph(tuple(nodes), frozenset(constants), scope, tuple(subgraphs))


def _key(site: Site) -> object:
    return site[0], *site[1].output


def _ports(graph: onnx.GraphProto, answer: Answer) -> Iterator[tuple[str, Memory]]:
    for values, on_host in ((graph.input, answer[1]), (graph.output, answer[2])):
        for value, host in zip(values, on_host or (), strict=False):
            yield value.name, "host" if host else "device"


def _hollow_out(
    body: onnx.GraphProto, taken: int, constants: Sequence[TypeProto | None]
) -> list[tuple[str, str]]:
    """Makes a subgraph return outer values. Gives the name of each, and of what it stands for.

    An output with a type in `constants` is an initializer instead, which needs no Identity kernel.
    """
    outputs = [value.name for value in body.output]
    stand_ins: list[tuple[str, str]] = []
    for part in ("node", "initializer", "sparse_initializer", "value_info", "output"):
        body.ClearField(part)
    body.name = "body"
    for at, value in enumerate(body.input):
        value.name = f"carried{at}"
    for at, (old, type_) in enumerate(zip(outputs, constants, strict=True)):
        name, returned = f"outer{taken + len(stand_ins)}", f"returned{at}"
        body.output.add(name=returned)
        if type_ and (element := type_.tensor_type.elem_type) not in (0, onnx.TensorProto.STRING):
            ones = [1] * len(type_.tensor_type.shape.dim)
            body.initializer.append(helper.make_tensor(returned, element, ones, [0]))
        else:
            body.node.append(helper.make_node("Identity", [name], [returned]))
            stand_ins.append((name, old))
    return stand_ins


def _rank(type_: TypeProto) -> TypeProto:
    """Without sizes, many nodes make the same graph, which a worker is offered only once."""
    tensor = type_.tensor_type
    if not tensor.HasField("shape"):
        return type_
    return helper.make_tensor_type_proto(tensor.elem_type, [None] * len(tensor.shape.dim))
