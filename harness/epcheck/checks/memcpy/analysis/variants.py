"""Makes variants of a model: at another opset, or with one element type replaced by another.

Element types are values of `TensorProto.DataType`. No public function changes its argument.
"""

from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from epcheck.model import native
from epcheck.model.contrib_schemas import contrib_schema
from epcheck.model.graph import nested_graphs, nested_nodes, tensors

_OLDEST_OPSET = 7
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BFLOAT16)
_COMMON_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16)
_COMMON_INTEGERS = (TensorProto.INT32, TensorProto.INT64, TensorProto.INT8, TensorProto.UINT8)
_TYPE_ATTRIBUTES = ("to", "dtype")


def opset_of(proto: onnx.ModelProto) -> int:
    """The model's opset of standard operators, or 0 if it imports none."""
    return next((each.version for each in proto.opset_import if each.domain in ("", "ai.onnx")), 0)


def schema_of(node: onnx.NodeProto) -> onnx.defs.OpSchema | None:
    """The newest schema of the node's operator, from ONNX or else from ONNX Runtime."""
    if onnx.defs.has(node.op_type, node.domain):
        return onnx.defs.get_schema(node.op_type, node.domain)
    return contrib_schema(f"{node.domain}.{node.op_type}" if node.domain else node.op_type)


def other_opsets(op: str, current: int) -> list[int]:
    """For each other version of a standard operator, the nearest opset that has it."""
    versions: dict[int, int] = {}
    opsets = range(_OLDEST_OPSET, onnx.defs.onnx_opset_version() + 1)
    for opset in sorted(opsets, key=lambda opset: (abs(opset - current), -opset)):
        if onnx.defs.has(op, opset, ""):
            versions.setdefault(onnx.defs.get_schema(op, opset, "").since_version, opset)
    return [opset for opset in versions.values() if opset != current]


def at_opset(proto: onnx.ModelProto, opset: int) -> tuple[onnx.ModelProto, bool]:
    """The model at another opset, and True if it was converted rather than only `relabelled`."""
    try:
        return native.convert_version(proto, opset), True
    except native.NativeError:
        return relabelled(proto, opset), False


