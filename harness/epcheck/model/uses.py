"""Follows a tensor's values through a graph to the operators that use them.

That tells which values are valid for an input: one that reaches a `Gather` holds indices, say.
"""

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
from epcheck.model.domains import Axis, Extent
from epcheck.model.graph import (
    graph_inputs,
    nested_graphs,
    nested_nodes,
    spec_of,
    subgraphs,
    tensors,
)
from epcheck.model.types import Shape, TensorSpec

# Operators whose outputs hold the values of their first operand.
_REARRANGING = {
    *("Cast", "CastLike", "Compress", "Expand", "Flatten", "Gather", "GatherElements", "GatherND"),
    *("Identity", "OptionalGetElement", "Pad", "Reshape", "SequenceAt", "Slice", "Split"),
    *("Squeeze", "Tile", "Transpose", "Unsqueeze"),
}
# Operators that read only the shape of their operand.
_SHAPE_ONLY = {"Shape", "Size", "RandomNormalLike", "RandomUniformLike", "EyeLike"}
_KEEP_WIDTH = ("Add", "Cast", "Identity", "Mul", "RotaryEmbedding")
_SMALL_TENSOR = 1024


@dataclass(frozen=True)
class Use:
    """A use of a tensor: operand `position` of `node` holds its values, plus `offset`."""

    node: onnx.NodeProto
    position: int
    offset: float = 0

    @property
    def operand(self) -> tuple[str, int]:
        return self.node.op_type, self.position

    def input(self, position: int) -> str:
        """The name of the node's operand at `position`, or "" if it has none."""
        return str(self.node.input[position]) if position < len(self.node.input) else ""

    def output(self, position: int) -> str:
        """The name of the node's output at `position`, or "" if it has none."""
        return str(self.node.output[position]) if position < len(self.node.output) else ""

    def attribute(self, name: str, default: int) -> int:
        """The value of one of the node's integer attributes."""
        return next((int(a.i) for a in self.node.attribute if a.name == name), default)


