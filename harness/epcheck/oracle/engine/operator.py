"""A node, with what ONNX's schemas say of it."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from epcheck.oracle.engine.source_errors import stop_if_out_of_memory
from epcheck.oracle.float_types import DType

_SMALL_ENOUGH_TO_BE_A_SHAPE = 64

Shape = tuple[int | None, ...]


@dataclass(frozen=True)
class InferredType:
    """An output as ONNX's inference sees it."""

    dtype: DType | None = None
    shape: Shape | None = None

    def admits(self, value: Any) -> bool:
        if self.shape is None or not isinstance(value, np.ndarray):
            return True
        sizes = zip(self.shape, value.shape, strict=False)
        return len(self.shape) == value.ndim and all(a in (None, b) for a, b in sizes)


class Operator:
    def __init__(self, node: onnx.NodeProto, opsets: dict[str, int]) -> None:
        self.node, self.opsets = node, opsets
        self.domain = "" if node.domain == "ai.onnx" else node.domain
        self.version = opsets.get(self.domain, 1)
        self.name = f"{self.domain}.{node.op_type}" if self.domain else node.op_type
        self.outputs = [name for name in node.output if name]
        self.bodies = [a.g for a in node.attribute if a.type == onnx.AttributeProto.GRAPH]
        captured = (name for body in self.bodies for name in outer_names(body))
        self.inputs = [*node.input, *dict.fromkeys(captured)]
        """Those that its subgraphs read from outside come last."""

    @functools.cached_property
    def attributes(self) -> dict[str, Any]:
        values = {a.name: onnx.helper.get_attribute_value(a) for a in self.node.attribute}
        return {
            k: v.decode(errors="replace") if isinstance(v, bytes) else v for k, v in values.items()
        }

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

    def infer(self, values: Sequence[Any], dtypes: Sequence[DType | None]) -> list[InferredType]:
        given = [(n, v, t) for n, v, t in zip(self.inputs, values, dtypes, strict=True) if n]
        try:
            assert self.schema is not None
            types = {name: type_proto(value, dtype) for name, value, dtype in given}
            data = {
                name: onnx.numpy_helper.from_array(value.astype(dtype), name)
                for name, value, dtype in given
                if isinstance(value, np.ndarray)
                and value.ndim <= 1
                and value.size <= _SMALL_ENOUGH_TO_BE_A_SHAPE
                and value.dtype.kind in "if"
            }
            inferred = onnx.shape_inference.infer_node_outputs(
                self.schema, self.node, types, data, opset_imports=self.opset_imports
            )
        except Exception as error:  # inference is one witness among several, and may know nothing
            stop_if_out_of_memory(error)
            inferred = {}
        return [_form(inferred.get(name)) for name in self.outputs]

    def model(
        self,
        values: Sequence[Any],
        nodes: Sequence[onnx.NodeProto] = (),
        shaped: bool = False,
    ) -> onnx.ModelProto:
        """This node alone, or `nodes` in its place, taking inputs of the types of `values`."""
        given = {name: value for name, value in zip(self.inputs, values, strict=True) if name}
        inputs = [
            onnx.helper.make_value_info(name, type_proto(value, None, shaped))
            for name, value in given.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in self.outputs]
        graph = onnx.helper.make_graph(nodes or [self.node], "node", inputs, outputs)
        return onnx.helper.make_model(graph, opset_imports=self.opset_imports, ir_version=10)

    def feeds(self, values: Sequence[Any]) -> dict[str, Any]:
        return {name: value for name, value in zip(self.inputs, values, strict=True) if name}


def outer_names(graph: onnx.GraphProto) -> list[str]:
    """The names that a subgraph reads from the graphs around it."""
    own = {"", *(v.name for v in graph.input), *(t.name for t in graph.initializer)}
    own |= {sparse.values.name for sparse in graph.sparse_initializer}
    own |= {name for node in graph.node for name in node.output}
    read = [name for node in graph.node for name in Operator(node, {}).inputs]
    return [name for name in (*read, *(v.name for v in graph.output)) if name not in own]


def type_proto(value: Any, dtype: DType | None, shaped: bool = True) -> onnx.TypeProto:
    if value is None or isinstance(value, list):
        item = type_proto(value[0] if value else np.zeros(0, np.float32), dtype, shaped=False)
        if value is None:
            return onnx.helper.make_optional_type_proto(item)
        return onnx.helper.make_sequence_type_proto(item)
    elem_type = onnx.helper.np_dtype_to_tensor_dtype(dtype or value.dtype)
    return onnx.helper.make_tensor_type_proto(elem_type, value.shape if shaped else None)


def declared_dtype(declared: onnx.TypeProto) -> DType | None:
    """Of a tensor, or of the tensors in a sequence or an optional."""
    kind = declared.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return declared_dtype(getattr(declared, kind).elem_type)
    elem_type = declared.tensor_type.elem_type
    return onnx.helper.tensor_dtype_to_np_dtype(elem_type) if elem_type else None


def _form(inferred: onnx.TypeProto | None) -> InferredType:
    if inferred is None:
        return InferredType()
    tensor = inferred.tensor_type
    shape = tuple(d.dim_value if d.HasField("dim_value") else None for d in tensor.shape.dim)
    return InferredType(declared_dtype(inferred), shape if tensor.HasField("shape") else None)
