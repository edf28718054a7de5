"""The independent ways to evaluate one node. Each takes and returns float64, and may raise."""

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
from epcheck.oracle.engine import rounding_classes
from epcheck.oracle.engine.operator import Operator, type_proto
from epcheck.oracle.engine.source_errors import stop_if_out_of_memory
from epcheck.oracle.float_types import FLOAT32, FLOAT64, DType
from epcheck.oracle.kernels import KERNELS
from epcheck.worker.sessions import compile_silently

Evaluate = Callable[[Sequence[Any]], list[Any]]


class Evaluators:
    """Of one node with inputs of certain declared types."""

    def __init__(self, op: Operator, dtypes: Sequence[DType | None]) -> None:
        self._op, self._dtypes = op, dtypes
        self._sessions: dict[tuple[DType | None, ...], Callable[..., list[Any]] | None] = {}
        self.cpu_dtypes: list[DType | None] = []
        """The types of the CPU provider's last outputs."""

    def with_one_setting_dropped(
        self, values: Sequence[Any]
    ) -> Iterator[tuple["Evaluators", list[Any]]]:
        """The node without each attribute in turn, then without each later input."""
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
        """epcheck's own reading of the spec."""
        outputs = KERNELS[self._op.name](self._op, *values)
        named = zip(self._op.node.output, outputs, strict=False)
        return _tidy([value for name, value in named if name])

    def reference(self, values: Sequence[Any]) -> list[Any]:
        if self._op.name not in rounding_classes.READS_BITS and not self._casts_to_a_storage_type:
            try:
                return _tidy(self._reference.run(None, self._op.feeds(values)))
            except Exception as error:
                stop_if_out_of_memory(error)
                if not any(map(float_types.is_wide, values)):
                    raise
        return _tidy(self._reference.run(None, self._op.feeds(self._declared(values))))

    def cpu(self, values: Sequence[Any]) -> list[Any]:
        """The CPU provider, without optimizations."""
        lifted = [FLOAT32 if float_types.is_real(t) and t != FLOAT64 else t for t in self._dtypes]
        exact = self._op.name in rounding_classes.READS_BITS
        for dtypes in [self._dtypes] if exact else [lifted, self._all_floats_as(FLOAT32)]:
            if (outputs := self._on_cpu(values, dtypes)) is not None:
                return outputs
        raise NotImplementedError("the CPU provider has no kernel for it")

    def cpu_in_another_type(self, values: Sequence[Any]) -> list[Any]:
        """Shows up a fault of one type's kernel."""
        first = self._dtypes[0]
        if first is not None and float_types.is_integer(first) and np.abs(values[0]).max() < 2**53:
            dtypes = [FLOAT64 if t == first else t for t in self._dtypes]
            others = [
                v.astype(FLOAT64) if t == first else v
                for v, t in zip(values, self._dtypes, strict=True)
            ]
            outputs = self._on_cpu(others, dtypes)
        else:
            outputs = self._on_cpu(
                values, self._all_floats_as(FLOAT32 if first == FLOAT64 else FLOAT64)
            )
        if outputs is None:
            raise NotImplementedError
        return outputs

    def function_body(self, values: Sequence[Any]) -> list[Any]:
        """The operator's definition in terms of others."""
        op, declared = self._op, self._declared(values)
        return _tidy(ReferenceEvaluator(expanded(op, declared)).run(None, op.feeds(declared)))

    def another_opset(self, values: Sequence[Any]) -> list[Any]:
        """onnx.reference often knows only an operator's newest meaning."""
        declared = self._declared(values)
        model = onnx.shape_inference.infer_shapes(self._op.model(declared, shaped=True))
        newest = onnx.version_converter.convert_version(model, onnx.defs.onnx_opset_version())
        return _tidy(ReferenceEvaluator(newest).run(None, self._op.feeds(declared)))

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
        target = self._op.attributes["to"] if self._op.name == "Cast" else onnx.TensorProto.FLOAT
        return onnx.helper.tensor_dtype_to_np_dtype(target).kind in "OV"

    def _declared(self, values: Sequence[Any]) -> list[Any]:
        return list(map(float_types.narrow, values, self._dtypes))

    def _all_floats_as(self, dtype: DType) -> list[DType | None]:
        return [dtype if float_types.is_real(t) else t for t in self._dtypes]

    def _on_cpu(self, values: Sequence[Any], dtypes: Sequence[DType | None]) -> list[Any] | None:
        """None if the provider has no kernel for these types."""
        typed, key = list(map(float_types.narrow, values, dtypes)), tuple(dtypes)
        if key not in self._sessions:
            self._sessions[key] = _compile(self._op.model(typed).SerializeToString())
        if (session := self._sessions[key]) is None:
            return None
        outputs = session(self._op.feeds(typed))
        self.cpu_dtypes = list(map(float_types.type_of, outputs))
        return _tidy(outputs)


def expanded(op: Operator, values: Sequence[Any]) -> onnx.ModelProto:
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
    try:
        return compile_silently(model)
    except Exception as error:  # onnxruntime's exceptions share no narrower base
        stop_if_out_of_memory(error)
        return None


def _function_body(op: Operator, values: Sequence[Any]) -> onnx.FunctionProto:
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


def _tidy(outputs: Any) -> list[Any]:
    def as_travels(array: float_types.Array) -> float_types.Array:
        return array.astype(object) if array.dtype.kind in "US" else array

    return [float_types.widen(float_types.each_tensor(output, as_travels)) for output in outputs]
