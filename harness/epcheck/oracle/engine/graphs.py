"""Runs a graph node by node."""

import copy
from collections import ChainMap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from epcheck.oracle.engine import control_flow, rounding_classes
from epcheck.oracle.engine.evaluations import Evaluations, Reliability, Value
from epcheck.oracle.engine.nodes import NodeEvaluator
from epcheck.oracle.engine.operator import Operator, declared_dtype


class Interpreter:
    def __init__(self, model: onnx.ModelProto, folder: Path, ask_cpu: bool) -> None:
        self.opsets = {
            "" if o.domain == "ai.onnx" else o.domain: o.version for o in model.opset_import
        }
        self.folder, self.ask_cpu = folder, ask_cpu
        self.outputs = frozenset(output.name for output in model.graph.output)
        self._inputs = {value.name: declared_dtype(value.type) for value in model.graph.input}
        self._graph = GraphEvaluator(model.graph, self)

    def run(self, feeds: Mapping[str, Any], lanes: Evaluations) -> dict[str, Value]:
        given = {
            name: lanes.enter(raw, Reliability(from_data=True), self._inputs.get(name))
            for name, raw in feeds.items()
        }
        return dict(zip(self._graph.outputs, self._graph.run(given, {}, lanes), strict=True))


class GraphEvaluator:
    def __init__(self, proto: onnx.GraphProto, interpreter: Interpreter) -> None:
        self.inputs = [value.name for value in proto.input]
        self.outputs = [value.name for value in proto.output]
        self.declared_outputs = list(proto.output)
        self._folder = str(interpreter.folder)
        self._weights = {tensor.name: tensor for tensor in proto.initializer}
        self._weights |= {each.values.name: _dense(each) for each in proto.sparse_initializer}
        operators = _in_order(
            [Operator(node, interpreter.opsets) for node in proto.node], self.outputs
        )
        exposed = _exposed(operators, self.outputs)
        self._steps: list[tuple[Operator, NodeEvaluator | dict[str, GraphEvaluator]]] = []
        for op in operators:
            if control_flow.handles(op):
                bodies = {k: v for k, v in op.attributes.items() if isinstance(v, onnx.GraphProto)}
                self._steps.append(
                    (op, {k: GraphEvaluator(v, interpreter) for k, v in bodies.items()})
                )
            else:
                self._steps.append(
                    (op, NodeEvaluator(op, interpreter.ask_cpu, interpreter.outputs, op in exposed))
                )
        self._last_use = {name: index for index, op in enumerate(operators) for name in op.inputs}

    def run(
        self, given: Mapping[str, Value], outer: Mapping[str, Value], lanes: Evaluations
    ) -> list[Value]:
        own = dict(given)
        scope = ChainMap(own, dict(outer))

        def read(name: str) -> Value:
            # Weights are widened when first read and dropped after their last use.
            if name not in own and name in self._weights:
                raw = onnx.numpy_helper.to_array(_copy(self._weights[name]), self._folder)
                own[name] = lanes.enter(raw, Reliability())
            return scope[name]

        for index, (op, runner) in enumerate(self._steps):
            inputs = [read(name) if name else None for name in op.inputs]
            if isinstance(runner, NodeEvaluator):
                own.update(zip(op.outputs, runner.run(inputs, lanes), strict=True))
            else:
                outputs = control_flow.run(op, runner, inputs, lanes)
                own.update(zip(op.node.output, outputs, strict=False))
            for name in op.inputs:
                if self._last_use[name] == index and name not in self.outputs:
                    own.pop(name, None)
        return [read(name) for name in self.outputs]


def _exposed(operators: Sequence[Operator], outputs: Sequence[str]) -> set[Operator]:
    """Those whose elements can reach an output without being summed with many others."""
    names, exposed = set(outputs), set()
    for op in reversed(operators):
        if names.intersection(op.outputs):
            exposed.add(op)
            names.update(() if op.name in rounding_classes.MIXERS else op.inputs)
    return exposed


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    values, indices = map(onnx.numpy_helper.to_array, (sparse.values, sparse.indices))
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, dense.shape)] = (
        values
    )
    return onnx.numpy_helper.from_array(dense, sparse.values.name)


def _copy(tensor: onnx.TensorProto) -> onnx.TensorProto:
    """Reading external data would otherwise keep it in the model."""
    if not onnx.external_data_helper.uses_external_data(tensor):
        return tensor
    return copy.deepcopy(tensor)


def _in_order(operators: Sequence[Operator], outputs: Sequence[str]) -> list[Operator]:
    """Those that the outputs need, each after its inputs. ONNX Runtime takes them in any order."""
    producer = {name: op for op in operators for name in op.outputs}
    ordered: dict[Operator, None] = {}
    seen: set[Operator] = set()
    pending = [(producer[name], False) for name in reversed(outputs) if name in producer]
    while pending:
        op, ready = pending.pop()
        if ready:
            ordered[op] = None
        elif op not in seen:
            seen.add(op)
            pending.append((op, True))
            pending += [(producer[name], False) for name in reversed(op.inputs) if name in producer]
    return list(ordered)
