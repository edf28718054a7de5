"""Finds which version of each operator a model uses, and on which element type.

Types are propagated through the schemas' type constraints. ONNX's own inference isn't used, because
it is native code, which a damaged model may crash.
"""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx

from epcheck.model.contrib_schemas import contrib_schema
from epcheck.model.graph import function_key, local_functions, spec_of, subgraphs, type_name
from epcheck.model.types import OperatorUse

UNKNOWN = "?"
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
_CONSTANT_TYPES = {"value_float": "float", "value_int": "int64", "value_string": "string"}
_DEFAULT_OUTPUT_TYPES = {"ConstantOfShape": "float", "QuantizeLinear": "uint8"}


@dataclass(frozen=True)
class Signature:
    """The type parameters of one version of an operator. Each is a name such as `T`, or a type."""

    since: int
    """The opset in which this version appeared."""
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    allowed: Mapping[str, tuple[str, ...]]
    """The element types that each parameter allows."""

    @functools.cached_property
    def main(self) -> str:
        """The parameter that selects the kernel: `T`, else the first that allows several types."""
        parameters = [*self.inputs, *self.outputs]
        generic = [name for name in parameters if len(self.allowed[name]) > 1]
        return "T" if "T" in generic else (generic or parameters)[0]


def qualified(op_type: str, domain: str) -> str:
    """An operator's name, with its domain in front unless that is the standard one."""
    return op_type if domain in ("", "ai.onnx") else f"{domain}.{op_type}"


def signature_of(schema: onnx.defs.OpSchema) -> Signature:
    """Extracts the type parameters from an operator's schema."""
    inputs, outputs = (tuple(p.type_str for p in each) for each in (schema.inputs, schema.outputs))
    listed = {name: [name] for name in (*inputs, *outputs)}
    listed |= {each.type_param_str: [*each.allowed_type_strs] for each in schema.type_constraints}
    allowed = {
        name: tuple(dict.fromkeys(map(_element_type, types))) for name, types in listed.items()
    }
    return Signature(schema.since_version, inputs, outputs, allowed)


def find_schema(op_type: str, domain: str, opset: int) -> onnx.defs.OpSchema | None:
    """Returns an operator's schema, or None if the installed onnx has none at that opset."""
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError):  # the latter for a damaged name or a huge number
        return None


def find_any_schema(op_type: str, domain: str, opset: int) -> onnx.defs.OpSchema | None:
    """Like `find_schema`, but knows ONNX Runtime's own operators too."""
    return find_schema(op_type, domain, opset) or contrib_schema(qualified(op_type, domain))


@functools.cache
def find_signature(op_type: str, domain: str, opset: int) -> Signature | None:
    schema = find_any_schema(op_type, domain, opset)
    return None if schema is None else signature_of(schema)


