"""Makes smaller models out of one: a subset of its nodes, fed what they got in the whole.

onnx's Extractor takes the nodes between given tensors, and needs a type for each. It can't take
any subset, and drops initializers that are also inputs.
"""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from epcheck.model import native
from epcheck.model.graph import nested_nodes, read_by, spec_of
from epcheck.model.types import Step

Values = Sequence[Mapping[str, Any]]
"""The tensors of each run, by name."""
Draft = tuple[onnx.ModelProto, tuple[Step, ...]]

_FROM_NOTHING_BUT_RANDOM = ("RandomNormal", "RandomUniform")


class GraphSlicer:
    """Nodes are known by their place in the top-level graph; a subgraph goes with its node."""

    def __init__(self, proto: onnx.ModelProto) -> None:
        self.proto, graph = proto, proto.graph
        self.nodes = list(graph.node)
        self.outputs = [value.name for value in graph.output]
        self._producer = {o: i for i, node in enumerate(self.nodes) for o in node.output if o}
        self._inputs = {value.name: value for value in graph.input}
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        self._sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
        self._reads = [read_by(node) for node in self.nodes]
        self._used = {name for names in self._reads for name in names}
        self._types = _inferred_types(proto)
        self.constants = self._find_constants()

    def ancestors(self, names: Collection[str]) -> list[int]:
        """The nodes that the tensors depend on."""
        found, pending = set[int](), list(names)
        while pending:
            index = self._producer.get(pending.pop())
            if index is not None and index not in found:
                found.add(index)
                pending += self._reads[index]
        return sorted(found)

    def results(self, index: int) -> list[str]:
        """A node's outputs that matter, or all of them where none does."""
        names = [name for name in self.nodes[index].output if name]
        return [n for n in names if n in self._used or n in self.outputs] or names

    def describe(self, index: int) -> str:
        node = self.nodes[index]
        return f"node {index}, {node.op_type}" + (f" {node.name!r}" if node.name else "")

    def exposed(self, steps: Sequence[Step], hidden: Collection[str] = ()) -> Draft:
        """With every tensor of the top-level graph as an output, except those `hidden`."""
        proto = onnx.ModelProto()
        proto.CopyFrom(self.proto)
        for name in (name for index in range(len(self.nodes)) for name in self.results(index)):
            if name not in self.outputs and name not in hidden:
                proto.graph.output.add(name=name, type=self._types.get(name))
        return proto, tuple(Step(step.feeds, step.dims) for step in steps)

    def part(self, keep: Sequence[int], steps: Sequence[Step], values: Values) -> Draft | None:
        """Only the nodes `keep`. None if a value that they need isn't known."""
        nodes = [self.nodes[index] for index in keep]
        made = {name for node in nodes for name in node.output}
        read = dict.fromkeys(name for index in keep for name in self._reads[index])
        needed = [name for name in read if name not in made]
        cut = [name for name in needed if name in self._producer]
        if not nodes or any(name not in known for name in cut for known in values):
            return None
        graph = helper.make_graph(nodes, self.proto.graph.name or "reduced", [], [])
        graph.input.extend(self._inputs[name] for name in needed if name in self._inputs)
        graph.initializer.extend(self._weights[name] for name in needed if name in self._weights)
        graph.sparse_initializer.extend(self._sparse[n] for n in needed if n in self._sparse)
        for name in cut:
            # Many rewrites and kernels apply only where an input is constant.
            first = values[0][name]
            if name in self.constants and isinstance(first, np.ndarray):
                graph.initializer.append(numpy_helper.from_array(first, name))
            else:
                graph.input.append(self._declare(name, values))
        for name in (name for index in keep for name in self.results(index)):
            if name not in read or name in self.outputs:
                graph.output.append(self._declare(name, values, is_output=True))
        fed = [value.name for value in graph.input]
        feeds = ({**step.feeds, **known} for step, known in zip(steps, values, strict=True))
        new_steps = tuple(Step({n: every[n] for n in fed if n in every}, {}) for every in feeds)
        return self._model_of(graph), new_steps

    def bypassed(self, index: int, steps: Sequence[Step], values: Values) -> Draft | None:
        """Without a node, whose users get an input of it that has the same type and shape."""
        (name, *more), node = self.results(index) or [""], self.nodes[index]
        if more or name in self.outputs:
            return None
        every = [{**step.feeds, **known} for step, known in zip(steps, values, strict=True)]
        alike = (n for n in node.input if all(_alike(v.get(n), v.get(name)) for v in every))
        if (source := next(alike, None)) is None:
            return None
        proto = onnx.ModelProto()
        proto.CopyFrom(self.proto)
        del proto.graph.node[index]
        for other in nested_nodes(proto.graph.node):
            other.input[:] = [source if read == name else read for read in other.input]
        rest = GraphSlicer(proto)
        return rest.part(rest.ancestors(rest.outputs), steps, values)

    def _model_of(self, graph: onnx.GraphProto) -> onnx.ModelProto:
        source = self.proto
        # Before IR 4 an initializer had to be an input too.
        proto = helper.make_model(
            graph, ir_version=max(source.ir_version, 4), opset_imports=source.opset_import
        )
        if source.ir_version < 4:
            constant = {tensor.name for tensor in graph.initializer}
            del proto.graph.input[:]
            proto.graph.input.extend(v for v in graph.input if v.name not in constant)
        local = {(function.domain, function.name) for function in source.functions}
        if any((node.domain, node.op_type) in local for node in nested_nodes(graph.node)):
            proto.functions.extend(source.functions)
        return proto

    def _find_constants(self) -> set[str]:
        constants = self._weights.keys() | self._sparse.keys()
        if self.proto.ir_version >= 4:
            constants -= self._inputs.keys()
        for node, reads in zip(self.nodes, self._reads, strict=True):
            if constants.issuperset(reads) and node.op_type not in _FROM_NOTHING_BUT_RANDOM:
                constants.update(node.output)
        return constants

    def _declare(self, name: str, values: Values, is_output: bool = False) -> onnx.ValueInfoProto:
        """As inferred, since that is what the provider saw; from the values where that fails."""
        declared = onnx.ValueInfoProto(name=name, type=self._types.get(name))
        seen = [known[name] for known in values if name in known]
        spec = spec_of(declared)
        if seen and isinstance(seen[0], list) and seen[0] and not spec.elem_type:
            elem_type = helper.np_dtype_to_tensor_dtype(seen[0][0].dtype)
            return helper.make_tensor_sequence_value_info(name, elem_type, None)
        if spec.containers or not seen or not all(isinstance(v, np.ndarray) for v in seen):
            return declared
        if spec.shape is not None and (is_output or all(spec.admits(v.shape) for v in seen)):
            return declared
        shape = None
        if len({value.ndim for value in seen}) == 1:
            axes = zip(*(value.shape for value in seen), strict=True)
            shape = [a[0] if len(set(a)) == 1 and not is_output else None for a in axes]
        elem_type = helper.np_dtype_to_tensor_dtype(seen[0].dtype)
        return helper.make_tensor_value_info(name, elem_type, shape)


def _inferred_types(proto: onnx.ModelProto) -> dict[str, onnx.TypeProto]:
    graph = proto.graph
    # It is only a help, and fails in many ways: on a model of over 2 GiB, for one.
    with contextlib.suppress(native.NativeError):
        graph = native.infer_shapes(proto, data_prop=True).graph
    types = {}
    for value in (*graph.value_info, *graph.output):
        if spec_of(value).elem_type:
            types[value.name] = onnx.TypeProto()  # a copy, which lets the weights go
            types[value.name].CopyFrom(value.type)
    return types


def _alike(one: Any, other: Any) -> bool:
    if not (isinstance(one, np.ndarray) and isinstance(other, np.ndarray)):
        return False
    return (one.shape, one.dtype) == (other.shape, other.dtype)
