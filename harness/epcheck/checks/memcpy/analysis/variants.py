"""A model at another opset, or in another element type."""

from collections import defaultdict
from collections.abc import Iterator

import onnx
from onnx import TensorProto, helper, numpy_helper

from epcheck.model import native
from epcheck.model.graph import nested_graphs, nested_nodes, tensors

_OLDEST_OPSET = 7
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BFLOAT16)
_USUAL = (
    TensorProto.FLOAT,
    TensorProto.FLOAT16,
    TensorProto.INT32,
    TensorProto.INT64,
    TensorProto.INT8,
    TensorProto.UINT8,
)


def opset_of(proto: onnx.ModelProto) -> int:
    return next((each.version for each in proto.opset_import if each.domain in ("", "ai.onnx")), 0)


def other_opsets(op: str, current: int) -> list[int]:
    """For each other version of a standard operator, the nearest opset that has it."""
    versions: dict[int, int] = {}
    opsets = range(_OLDEST_OPSET, onnx.defs.onnx_opset_version() + 1)
    for opset in sorted(opsets, key=lambda opset: (abs(opset - current), -opset)):
        if onnx.defs.has(op, opset, ""):
            versions.setdefault(onnx.defs.get_schema(op, opset, "").since_version, opset)
    return [opset for opset in versions.values() if opset != current]


def at_opset(proto: onnx.ModelProto, opset: int) -> tuple[onnx.ModelProto, bool]:
    """Also says whether ONNX's converter made it. If not, only the number has changed."""
    try:
        return native.convert_version(proto, opset), True
    except native.NativeError:
        return relabelled(proto, opset), False


def relabelled(source: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    proto = _copy(source)
    for each in proto.opset_import:
        if each.domain in ("", "ai.onnx"):
            each.version = opset
    return proto


def other_types(element: int) -> list[int]:
    """The likeliest first."""
    usual = [each for each in _USUAL if each != element]
    if element in _FLOATS:
        return [each for each in usual if each in _FLOATS]
    size = helper.tensor_dtype_to_np_dtype(element).itemsize
    return sorted(
        usual, key=lambda e: (e in _FLOATS, helper.tensor_dtype_to_np_dtype(e).itemsize != size)
    )


def stands_in_for(old: int, new: int) -> bool:
    """Whether a model could be meant the same in the new type, given that its values fit."""
    if old in _FLOATS or new in _FLOATS:
        return old in _FLOATS and new in _FLOATS
    return old != TensorProto.STRING and new in (TensorProto.INT32, TensorProto.INT64)


def retyped(source: onnx.ModelProto, old: int, new: int) -> onnx.ModelProto:
    """Every tensor of one type in another."""
    proto = _copy(source)
    for tensor in tensors(proto):
        if tensor.data_type == old != TensorProto.STRING:
            values = numpy_helper.to_array(tensor).astype(helper.tensor_dtype_to_np_dtype(new))
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for graph in nested_graphs(proto.graph):
        for value in (*graph.input, *graph.output, *graph.value_info):
            if value.type.tensor_type.elem_type == old:
                value.type.tensor_type.elem_type = new
    for node in nested_nodes(proto.graph.node):
        for attribute in node.attribute:
            if attribute.name in ("to", "dtype") and attribute.i == old:
                attribute.i = new
    return proto


def swaps_in(alone: onnx.ModelProto) -> Iterator[tuple[tuple[int, int], onnx.ModelProto]]:
    """A lone node with one type replaced: in one of its type parameters, or in all at once."""
    graph, node = alone.graph, alone.graph.node[0]
    elements = {value.name: value.type.tensor_type.elem_type for value in graph.input}
    elements |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    groups: dict[tuple[int, str], set[str]] = defaultdict(set)
    for at, name in enumerate(node.input):
        if name and (parameter := _type_parameter(node, at)):
            groups[elements[name], parameter].add(name)
            groups[elements[name], ""].add(name)
    for each in node.attribute:
        groups.setdefault((each.i if each.name in ("to", "dtype") else each.t.data_type, ""), set())
    for old, names in dict.fromkeys((old, frozenset(n)) for (old, _), n in groups.items() if old):
        for new in other_types(old):
            changed = retyped(alone, old, new)
            now = [*changed.graph.input, *changed.graph.initializer]
            for value, before in zip(now, [*graph.input, *graph.initializer], strict=True):
                if before.name not in names:
                    value.CopyFrom(before)
            yield (old, new), changed


def _type_parameter(node: onnx.NodeProto, index: int) -> str | None:
    """None for an input that has only one type, as a shape or an axis has."""
    if not onnx.defs.has(node.op_type, node.domain):
        return str(index)
    inputs = onnx.defs.get_schema(node.op_type, node.domain).inputs
    formal = inputs[min(index, len(inputs) - 1)]
    return str(formal.type_str) if len(formal.types) > 1 else None


def with_casts(source: onnx.ModelProto, ops: set[str], old: int, new: int) -> onnx.ModelProto:
    """The nodes of these operators compute in another type, between casts."""
    proto = native.infer_shapes(source)
    graphs = list(nested_graphs(proto.graph))
    values = (v for graph in graphs for v in (*graph.input, *graph.output, *graph.value_info))
    of_old = {value.name for value in values if value.type.tensor_type.elem_type == old}
    of_old |= {t.name for graph in graphs for t in graph.initializer if t.data_type == old}
    for depth, graph in reversed(list(enumerate(graphs))):
        nodes: list[onnx.NodeProto] = []
        for at, node in enumerate(graph.node):
            wrap = node.op_type in ops and of_old & set(node.input[:2])
            nodes += _between_casts(node, of_old, old, new, f"{depth}_{at}") if wrap else [node]
        graph.ClearField("node")
        graph.node.extend(nodes)
    return proto


def _between_casts(
    node: onnx.NodeProto, of_old: set[str], old: int, new: int, tag: str
) -> list[onnx.NodeProto]:
    before, after = [], []
    if not onnx.defs.has(node.op_type, node.domain):
        return [node]
    schema = onnx.defs.get_schema(node.op_type, node.domain)
    for at, name in enumerate(node.input):
        if name in of_old and _type_parameter(node, at):
            node.input[at] = f"{name}/cast_{tag}_{at}"
            before.append(helper.make_node("Cast", [name], [node.input[at]], to=new))
    follows = {each.type_str for each in schema.inputs if len(each.types) > 1}
    for at, name in enumerate(node.output):
        if name in of_old and schema.outputs[min(at, len(schema.outputs) - 1)].type_str in follows:
            node.output[at] = f"{name}/cast_{tag}"
            after.append(helper.make_node("Cast", [node.output[at]], [name], to=old))
    return [*before, node, *after]


def _copy(proto: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(proto)
    return copy
