"""Which version of each operator a model uses, and on which element type.

Types are followed through the schemas' constraints. ONNX's own inference is native code, which
a damaged model may crash.
"""

import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import onnx

from epcheck.model.graph import spec_of, subgraphs, type_name
from epcheck.model.types import OperatorUse

UNKNOWN = "?"
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
_OF_CONSTANT = {"value_float": "float", "value_int": "int64", "value_string": "string"}
_OUTPUT_BY_DEFAULT = {"ConstantOfShape": "float", "QuantizeLinear": "uint8"}


@dataclass(frozen=True)
class Signature:
    """One version of an operator. A parameter is a name such as `T`, or a type."""

    since: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    allowed: Mapping[str, tuple[str, ...]]
    """Each parameter's element types."""

    @functools.cached_property
    def main(self) -> str:
        """The parameter that says which kernel is meant: `T`, else the first with a choice."""
        open_ = [name for name in (*self.inputs, *self.outputs) if len(self.allowed[name]) > 1]
        return "T" if "T" in open_ else (open_ or [*self.inputs, *self.outputs])[0]


def qualified(op_type: str, domain: str) -> str:
    return op_type if domain in ("", "ai.onnx") else f"{domain}.{op_type}"


def signature_of(schema: onnx.defs.OpSchema) -> Signature:
    inputs, outputs = (tuple(p.type_str for p in each) for each in (schema.inputs, schema.outputs))
    listed = {name: [name] for name in (*inputs, *outputs)}
    listed |= {each.type_param_str: [*each.allowed_type_strs] for each in schema.type_constraints}
    allowed = {name: tuple(dict.fromkeys(map(_element, types))) for name, types in listed.items()}
    return Signature(schema.since_version, inputs, outputs, allowed)


@functools.cache
def signature(op_type: str, domain: str, opset: int) -> Signature | None:
    """None for an operator that the installed onnx doesn't have at that opset."""
    try:
        return signature_of(onnx.defs.get_schema(op_type, opset, domain))
    except (onnx.defs.SchemaError, TypeError):  # the latter for a name or a number beyond reason
        return None


def opsets_of(holder: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(each): each.version for each in holder.opset_import}


def domain_of(holder: onnx.NodeProto | onnx.OperatorSetIdProto) -> str:
    return "" if holder.domain == "ai.onnx" else str(holder.domain)


def operators(proto: onnx.ModelProto) -> tuple[OperatorUse, ...]:
    """In order of first use, subgraphs and local functions included."""
    return tuple(dict.fromkeys(_Walk(proto).graph(proto.graph, opsets_of(proto), {})))


class _Walk:
    def __init__(self, proto: onnx.ModelProto) -> None:
        self._functions = {(f.domain, f.name, f.overload): f for f in proto.functions}
        self._calls: dict[object, list[str]] = {}
        """The types that a function returns for those of its arguments."""

    def graph(
        self, graph: onnx.GraphProto, opsets: Mapping[str, int], types: dict[str, str]
    ) -> Iterator[OperatorUse]:
        types.update((t.name, type_name(t.data_type)) for t in graph.initializer)
        for spec in map(spec_of, (*graph.input, *graph.value_info, *graph.output)):
            if spec.elem_type:
                types[spec.name] = type_name(spec.elem_type)
        return self._nodes(graph.node, opsets, types)

    def _nodes(
        self, nodes: Iterable[onnx.NodeProto], opsets: Mapping[str, int], types: dict[str, str]
    ) -> Iterator[OperatorUse]:
        for node in nodes:
            if function := self._functions.get((node.domain, node.op_type, node.overload)):
                yield from self._call(node, function, types)
                continue
            inner = list(self._bodies(node, opsets, types))
            domain = domain_of(node)
            opset = opsets.get(domain, 0)
            if known := signature(node.op_type, domain, opset):
                opset, dtype = known.since, _bind(node, known, types)
            else:
                dtype = types.get(node.input[0], UNKNOWN) if node.input else UNKNOWN
            yield OperatorUse(qualified(node.op_type, domain), opset, dtype)
            yield from inner

    def _bodies(
        self, node: onnx.NodeProto, opsets: Mapping[str, int], types: dict[str, str]
    ) -> Iterator[OperatorUse]:
        """A body's last inputs and outputs are the node's last ones, in every operator with one."""
        for body in subgraphs(node):
            given = zip(body.input[::-1], node.input[::-1], strict=False)
            types.update((inner.name, types[outer]) for inner, outer in given if outer in types)
            yield from self.graph(body, opsets, types)
            made = zip(body.output[::-1], node.output[::-1], strict=False)
            types.update((outer, types[inner.name]) for inner, outer in made if inner.name in types)

    def _call(
        self, node: onnx.NodeProto, function: onnx.FunctionProto, types: dict[str, str]
    ) -> Iterator[OperatorUse]:
        arguments = tuple(types.get(name, UNKNOWN) for name in node.input)
        key = function.domain, function.name, function.overload, arguments
        if key not in self._calls:
            self._calls[key] = []  # which ends a recursion
            inner = dict(zip(function.input, arguments, strict=False))
            yield from self._nodes(function.node, opsets_of(function), inner)
            self._calls[key] = [inner.get(name, UNKNOWN) for name in function.output]
        for name, dtype in zip(node.output, self._calls[key], strict=False):
            types.setdefault(name, dtype)


def _bind(node: onnx.NodeProto, known: Signature, types: dict[str, str]) -> str:
    """Notes the types of the node's outputs, and returns that of its main parameter."""
    bound = {name: each[0] for name, each in known.allowed.items() if len(each) == 1}
    for name, parameter in _paired(node.input, known.inputs):
        if types.get(name, UNKNOWN) != UNKNOWN:
            bound.setdefault(parameter, types[name])
    for name, parameter in _paired(node.output, known.outputs):
        if types.get(name, UNKNOWN) == UNKNOWN:
            types[name] = bound.get(parameter) or _stated(node, known, parameter, types)
        bound.setdefault(parameter, types[name])
    return bound.get(known.main, UNKNOWN)


def _paired(names: Iterable[str], parameters: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    for index, name in enumerate(names if parameters else ()):
        if name:
            yield name, parameters[min(index, len(parameters) - 1)]


def _stated(node: onnx.NodeProto, known: Signature, parameter: str, types: dict[str, str]) -> str:
    """An output type that no operand fixes: an attribute's, else the first operand's that fits."""
    for attribute in node.attribute:
        if attribute.ref_attr_name:
            continue
        if attribute.name in _TYPE_ATTRIBUTES and attribute.i:
            return type_name(attribute.i)
        if attribute.name == "value" and attribute.HasField("t"):
            return type_name(attribute.t.data_type)
        if dtype := _OF_CONSTANT.get(str(attribute.name).removesuffix("s")):
            return dtype
    if node.op_type in _OUTPUT_BY_DEFAULT:
        return _OUTPUT_BY_DEFAULT[node.op_type]
    fitting = (types[name] for name in node.input if types.get(name) in known.allowed[parameter])
    return UNKNOWN if node.op_type == "Cast" else next(fitting, UNKNOWN)


def _element(type_: str) -> str:
    """`float` of `seq(tensor(float))`, or of `map(int64, float)`."""
    return type_.rstrip(")").rpartition("(")[2].rpartition(",")[2].strip()
