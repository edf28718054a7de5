"""Works out the types and shapes of an optimized graph's tensors at one step's input sizes.

A graph that ONNX Runtime saves has none of them. They come from shape inference on the model as
written and on the optimized graph, and where that fails, from a run on the CPU.
"""

import contextlib
import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import TypeVar

import numpy as np
import onnx
from onnx import TensorProto, TypeProto, helper, numpy_helper

from epcheck.checks.memcpy.analysis.graphs import CAST_FOR_CPU, subgraphs_of, walk_graphs
from epcheck.checks.memcpy.analysis.sessions import ProbeFiles
from epcheck.checks.memcpy.analysis.variants import opset_of, schema_of
from epcheck.execution.record_builder import Timeouts
from epcheck.execution.target_worker import TargetWorker
from epcheck.model import native
from epcheck.model.fixed_shapes import input_shapes, with_fixed_shapes
from epcheck.model.graph import read_by, type_name
from epcheck.model.types import Step
from epcheck.records.copies import Copy, Scope

T = TypeVar("T")
Types = dict[tuple[Scope, str], TypeProto]
_Values = dict[tuple[Scope, str], TensorProto]

_MAX_CONSTANT_ELEMENTS = 128
_SECONDS_TO_MEASURE = 20.0
_PACKED_BITS = {"int4": 4, "uint4": 4, "float4e2m1": 4, "int2": 2, "uint2": 2}
_WIDENED_PREFIXES = (CAST_FOR_CPU, "FusedBack_")
"""These begin the names of float16 tensors that ONNX Runtime has made float for a CPU node."""
_CHANNELS_LAST = "com.ms.internal.nhwc"
"""The domain of standard operators whose first input and output have their channels last."""
_SHAPE_OPS = {
    *("Shape", "Size", "Constant", "ConstantOfShape", "Range", "Expand", "Cast", "Identity"),
    *("Gather", "Slice", "Split", "Concat", "Reshape", "Squeeze", "Unsqueeze", "Transpose"),
    *("Add", "Sub", "Mul", "Div", "Mod", "Neg", "Abs", "Floor", "Ceil", "Sqrt", "Min", "Max"),
    *("ReduceProd", "ReduceSum", "Equal", "Less", "Greater", "Not", "Where"),
}
"""The operators that exporters compute shapes with."""
_CANNOT_INFER = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError)


