"""Builds a model of one `ai.onnx.ml` node, whose values may be strings, maps or lists of maps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from epcheck.suites.builder.graph import GraphBuilder
from epcheck.suites.builder.schemas import USUAL_OPSET, onnx_type
from epcheck.suites.builder.values import Array, Random

DOMAIN = "ai.onnx.ml"
ROWS = (9, 1, 70)
"""The number of examples in each run. Kernels often treat one example, and many, differently."""
WORDS = ("oak", "", "Oak", "oak tree", "ash", "érable", "elm", "fir")
INTEGER_LABELS = (7, -3, 0, 2**40, 1, 5, 2, 4)
"""As with `WORDS`, their order is not sorted, so that a label can't be mistaken for its index."""


@dataclass(frozen=True)
class MlNode:
    """A node's inputs, the types of its outputs, and its attributes."""

    inputs: Sequence[Sequence[Any]]
    """For each input, its value in each run: an array or a map."""
    outputs: Sequence[onnx.TypeProto]
    attributes: Mapping[str, Any]
    """An array is a list, unless the schema wants a tensor. None leaves an attribute out."""


@dataclass(frozen=True)
class MlCase:
    """How to make the node of one case, and the parts of the case's id."""

    op_type: str
    label: str
    make: Callable[[Random, str], MlNode]
    """Takes a random generator and the case's type."""
    dtype: str = "float32"
    version: int = 3
    """The opset of `ai.onnx.ml`."""


class MlGraph(GraphBuilder):
    """A finished graph of one node."""

    def __init__(self, op_type: str, version: int, node: MlNode) -> None:
        super().__init__(USUAL_OPSET, runs=len(node.inputs[0]))
        self._version = version
        inputs = [
            self._map_input(values) if isinstance(values[0], dict) else self.input("X", values)
            for values in node.inputs
        ]
        outputs = ["Y", "Z"][: len(node.outputs)]
        self._proto.output.extend(map(helper.make_value_info, outputs, node.outputs))
        self._proto.node.append(helper.make_node(op_type, inputs, outputs, domain=DOMAIN))
        known = onnx.defs.get_schema(op_type, version, DOMAIN).attributes
        for name, value in sorted(node.attributes.items()):
            if value is not None:
                self._proto.node[0].attribute.append(_attribute(name, value, known[name].type))

    def model(self) -> onnx.ModelProto:
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid(DOMAIN, self._version)]
        ir_version = helper.find_min_ir_version_for(opsets)
        return helper.make_model(self._proto, opset_imports=opsets, ir_version=ir_version)

    def _map_input(self, maps: Sequence[Any]) -> str:
        key, value = next(iter(maps[0].items()))
        self._proto.input.append(helper.make_value_info("X", map_type(key, value)))
        for feeds, items in zip(self.feeds, maps, strict=True):
            feeds["X"] = items
        return "X"


def typed(values: Any, dtype: str) -> Array:
    """An array of the named type, which may be "string"."""
    return np.array(values).astype(object if dtype == "string" else dtype)


def tensor_type(dtype: str, rank: int = 2) -> onnx.TypeProto:
    """The type of a tensor whose sizes are left open."""
    return helper.make_tensor_type_proto(onnx_type(typed([], dtype).dtype), (None,) * rank)


def map_type(key: Any, value: Any) -> onnx.TypeProto:
    """The type of a map with such an item. A float stands for float32."""
    names = {str: "string", int: "int64", float: "float32"}
    key_type = tensor_type(names[type(key)]).tensor_type.elem_type
    return helper.make_map_type_proto(key_type, tensor_type(names[type(value)], rank=0))


def classifier_outputs(label_type: str) -> list[onnx.TypeProto]:
    """The types of a classifier's labels and scores."""
    return [tensor_type(label_type, rank=1), tensor_type("float32")]


def class_labels(label_type: str, count: int, integer_name: str) -> dict[str, Any]:
    """The attribute that lists the classes. Operators differ on its name for integers."""
    if label_type == "string":
        return {"classlabels_strings": WORDS[:count]}
    return {integer_name: INTEGER_LABELS[:count]}


def examples(rng: Random, dtype: str, features: int, rows: Sequence[int] = ROWS) -> list[Array]:
    """For each run, a matrix of ordinary numbers with a row for each example."""
    spread = 1 if dtype.startswith("float") else 2.5
    return [typed(spread * rng.standard_normal((count, features)), dtype) for count in rows]


def _attribute(name: str, value: Any, kind: Any) -> onnx.AttributeProto:
    if kind == onnx.AttributeProto.TENSOR:
        return helper.make_attribute(name, numpy_helper.from_array(value))
    return helper.make_attribute(name, np.asarray(value).tolist(), attr_type=kind)
