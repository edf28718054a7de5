"""Runs a model's graph node by node, computing the exact value and its replicas together."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner

from epcheck.model.graph import nested_nodes, respell_standard_domain, stored_bytes, tensors
from epcheck.model.weights import read_tensor, read_without_weights
from epcheck.oracle.engine import control_flow, op_groups
from epcheck.oracle.engine.equal_nodes import EqualNodes
from epcheck.oracle.engine.evaluations import Evaluations, Reliability, Value
from epcheck.oracle.engine.large_weights import LargeWeights, Reader
from epcheck.oracle.engine.nodes import NodeEvaluator
from epcheck.oracle.engine.operator import Operator, declared_dtype
from epcheck.oracle.kernels import products

Walk = Iterator[dict[str, Value]]
"""Evaluates one node after another, and yields each one's outputs, which the caller may replace.

The first item has the graph's outputs that no node computes.
"""

_MIN_NODES_OF_A_DEEP_MODEL = 8


class Interpreter:
    """Evaluates a model file, and holds what all of its graphs share.

    `fed` has the names of the inputs that some run is given. `every_node_exposed` says that the
    elements of any node's outputs will be judged one by one.
    """

    def __init__(
        self, path: Path, fed: Collection[str], ask_cpu: bool, every_node_exposed: bool = False
    ) -> None:
        model = inline_functions(read_without_weights(path))
        self.opsets = {opset.domain: opset.version for opset in model.opset_import}
        self.folder, self.ask_cpu = path.parent, ask_cpu
        self.every_node_exposed, self.equal_nodes = every_node_exposed, EqualNodes()
        self.graph, self.outputs = model.graph, [output.name for output in model.graph.output]
        self.is_deep = len(list(nested_nodes(model.graph.node))) >= _MIN_NODES_OF_A_DEEP_MODEL
        operators = (Operator(node, self.opsets) for node in nested_nodes(model.graph.node))
        self.has_convolutions = any(op.name in op_groups.CONVOLUTIONS for op in operators)
        self.weight_bytes = sum(stored_bytes(t.data_type, t.dims) for t in tensors(model))
        self._dtypes = {value.name: declared_dtype(value.type) for value in model.graph.input}
        self._graph = GraphEvaluator(model.graph, self, fed)
        self.node_count = self._graph.node_count

    def walk(self, feeds: Mapping[str, Any], evaluations: Evaluations) -> Walk:
        inputs = {
            name: evaluations.new_value(raw, Reliability(from_data=True), self._dtypes.get(name))
            for name, raw in feeds.items()
        }
        return self._graph.walk(inputs, {}, evaluations)

    def release_weights(self) -> None:
        """Frees the weights that were widened or unpacked for the last node."""
        self._graph.release_weights()


class GraphEvaluator:
    """Evaluates the model's main graph, or a subgraph of a control-flow node."""

    def __init__(
        self, proto: onnx.GraphProto, interpreter: Interpreter, fed: Collection[str]
    ) -> None:
        self._proto, folder = proto, interpreter.folder
        self._inputs = [value.name for value in proto.input]
        self.outputs = [value.name for value in proto.output]
        weights = {tensor.name: tensor for tensor in proto.initializer}
        weights |= {sparse.values.name: _dense(sparse) for sparse in proto.sparse_initializer}
        self._large = LargeWeights({k: v for k, v in weights.items() if k not in fed}, folder)
        written = (Operator(node, interpreter.opsets) for node in proto.node)
        operators = [part for op in written for part in self._large.in_blocks(op)]
        operators = _topological_order(operators, self.outputs)
        self._weights: dict[str, Reader] = {
            name: partial(read_tensor, tensor, folder) for name, tensor in weights.items()
        }
        self._weights |= self._large.blocks
        exposed = _exposed(operators, self.outputs)
        model_outputs = frozenset(interpreter.outputs)
        self._nodes: dict[Operator, NodeEvaluator | dict[str, GraphEvaluator]] = {}
        """Each node's evaluator or, for control flow, the evaluators of its subgraphs."""
        for op in operators:
            if control_flow.handles(op):
                self._nodes[op] = {
                    name: GraphEvaluator(value, interpreter, [each.name for each in value.input])
                    for name, value in op.attributes.items()
                    if isinstance(value, onnx.GraphProto)
                }
            else:
                is_exposed = interpreter.every_node_exposed or op in exposed
                self._nodes[op] = NodeEvaluator(
                    op, interpreter.ask_cpu, model_outputs, is_exposed, interpreter.equal_nodes
                )
        self.node_count = len(operators)
        self._last_reader = {name: op for op in operators for name in op.inputs}
        self._computed = {name for op in operators for name in op.outputs}
        self._widened: dict[tuple[str, int], Value] = {}
        """The current node's weights, which runs share, by name and number of evaluations."""

    def walk(
        self, local: dict[str, Value], outer: Mapping[str, Value], evaluations: Evaluations
    ) -> Walk:
        """Evaluates the graph on the inputs in `local`, and the values of the `outer` graphs.

        To save memory, a value is dropped after its last use.
        """

        def read(name: str) -> Value:
            if name in local:
                return local[name]
            if name not in self._weights:
                return outer[name]
            key = name, evaluations.count
            if key not in self._widened:
                self._widened[key] = evaluations.new_value(self._weights[name](), Reliability())
            return self._widened[key]

        def inputs_of(op: Operator) -> list[Value | None]:
            if op.name == "Gather" and (picked := self._large.picked_rows(op, read(op.inputs[1]))):
                rows, indices = picked
                return [evaluations.new_value(rows, Reliability()), indices]
            return [read(name) if name else None for name in op.inputs]

        yield {name: read(name) for name in self.outputs if name not in self._computed}
        for op in self._nodes:
            outputs = self._evaluate(op, inputs_of(op), evaluations)
            for name in op.inputs:
                if self._last_reader[name] is op:
                    local.pop(name, None)
            yield outputs
            local.update((name, outputs[name]) for name in outputs if name in self._last_reader)
            outputs.clear()

    def _evaluate(
        self, op: Operator, inputs: list[Value | None], evaluations: Evaluations
    ) -> dict[str, Value]:
        evaluator = self._nodes[op]
        if isinstance(evaluator, NodeEvaluator):
            return dict(zip(op.outputs, evaluator.run(inputs, evaluations), strict=True))
        count = len(op.node.input)
        pairs = zip(op.inputs[count:], inputs[count:], strict=True)
        captured = {name: value for name, value in pairs if value is not None}
        bodies = {key: graph.as_body(captured, evaluations) for key, graph in evaluator.items()}
        outputs = control_flow.run(op, bodies, inputs[:count], evaluations)
        return {name: value for name, value in zip(op.node.output, outputs, strict=False) if name}

    def release_weights(self) -> None:
        self._widened.clear()
        products.forget()

    def as_body(self, outer: Mapping[str, Value], evaluations: Evaluations) -> control_flow.Body:
        """This subgraph as a function of its inputs, for a control-flow node to call."""

        def run(inputs: Sequence[Value]) -> list[Value]:
            # A branch of If is given no inputs, even if it declares some that have initializers.
            given = dict(zip(self._inputs, inputs, strict=bool(inputs)))
            results: dict[str, Value] = {}
            for values in self.walk(given, outer, evaluations):
                results.update((name, values[name]) for name in values.keys() & self.outputs)
                self.release_weights()
            return [results[name] for name in self.outputs]

        return control_flow.Body(run, self._proto.output[:])


def inline_functions(model: onnx.ModelProto) -> onnx.ModelProto:
    """Replaces the calls of a model's own functions by their bodies, and `ai.onnx` by ""."""
    respell_standard_domain(model)
    if not model.functions:
        return model
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    callers = [*model.graph.node, *(node for f in model.functions for node in f.node)]
    for node in nested_nodes(callers):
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