class TensorSizes:
    """The types, shapes and small constants of an optimized graph. Lookups reach outer scopes."""

    def __init__(self, files: ProbeFiles, optimized: onnx.ModelProto, step: Step | None) -> None:
        self._files, self._optimized, self._step = files, optimized, step
        self._constants = {
            (scope, tensor.name): tensor
            for scope, graph in walk_graphs(optimized.graph)
            for tensor in graph.initializer
        }
        source = files.outline
        if step:
            source = with_fixed_shapes(source, input_shapes(files.model, step), step.dims)
        self._source = source
        self._original_types = _infer(source, step, {})
        self._types = self._infer_optimized()

    def type_as_written(self, scope: Scope, name: str) -> TypeProto | None:
        """A tensor's type, as it was before ONNX Runtime widened it for a CPU node."""
        type_ = _look_up(self._types, scope, name)
        if not (type_ and name.startswith(_WIDENED_PREFIXES)):
            return type_
        half = TypeProto(tensor_type=type_.tensor_type)
        half.tensor_type.elem_type = TensorProto.FLOAT16
        return half

    def is_constant(self, scope: Scope, name: str) -> bool:
        return _look_up(self._constants, scope, name) is not None

    def small_constant(self, scope: Scope, name: str) -> TensorProto | None:
        """A tensor's value, if it is a small initializer in the type that it was written in."""
        tensor: TensorProto | None = _look_up(self._constants, scope, name)
        if tensor is None or name.startswith(_WIDENED_PREFIXES) or _is_large(tensor):
            return None
        return tensor

    def dtype_shape_and_bytes(
        self, copy: Copy
    ) -> tuple[str | None, tuple[int, ...] | None, int | None]:
        """Describes a copied tensor, with None for what isn't known."""
        type_ = _look_up(self._types, copy.scope, copy.tensor)
        if type_ is None or not (element := type_.tensor_type.elem_type):
            return None, None, None
        dtype, shape = type_name(element), _static_shape(type_)
        if shape is None or element == TensorProto.STRING:
            return dtype, shape, None
        bits = _PACKED_BITS.get(dtype) or 8 * helper.tensor_dtype_to_np_dtype(element).itemsize
        return dtype, shape, (math.prod(shape) * bits + 7) // 8

    def measure(self, copies: Sequence[Copy], cpu: TargetWorker, timeouts: Timeouts) -> None:
        """Learns the copies' shapes that inference could not.

        Part of the model is run. That doesn't reach into subgraphs, or work for a huge model, so
        the remaining shapes are worked out from the graph's shape arithmetic.
        """
        if self._step and self._files.editable:
            self._measure_on_cpu(self._unsized(copies), self._step, cpu, timeouts)
        if self._unsized(copies):
            self._types = self._infer_optimized(evaluate=True)

    def _unsized(self, copies: Sequence[Copy]) -> list[Copy]:
        return [copy for copy in copies if self.dtype_shape_and_bytes(copy)[1] is None]

    def _measure_on_cpu(
        self, unsized: list[Copy], step: Step, cpu: TargetWorker, timeouts: Timeouts
    ) -> None:
        if not (names := self._tensors_to_measure(unsized)):
            return
        path = self._files.write(_returning_shapes(self._files.load_with_weights(), names))
        timeouts = Timeouts(min(timeouts.run, _SECONDS_TO_MEASURE), timeouts.build)
        record = cpu.run_session(str(path), [step.feeds], {}, timeouts, optimize=False)
        if not record.runs:
            return
        for name, shape in zip(names, record.runs[0].outputs.values(), strict=True):
            element = self._types[(), name].tensor_type.elem_type
            self._original_types[(), name] = helper.make_tensor_type_proto(element, shape.tolist())
        self._original_types = _infer(self._source, self._step, self._original_types)
        self._types = self._infer_optimized()

    def _tensors_to_measure(self, copies: list[Copy]) -> list[str]:
        """The nearest unsized tensors upstream that the main graph had before it was optimized."""
        writers = {name: node for node in self._optimized.graph.node for name in node.output}
        original = {name for node in self._files.outline.graph.node for name in node.output}
        waiting = [copy.tensor for copy in copies if not copy.scope]
        # For a copy in a subgraph, start from what the main graph's node reads.
        outermost = {copy.scope[:1] for copy in copies}
        for node in self._optimized.graph.node:
            if any(scope in outermost for scope, _ in subgraphs_of(node, ())):
                waiting += read_by(node)
        names, visited = [], set()
        while waiting:
            name = waiting.pop()
            type_ = self._types.get(((), name))
            if name in visited or _is_sized(type_):
                continue
            visited.add(name)
            if name in original and type_ and type_.tensor_type.elem_type:
                names.append(name)
            elif name in writers:
                waiting += read_by(writers[name])
        return names

    def _infer_optimized(self, evaluate: bool = False) -> Types:
        """Infers the optimized graph's types, node by node where ONNX stops at a fused node.

        With `evaluate`, small tensors that follow from shapes are computed on the way.
        """
        proto, opset = self._optimized, opset_of(self._optimized)
        types = _infer(proto, self._step, self._original_types)
        computed: _Values = {}
        for scope, graph in walk_graphs(proto.graph):
            for node in graph.node:
                inputs, values = self._known_inputs(node, scope, types, computed)
                outputs = [(scope, name) for name in node.output if name]
                if not all(_is_sized(types.get(key)) for key in outputs):
                    for name, type_ in _infer_node(node, inputs, values, opset).items():
                        _improve(types, (scope, name), type_)
                for key, type_ in _first_iteration(node, scope, inputs).items():
                    _improve(types, key, type_)
                if evaluate and all(_is_small(types.get(key)) for key in outputs):
                    for name, value in _evaluate(node, inputs, values, opset).items():
                        computed[scope, name] = value
        return types

    def _known_inputs(
        self, node: onnx.NodeProto, scope: Scope, types: Types, computed: _Values
    ) -> tuple[dict[str, TypeProto], dict[str, TensorProto]]:
        """The types and the values of a node's inputs, as far as they are known."""
        inputs, values = {}, {}
        for name in node.input:
            if input_type := _look_up(types, scope, name):
                inputs[name] = input_type
            if value := self.small_constant(scope, name) or _look_up(computed, scope, name):
                values[name] = value
        return inputs, values


