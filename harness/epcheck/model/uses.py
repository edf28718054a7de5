"""Follows a graph input to the operators that use it."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx
from onnx import numpy_helper

from epcheck.model import native
from epcheck.model.graph import nested_graphs, nested_nodes, spec_of, subgraphs, tensors
from epcheck.model.types import Shape, TensorSpec

# Operators that hand on the values of their first operand, or of these operands.
_REARRANGING = {
    *("Cast", "CastLike", "Compress", "Expand", "Flatten", "Gather", "GatherElements", "GatherND"),
    *("Identity", "OptionalGetElement", "Pad", "Reshape", "SequenceAt", "Slice", "Split"),
    *("Squeeze", "Tile", "Transpose", "Unsqueeze"),
}
_SHAPE_ONLY = {"Shape", "Size", "RandomNormalLike", "RandomUniformLike", "EyeLike"}
_SMALL_TENSOR = 1024


@dataclass(frozen=True)
class Use:
    """Operand `position` of `node` holds an input's values, plus `offset`."""

    node: onnx.NodeProto
    position: int
    offset: float = 0

    @property
    def operand(self) -> tuple[str, int]:
        return self.node.op_type, self.position

    def input(self, position: int) -> str:
        return str(self.node.input[position]) if position < len(self.node.input) else ""

    def attribute(self, name: str, default: int) -> int:
        return next((int(a.i) for a in self.node.attribute if a.name == name), default)


class UseIndex:
    """An index of a model's values. It takes the model over, and drops its weights."""

    def __init__(self, proto: onnx.ModelProto) -> None:
        for tensor in tensors(proto):
            if _count(tensor) > _SMALL_TENSOR:
                for field in ("raw_data", "float_data", "int32_data", "int64_data", "double_data"):
                    tensor.ClearField(field)
        if proto.functions:
            with suppress(native.NativeError):
                proto = native.inline_functions(proto)
        self._proto = proto
        self._declared = _shapes(proto.graph)
        self._constants = {t.name: t for g in nested_graphs(proto.graph) for t in g.initializer}
        self._consumers: dict[str, list[Use]] = defaultdict(list)
        self._producers: dict[str, onnx.NodeProto] = {}
        for node in nested_nodes(proto.graph.node):
            for position, name in enumerate(node.input):
                if name:
                    self._consumers[name].append(Use(node, position))
            self._producers.update(dict.fromkeys(filter(None, node.output), node))
            if node.op_type == "Constant" and node.output and (value := _constant(node)):
                self._constants[node.output[0]] = value

    def uses(self, name: str) -> Iterator[Use]:
        """Every use of the values of `name`, through whatever only rearranges or shifts them."""
        pending: list[tuple[str, float]] = [(name, 0)]
        seen = {name}
        while pending:
            name, offset = pending.pop()
            for use in self._consumers.get(name, ()):
                yield Use(use.node, use.position, offset)
                for onward, shift in self._onward(use):
                    if onward not in seen:
                        seen.add(onward)
                        pending.append((onward, offset + shift))

    def influences(self, name: str) -> Iterator[Use]:
        """Every operand that the values of `name` have any effect on."""
        pending, seen = [name], {name}
        while pending:
            for use in self._consumers.get(pending.pop(), ()):
                yield use
                if use.node.op_type not in _SHAPE_ONLY:
                    pending += set(use.node.output) - seen
                    seen.update(use.node.output)

    @cached_property
    def has_subgraphs(self) -> bool:
        return any(True for node in self._proto.graph.node for _ in subgraphs(node))

    def origin(self, name: str) -> onnx.NodeProto | None:
        """The node that computed the values of `name`, before they were rearranged."""
        node = self._producers.get(name)
        for _ in self._producers:  # bounded, as a damaged graph may have a cycle
            if node is None or node.op_type not in _REARRANGING or not node.input:
                break
            name = node.input[0]
            if name in self._constants:
                break
            node = self._producers.get(name)
        return node

    def scalar(self, name: str) -> float | None:
        """The value of `name`, if it is a constant with one element."""
        if name not in self._constants and (node := self.origin(name)) and node.input:
            name = node.input[0] if node.op_type in _REARRANGING else name
        tensor = self._constants.get(name)
        if tensor is not None and _count(tensor) == 1 and not tensor.external_data:
            with suppress(ValueError, TypeError, KeyError):
                return float(numpy_helper.to_array(tensor).item())
        return None

    def shape(self, name: str) -> Shape | None:
        if name in self._constants:
            return tuple(self._constants[name].dims)
        return self._declared.get(name) or self._inferred.get(name)

    @cached_property
    def _inferred(self) -> dict[str, Shape | None]:
        try:
            return _shapes(native.infer_shapes(self._proto, data_prop=True).graph)
        except native.NativeError:
            return {}

    @cached_property
    def computed(self) -> dict[str, TensorSpec]:
        """The top graph's tensors, as far as they follow from its inputs and constants.

        Declared shapes are left out, since exporters get them wrong.
        """
        proto = onnx.ModelProto()
        proto.CopyFrom(self._proto)
        proto.graph.ClearField("value_info")
        proto.graph.ClearField("output")
        # Following values can take memory in proportion to a vector's length.
        for data_prop in True, False:
            with suppress(native.NativeError):
                values = native.infer_shapes(proto, data_prop).graph.value_info
                return {value.name: spec_of(value) for value in values}
        return {}

    def _onward(self, use: Use) -> list[tuple[str, float]]:
        """The values that hold this operand's numbers, and what is added on the way."""
        op, position = use.operand
        shift: float | None = None
        if op in ("Loop", "Scan") and (op == "Scan" or position > 0):
            inputs = (graph.input[position : position + 1] for graph in subgraphs(use.node))
            return [(value.name, 0) for values in inputs for value in values]
        if op == "Concat" or (op in _REARRANGING and position == 0) or (op == "Where" and position):
            shift = 0
        elif op == "Add":
            shift = self.scalar(use.input(1 - position))
        elif use.operand == ("Sub", 0) and (subtracted := self.scalar(use.input(1))) is not None:
            shift = -subtracted
        if shift is None or not abs(shift) < 2**63:
            return []
        return [(name, shift) for name in use.node.output]


def _count(tensor: onnx.TensorProto) -> int:
    return math.prod(tensor.dims)


def _shapes(graph: onnx.GraphProto) -> dict[str, Shape | None]:
    values = (v for g in nested_graphs(graph) for v in (*g.value_info, *g.output, *g.input))
    return {value.name: spec_of(value).shape for value in values}


def _constant(node: onnx.NodeProto) -> onnx.TensorProto | None:
    for attribute in node.attribute:
        if attribute.name == "value":
            tensor: onnx.TensorProto = attribute.t
            return tensor
        if attribute.name in ("value_int", "value_ints", "value_float", "value_floats"):
            return numpy_helper.from_array(np.array(onnx.helper.get_attribute_value(attribute)))
    return None
