"""Builds a model together with the inputs of its runs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from epcheck.suites.builder.schemas import code_of, signature
from epcheck.suites.builder.values import Array, Shape

_LONGEST_CONTROL = 16
_FIRST_IR_WITH_PLAIN_CONSTANTS = 4


class GraphBuilder:
    def __init__(self, opset: int, runs: int) -> None:
        self.opset = opset
        self.feeds: list[dict[str, Array]] = [{} for _ in range(runs)]
        self._proto = onnx.GraphProto(name="edge")
        self._names: set[str] = set()
        self._symbols: dict[tuple[int, ...], str] = {}
        self._outputs: list[str] = []
        self.stated: dict[str, Shape] = {}
        """The outputs that declare their sizes, without which some rewrites don't start."""

    def input(self, name: str, values: Sequence[Array]) -> str:
        """One value a run. A size that differs between them is symbolic."""
        name = self._fresh(name)
        shape = [
            self._symbols.setdefault(sizes, f"N{len(self._symbols)}")
            if len(set(sizes)) > 1
            else sizes[0]
            for sizes in zip(*(value.shape for value in values), strict=True)
        ]
        self._declare(name, values[0], shape)
        for feeds, value in zip(self.feeds, values, strict=True):
            feeds[name] = value
        return name

    def constant(self, name: str, value: Array) -> str:
        name = self._fresh(name)
        self._proto.initializer.append(numpy_helper.from_array(value, name))
        return name

    def overridable(self, name: str, values: Sequence[Array]) -> str:
        """An initializer that the odd runs override, so that the next must see it again."""
        name = self.constant(name, values[0])
        self._declare(name, values[0], values[0].shape)
        for feeds, value in list(zip(self.feeds, values, strict=True))[1::2]:
            feeds[name] = value
        return name

    def node(
        self,
        op: str,
        inputs: Sequence[str],
        attributes: Mapping[str, Any] | None = None,
        outputs: Sequence[str] = ("t",),
    ) -> list[str]:
        """An empty name leaves out an optional input or output."""
        names = [name and self._fresh(name) for name in outputs]
        node = helper.make_node(op, _trimmed(inputs), _trimmed(names))
        types = signature(op, self.opset).attributes
        for name, value in sorted((attributes or {}).items()):
            node.attribute.append(_attribute(name, value, types[name]))
        self._proto.node.append(node)
        return [name for name in names if name]

    def output(self, *names: str) -> None:
        self._outputs += [name for name in names if name not in self._outputs]

    def type_of(self, name: str) -> tuple[str, int]:
        """The type and rank of a node's result."""
        tensor = self._inferred()[name]
        return helper.tensor_dtype_to_np_dtype(tensor.elem_type).name, len(tensor.shape.dim)

    def model(self) -> onnx.ModelProto:
        """Most outputs declare only their rank: their sizes are the provider's to get right."""
        model, inferred = self._model(), self._inferred()
        for name in self._outputs:
            shape = self.stated.get(name, (None,) * len(inferred[name].shape.dim))
            value = helper.make_tensor_value_info(name, inferred[name].elem_type, shape)
            model.graph.output.append(value)
        return model

    def _inferred(self) -> dict[str, Any]:
        """For the first run, whose small inputs count as constants: they may decide a rank."""
        model = self._model()
        del model.graph.input[:]
        for name, value in self.feeds[0].items():
            if value.size <= _LONGEST_CONTROL:
                model.graph.initializer.append(numpy_helper.from_array(value, name))
            else:
                declared = helper.make_tensor_value_info(name, code_of(value.dtype), value.shape)
                model.graph.input.append(declared)
        model = onnx.shape_inference.infer_shapes(model, True, True, True)
        return {value.name: value.type.tensor_type for value in model.graph.value_info}

    def _model(self) -> onnx.ModelProto:
        opsets = [helper.make_opsetid("", self.opset)]
        ir_version = max(helper.find_min_ir_version_for(opsets), _FIRST_IR_WITH_PLAIN_CONSTANTS)
        return helper.make_model(self._proto, opset_imports=opsets, ir_version=ir_version)

    def _declare(self, name: str, like: Array, shape: Sequence[int | str]) -> None:
        self._proto.input.append(helper.make_tensor_value_info(name, code_of(like.dtype), shape))

    def _fresh(self, stem: str) -> str:
        name, count = stem, 1
        while name in self._names:
            count += 1
            name = f"{stem}_{count}"
        self._names.add(name)
        return name


def _trimmed(names: Sequence[str]) -> list[str]:
    kept = list(names)
    while kept and not kept[-1]:
        kept.pop()
    return kept


def _attribute(name: str, value: Any, kind: Any) -> onnx.AttributeProto:
    if kind == onnx.AttributeProto.TENSOR:
        return helper.make_attribute(name, numpy_helper.from_array(value))
    if kind in (onnx.AttributeProto.FLOAT, onnx.AttributeProto.FLOATS):
        value = np.asarray(value, float).tolist()
    elif kind in (onnx.AttributeProto.INT, onnx.AttributeProto.INTS):
        numbers = np.asarray(value, np.int64)
        value = numbers.item() if kind == onnx.AttributeProto.INT else numbers.tolist()
    return helper.make_attribute(name, value, attr_type=kind)
