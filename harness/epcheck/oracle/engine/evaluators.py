"""The independent ways to evaluate one node, among which `voting` decides.

Each takes and returns floats as float64, and raises if it can't compute the node.
"""

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter
from onnx.reference import ReferenceEvaluator

from epcheck.oracle import float_types
from epcheck.oracle.engine import op_groups
from epcheck.oracle.engine.operator import Operator, type_proto
from epcheck.oracle.engine.source_errors import stop_if_out_of_memory
from epcheck.oracle.float_types import FLOAT32, FLOAT64, Array, DType, is_real
from epcheck.oracle.kernels import KERNELS
from epcheck.worker.sessions import compile_silently

Evaluate = Callable[[Sequence[Any]], list[Any]]
"""An evaluator: a function from a node's input values to its output values."""


class Evaluators:
    """The evaluators of one node, whose inputs have the declared types `dtypes`."""

    def __init__(self, op: Operator, dtypes: Sequence[DType | None]) -> None:
        self._op, self._dtypes = op, dtypes
        self._sessions: dict[tuple[DType | None, ...], Callable[..., list[Any]] | None] = {}
        self.cpu_dtypes: list[DType | None] = []
        """The types of the CPU provider's last outputs."""

    def with_one_setting_dropped(
        self, values: Sequence[Any]
    ) -> Iterator[tuple["Evaluators", list[Any]]]:
        """Yields evaluators and inputs for the node without one attribute, or one later input."""
        for index in range(len(self._op.attributes)):
            node = copy.deepcopy(self._op.node)
            del node.attribute[index]
            yield Evaluators(Operator(node, self._op.opsets), self._dtypes), list(values)
        for index in range(1, len(self._op.node.input)):
            node = copy.deepcopy(self._op.node)
            node.input[index] = ""
            fewer = [*values[:index], None, *values[index + 1 :]]
            yield Evaluators(Operator(node, self._op.opsets), self._dtypes), fewer

    def kernel(self, values: Sequence[Any]) -> list[Any]:
        """Evaluates with epcheck's own kernel, which is written from the spec."""
        op, kernel = self._op, KERNELS[self._op.name]
        if kernel.attributes is not None and not kernel.decides(op):
            raise NotImplementedError("epcheck's kernel doesn't know one of its attributes")
        return _normalize(op.without_omitted(kernel.compute(op, *values)))

    def reference(self, values: Sequence[Any]) -> list[Any]:
        """Evaluates with onnx.reference: in float64 if it can, or else in the declared types."""
        if not (self._op.name in op_groups.NEED_DECLARED_TYPES or self._casts_to_a_storage_type):
            try:
                return _normalize(self._reference.run(None, self._op.feeds(values)))
            except Exception as error:
                stop_if_out_of_memory(error)
                if not any(map(float_types.is_float64, values)):
                    raise
        return _normalize(
            self._reference.run(None, self._op.feeds(self._in_declared_types(values)))
        )

    def cpu(self, values: Sequence[Any]) -> list[Any]:
        """Evaluates on the CPU provider without optimizations, in at least 32 bits if possible."""
        attempts = [self._dtypes]
        if self._op.name not in op_groups.NEED_DECLARED_TYPES:
            no_halves = [FLOAT32 if is_real(t) and t != FLOAT64 else t for t in self._dtypes]
            attempts = [no_halves, self._all_floats_as(FLOAT32)]
        for dtypes in attempts:
            if (outputs := self._on_cpu(values, dtypes)) is not None:
                return outputs
        raise NotImplementedError("the CPU provider has no kernel for it")

    def cpu_in_another_type(self, values: Sequence[Any]) -> list[Any]:
        """Evaluates on the CPU provider in another type, which shows up a bug in one kernel."""
        first = self._dtypes[0]
        if first is not None and float_types.is_integer(first) and np.abs(values[0]).max() < 2**53:
            dtypes = [FLOAT64 if t == first else t for t in self._dtypes]
        else:
            dtypes = self._all_floats_as(FLOAT32 if first == FLOAT64 else FLOAT64)
        if (outputs := self._on_cpu(values, dtypes)) is None:
            raise NotImplementedError
        return outputs

    def function_body(self, values: Sequence[Any]) -> list[Any]:
        """Evaluates the spec's definition of the operator in terms of other operators."""
        op, declared = self._op, self._in_declared_types(values)
        return _normalize(
            ReferenceEvaluator(function_body_model(op, declared)).run(None, op.feeds(declared))
        )

    def newest_opset(self, values: Sequence[Any]) -> list[Any]:
        """Evaluates the node converted to the newest opset, often all that onnx.reference knows."""
        declared = self._in_declared_types(values)
        model = onnx.shape_inference.infer_shapes(self._op.model(declared, shaped=True))
        newest = onnx.version_converter.convert_version(model, onnx.defs.onnx_opset_version())
        return _normalize(ReferenceEvaluator(newest).run(None, self._op.feeds(declared)))

    @functools.cached_property
    def _reference(self) -> ReferenceEvaluator:
        op = self._op
        inputs = [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(op.inputs) if name]
        for value, dtype in zip(inputs, op.feeds(self._dtypes).values(), strict=True):
            value.type.CopyFrom(type_proto(np.zeros(0), dtype, shaped=False))
        outputs = [onnx.ValueInfoProto(name=name) for name in op.outputs]
        graph = onnx.helper.make_graph([op.node], "node", inputs, outputs)
        return ReferenceEvaluator(graph, opsets=op.opsets)

    @property
    def _casts_to_a_storage_type(self) -> bool:
        """True for a Cast to strings, or to a type that numpy itself lacks."""
        target = self._op.attributes["to"] if self._op.name == "Cast" else onnx.TensorProto.FLOAT
        return onnx.helper.tensor_dtype_to_np_dtype(target).kind in "OV"

    def _in_declared_types(self, values: Sequence[Any]) -> list[Any]:
        return list(map(float_types.narrow, values, self._dtypes))

    def _all_floats_as(self, dtype: DType) -> list[DType | None]:
        return [dtype if is_real(t) else t for t in self._dtypes]

    def _on_cpu(self, values: Sequence[Any], dtypes: Sequence[DType | None]) -> list[Any] | None:
        """Runs the node in these input types. None if the CPU provider has no kernel for them."""
        typed, key = list(map(float_types.narrow, values, dtypes)), tuple(dtypes)
        if key not in self._sessions:
            self._sessions[key] = _compile(self._op.model(typed).SerializeToString())
        if (session := self._sessions[key]) is None:
            return None
        outputs = session(self._op.feeds(typed))
        self.cpu_dtypes = list(map(float_types.dtype_of, outputs))
        return _normalize(outputs)


