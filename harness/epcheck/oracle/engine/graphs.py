"""Runs a model's graph node by node, computing the exact value and its replicas together."""

import copy
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner

from epcheck.model.graph import respell_standard_domain
from epcheck.oracle.engine import control_flow, op_groups
from epcheck.oracle.engine.evaluations import Evaluations, Reliability, Value
from epcheck.oracle.engine.nodes import NodeEvaluator
from epcheck.oracle.engine.operator import Operator, declared_dtype
from epcheck.oracle.kernels import products


class Interpreter:
    """Evaluates a model, and holds what all of its graphs share. `folder` has its external data."""

    def __init__(self, model: onnx.ModelProto, folder: Path, ask_cpu: bool) -> None:
        self.opsets = {
            "" if opset.domain == "ai.onnx" else opset.domain: opset.version
            for opset in model.opset_import
        }
        self.folder, self.ask_cpu = folder, ask_cpu
        self.outputs = frozenset(output.name for output in model.graph.output)
        self._dtypes = {value.name: declared_dtype(value.type) for value in model.graph.input}
        self._graph = GraphEvaluator(model.graph, self)

    def run(self, feeds: Mapping[str, Any], evaluations: Evaluations) -> dict[str, Value]:
        inputs = {
            name: evaluations.new_value(raw, Reliability(from_data=True), self._dtypes.get(name))
            for name, raw in feeds.items()
        }
        return dict(zip(self._graph.outputs, self._graph.run(inputs, {}, evaluations), strict=True))


class GraphEvaluator:
    """Evaluates the model's main graph, or a subgraph of a control-flow node."""

    def __init__(self, proto: onnx.GraphProto, interpreter: Interpreter) -> None:
        self._proto, self._folder = proto, str(interpreter.folder)
        self._inputs = [value.name for value in proto.input]
        self.outputs = [value.name for value in proto.output]
        self._weights = {tensor.name: tensor for tensor in proto.initializer}
        self._weights |= {sparse.values.name: _dense(sparse) for sparse in proto.sparse_initializer}
        operators = [Operator(node, interpreter.opsets) for node in proto.node]
        operators = _topological_order(operators, self.outputs)
        exposed = _exposed(operators, self.outputs)
        self._nodes: dict[Operator, NodeEvaluator | dict[str, GraphEvaluator]] = {}
        """Each node's evaluator or, for control flow, the evaluators of its subgraphs."""
        for op in operators:
            if control_flow.handles(op):
                self._nodes[op] = {
                    name: GraphEvaluator(value, interpreter)
                    for name, value in op.attributes.items()
                    if isinstance(value, onnx.GraphProto)
                }
            else:
                self._nodes[op] = NodeEvaluator(
                    op, interpreter.ask_cpu, interpreter.outputs, op in exposed
                )
        self._last_reader = {name: op for op in operators for name in op.inputs}

    def run(
        self, given: Mapping[str, Value], outer: Mapping[str, Value], evaluations: Evaluations
    ) -> list[Value]:
        """Computes the outputs from the `given` inputs and the values of the `outer` graphs."""
        local = dict(given)
        scope = ChainMap(local, dict(outer))

        def read(name: str) -> Value:
            # To save memory, weights are widened when first read, and dropped after their last use.
            if name not in local and name in self._weights:
                weight = _read_tensor(self._weights[name], self._folder)
                local[name] = evaluations.new_value(weight, Reliability())
            return scope[name]

        for op, evaluator in self._nodes.items():
            inputs = [read(name) if name else None for name in op.inputs]
            if isinstance(evaluator, NodeEvaluator):
                local.update(zip(op.outputs, evaluator.run(inputs, evaluations), strict=True))
            else:
                count = len(op.node.input)
                captured = {name: read(name) for name in op.inputs[count:]}
                bodies = {key: sub.as_body(captured, evaluations) for key, sub in evaluator.items()}
                outputs = control_flow.run(op, bodies, inputs[:count], evaluations)
                local.update(zip(op.node.output, outputs, strict=False))
                del captured, bodies  # or they would keep the outer values alive
            products.forget()
            for name in op.inputs:
                if self._last_reader[name] is op and name not in self.outputs:
                    local.pop(name, None)
        return [read(name) for name in self.outputs]

    def as_body(self, outer: Mapping[str, Value], evaluations: Evaluations) -> control_flow.Body:
        """This subgraph as a function of its inputs, for a control-flow node to call."""

        def run(inputs: Sequence[Value]) -> list[Value]:
            # A branch of If is given no inputs, even if it declares some that have initializers.
            given = dict(zip(self._inputs, inputs, strict=bool(inputs)))
            return self.run(given, outer, evaluations)

        return control_flow.Body(run, self._proto.output[:])


def inline_functions(model: onnx.ModelProto) -> onnx.ModelProto:
    """Replaces the calls of a model's own functions by their bodies, and `ai.onnx` by ""."""
    respell_standard_domain(model)
    if not model.functions:
        return model
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    callers = [*model.graph.node, *(node for f in model.functions for node in f.node)]
    for node in _with_nested_nodes(callers):
        # ONNX's inliner drops an attribute that the call leaves at its default.
        if function := functions.get((node.domain, node.op_type, node.overload)):
            given = {attribute.name for attribute in node.attribute}
            node.attribute.extend(a for a in function.attribute_proto if a.name not in given)
    # The inliner needs one version of each opset. A function must mean the same in the model's.
    versions = {opset.domain: opset.version for opset in model.opset_import}
    for function in model.functions:
        for opset in function.opset_import:
            opset.version = versions.get(opset.domain, opset.version)
    return onnx.inliner.inline_local_functions(model)


def _with_nested_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _with_nested_nodes(attribute.g.node)


def _exposed(operators: Sequence[Operator], outputs: Sequence[str]) -> set[Operator]:
    """The nodes whose elements can reach an output without being summed with many others."""
    names, exposed = set(outputs), set()
    for op in reversed(operators):
        if names.intersection(op.outputs):
            exposed.add(op)
            if op.name not in op_groups.MATRIX_PRODUCTS:
                names.update(op.inputs)
    return exposed


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    values, indices = map(onnx.numpy_helper.to_array, (sparse.values, sparse.indices))
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    flat = indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, dense.shape)
    dense.flat[flat] = values
    return onnx.numpy_helper.from_array(dense, sparse.values.name)


def _read_tensor(tensor: onnx.TensorProto, folder: str) -> Any:
    if onnx.external_data_helper.uses_external_data(tensor):
        tensor = copy.deepcopy(tensor)  # or reading would keep the data in the model
    return onnx.numpy_helper.to_array(tensor, folder)


def _topological_order(operators: Sequence[Operator], outputs: Sequence[str]) -> list[Operator]:
    """The nodes that the outputs need, each after its inputs. ONNX Runtime takes any order."""
    producer = {name: op for op in operators for name in op.outputs}
    ordered: list[Operator] = []
    visited: set[Operator] = set()
    pending = [(producer[name], False) for name in reversed(outputs) if name in producer]
    while pending:
        op, inputs_done = pending.pop()
        if inputs_done:
            ordered.append(op)
        elif op not in visited:
            visited.add(op)
            pending.append((op, True))
            pending += [(producer[name], False) for name in reversed(op.inputs) if name in producer]
    return ordered
