"""Finds the cause of each Memcpy node: which node needs the tensor on the host, and why.

Either a device kernel keeps that one input or output on the host, or the node runs on the CPU. To
learn why it runs there, a model of that node alone is tried, with other attributes, opsets and
types too.
"""

from collections import defaultdict
from dataclasses import replace

import onnx

from epcheck.checks.memcpy.analysis import attributes, variants
from epcheck.checks.memcpy.analysis.graph_placement import GraphPlacement
from epcheck.checks.memcpy.analysis.graphs import CAST_FOR_CPU, describe_node
from epcheck.checks.memcpy.analysis.kernels import KernelProbe
from epcheck.model.graph import type_name
from epcheck.records.copies import Cause, Copy, PlacedGraph, PlacedNode, Port, Scope
from epcheck.records.messages import CPU

_Use = tuple[PlacedNode, Port]
"""A node, with the input or output at which it uses a tensor."""

_TYPE_ATTRIBUTES = ("to", "dtype", "value")
_SHAPE_ARITHMETIC = "kept on the CPU on purpose, as shape arithmetic"
_UNKNOWN = Cause(None, "unknown", "the log has several nodes of this name, on different providers")


class CauseFinder:
    """Explains the copies of one placed graph."""

    def __init__(self, main: PlacedGraph, placement: GraphPlacement, kernels: KernelProbe) -> None:
        self._placement, self._kernels = placement, kernels
        self._writer: dict[tuple[Scope, str], _Use] = {}
        self._readers: dict[tuple[Scope, str], list[_Use]] = defaultdict(list)
        self._missing_kernels: dict[object, Cause] = {}
        """The causes found so far, by `_kernel_key`, so that like nodes are probed only once."""
        for graph in main.nested():
            for node in graph.nodes:
                for port in node.writes:
                    self._writer[graph.scope, port.tensor] = node, port
                for port in node.reads:
                    self._readers[graph.scope, port.tensor].append((node, port))

    def cause_and_node(self, copy: Copy) -> tuple[Cause, str | None]:
        """The cause of a copy, and the name of the node at its end on the host."""
        is_output = copy.direction == "from_host" and (copy.scope, copy.tensor) in self._writer
        use = self._host_writer(copy) if is_output else self._host_reader(copy)
        if use is None:
            return _UNKNOWN, None
        node, port = use
        providers = {node.provider} if node.provider else self._possible_providers(node, port)
        if len(providers) > 1:
            return replace(_UNKNOWN, op=node.op), None
        _, proto = self._kernels.sites[node]
        name = node.name or describe_node(proto)
        if providers == {CPU}:
            return self._why_on_cpu(node), name
        label = _port_label(proto, port.index, is_output, variants.opset_of(self._placement.proto))
        if is_output:
            why = f"its kernel leaves output {label} on the host"
            return Cause(node.op, "host_output", why), name
        return Cause(node.op, "host_input", f"its kernel wants input {label} on the host"), name

    def _possible_providers(self, node: PlacedNode, port: Port) -> set[str]:
        """The providers that a node may be on, if the log lists its name under several.

        The node is at the host's end of a copy, which narrows them down.
        """
        placed = self._placement.log.placed
        listed = {provider for provider, keys in placed.items() if (node.op, node.name) in keys}
        if self._placement.inserted is None:
            return listed
        return listed - {CPU} if port.memory == "host" else {CPU}

    def _host_writer(self, copy: Copy) -> _Use:
        """The node that computes the copied tensor, ignoring a cast that ONNX Runtime inserted."""
        node, port = self._writer[copy.scope, copy.tensor]
        if node.name.startswith(CAST_FOR_CPU):
            return self._writer.get((copy.scope, node.reads[0].tensor), (node, port))
        return node, port

    def _host_reader(self, copy: Copy) -> _Use | None:
        """The node that reads the copied tensor on the host, ignoring an inserted cast."""
        scope, tensor = copy.scope, copy.tensor
        readers, kept_on_cpu = self._readers[scope, tensor], self._placement.log.kept_on_cpu
        uses = [
            (node, port)
            for node, port in readers
            if port.memory == "host"
            or (scope, tensor, node.op, port.index) in self._placement.host_reads
        ]
        if not uses:
            uses = [(node, port) for node, port in readers if port.memory is None]
            if len({node.op for node, _ in uses}) != 1:
                return None
        # Prefer a CPU node that has no choice over one that is there as shape arithmetic.
        node, port = min(uses, key=lambda use: (use[0].provider != CPU, use[0].name in kept_on_cpu))
        if node.name.startswith(CAST_FOR_CPU):
            return next(iter(self._readers[scope, node.writes[0].tensor]), (node, port))
        return node, port

    def _why_on_cpu(self, node: PlacedNode) -> Cause:
        log, kernels = self._placement.log, self._kernels
        if node.name in log.kept_on_cpu:
            return Cause(node.op, "shape_arithmetic", _SHAPE_ARITHMETIC)
        if not kernels.stack:
            return Cause(node.op, "declined", "the provider left it out of its partitions")
        has_no_kernel = (node.op, node.name) in log.without_kernel
        model = kernels.one_node_model(kernels.sites[node], with_constants=True)
        key = _kernel_key(model) if model else None
        if has_no_kernel and key in self._missing_kernels:
            return self._missing_kernels[key]
        taken = kernels.takes([model])[0] if model else None
        if taken and self._depends_on_a_shape(node):
            return Cause(node.op, "shape_arithmetic", _SHAPE_ARITHMETIC)
        if taken:
            return Cause(node.op, "declined", "the provider takes it alone, but not in this graph")
        if model is None or taken is None:
            if has_no_kernel:
                return Cause(node.op, "no_kernel", "no kernel for the operator, opset or type")
            return Cause(node.op, "declined", "the provider didn't take it")
        if not has_no_kernel and (cause := self._try_attributes(node, model)):
            return cause
        cause = self._try_opsets_and_types(node.op, model, has_no_kernel)
        if has_no_kernel:
            self._missing_kernels[key] = cause
        return cause

    def _try_attributes(self, node: PlacedNode, model: onnx.ModelProto) -> Cause | None:
        """The cause for a declined node, if the provider takes it with other attributes."""
        has_constant_weights = self._kernels.is_constant_input(node, 1)
        obstacles = attributes.find_obstacles(model, has_constant_weights, self._kernels.takes)
        if not obstacles:
            return None
        names = tuple(each.name for each in obstacles)
        return Cause(node.op, "attribute", attributes.in_words(node.op, obstacles), obstacles=names)

    def _try_opsets_and_types(self, op: str, model: onnx.ModelProto, has_no_kernel: bool) -> Cause:
        """The cause for a one-node model that the provider refuses, from the variants it takes."""
        current = variants.opset_of(model)
        opset = None if model.graph.node[0].domain else self._supported_opset(op, model, current)
        swaps = list(variants.type_swaps(model))
        taken = self._kernels.takes([proto for _, proto in swaps])
        swap = next((types for (types, _), works in zip(swaps, taken, strict=True) if works), None)
        if opset:
            why = f"no kernel at opset {current}, but one at {opset}"
            return Cause(op, "opset", why, opset, swap)
        if swap and swap[0] == onnx.TensorProto.STRING:
            return Cause(op, "dtype", "no kernel for string; handle strings outside the model")
        if swap:
            why = f"no kernel for {type_name(swap[0])}, but one for {type_name(swap[1])}"
            return Cause(op, "dtype", why, None, swap)
        if has_no_kernel:
            return Cause(op, "operator", "no kernel for the operator")
        return Cause(op, "declined", "the provider declines it, in other opsets and types too")

    def _supported_opset(self, op: str, model: onnx.ModelProto, current: int) -> int | None:
        """The nearest other opset at which the provider takes the one-node model."""
        opsets = variants.other_opsets(op, current)
        by_opset = self._kernels.takes([variants.relabelled(model, opset) for opset in opsets])
        for opset, taken in zip(opsets, by_opset, strict=True):
            # The converter is slow, so it is used only where the node isn't valid as it stands.
            if taken is None:
                (taken,) = self._kernels.takes([variants.at_opset(model, opset)[0]])
            if taken:
                return opset
        return None

    def _depends_on_a_shape(self, start: PlacedNode) -> bool:
        """True if the node reads from a Shape or Size node, directly or through CPU nodes.

        Older releases don't say in the session's log which nodes they keep on the CPU for that.
        """
        scope, _ = self._kernels.sites[start]
        waiting, visited = [start], {start}
        while waiting:
            for port in waiting.pop().reads:
                node, _ = self._writer.get((scope, port.tensor), (start, None))
                if node.op in ("Shape", "Size"):
                    return True
                if node.provider == CPU and node not in visited:
                    visited.add(node)
                    waiting.append(node)
        return False


def _kernel_key(model: onnx.ModelProto) -> object:
    """All that the choice of a kernel for a one-node model depends on."""
    graph, node = model.graph, model.graph.node[0]
    types = {value.type.tensor_type.elem_type for value in graph.input}
    types |= {tensor.data_type for tensor in graph.initializer}
    attributes = [attribute for attribute in node.attribute if attribute.name in _TYPE_ATTRIBUTES]
    attribute_types = [(attribute.i, attribute.t.data_type) for attribute in attributes]
    return node.domain, node.op_type, frozenset(types), *attribute_types


def _port_label(node: onnx.NodeProto, index: int, is_output: bool, opset: int) -> str:
    """The index of an input or output, with its name in the schema if the operator is standard."""
    if node.domain or not onnx.defs.has(node.op_type, opset, ""):
        return str(index)
    schema = onnx.defs.get_schema(node.op_type, opset, "")
    parameters = schema.outputs if is_output else schema.inputs
    return f"{index} ({parameters[min(index, len(parameters) - 1)].name})"
