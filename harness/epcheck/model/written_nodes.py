"""The nodes of a model as written, with what a vendor's promise of support depends on."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx

from epcheck.model import graph, native
from epcheck.model.types import Model

_OWN_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")


@dataclass(frozen=True)
class WrittenNode:
    op_type: str
    name: str
    """The type, with its domain in front unless that is ONNX's."""
    opset: int
    dtypes: frozenset[str]
    """Of its data, not of its indices, shapes or conditions."""
    role: str
    """`data`; `constant` or `shape` if it depends on no input's values; `nested` in a subgraph."""


def written_nodes(model: Model) -> list[WrittenNode]:
    proto = onnx.load(model.path, load_external_data=False)
    with contextlib.suppress(native.NativeError):
        proto = native.infer_shapes(proto)
    opsets = {each.domain.replace("ai.onnx", "", 1): each.version for each in proto.opset_import}
    types: dict[str, str] = {}
    for each in graph.nested_graphs(proto.graph):
        types |= {tensor.name: graph.type_name(tensor.data_type) for tensor in each.initializer}
        values = (*each.value_info, *each.input, *each.output)
        types |= {value.name: _type_of(value) for value in values}
    nodes = []
    for node, role in _with_roles(proto.graph):
        opset = opsets.get(node.domain.replace("ai.onnx", "", 1), 0)
        name = node.op_type if node.domain in _OWN_DOMAINS else f"{node.domain}.{node.op_type}"
        dtypes = frozenset(types.get(t, graph.type_name(0)) for t in _data_of(node, opset))
        nodes.append(WrittenNode(node.op_type, name, opset, dtypes, role))
    return nodes


def _type_of(value: onnx.ValueInfoProto) -> str:
    """A promise for floats is none for a sequence of them."""
    elements = graph.type_name(graph.spec_of(value).elem_type)
    kind = (value.type.WhichOneof("value") or "tensor").removesuffix("_type")
    return elements if kind == "tensor" else f"{kind} of {elements}"


def _with_roles(top: onnx.GraphProto) -> Iterator[tuple[onnx.NodeProto, str]]:
    roles = {value.name: "data" for value in top.input}
    computed = []
    for node in top.node:
        bodies = [inner for g in graph.subgraphs(node) for inner in graph.nested_nodes(g.node)]
        sources = {roles.get(name) for each in (node, *bodies) for name in each.input}
        role = next((role for role in ("data", "shape") if role in sources), "constant")
        if node.op_type in ("Shape", "Size") and role == "data":
            role = "shape"
        roles |= {name: role for name in node.output if name}
        computed.append((node, role))
        yield from ((inner, "nested") for inner in bodies)
    needed = {value.name for value in top.output}
    for node, role in reversed(computed):
        if needed.intersection(node.output):  # the runtime may drop what no output needs
            needed.update(name for each in graph.nested_nodes([node]) for name in each.input)
            yield node, role


def _data_of(node: onnx.NodeProto, opset: int) -> list[str]:
    """The tensors whose type the schema leaves open; of those, the ones that may be floats."""
    try:
        schema = onnx.defs.get_schema(node.op_type, opset, node.domain)
    except onnx.defs.SchemaError:
        return [name for name in node.input[:1] if name]
    allowed: Mapping[str, Sequence[str]] = {
        each.type_param_str: each.allowed_type_strs for each in schema.type_constraints
    }
    choices = {
        name: allowed.get(formal[min(at, len(formal) - 1)].type_str, [])
        for names, formal in ((node.input, schema.inputs), (node.output, schema.outputs))
        for at, name in enumerate(names)
        if name and formal
    }
    open_ = [name for name, types in choices.items() if len(types) > 1]
    floats = [name for name in open_ if any("float" in each for each in choices[name])]
    return floats or open_ or list(choices)[:1]
