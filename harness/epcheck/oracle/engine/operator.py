"""Wraps an ONNX node with its attributes, its schema, and the shapes that ONNX infers for it."""

import functools
import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from epcheck.oracle.engine.source_errors import stop_if_out_of_memory
from epcheck.oracle.float_types import Array, DType

_MAX_SHAPE_INPUT_LENGTH = 64

Shape = tuple[int | None, ...]


@dataclass(frozen=True)
class InferredType:
    """An output's element type and shape, as far as ONNX's inference knows them."""

    dtype: DType | None = None
    shape: Shape | None = None

    def admits(self, value: Any) -> bool:
        """False if the value is a tensor whose shape contradicts the inferred one."""
        if self.shape is None or not isinstance(value, np.ndarray):
            return True
        sizes = zip(self.shape, value.shape, strict=False)
        return len(self.shape) == value.ndim and all(a in (None, b) for a, b in sizes)


class Operator:
    """A node, at its model's opsets. `name` has the domain as a prefix, unless that is ONNX's."""

    def __init__(self, node: onnx.NodeProto, opsets: dict[str, int]) -> None:
        self.node, self.opsets = node, opsets
        self.domain = "" if node.domain == "ai.onnx" else node.domain
        self.version = opsets.get(self.domain, 1)
        self.name = f"{self.domain}.{node.op_type}" if self.domain else node.op_type
        self.outputs = [name for name in node.output if name]
        bodies = [a.g for a in node.attribute if a.type == onnx.AttributeProto.GRAPH]
        captured = (name for body in bodies for name in _outer_names(body))
        self.inputs = [*node.input, *dict.fromkeys(captured)]
        """The node's inputs, followed by the outer values that its subgraphs read."""
        self.decided_by_kernel = False
        """True if epcheck's kernel alone has computed the node, on its latest inputs."""

    @functools.cached_property
    def attributes(self) -> dict[str, Any]:
        """The attributes that the node sets, as Python values. Defaults aren't filled in."""
        values = {a.name: onnx.helper.get_attribute_value(a) for a in self.node.attribute}
        return {
            k: v.decode(errors="replace") if isinstance(v, bytes) else v for k, v in values.items()
        }

    @functools.cached_property
    def signature(self) -> Hashable:
        """Equal for two nodes that differ only in their own names and those of their tensors."""
        numbers = {name: number for number, name in enumerate(self.inputs) if name}
        inputs, outputs = map(numbers.get, self.inputs), map(bool, self.node.output)
        attributes = (hashlib.sha256(a.SerializeToString()).digest() for a in self.node.attribute)
        return self.name, self.version, tuple(inputs), tuple(outputs), tuple(attributes)

    @functools.cached_property
    def schema(self) -> onnx.defs.OpSchema | None:
        try:
            return onnx.defs.get_schema(self.node.op_type, self.version, self.domain)
        except onnx.defs.SchemaError:
            return None

    @property
    def opset_imports(self) -> list[onnx.OperatorSetIdProto]:
        return [onnx.helper.make_opsetid(domain, v) for domain, v in self.opsets.items()]

    def __str__(self) -> str:
        return f"{self.node.op_type} ({self.node.name or self.outputs[0]!r})"

    def without_omitted(self, by_position: Sequence[Any]) -> list[Any]:
        """Picks the items for `outputs` from a list that follows the operator's signature."""
        items = [*by_position, *[None] * len(self.node.output)]
        return [item for name, item in zip(self.node.output, items, strict=False) if name]

    def by_position(self, outputs: Sequence[Any]) -> list[Any]:
        """The inverse of `without_omitted`, with None for each omitted output."""
        remaining = iter(outputs)
        return [next(remaining) if name else None for name in self.node.output]

    def infer(self, values: Sequence[Any], dtypes: Sequence[DType | None]) -> list[InferredType]:
        """Infers each output's type and shape from the input values and their declared types."""
        given = [(n, v, t) for n, v, t in zip(self.inputs, values, dtypes, strict=True) if n]
        try:
            assert self.schema is not None
            types = {name: type_proto(value, dtype) for name, value, dtype in given}
            data = {
                name: onnx.numpy_helper.from_array(value.astype(dtype), name)
                for name, value, dtype in given
                if isinstance(value, np.ndarray) and may_give_a_shape(value)
            }
            inferred = onnx.shape_inference.infer_node_outputs(
                self.schema, self.node, types, data, opset_imports=self.opset_imports
            )
        except Exception as error:  # inference is only a cross-check, and may know nothing
            stop_if_out_of_memory(error)
            inferred = {}
        return [_inferred_type(inferred.get(name)) for name in self.outputs]

    def model(
        self, values: Sequence[Any], nodes: Sequence[onnx.NodeProto] = (), shaped: bool = False
    ) -> onnx.ModelProto:
        """A model of this node, or of `nodes` in its place, with inputs typed like `values`."""
        inputs = [
            onnx.helper.make_value_info(name, type_proto(value, None, shaped))
            for name, value in self.feeds(values).items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in self.outputs]
        graph = onnx.helper.make_graph(nodes or [self.node], "node", inputs, outputs)
        return onnx.helper.make_model(graph, opset_imports=self.opset_imports, ir_version=10)

    def feeds(self, values: Sequence[Any]) -> dict[str, Any]:
        """Pairs the values with the names of the inputs, without the omitted ones."""
        return {name: value for name, value in zip(self.inputs, values, strict=True) if name}


def may_give_a_shape(value: Array) -> bool:
    """True for an input whose values ONNX's inference is told, and not only its type."""
    return value.ndim <= 1 and value.size <= _MAX_SHAPE_INPUT_LENGTH and value.dtype.kind in "if"


def _outer_names(graph: onnx.GraphProto) -> list[str]:
    """The names that a subgraph reads from the graphs around it."""
    local = {"", *(v.name for v in graph.input), *(t.name for t in graph.initializer)}
    local |= {sparse.values.name for sparse in graph.sparse_initializer}
    local |= {name for node in graph.node for name in node.output}
    read = [name for node in graph.node for name in Operator(node, {}).inputs]
    return [name for name in (*read, *(v.name for v in graph.output)) if name not in local]


def type_proto(value: Any, dtype: DType | None, shaped: bool = True) -> onnx.TypeProto:
    """The ONNX type of a value, with `dtype` for its own if given. None is an empty optional."""
    if value is None or isinstance(value, list):
        item = type_proto(value[0] if value else np.zeros(0, np.float32), dtype, shaped=False)
        if value is None:
            return onnx.helper.make_optional_type_proto(item)
        return onnx.helper.make_sequence_type_proto(item)
    elem_type = onnx.helper.np_dtype_to_tensor_dtype(dtype or value.dtype)
    return onnx.helper.make_tensor_type_proto(elem_type, value.shape if shaped else None)


def declared_dtype(declared: onnx.TypeProto) -> DType | None:
    """The element type of a tensor, or of the values in a sequence, a map or an optional."""
    kind = declared.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return declared_dtype(getattr(declared, kind).elem_type)
    if kind == "map_type":
        return declared_dtype(declared.map_type.value_type)
    elem_type = declared.tensor_type.elem_type
    return onnx.helper.tensor_dtype_to_np_dtype(elem_type) if elem_type else None


def _inferred_type(inferred: onnx.TypeProto | None) -> InferredType:
    if inferred is None:
        return InferredType()
    tensor = inferred.tensor_type
    shape = tuple(d.dim_value if d.HasField("dim_value") else None for d in tensor.shape.dim)
    return InferredType(declared_dtype(inferred), shape if tensor.HasField("shape") else None)
