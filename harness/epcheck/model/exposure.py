"""Makes a copy of a model that also outputs its inner tensors, so that each node can be judged."""

import hashlib
import shutil
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from epcheck.model.graph import function_key, local_functions, nested_nodes, read_by, tensors
from epcheck.model.random_values import Array
from epcheck.model.types import Model
from epcheck.model.weights import read_tensor, read_without_weights

_READ_ONLY_THE_SHAPE = ("Shape", "Size")
_MAX_NODES_IN_ONE = 12
_FUSED_INTO_A_QUANTIZER = ("Relu", "Clip")


class ExposedGraph:
    """A model's top-level graph, and the tensors of it that are worth exposing."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.proto = read_without_weights(model.path)
        graph = self.proto.graph
        self._producers: dict[str, onnx.NodeProto] = {
            name: node for node in graph.node for name in node.output if name
        }
        self._readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in graph.node:
            for name in read_by(node):
                self._readers[name].append(node)
        self._outputs = {output.name for output in graph.output}
        self.computed = self._computed_from_data()
        """The nodes' outputs that depend on the inputs' values, not just on their shapes."""
        self.inner = [
            name
            for name in self.computed
            if self._readers[name] and name not in self._outputs and not self._is_in_qdq_group(name)
        ]
        """The tensors to expose. Those inside a quantized operator would undo its fusion."""

    def save(self, folder: Path) -> Model:
        """Copies the model and its external data to `folder`, with `inner` as further outputs."""
        source = self._model.path
        entries = (entry for tensor in tensors(self.proto) for entry in tensor.external_data)
        for name in {source.name, *(entry.value for entry in entries if entry.key == "location")}:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source.parent / name, folder / name)
        # Protobuf merges messages that follow each other, so the weights need not be read.
        outputs = [onnx.ValueInfoProto(name=name) for name in self.inner]
        with (folder / source.name).open("ab") as file:
            file.write(onnx.ModelProto(graph=onnx.GraphProto(output=outputs)).SerializeToString())
        digest = hashlib.sha256(f"{self._model.digest} exposed".encode()).hexdigest()
        return replace(self._model, path=folder / source.name, digest=digest, ort_path=None)

    def from_large_subgraphs(self) -> set[str]:
        """The outputs of control flow and local functions that have many nodes inside."""
        functions, names = local_functions(self.proto), set[str]()
        for node in self.proto.graph.node:
            function = functions.get(function_key(node))
            inside = list(nested_nodes(function.node if function else [node]))
            calls = any(function_key(inner) in functions for inner in inside)
            if calls or len(inside) > _MAX_NODES_IN_ONE:
                names.update(node.output)
        return names

    def node_of(self, tensor: str) -> onnx.NodeProto:
        """The node that computes a tensor. For a quantized one, it is its group's operator."""
        node = self._producers[tensor]
        if node.op_type != "QuantizeLinear":
            return node
        while self._is_in_qdq_group(node.input[0]) and node.input[0] not in self._outputs:
            node = self._producers[node.input[0]]
            if node.op_type not in _FUSED_INTO_A_QUANTIZER:
                break
        return node

    def nodes_behind(self, tensor: str) -> list[onnx.NodeProto]:
        """The nodes that compute a tensor from the exposed ones and the model's inputs."""
        known = {*self.inner, *self._outputs}
        nodes: list[onnx.NodeProto] = []
        pending = [tensor]
        while pending:
            node = self._producers.get(pending.pop())
            if node is not None and not any(node is other for other in nodes):
                nodes.append(node)
                pending += [name for name in read_by(node) if name not in known]
        return nodes

    def dequantized(self, values: Mapping[str, Array]) -> dict[str, Array]:
        """The tensors, with each quantized one as floats, under its name in the float model."""
        weights = {tensor.name: tensor for tensor in self.proto.graph.initializer}
        floats = {}
        for name, value in values.items():
            node = self._producers.get(name)
            if node is None or node.op_type != "QuantizeLinear":
                floats[name] = value
            elif all(operand in weights for operand in node.input[1:]):
                folder = self._model.path.parent
                scale, *zero = (read_tensor(weights[each], folder) for each in node.input[1:])
                if scale.size == 1:
                    codes = value.astype(np.float32) - (zero[0].astype(np.float32) if zero else 0)
                    floats[self.unquantized_name(name)] = np.asarray(codes * scale.item())
        return floats

    def unquantized_name(self, tensor: str) -> str:
        """The name that a tensor has in the float model, as ONNX Runtime's quantizer leaves it."""
        node = self._producers[tensor]
        if node.op_type != "QuantizeLinear":
            return tensor
        return str(node.input[0]).removesuffix("_QuantizeLinear_Input")

    def _computed_from_data(self) -> dict[str, None]:
        found: dict[str, None] = {}
        pending = [spec.name for spec in self._model.inputs]
        while pending:
            for node in self._readers[pending.pop()]:
                if node.op_type not in _READ_ONLY_THE_SHAPE:
                    new = [name for name in node.output if name and name not in found]
                    found.update(dict.fromkeys(new))
                    pending += new
        return found

    def _is_in_qdq_group(self, name: str) -> bool:
        """True for a float tensor between a DequantizeLinear and the next QuantizeLinear."""
        node = self._producers.get(name)
        if node is None:
            return False
        return node.op_type == "DequantizeLinear" or (
            self._is_only_quantized(name) and self._follows_a_dequantizer(node)
        )

    def _is_only_quantized(self, name: str) -> bool:
        for node in self._readers[name]:
            fused = node.op_type in _FUSED_INTO_A_QUANTIZER
            if node.op_type != "QuantizeLinear" and not (
                fused and self._is_only_quantized(node.output[0])
            ):
                return False
        return bool(self._readers[name])

    def _follows_a_dequantizer(self, node: onnx.NodeProto) -> bool:
        before = self._producers.get(node.input[0]) if node.input else None
        if before is None:
            return False
        if before.op_type == "DequantizeLinear":
            return True
        return node.op_type in _FUSED_INTO_A_QUANTIZER and self._follows_a_dequantizer(before)
