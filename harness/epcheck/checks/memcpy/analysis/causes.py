"""Finds the node that has a copied tensor on the host, and why it does."""

from collections import defaultdict
from dataclasses import replace

import onnx

from epcheck.checks.memcpy.analysis import variants
from epcheck.checks.memcpy.analysis.graphs import CAST_FOR_CPU, described
from epcheck.checks.memcpy.analysis.kernels import KernelProbe
from epcheck.checks.memcpy.analysis.layout import GraphPlacement
from epcheck.model.graph import type_name
from epcheck.records.copies import Cause, Copy, PlacedGraph, PlacedNode, Port, Scope
from epcheck.records.messages import CPU

_Use = tuple[PlacedNode, Port]
_SHAPES = "kept on the CPU on purpose, as shape arithmetic"
_UNKNOWN = Cause(None, "unknown", "the log doesn't tell its node from others of the same name")


class CauseFinder:
    def __init__(self, main: PlacedGraph, layout: GraphPlacement, kernels: KernelProbe) -> None:
        self._layout, self._kernels = layout, kernels
        self._writer: dict[tuple[Scope, str], _Use] = {}
        self._readers: dict[tuple[Scope, str], list[_Use]] = defaultdict(list)
        self._lacks: dict[object, Cause] = {}
        for graph in main.nested():
            for node in graph.nodes:
                self._writer |= {(graph.scope, p.tensor): (node, p) for p in node.writes}
                for port in node.reads:
                    self._readers[graph.scope, port.tensor].append((node, port))

    def of(self, copy: Copy) -> tuple[Cause, str | None]:
        """With the name of the node."""
        computed = copy.direction == "from_host" and (copy.scope, copy.tensor) in self._writer
        use = self._maker(copy.scope, copy.tensor) if computed else self._reader(copy)
        if use is None:
            return _UNKNOWN, None
        node, port = use
        providers = {node.provider} if node.provider else self._providers_of(node, port)
        if len(providers) > 1:
            return replace(_UNKNOWN, op=node.op), None
        on_cpu = providers == {CPU}
        cause = self._why_on_cpu(node) if on_cpu else self._of_port(node, port, computed)
        return cause, node.name or described(self._kernels.sites[node][1])

    def _providers_of(self, node: PlacedNode, port: Port) -> set[str]:
        """Those that a node at the host's end of a copy may have, of its namesakes' providers."""
        listed = {
            by for by, keys in self._layout.log.placed.items() if (node.op, node.name) in keys
        }
        if self._layout.inserted is None:
            return listed
        return listed - {CPU} if port.memory == "host" else {CPU}

    def _maker(self, scope: Scope, tensor: str) -> _Use:
        node, port = self._writer[scope, tensor]
        if node.name.startswith(CAST_FOR_CPU) and (scope, node.reads[0].tensor) in self._writer:
            return self._writer[scope, node.reads[0].tensor]
        return node, port

    def _reader(self, copy: Copy) -> _Use | None:
        scope, tensor = copy.scope, copy.tensor
        uses = [
            (node, port)
            for node, port in self._readers[scope, tensor]
            if port.memory == "host"
            or (scope, tensor, node.op, port.index) in self._layout.host_ends
        ]
        if not uses:
            uses = [use for use in self._readers[scope, tensor] if use[1].memory is None]
            if len({node.op for node, _ in uses}) != 1:
                return None
        # A node that has to be on the CPU says more than one that follows it there.
        node, port = min(
            uses, key=lambda u: (u[0].provider != CPU, u[0].name in self._layout.log.kept_on_cpu)
        )
        if node.name.startswith(CAST_FOR_CPU):
            return next(iter(self._readers[scope, node.writes[0].tensor]), (node, port))
        return node, port

    def _of_port(self, node: PlacedNode, port: Port, output: bool) -> Cause:
        source = self._kernels.sites[node][1]
        called = _port_name(source, port.index, output, variants.opset_of(self._layout.proto))
        if output:
            return Cause(node.op, "host_output", f"its kernel leaves output {called} on the host")
        return Cause(node.op, "host_input", f"its kernel wants input {called} on the host")

    def _why_on_cpu(self, node: PlacedNode) -> Cause:
        log, kernels = self._layout.log, self._kernels
        if node.name in log.kept_on_cpu:
            return Cause(node.op, "shape_arithmetic", _SHAPES)
        if not kernels.stack:
            return Cause(node.op, "declined", "the provider left it out of its partitions")
        lacking = (node.op, node.name) in log.without_kernel
        alone = kernels.alone(kernels.sites[node], constants=True)
        kind = alone and _kind(alone)
        if lacking and kind in self._lacks:
            return self._lacks[kind]
        taken = kernels.takes([alone])[0] if alone else None
        if taken and self._follows_a_shape(node):
            return Cause(node.op, "shape_arithmetic", _SHAPES)
        if taken:
            return Cause(node.op, "declined", "the provider takes it alone, but not in this graph")
        if alone is None or taken is None:
            if lacking:
                return Cause(node.op, "no_kernel", "no kernel for the operator, opset or type")
            return Cause(node.op, "declined", "the provider didn't take it")
        cause = self._what_is_lacking(node.op, alone, lacking)
        return self._lacks.setdefault(kind, cause) if lacking else cause

    def _what_is_lacking(self, op: str, alone: onnx.ModelProto, lacking: bool) -> Cause:
        current = variants.opset_of(alone)
        opset = None if alone.graph.node[0].domain else self._other_opset(op, alone, current)
        swaps = list(variants.swaps_in(alone))
        taken = self._kernels.takes([proto for _, proto in swaps])
        swap = next((each for (each, _), ok in zip(swaps, taken, strict=True) if ok), None)
        if opset:
            why = f"no kernel at opset {current}, but one at {opset}"
            return Cause(op, "opset", why, opset, swap)
        if swap:
            why = f"no kernel for {type_name(swap[0])}, but one for {type_name(swap[1])}"
            return Cause(op, "dtype", why, None, swap)
        if lacking:
            return Cause(op, "operator", "no kernel for the operator")
        return Cause(op, "declined", "the provider declines it, in other opsets and types too")

    def _other_opset(self, op: str, alone: onnx.ModelProto, current: int) -> int | None:
        opsets = variants.other_opsets(op, current)
        answers = self._kernels.takes([variants.relabelled(alone, opset) for opset in opsets])
        for opset, taken in zip(opsets, answers, strict=True):
            # The converter is slow, so it is used only where the node isn't valid as it stands.
            if taken is None:
                (taken,) = self._kernels.takes([variants.at_opset(alone, opset)[0]])
            if taken:
                return opset
        return None

    def _follows_a_shape(self, start: PlacedNode) -> bool:
        """Older releases don't log to the session which nodes they keep on the CPU."""
        scope, waiting, seen = self._kernels.sites[start][0], [start], {start}
        while waiting:
            for port in waiting.pop().reads:
                node, _ = self._writer.get((scope, port.tensor), (start, None))
                if node.op in ("Shape", "Size"):
                    return True
                if node.provider == CPU and node not in seen:
                    seen.add(node)
                    waiting.append(node)
        return False


def _kind(alone: onnx.ModelProto) -> object:
    """All that the choice of a kernel depends on."""
    graph, node = alone.graph, alone.graph.node[0]
    types = {value.type.tensor_type.elem_type for value in graph.input}
    types |= {tensor.data_type for tensor in graph.initializer}
    named = [(a.i, a.t.data_type) for a in node.attribute if a.name in ("to", "dtype", "value")]
    return node.domain, node.op_type, frozenset(types), *named


def _port_name(node: onnx.NodeProto, index: int, output: bool, opset: int) -> str:
    if node.domain or not onnx.defs.has(node.op_type, opset, ""):
        return str(index)
    schema = onnx.defs.get_schema(node.op_type, opset, "")
    formal = schema.outputs if output else schema.inputs
    return f"{index} ({formal[min(index, len(formal) - 1)].name})"