def function_body_model(op: Operator, values: Sequence[Any]) -> onnx.ModelProto:
    """The operator's function body as a model, for inputs of the types of `values`."""
    body = _function_body(op, values)
    call = onnx.NodeProto()
    call.CopyFrom(op.node)
    call.domain = body.domain = "body"
    assert op.schema is not None
    defaults = [a.default_value for a in op.schema.attributes.values() if a.default_value.name]
    call.attribute.extend(a for a in defaults if a.name not in op.attributes)
    model = op.model(values, [call])
    model.functions.append(body)
    model.opset_import.append(onnx.helper.make_opsetid("body", 1))
    return onnx.inliner.inline_local_functions(model)


def _compile(model: bytes) -> Callable[..., list[Any]] | None:
    """Opens a CPU session for the model, or returns None if the provider refuses it."""
    try:
        return compile_silently(model)
    except Exception as error:  # onnxruntime's exceptions share no narrower base
        stop_if_out_of_memory(error)
        return None


def _function_body(op: Operator, values: Sequence[Any]) -> onnx.FunctionProto:
    """The schema's function body, at the node's opset and for these input types."""
    schema: Any = op.schema
    body = onnx.FunctionProto()
    if schema.has_function:
        version = max(v for v in schema.function_opset_versions if v <= op.version)
        body.ParseFromString(schema.get_function_with_opset_version(version))
        return body
    version = max(v for v in schema.context_dependent_function_opset_versions if v <= op.version)
    types = [b"" if v is None else type_proto(v, None).SerializeToString() for v in values]
    make = schema.get_context_dependent_function_with_opset_version
    body.ParseFromString(make(version, op.node.SerializeToString(), types))
    return body


def _normalize(outputs: Any) -> list[Any]:
    """Gives outputs the oracle's form: floats as float64, and strings as objects."""

    def strings_as_objects(array: Array) -> Array:
        return array.astype(object) if array.dtype.kind in "US" else array

    return [
        float_types.widen(float_types.map_tensors(output, strings_as_objects)) for output in outputs
    ]