def opsets_of(holder: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    """The imported opset of each domain."""
    return {domain_of(each): each.version for each in holder.opset_import}


def domain_of(holder: onnx.NodeProto | onnx.OperatorSetIdProto) -> str:
    """The domain's name. The standard domain, which has two spellings, is always ""."""
    return "" if holder.domain == "ai.onnx" else str(holder.domain)


def updated_inputs(proto: onnx.ModelProto) -> frozenset[str]:
    """The tensors that the graph's nodes update in place, which are PagedAttention's caches."""
    names: set[str] = set()
    for node in proto.graph.node:
        if qualified(node.op_type, node.domain) == "com.microsoft.PagedAttention":
            names.update(node.input[3:5])
    return frozenset(names)


def operators(proto: onnx.ModelProto) -> tuple[OperatorUse, ...]:
    """The distinct uses of operators in order, in subgraphs and local functions too."""
    return tuple(dict.fromkeys(_TypeWalker(proto).graph(proto.graph, opsets_of(proto), {})))


class _TypeWalker:
    """Yields the use of each node, and records its outputs' types by name in `types` on the way."""

    def __init__(self, proto: onnx.ModelProto) -> None:
        self._functions = local_functions(proto)
        self._output_types: dict[object, list[str]] = {}
        """The types that a function returns, by the function and the types of its arguments."""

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
            if function := self._functions.get(function_key(node)):
                yield from self._call(node, function, types)
                continue
            inner = list(self._bodies(node, opsets, types))
            domain = domain_of(node)
            opset = opsets.get(domain, 0)
            if signature := find_signature(node.op_type, domain, opset):
                opset, dtype = signature.since, _propagate_types(node, signature, types)
            else:
                dtype = types.get(node.input[0], UNKNOWN) if node.input else UNKNOWN
            yield OperatorUse(qualified(node.op_type, domain), opset, dtype)
            yield from inner

    def _bodies(
        self, node: onnx.NodeProto, opsets: Mapping[str, int], types: dict[str, str]
    ) -> Iterator[OperatorUse]:
        """Walks a node's subgraphs, whose last inputs and outputs always match the node's last."""
        for body in subgraphs(node):
            for inner, outer in zip(body.input[::-1], node.input[::-1], strict=False):
                if outer in types:
                    types[inner.name] = types[outer]
            yield from self.graph(body, opsets, types)
            for inner, outer in zip(body.output[::-1], node.output[::-1], strict=False):
                if inner.name in types:
                    types[outer] = types[inner.name]

    def _call(
        self, node: onnx.NodeProto, function: onnx.FunctionProto, types: dict[str, str]
    ) -> Iterator[OperatorUse]:
        """Walks a local function's body, once for each combination of argument types."""
        arguments = tuple(types.get(name, UNKNOWN) for name in node.input)
        key = function_key(node), arguments
        if key not in self._output_types:
            self._output_types[key] = []  # stops a recursive call
            inner = dict(zip(function.input, arguments, strict=False))
            yield from self._nodes(function.node, opsets_of(function), inner)
            self._output_types[key] = [inner.get(name, UNKNOWN) for name in function.output]
        for name, dtype in zip(node.output, self._output_types[key], strict=False):
            types.setdefault(name, dtype)


def _propagate_types(node: onnx.NodeProto, signature: Signature, types: dict[str, str]) -> str:
    """Adds the node's output types to `types`, and returns the type of its main parameter."""
    bound = {name: each[0] for name, each in signature.allowed.items() if len(each) == 1}
    for name, parameter in with_parameters(node.input, signature.inputs):
        if types.get(name, UNKNOWN) != UNKNOWN:
            bound.setdefault(parameter, types[name])
    for name, parameter in with_parameters(node.output, signature.outputs):
        if types.get(name, UNKNOWN) == UNKNOWN:
            allowed = signature.allowed[parameter]
            types[name] = bound.get(parameter) or _unbound_output_type(node, allowed, types)
        bound.setdefault(parameter, types[name])
    return bound.get(signature.main, UNKNOWN)


def with_parameters(names: Iterable[str], parameters: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Pairs each present operand with its type parameter. The last parameter may be variadic."""
    for index, name in enumerate(names):
        if name and parameters:
            yield name, parameters[min(index, len(parameters) - 1)]


def _unbound_output_type(
    node: onnx.NodeProto, allowed: Sequence[str], types: dict[str, str]
) -> str:
    """The type of an output that no input determines: an attribute's, else a fitting input's."""
    for attribute in node.attribute:
        if attribute.ref_attr_name:
            continue
        if attribute.name in _TYPE_ATTRIBUTES and attribute.i:
            return type_name(attribute.i)
        if attribute.name == "value" and attribute.HasField("t"):
            return type_name(attribute.t.data_type)
        if dtype := _CONSTANT_TYPES.get(str(attribute.name).removesuffix("s")):
            return dtype
    if node.op_type in _DEFAULT_OUTPUT_TYPES:
        return _DEFAULT_OUTPUT_TYPES[node.op_type]
    fitting = (types[name] for name in node.input if types.get(name) in allowed)
    return UNKNOWN if node.op_type == "Cast" else next(fitting, UNKNOWN)


def _element_type(type_: str) -> str:
    """Extracts `float` from `seq(tensor(float))`, or from `map(int64, float)`."""
    return type_.rstrip(")").rpartition("(")[2].rpartition(",")[2].strip()