class UseIndex:
    """An index of each tensor's producer, consumers, shape and constant value.

    To keep shape inference cheap, the constructor clears the large weights of `proto` in place.
    """

    def __init__(self, proto: onnx.ModelProto) -> None:
        for tensor in tensors(proto):
            if _element_count(tensor) > _SMALL_TENSOR:
                for field in ("raw_data", "float_data", "int32_data", "int64_data", "double_data"):
                    tensor.ClearField(field)
        self.inputs = graph_inputs(proto.graph)[0]
        """The graph inputs that must be fed."""
        if proto.functions:
            with suppress(native.NativeError):
                proto = native.inline_functions(proto)
        self._proto = proto
        self._declared = _declared_shapes(proto.graph)
        self._constants = {t.name: t for g in nested_graphs(proto.graph) for t in g.initializer}
        self._consumers: dict[str, list[Use]] = defaultdict(list)
        self._producers: dict[str, onnx.NodeProto] = {}
        self._by_type: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in nested_nodes(proto.graph.node):
            self._by_type[node.op_type].append(node)
            for position, name in enumerate(node.input):
                if name:
                    self._consumers[name].append(Use(node, position))
            self._producers.update(dict.fromkeys(filter(None, node.output), node))
            if node.op_type == "Constant" and node.output and (value := _constant_value(node)):
                self._constants[node.output[0]] = value

    def nodes(self, op_type: str) -> list[onnx.NodeProto]:
        """The nodes of one operator type, in subgraphs too."""
        return self._by_type.get(op_type, [])

    def consumers(self, name: str) -> list[Use]:
        """The uses of the tensor itself."""
        return self._consumers.get(name, [])

    def uses(self, name: str) -> Iterator[Use]:
        """Yields each use of a tensor, also behind nodes that rearrange it or add a constant."""
        pending: list[tuple[str, float]] = [(name, 0)]
        visited = {name}
        while pending:
            name, offset = pending.pop()
            for use in self._consumers.get(name, ()):
                yield Use(use.node, use.position, offset)
                for onward, shift in self._carried_to(use):
                    if onward not in visited:
                        visited.add(onward)
                        pending.append((onward, offset + shift))

    def influences(self, name: str) -> Iterator[Use]:
        """Yields every operand on which the values of a tensor have any effect."""
        pending, visited = [name], {name}
        while pending:
            for use in self._consumers.get(pending.pop(), ()):
                yield use
                if use.node.op_type not in _SHAPE_ONLY:
                    pending += set(use.node.output) - visited
                    visited.update(use.node.output)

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
        """The value of a tensor, if it is a constant with one element, perhaps rearranged."""
        if name not in self._constants:
            node = self.origin(name)
            if node and node.input and node.op_type in _REARRANGING:
                name = node.input[0]
        tensor = self._constants.get(name)
        if tensor is not None and _element_count(tensor) == 1 and not tensor.external_data:
            with suppress(ValueError, TypeError, KeyError):
                return float(numpy_helper.to_array(tensor).item())
        return None

    def shape(self, name: str) -> Shape | None:
        """A tensor's declared shape, else its inferred one."""
        if name in self._constants:
            return tuple(self._constants[name].dims)
        return self._declared.get(name) or self._inferred_shapes.get(name)

    def extent(self, name: str, axis: int) -> Extent | None:
        """The size of a tensor's axis, as a number or as an input's axis. None if it is unknown."""
        shape = self.shape(name)
        if shape is None or not -len(shape) <= axis < len(shape):
            return None
        dim = shape[axis]
        if isinstance(dim, int):
            return dim
        for spec in self.inputs:
            if spec.name == name:
                return Axis(name, axis)
            if dim and spec.shape and dim in spec.shape:
                return Axis(spec.name, spec.shape.index(dim))
        return None

    def width(self, name: str) -> int | None:
        """The size of a tensor's last axis, also behind operators that ONNX can't infer."""
        for _ in range(len(self._producers) + 1):  # bounded, as a damaged graph may have a cycle
            node = self._producers.get(name)
            if isinstance(size := self.extent(name, -1), int):
                return size
            if node is None or not node.input:
                break
            if node.op_type == "MatMulNBits":
                return Use(node, 0).attribute("N", 0)
            if node.op_type not in ("MatMul", *_KEEP_WIDTH):
                break
            name = node.input[-1 if node.op_type == "MatMul" else 0]
        return None

    def map_key_type(self, name: str) -> int:
        """The type of the keys of a graph input that is a map, or a sequence of maps."""
        type_ = next(value.type for value in self._proto.graph.input if value.name == name)
        while (kind := type_.WhichOneof("value")) in ("sequence_type", "optional_type"):
            type_ = getattr(type_, kind).elem_type
        return int(type_.map_type.key_type)

    @cached_property
    def _inferred_shapes(self) -> dict[str, Shape | None]:
        try:
            return _declared_shapes(native.infer_shapes(self._proto, data_prop=True).graph)
        except native.NativeError:
            return {}

    @cached_property
    def computed(self) -> dict[str, TensorSpec]:
        """The types and shapes of the top graph's tensors, inferred from inputs and constants.

        Declared shapes are left out, since exporters get them wrong.
        """
        proto = onnx.ModelProto()
        proto.CopyFrom(self._proto)
        proto.graph.ClearField("value_info")
        proto.graph.ClearField("output")
        # Data propagation takes memory in proportion to a vector's length, and so may fail.
        for data_prop in True, False:
            with suppress(native.NativeError):
                values = native.infer_shapes(proto, data_prop).graph.value_info
                return {value.name: spec_of(value) for value in values}
        return {}

    def _carried_to(self, use: Use) -> list[tuple[str, float]]:
        """The tensors that take on this operand's values, each with the constant that is added."""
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


def _element_count(tensor: onnx.TensorProto) -> int:
    return math.prod(tensor.dims)


def _declared_shapes(graph: onnx.GraphProto) -> dict[str, Shape | None]:
    values = (v for g in nested_graphs(graph) for v in (*g.value_info, *g.output, *g.input))
    return {value.name: spec_of(value).shape for value in values}


def _constant_value(node: onnx.NodeProto) -> onnx.TensorProto | None:
    for attribute in node.attribute:
        if attribute.name == "value":
            tensor: onnx.TensorProto = attribute.t
            return tensor
        if attribute.name in ("value_int", "value_ints", "value_float", "value_floats"):
            return numpy_helper.from_array(np.array(onnx.helper.get_attribute_value(attribute)))
    return None