def relabelled(source: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """The model with another opset number, and with its nodes as they are."""
    proto = deepcopy(source)
    for imported in proto.opset_import:
        if imported.domain in ("", "ai.onnx"):
            imported.version = opset
    return proto


def can_replace(old: int, new: int) -> bool:
    """True if a model could mean the same in the new element type, given that its values fit."""
    if old in _FLOATS or new in _FLOATS:
        return old in _FLOATS and new in _FLOATS
    return old != TensorProto.STRING and new in (TensorProto.INT32, TensorProto.INT64)


def retyped(source: onnx.ModelProto, old: int, new: int) -> onnx.ModelProto:
    """The model with the element type `old` replaced by `new` everywhere."""
    proto = deepcopy(source)
    for tensor in tensors(proto):
        if tensor.data_type == old and old != TensorProto.STRING:
            with np.errstate(over="ignore"):  # a mask's lowest value becomes an infinity
                values = numpy_helper.to_array(tensor).astype(helper.tensor_dtype_to_np_dtype(new))
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for graph in nested_graphs(proto.graph):
        for value in (*graph.input, *graph.output, *graph.value_info):
            if value.type.tensor_type.elem_type == old:
                value.type.tensor_type.elem_type = new
    for node in nested_nodes(proto.graph.node):
        for attribute in node.attribute:
            if attribute.name in _TYPE_ATTRIBUTES and attribute.i == old:
                attribute.i = new
    return proto


def type_swaps(model: onnx.ModelProto) -> Iterator[tuple[tuple[int, int], onnx.ModelProto]]:
    """Yields `(old, new)` with a one-node model in which that element type is replaced.

    A type is replaced in each of the operator's type parameters alone, and in all at once.
    """
    graph, node = model.graph, model.graph.node[0]
    element_of = {value.name: value.type.tensor_type.elem_type for value in graph.input}
    element_of |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    # The inputs to change together, by element type and type parameter. "" is for all parameters.
    groups: dict[tuple[int, str], set[str]] = defaultdict(set)
    for index, name in enumerate(node.input):
        if name and (parameter := _type_parameter(node, index)):
            groups[element_of[name], parameter].add(name)
            groups[element_of[name], ""].add(name)
    for attribute in node.attribute:
        element = attribute.i if attribute.name in _TYPE_ATTRIBUTES else attribute.t.data_type
        groups.setdefault((element, ""), set())
    distinct = dict.fromkeys((old, frozenset(names)) for (old, _), names in groups.items() if old)
    for old, names in distinct:
        for new in _replacements_for(old):
            changed = retyped(model, old, new)
            inputs = [*changed.graph.input, *changed.graph.initializer]
            for value, original in zip(inputs, [*graph.input, *graph.initializer], strict=True):
                if original.name not in names:
                    value.CopyFrom(original)
            yield (old, new), changed


def _replacements_for(element: int) -> list[int]:
    """The common element types to try in place of this one, with the likeliest first."""
    if element in _FLOATS:
        return [other for other in _COMMON_FLOATS if other != element]
    size = helper.tensor_dtype_to_np_dtype(element).itemsize
    return sorted(
        (other for other in (*_COMMON_FLOATS, *_COMMON_INTEGERS) if other != element),
        key=lambda other: (
            other in _FLOATS,
            helper.tensor_dtype_to_np_dtype(other).itemsize != size,
        ),
    )


def _type_parameter(node: onnx.NodeProto, index: int) -> str | None:
    """The type parameter of an input, such as `T`. None if its type is fixed, as a shape's is."""
    if (schema := schema_of(node)) is None:
        return str(index)
    parameter = schema.inputs[min(index, len(schema.inputs) - 1)]
    return str(parameter.type_str) if len(parameter.types) > 1 else None


def with_casts(source: onnx.ModelProto, ops: set[str], old: int, new: int) -> onnx.ModelProto:
    """The model with casts around the nodes of `ops`, so that they compute in `new`, not `old`."""
    proto = native.infer_shapes(source)
    graphs = list(nested_graphs(proto.graph))
    to_cast: set[str] = set()
    for graph in graphs:
        values = (*graph.input, *graph.output, *graph.value_info)
        to_cast |= {value.name for value in values if value.type.tensor_type.elem_type == old}
        to_cast |= {tensor.name for tensor in graph.initializer if tensor.data_type == old}
    # Inner graphs come first, since rebuilding a graph copies its nodes with their subgraphs.
    for number, graph in reversed(list(enumerate(graphs))):
        nodes: list[onnx.NodeProto] = []
        for index, node in enumerate(graph.node):
            if node.op_type in ops and to_cast.intersection(node.input[:2]):
                nodes += _between_casts(node, to_cast, old, new, f"{number}_{index}")
            else:
                nodes.append(node)
        graph.ClearField("node")
        graph.node.extend(nodes)
    return proto


def _between_casts(
    node: onnx.NodeProto, to_cast: set[str], old: int, new: int, tag: str
) -> list[onnx.NodeProto]:
    """Rewires the node, and returns it between its casts. `tag` makes the new names unique."""
    if (schema := schema_of(node)) is None:
        return [node]
    before, after = [], []
    for index, name in enumerate(node.input):
        if name in to_cast and _type_parameter(node, index):
            node.input[index] = f"{name}/cast_{tag}_{index}"
            before.append(helper.make_node("Cast", [name], [node.input[index]], to=new))
    # An output changes type only if it shares a type parameter with an input.
    parameters = {parameter.type_str for parameter in schema.inputs if len(parameter.types) > 1}
    last = len(schema.outputs) - 1
    for index, name in enumerate(node.output):
        if name in to_cast and schema.outputs[min(index, last)].type_str in parameters:
            node.output[index] = f"{name}/cast_{tag}"
            after.append(helper.make_node("Cast", [node.output[index]], [name], to=old))
    return [*before, node, *after]
