"""Damages one layer of a model, in a copy or in every session that a worker creates.

A damage is held as a patch: a graph whose last node replaces the model's node of the same name,
with the nodes and initializers that it needs. So it also applies to epcheck's copies of the model.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import GraphProto, NodeProto, helper, numpy_helper

PATCH_VARIABLE = "DEPLOYED_DAMAGE_PATCH"
KINDS = ("scale", "zero-point", "rotary-base", "mask")
_WEIGHTED = ("Attention", "Conv", "Gemm", "MatMul")


@dataclass(frozen=True)
class Damage:
    """One fault, and the names of the nodes that count as its layer."""

    name: str
    patch: GraphProto
    layer: frozenset[str]


class Patches:
    """Makes the patches for a model's nodes. A method gives None if the node has no such part."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._nodes = model.graph.node
        self._weights = {tensor.name: tensor for tensor in model.graph.initializer}
        self._producers = {name: node for node in self._nodes for name in node.output}

    def damages(self, kinds: Sequence[str]) -> Iterator[Damage]:
        """Yields each kind of damage in the first, middle and last layer that can have it."""
        makers = (partial(self.scale, factor=1.1), self.zero_point, self.rotary_base, self.mask)
        for kind in kinds:
            patches = [patch for patch in map(makers[KINDS.index(kind)], self._nodes) if patch]
            if not patches:
                continue
            places = {len(patches) // 2: "middle", len(patches) - 1: "last", 0: "early"}
            for index, place in sorted(places.items()):
                patch = patches[index]
                yield Damage(f"{kind}-{place}", patch, frozenset(self._layer(patch.node[-1])))

    def harmless(self) -> GraphProto:
        """A patch too small to matter, which still changes how a quantized model rounds."""
        return next(filter(None, (self.scale(node, factor=1.0001) for node in self._nodes)))

    def scale(self, node: NodeProto, factor: float) -> GraphProto | None:
        """Multiplies the node's scales or float weights by `factor`."""
        if node.op_type == "TreeEnsembleClassifier":
            patch = GraphProto(node=[node])
            (leaves,) = (a for a in patch.node[0].attribute if a.name == "class_weights")
            leaves.floats[:] = [value * factor for value in leaves.floats]
            return patch
        if node.op_type in _WEIGHTED:
            node = self._dequantizer(node, 1) or node
        elif node.op_type != "MatMulNBits" and not self._multiplies_scales(node):
            return None
        index = 2 if node.op_type == "MatMulNBits" else 1
        if node.input[index] not in self._weights:
            return None
        return _with_inputs(node, {index: self._value(node, index) * factor})

    def zero_point(self, node: NodeProto) -> GraphProto | None:
        """Ignores a zero point: the node's input for it, or MatMulNBits' default."""
        if node.op_type == "MatMulInteger":
            return _with_inputs(node, {2: ""})
        if node.op_type == "MatMulNBits" and any(node.input[3:4]):
            return _with_inputs(node, {3: ""})
        if node.op_type == "MatMulNBits":
            columns, blocks, _ = self._weights[node.input[1]].dims
            row_bytes = -(-blocks * helper.get_node_attr_value(node, "bits") // 8)
            return _with_inputs(node, {3: np.zeros((columns, row_bytes), np.uint8)})
        dequantizer = self._dequantizer(node, 0) if node.op_type in _WEIGHTED else None
        if dequantizer and self._value(dequantizer, 2).any():
            return _with_inputs(dequantizer, {2: np.zeros_like(self._value(dequantizer, 2))})
        return None

    def rotary_base(self, node: NodeProto) -> GraphProto | None:
        """Gives the node the cosines and sines of a base that is a tenth of the model's."""
        if node.op_type != "GroupQueryAttention" or not any(node.input[7:8]):
            return None
        cosines, sines = self._value(node, 7), self._value(node, 8)
        positions, pairs = cosines.shape
        frequencies = np.arctan2(sines[1], cosines[1]) * 10 ** (np.arange(pairs) / pairs)
        angles = np.outer(np.arange(positions), frequencies).astype(cosines.dtype)
        return _with_inputs(node, {7: np.cos(angles), 8: np.sin(angles)})

    def mask(self, node: NodeProto) -> GraphProto | None:
        """Shifts the node's mask by one position, which hides the last key that it should see."""
        index = {"Attention": 3, "GroupQueryAttention": 5}.get(node.op_type)
        if index and any(node.input[index : index + 1]):  # the mask is a length for each row
            steps = [("Sub", [np.int32(1)]), ("Abs", [])]  # a negative length would be refused
            return _with_computed_input(node, index, steps)
        if node.op_type == "Add" and any(n.op_type == "Softmax" for n in self._consumers(node)):
            pad = [np.array([0, 0, 0, 0, 0, 0, 0, 1]), np.array(-1e4, np.float32)]
            drop_first = [np.array([1]), np.array([2**31]), np.array([3])]
            return _with_computed_input(node, 1, [("Pad", pad), ("Slice", drop_first)])
        return None

    def _value(self, node: NodeProto, index: int) -> Any:
        return numpy_helper.to_array(self._weights[node.input[index]])

    def _consumers(self, node: NodeProto) -> list[NodeProto]:
        return [other for other in self._nodes if node.output[0] in other.input]

    def _dequantizer(self, node: NodeProto, index: int) -> NodeProto | None:
        producer = self._producers.get(node.input[index])
        return producer if producer and producer.op_type == "DequantizeLinear" else None

    def _multiplies_scales(self, node: NodeProto) -> bool:
        """True for the Mul of a dynamically quantized input's scale and its weights' scale."""
        producer = self._producers.get(node.input[0]) if node.op_type == "Mul" else None
        return producer is not None and producer.op_type == "DynamicQuantizeLinear"

    def _layer(self, node: NodeProto) -> set[str]:
        """The node's name. A DequantizeLinear's layer reaches to the next QuantizeLinear."""
        names = {node.name}
        pending = self._consumers(node) if node.op_type == "DequantizeLinear" else []
        while pending:
            node = pending.pop()
            names.add(node.name)
            if node.op_type != "QuantizeLinear":
                pending += self._consumers(node)
        return names


def _with_inputs(node: NodeProto, inputs: dict[int, Any]) -> GraphProto:
    """A patch that gives the node other inputs, each an array or a tensor's name."""
    patch = GraphProto(node=[node])
    names = patch.node[0].input
    for index, value in inputs.items():
        names.extend([""] * (index + 1 - len(names)))
        names[index] = value if isinstance(value, str) else _add_constant(patch, value)
    return patch


def _with_computed_input(
    node: NodeProto, index: int, steps: list[tuple[str, list[Any]]]
) -> GraphProto:
    """A patch that passes one input through these operators, each with its further inputs."""
    patch = GraphProto()
    name = node.input[index]
    for operator, constants in steps:
        inputs = [name, *(_add_constant(patch, value) for value in constants)]
        name = f"damage_{operator}"
        patch.node.append(helper.make_node(operator, inputs, [name], name))
    patch.node.append(node)
    patch.node[-1].input[index] = name
    return patch


def _add_constant(patch: GraphProto, value: Any) -> str:
    name = f"damage_{len(patch.initializer)}"
    patch.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return name


def patched(model: str | bytes, patch: GraphProto, options: Any) -> str | bytes:
    """The model with the patch applied, if it has that node. `options` learns where its data is."""
    proto = onnx.load_from_string(Path(model).read_bytes() if isinstance(model, str) else model)
    names = [node.name for node in proto.graph.node]
    if patch.node[-1].name not in names:
        return model
    index = names.index(patch.node[-1].name)
    del proto.graph.node[index]
    for node in reversed(patch.node):
        proto.graph.node.insert(index, node)
    proto.graph.initializer.extend(patch.initializer)
    if isinstance(model, str):
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, str(Path(model).parent))
    return bytes(proto.SerializeToString())


def damage_every_session() -> None:
    """Makes this process apply the patch that the environment names to each model that it loads."""
    patch = GraphProto.FromString(Path(os.environ[PATCH_VARIABLE]).read_bytes())
    create = ort.InferenceSession.__init__

    def create_damaged(session: Any, model: str | bytes, options: Any, **keywords: Any) -> None:
        create(session, patched(model, patch, options), options, **keywords)

    ort.InferenceSession.__init__ = create_damaged
