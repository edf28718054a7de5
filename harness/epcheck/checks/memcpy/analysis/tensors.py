"""The types and shapes of a graph's tensors at one step. A saved graph has none of them."""

import contextlib
import math
from collections.abc import Iterable, Mapping
from typing import TypeVar

import numpy as np
import onnx
from onnx import TensorProto, TypeProto, helper

from epcheck.checks.memcpy.analysis.graphs import CAST_FOR_CPU, bodies, scoped
from epcheck.checks.memcpy.analysis.inference import outputs_of
from epcheck.checks.memcpy.analysis.sessions import ProbeFiles
from epcheck.checks.memcpy.analysis.variants import opset_of
from epcheck.execution.record_builder import Timeouts
from epcheck.execution.target_worker import TargetWorker
from epcheck.model import native
from epcheck.model.graph import read_by, type_name
from epcheck.model.types import Step
from epcheck.records.copies import Copy, Scope

T = TypeVar("T")
Types = dict[tuple[Scope, str], TypeProto]

_SMALL = 128
_RECAST = (CAST_FOR_CPU, "FusedBack_")
"""Float16 values and initializers that ONNX Runtime has made float for a CPU node."""
_SECONDS_TO_MEASURE = 20.0


class TensorSizes:
    def __init__(self, files: ProbeFiles, optimized: onnx.ModelProto, step: Step | None) -> None:
        self._files, self._optimized, self._step = files, optimized, step
        self._constants = {
            (scope, tensor.name): tensor
            for scope, graph in scoped(optimized.graph)
            for tensor in graph.initializer
        }
        self._written = _infer(files.outline, step, _derived(files.outline, step))
        self._types = self._infer_optimized()

    def type_of(self, scope: Scope, name: str) -> TypeProto | None:
        return _look_up(self._types, scope, name)

    def as_written(self, scope: Scope, name: str) -> TypeProto | None:
        """Before ONNX Runtime cast it for the CPU's sake."""
        found = self.type_of(scope, name)
        if not (found and name.startswith(_RECAST)):
            return found
        half = TypeProto(tensor_type=found.tensor_type)
        half.tensor_type.elem_type = TensorProto.FLOAT16
        return half

    def is_constant(self, scope: Scope, name: str) -> bool:
        return _look_up(self._constants, scope, name) is not None

    def constant(self, scope: Scope, name: str) -> TensorProto | None:
        """Its value, if it is a small initializer in the type that it was written in."""
        found = _look_up(self._constants, scope, name)
        recast = name.startswith(_RECAST)
        return None if found is None or recast or _is_large(found) else found

    def size(self, copy: Copy) -> tuple[str | None, tuple[int, ...] | None, int | None]:
        """Element type, shape and bytes."""
        found = self.type_of(copy.scope, copy.tensor)
        if found is None or not (element := found.tensor_type.elem_type):
            return None, None, None
        name, shape = type_name(element), _shape(found)
        if shape is None or element == TensorProto.STRING:
            return name, shape, None
        packed = {"int4": 4, "uint4": 4, "float4e2m1": 4, "int2": 2, "uint2": 2}
        bits = packed.get(name) or 8 * helper.tensor_dtype_to_np_dtype(element).itemsize
        return name, shape, -(-math.prod(shape) * bits // 8)

    def measure(self, copies: Iterable[Copy], cpu: TargetWorker, timeouts: Timeouts) -> None:
        """Runs on the CPU as much of the model as it takes to learn what inference could not."""
        unsized = [copy for copy in copies if self.size(copy)[1] is None]
        if not (unsized and self._step and self._files.editable):
            return
        if not (names := self._measurable_for(unsized)):
            return
        path = self._files.write(_shapes_of(self._files.whole(), names))
        timeouts = Timeouts(min(timeouts.run, _SECONDS_TO_MEASURE), timeouts.build)
        for run in cpu.run_session(
            str(path), [self._step.feeds], {}, timeouts, optimize=False
        ).runs:
            for name, shape in zip(names, run.outputs.values(), strict=True):
                element = self._types[(), name].tensor_type.elem_type
                self._written[(), name] = helper.make_tensor_type_proto(element, shape.tolist())
            self._written = _infer(self._files.outline, self._step, self._written)
            self._types = self._infer_optimized()

    def _measurable_for(self, copies: list[Copy]) -> list[str]:
        """The nearest tensors upstream that the main graph had before it was optimized."""
        makers = {name: node for node in self._optimized.graph.node for name in node.output}
        written = {name for node in self._files.outline.graph.node for name in node.output}
        waiting = [copy.tensor for copy in copies if not copy.scope]
        outermost = {copy.scope[:1] for copy in copies}
        for node in self._optimized.graph.node:
            if any(scope in outermost for scope, _ in bodies(node, ())):
                waiting += read_by(node)
        found, seen = [], set()
        while waiting:
            name = waiting.pop()
            known = self.type_of((), name)
            if name in seen or _is_sized(known):
                continue
            seen.add(name)
            if name in written and known and known.tensor_type.elem_type:
                found.append(name)
            elif name in makers:
                waiting += read_by(makers[name])
        return found

    def _infer_optimized(self) -> Types:
        """ONNX's inference stops at a fused node, so it is taken up again behind each."""
        proto = self._optimized
        types = _infer(proto, self._step, self._written)
        for scope, graph in scoped(proto.graph):
            for node in graph.node:
                if all(_is_sized(types.get((scope, name))) for name in node.output if name):
                    continue
                inputs = {n: t for n in node.input if (t := _look_up(types, scope, n))}
                values = {n: v for n in node.input if (v := self.constant(scope, n))}
                for name, type_ in outputs_of(node, inputs, values, opset_of(proto)).items():
                    known = types.get((scope, name))
                    if known is None or (_is_sized(type_) and not _is_sized(known)):
                        types[scope, name] = type_
        return types


def _look_up(table: Mapping[tuple[Scope, str], T], scope: Scope, name: str) -> T | None:
    keys = ((scope[:depth], name) for depth in range(len(scope), -1, -1))
    return next((table[key] for key in keys if key in table), None)


def _shape(type_: TypeProto) -> tuple[int, ...] | None:
    dims = type_.tensor_type.shape.dim
    whole = all(dim.HasField("dim_value") and dim.dim_value >= 0 for dim in dims)
    known = whole and type_.tensor_type.HasField("shape")
    return tuple(dim.dim_value for dim in dims) if known else None


def _is_sized(type_: TypeProto | None) -> bool:
    return type_ is not None and _shape(type_) is not None


def _is_large(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL or math.prod(tensor.dims) > _SMALL


def _derived(source: onnx.ModelProto, step: Step | None) -> Types:
    """What follows from the inputs alone. Declared shapes often date from an export at one size."""
    if not source.graph.value_info:
        return {}
    bare = onnx.ModelProto()
    bare.CopyFrom(source)
    bare.graph.ClearField("value_info")
    return {key: type_ for key, type_ in _infer(bare, step, {}).items() if _is_sized(type_)}


def _infer(source: onnx.ModelProto, step: Step | None, known: Types) -> Types:
    proto = onnx.ModelProto()
    proto.CopyFrom(source)
    for scope, graph in scoped(proto.graph):
        _prepare(graph, scope, step, known)
    with contextlib.suppress(native.NativeError):  # what was declared or known still stands
        proto = native.infer_shapes(proto, data_prop=True)
    return {
        (scope, value.name): value.type
        for scope, graph in scoped(proto.graph)
        for value in (*graph.output, *graph.value_info, *graph.input)
        if value.type.WhichOneof("value")
    }


def _prepare(graph: onnx.GraphProto, scope: Scope, step: Step | None, known: Types) -> None:
    """Drops the weights, and declares all that is known."""
    small = [tensor for tensor in graph.initializer if not _is_large(tensor)]
    types = {value.name: value.type for value in graph.value_info}
    types |= {t.name: helper.make_tensor_type_proto(t.data_type, t.dims) for t in graph.initializer}
    made = (name for node in graph.node for name in node.output)
    types |= {name: known[scope, name] for name in made if (scope, name) in known}
    for value in (*graph.input, *graph.output):
        declared = types.pop(value.name, None)
        fed = step.feeds.get(value.name) if step and not scope else None
        if isinstance(fed, np.ndarray) and value.type.HasField("tensor_type"):
            declared = helper.make_tensor_type_proto(value.type.tensor_type.elem_type, fed.shape)
        if declared := declared or known.get((scope, value.name)):
            value.type.CopyFrom(declared)
    graph.ClearField("initializer")
    graph.initializer.extend(small)
    graph.ClearField("value_info")
    graph.value_info.extend(helper.make_value_info(name, type_) for name, type_ in types.items())
    for value in (*graph.input, *graph.output, *graph.value_info):
        for dim in value.type.tensor_type.shape.dim:
            if step and dim.dim_param in step.dims:
                dim.dim_value = step.dims[dim.dim_param]


def _shapes_of(proto: onnx.ModelProto, names: list[str]) -> onnx.ModelProto:
    graph, needed, nodes = proto.graph, set(names), []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(read_by(node))
            nodes.append(node)
    graph.ClearField("node")
    graph.ClearField("output")
    graph.node.extend(reversed(nodes))
    for name in names:
        graph.node.append(helper.make_node("Shape", [name], [f"{name}/epcheck/shape"]))
        graph.output.add(name=f"{name}/epcheck/shape")
    return proto