def _improve(types: Types, key: tuple[Scope, str], type_: TypeProto) -> None:
    """Sets a tensor's type, if that says more than the one that it has."""
    if key not in types or (_is_sized(type_) and not _is_sized(types[key])):
        types[key] = type_


def _look_up(table: Mapping[tuple[Scope, str], T], scope: Scope, name: str) -> T | None:
    """The entry for a name in the scope, or else in the nearest outer scope that has one."""
    keys = ((scope[:depth], name) for depth in range(len(scope), -1, -1))
    return next((table[key] for key in keys if key in table), None)


def _static_shape(type_: TypeProto) -> tuple[int, ...] | None:
    """The shape, if its rank and all its sizes are known."""
    dims = type_.tensor_type.shape.dim
    has_sizes = all(dim.HasField("dim_value") and dim.dim_value >= 0 for dim in dims)
    if has_sizes and type_.tensor_type.HasField("shape"):
        return tuple(dim.dim_value for dim in dims)
    return None


def _is_sized(type_: TypeProto | None) -> bool:
    return type_ is not None and _static_shape(type_) is not None


def _is_small(type_: TypeProto | None) -> bool:
    shape = _static_shape(type_) if type_ else None
    return shape is not None and math.prod(shape) <= _MAX_CONSTANT_ELEMENTS


def _is_large(tensor: TensorProto) -> bool:
    is_external = tensor.data_location == TensorProto.EXTERNAL
    return is_external or math.prod(tensor.dims) > _MAX_CONSTANT_ELEMENTS


def _infer(source: onnx.ModelProto, step: Step | None, known: Types) -> Types:
    """The types that ONNX's shape inference finds, given the step's inputs and `known`."""
    proto = deepcopy(source)
    for scope, graph in walk_graphs(proto.graph):
        _prepare_for_inference(graph, scope, step, known)
    with contextlib.suppress(native.NativeError):  # what was declared or known still stands
        proto = native.infer_shapes(proto, data_prop=True)
    types = {}
    for scope, graph in walk_graphs(proto.graph):
        for value in (*graph.output, *graph.value_info, *graph.input):
            if value.type.WhichOneof("value"):
                types[scope, value.name] = value.type
    return types


