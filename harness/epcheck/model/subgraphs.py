"""Cuts smaller models out of one: a subset of its nodes, fed the values that they got in it.

onnx's Extractor takes the nodes between given tensors, and needs a type for each. It can't take
an arbitrary subset, and drops initializers that are also inputs.
"""

import contextlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from epcheck.model import native
from epcheck.model.graph import nested_nodes, read_by, spec_of
from epcheck.model.types import Step

Values = Sequence[Mapping[str, Any]]
"""The tensors of each run, by name."""
Submodel = tuple[onnx.ModelProto, tuple[Step, ...]]
"""A model and the inputs of its runs."""

_RANDOM_WITHOUT_INPUTS = ("RandomNormal", "RandomUniform")


class GraphSlicer:
    """Makes smaller versions of a model.

    A node is known by its index in the top-level graph. A subgraph stays with its node.
    """

    def __init__(self, proto: onnx.ModelProto) -> None:
        self.proto = proto
        graph = proto.graph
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
        """The names of the tensors that depend on no input."""

    def ancestors(self, names: Collection[str]) -> list[int]:
        """The nodes that the tensors depend on, in the graph's order."""
        found: set[int] = set()
        pending = list(names)
        while pending:
            index = self._producer.get(pending.pop())
            if index is not None and index not in found:
                found.add(index)
                pending += self._reads[index]
        return sorted(found)

    def outputs_of(self, index: int) -> list[str]:
        """A node's outputs that are used, or all of them if none is."""
        names = [name for name in self.nodes[index].output if name]
        return [n for n in names if n in self._used or n in self.outputs] or names

    def describe(self, index: int) -> str:
        node = self.nodes[index]
        return f"node {index}, {node.op_type}" + (f" {node.name!r}" if node.name else "")

    def with_tensors_exposed(self, steps: Sequence[Step], hidden: Collection[str] = ()) -> Submodel:
        """The model with every top-level tensor as an output, except those in `hidden`."""
        proto = onnx.ModelProto()
        proto.CopyFrom(self.proto)
        for name in self._outputs_of_all(range(len(self.nodes))):
            if name not in self.outputs and name not in hidden:
                proto.graph.output.add(name=name, type=self._types.get(name))
        return proto, tuple(Step(step.feeds, step.dims) for step in steps)

    def subset(self, keep: Sequence[int], steps: Sequence[Step], values: Values) -> Submodel | None:
        """A model of only the nodes in `keep`, or None if `values` lacks a tensor they read."""
        nodes = [self.nodes[index] for index in keep]
        made = {name for node in nodes for name in node.output}
        read = dict.fromkeys(name for index in keep for name in self._reads[index])
        needed = [name for name in read if name not in made]
        cut = [name for name in needed if name in self._producer]
        if not nodes or any(set(cut) - known.keys() for known in values):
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
        for name in self._outputs_of_all(keep):
            if name not in read or name in self.outputs:
                graph.output.append(self._declare(name, values, is_output=True))
        fed = [value.name for value in graph.input]
        runs = _with_feeds(steps, values)
        new_steps = tuple(Step({n: run[n] for n in fed if n in run}, {}) for run in runs)
        return self._model_of(graph), new_steps

    def bypassing(self, index: int, steps: Sequence[Step], values: Values) -> Submodel | None:
        """The model without one node, whose users read one of its inputs instead.

        Returns None unless an input has the same type and shape as the node's only output.
        """
        node = self.nodes[index]
        name, *more = self.outputs_of(index) or [""]
        if more or name in self.outputs:
            return None
        runs = _with_feeds(steps, values)
        for source in node.input:
            if all(_same_type_and_shape(run.get(source), run.get(name)) for run in runs):
                break
        else:
            return None
        proto = onnx.ModelProto()
        proto.CopyFrom(self.proto)
        del proto.graph.node[index]
        for other in nested_nodes(proto.graph.node):
            other.input[:] = [source if read == name else read for read in other.input]
        rest = GraphSlicer(proto)
        return rest.subset(rest.ancestors(rest.outputs), steps, values)

    def _outputs_of_all(self, indices: Iterable[int]) -> list[str]:
        return [name for index in indices for name in self.outputs_of(index)]

    def _model_of(self, graph: onnx.GraphProto) -> onnx.ModelProto:
        """Wraps a graph in a model with the original's opsets, and its functions if needed."""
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
            if constants.issuperset(reads) and node.op_type not in _RANDOM_WITHOUT_INPUTS:
                constants.update(node.output)
        return constants

    def _declare(self, name: str, values: Values, is_output: bool = False) -> onnx.ValueInfoProto:
        """A tensor's type: as inferred, since the provider saw that, or else from its values."""
        declared = onnx.ValueInfoProto(name=name, type=self._types.get(name))
        samples = [known[name] for known in values if name in known]
        spec = spec_of(declared)
        if samples and isinstance(samples[0], list) and samples[0] and not spec.elem_type:
            elem_type = helper.np_dtype_to_tensor_dtype(samples[0][0].dtype)
            return helper.make_tensor_sequence_value_info(name, elem_type, None)
        if spec.containers or not samples or not all(isinstance(v, np.ndarray) for v in samples):
            return declared
        if spec.shape is not None and (is_output or all(spec.admits(v.shape) for v in samples)):
            return declared
        shape = None
        if len({value.ndim for value in samples}) == 1:
            axes = zip(*(value.shape for value in samples), strict=True)
            shape = [None if is_output or len(set(sizes)) > 1 else sizes[0] for sizes in axes]
        elem_type = helper.np_dtype_to_tensor_dtype(samples[0].dtype)
        return helper.make_tensor_value_info(name, elem_type, shape)


def _inferred_types(proto: onnx.ModelProto) -> dict[str, onnx.TypeProto]:
    graph = proto.graph
    # Inference is optional, and fails in many ways, such as on a model of over 2 GiB.
    with contextlib.suppress(native.NativeError):
        graph = native.infer_shapes(proto, data_prop=True).graph
    types = {}
    for value in (*graph.value_info, *graph.output):
        if spec_of(value).elem_type:
            types[value.name] = onnx.TypeProto()  # a copy, so that the weights can be freed
            types[value.name].CopyFrom(value.type)
    return types


def _with_feeds(steps: Sequence[Step], values: Values) -> Values:
    return [{**step.feeds, **known} for step, known in zip(steps, values, strict=True)]


def _same_type_and_shape(one: Any, other: Any) -> bool:
    if not (isinstance(one, np.ndarray) and isinstance(other, np.ndarray)):
        return False
    return (one.shape, one.dtype) == (other.shape, other.dtype)
