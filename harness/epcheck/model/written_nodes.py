"""Lists a model's nodes before optimization, to check them against a target's `supports`.

That key declares operators, by opset and type, which the provider must not leave to the CPU.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import onnx

from epcheck.model import graph, native
from epcheck.model.operators import find_schema, with_parameters
from epcheck.model.types import Model
from epcheck.model.weights import read_structure

_ONNX_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")


@dataclass(frozen=True)
class WrittenNode:
    """A node as the model's file has it, with what a declaration of support depends on."""

    op_type: str
    name: str
    """The operator type, with its domain in front unless that is ONNX's."""
    opset: int
    dtypes: frozenset[str]
    """The types of the node's data, not those of its indices, shapes or conditions."""
    role: str
    """`data`; `constant` or `shape` if it depends on no input's values; `nested` in a subgraph."""


def written_nodes(model: Model) -> list[WrittenNode]:
    """Lists the top graph's nodes that an output needs, and all the nodes of subgraphs."""
    proto = graph.respell_standard_domain(read_structure(model.path))
    with contextlib.suppress(native.NativeError):
        proto = native.infer_shapes(proto)
    opsets = {each.domain.replace("ai.onnx", "", 1): each.version for each in proto.opset_import}
    types: dict[str, str] = {}
    for each in graph.nested_graphs(proto.graph):
        types |= {tensor.name: graph.type_name(tensor.data_type) for tensor in each.initializer}
        values = (*each.value_info, *each.input, *each.output)
        types |= {value.name: _full_type_name(value) for value in values}
    nodes = []
    for node, role in _with_roles(proto.graph):
        opset = opsets.get(node.domain.replace("ai.onnx", "", 1), 0)
        name = node.op_type if node.domain in _ONNX_DOMAINS else f"{node.domain}.{node.op_type}"
        dtypes = frozenset(types.get(t, graph.type_name(0)) for t in _data_tensors(node, opset))
        nodes.append(WrittenNode(node.op_type, name, opset, dtypes, role))
    return nodes


def _full_type_name(value: onnx.ValueInfoProto) -> str:
    """Names a type with its container, since support for floats doesn't cover their sequences."""
    elements = graph.type_name(graph.spec_of(value).elem_type)
    kind = (value.type.WhichOneof("value") or "tensor").removesuffix("_type")
    return elements if kind == "tensor" else f"{kind} of {elements}"


def _with_roles(top: onnx.GraphProto) -> Iterator[tuple[onnx.NodeProto, str]]:
    """Yields the nodes of `written_nodes`, each with its `WrittenNode.role`."""
    roles = {value.name: "data" for value in top.input}
    computed = []
    for node in top.node:
        bodies = [inner for g in graph.subgraphs(node) for inner in graph.nested_nodes(g.node)]
        sources = {roles.get(name) for each in (node, *bodies) for name in each.input}
        if "data" in sources:
            role = "shape" if node.op_type in ("Shape", "Size") else "data"
        else:
            role = "shape" if "shape" in sources else "constant"
        roles |= {name: role for name in node.output if name}
        computed.append((node, role))
        yield from ((inner, "nested") for inner in bodies)
    needed = {value.name for value in top.output}
    for node, role in reversed(computed):
        if needed.intersection(node.output):  # the runtime may drop what no output needs
            needed.update(name for each in graph.nested_nodes([node]) for name in each.input)
            yield node, role


def _data_tensors(node: onnx.NodeProto, opset: int) -> list[str]:
    """The node's operands that may have several types; of those, the ones that may be floats."""
    schema = find_schema(node.op_type, node.domain, opset)
    if schema is None:
        return [name for name in node.input[:1] if name]
    allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    choices = {}
    for names, formals in (node.input, schema.inputs), (node.output, schema.outputs):
        for name, parameter in with_parameters(names, [formal.type_str for formal in formals]):
            choices[name] = allowed.get(parameter, [])
    generic = [name for name, types in choices.items() if len(types) > 1]
    floats = [name for name in generic if any("float" in each for each in choices[name])]
    return floats or generic or list(choices)[:1]