def _prepare_for_inference(
    graph: onnx.GraphProto, scope: Scope, step: Step | None, known: Types
) -> None:
    """Drops the graph's large weights, and declares in it every type and size that is known."""
    small = [tensor for tensor in graph.initializer if not _is_large(tensor)]
    types = {value.name: value.type for value in graph.value_info}
    for tensor in graph.initializer:
        types[tensor.name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
    for node in graph.node:
        types |= {name: known[scope, name] for name in node.output if (scope, name) in known}
    for value in (*graph.input, *graph.output):
        declared = types.pop(value.name, None)
        feed = step.feeds.get(value.name) if step and not scope else None
        if isinstance(feed, np.ndarray) and value.type.HasField("tensor_type"):
            declared = helper.make_tensor_type_proto(value.type.tensor_type.elem_type, feed.shape)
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


def _infer_node(
    node: onnx.NodeProto, inputs: dict[str, TypeProto], values: dict[str, TensorProto], opset: int
) -> dict[str, TypeProto]:
    """The output types of one node, which may be fused or channels-last. Empty if unknown."""
    if not inputs or inputs.keys() != set(filter(None, node.input)):
        return {}
    if node.domain not in ("", _CHANNELS_LAST) or not onnx.defs.has(node.op_type, opset, ""):
        return _element_types(node, inputs)
    schema = onnx.defs.get_schema(node.op_type, opset, "")
    standard = helper.make_node(node.op_type, node.input, node.output)
    standard.attribute.extend(each for each in node.attribute if each.name in schema.attributes)
    if node.domain == _CHANNELS_LAST:
        inputs = inputs | {node.input[0]: _move_axis(inputs[node.input[0]], -1, 1)}
    try:
        outputs = onnx.shape_inference.infer_node_outputs(schema, standard, inputs, values)
    except _CANNOT_INFER:
        return {}
    if node.domain == _CHANNELS_LAST and (first := outputs.get(node.output[0])):
        return {node.output[0]: _move_axis(first, 1, len(first.tensor_type.shape.dim))}
    return outputs


def _element_types(node: onnx.NodeProto, inputs: dict[str, TypeProto]) -> dict[str, TypeProto]:
    """The output types, without shapes, of a node that ONNX has no inference for."""
    # A fused node mostly keeps the type of its first input. A wrong guess can only make the
    # provider refuse a one-node model, which then counts as unknown.
    elements = dict.fromkeys(node.output[:1], next(iter(inputs.values())).tensor_type.elem_type)
    if schema := schema_of(node):
        by_parameter = {
            parameter.type_str: inputs[name].tensor_type.elem_type
            for name, parameter in zip(node.input, schema.inputs, strict=False)
            if name
        }
        for name, parameter in zip(node.output, schema.outputs, strict=False):
            if name and parameter.type_str in by_parameter:
                elements[name] = by_parameter[parameter.type_str]
            elif name and len(parameter.types) == 1:
                only_type = next(iter(parameter.types)).removeprefix("tensor(").removesuffix(")")
                elements[name] = getattr(TensorProto, only_type.upper(), TensorProto.UNDEFINED)
    return {name: helper.make_tensor_type_proto(each, None) for name, each in elements.items()}


def _first_iteration(node: onnx.NodeProto, scope: Scope, inputs: dict[str, TypeProto]) -> Types:
    """The types that the values carried by a Loop or Scan have in its body's first iteration."""
    if node.op_type not in ("Loop", "Scan"):
        return {}
    scanned = next((each.i for each in node.attribute if each.name == "num_scan_inputs"), 0)
    carried = slice(2, None) if node.op_type == "Loop" else slice(-scanned)
    return {
        (inner, value.name): inputs[start]
        for inner, body in subgraphs_of(node, scope)
        for value, start in zip(body.input[carried], node.input[carried], strict=False)
        if start in inputs
    }


def _evaluate(
    node: onnx.NodeProto, inputs: dict[str, TypeProto], values: dict[str, TensorProto], opset: int
) -> dict[str, TensorProto]:
    """The outputs of a node that follow from shapes and small constants alone. Empty if none do."""
    feeds = {name: numpy_helper.to_array(value) for name, value in values.items()}
    if node.op_type in ("Shape", "Size") and _is_sized(type_ := inputs.get(node.input[0])):
        feeds[node.input[0]] = np.broadcast_to(0, _static_shape(type_ or TypeProto()) or ())
    if node.domain or node.op_type not in _SHAPE_OPS or feeds.keys() != {*node.input} - {""}:
        return {}
    from onnx.reference import ReferenceEvaluator  # slow to import, and seldom needed

    try:
        outputs = ReferenceEvaluator(node, opsets={"": opset}).run(None, feeds)
    except Exception:  # the evaluator raises whatever numpy does
        return {}
    pairs = zip(node.output, outputs, strict=False)
    return {name: numpy_helper.from_array(np.asarray(value), name) for name, value in pairs}


def _move_axis(type_: TypeProto, source: int, destination: int) -> TypeProto:
    tensor = type_.tensor_type
    sizes = [dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim]
    if len(sizes) < 3:
        return type_
    sizes.insert(destination, sizes.pop(source))
    return helper.make_tensor_type_proto(tensor.elem_type, sizes)


def _returning_shapes(proto: onnx.ModelProto, names: list[str]) -> onnx.ModelProto:
    """Cuts the model down, in place, to one whose outputs are the shapes of the named tensors."""
    graph = proto.graph
    needed = set(names)
    nodes = []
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
