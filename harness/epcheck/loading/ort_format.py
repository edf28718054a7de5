"""Turns a model in ONNX Runtime's own `.ort` format into ONNX.

Sessions get the `.ort` file itself. The copy is for everything else that reads a graph.
"""

import graphlib

import onnx

from epcheck.errors import InputError
from epcheck.loading.ort_tables import TYPE_KINDS, Fields, decode_model
from epcheck.model.graph import nested_nodes, read_by

# Before this version, every initializer had to be an input. The optimizer's new ones aren't.
_LEAST_IR_VERSION = 4
_DIM_VALUE, _DIM_PARAM = 1, 2
_PLAIN_ATTRIBUTES = {
    onnx.AttributeProto.FLOAT: "f",
    onnx.AttributeProto.INT: "i",
    onnx.AttributeProto.STRING: "s",
    onnx.AttributeProto.FLOATS: "floats",
    onnx.AttributeProto.INTS: "ints",
    onnx.AttributeProto.STRINGS: "strings",
}


def to_onnx(content: bytes) -> onnx.ModelProto:
    """Converts the content of an `.ort` file. Raises an InputError if that is damaged."""
    model = decode_model(content)
    try:
        graph = _graph(model["graph"])
        # ONNX Runtime lists every domain that it knows.
        used = {"", "ai.onnx", *(node.domain for node in nested_nodes(graph.node))}
        return onnx.ModelProto(
            ir_version=max(model["ir_version"], _LEAST_IR_VERSION),
            opset_import=[each for each in model["opset_import"] if each.get("domain", "") in used],
            metadata_props=model.get("metadata_props"),
            graph=graph,
        )
    except (KeyError, ValueError) as error:  # a missing field, a number out of range, or a cycle
        raise InputError("damaged: its graph is not valid") from error


def _graph(graph: Fields) -> onnx.GraphProto:
    types = {each["name"]: _type(each["type"]) for each in graph["node_args"] if "type" in each}
    inputs, outputs = graph.get("inputs", []), graph.get("outputs", [])
    nodes = _in_topological_order([_node(node) for node in graph.get("nodes", ())])
    inner = [name for node in nodes for name in node.output if name and name not in outputs]

    def described(names: list[str]) -> list[onnx.ValueInfoProto]:
        return [onnx.ValueInfoProto(name=name, type=types.get(name)) for name in names]

    return onnx.GraphProto(
        name="graph",  # the format has no name, and ONNX needs one
        node=nodes,
        input=described(inputs),
        output=described(outputs),
        value_info=described([name for name in inner if name in types]),
        initializer=graph.get("initializers"),
        sparse_initializer=graph.get("sparse_initializers"),
    )


def _in_topological_order(nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Sorts the nodes. The file has them in the order in which the optimizer made them."""
    producers = {name: index for index, node in enumerate(nodes) for name in node.output}
    needs = {
        index: [producers[name] for name in read_by(node) if name in producers]
        for index, node in enumerate(nodes)
    }
    return [nodes[index] for index in graphlib.TopologicalSorter(needs).static_order()]


def _node(node: Fields) -> onnx.NodeProto:
    attributes = [_attribute(each) for each in node.pop("attributes", ())]
    return onnx.NodeProto(**node, attribute=attributes)


def _attribute(attribute: Fields) -> onnx.AttributeProto:
    """Keeps only the field of the attribute's own type, since every number has a value here."""
    kind = attribute["type"]
    values = {"t": attribute.get("t"), "tensors": attribute.get("tensors")}
    if field := _PLAIN_ATTRIBUTES.get(kind):
        values = {field: attribute.get(field)}
    elif kind == onnx.AttributeProto.GRAPH:
        values = {"g": _graph(attribute["g"])}
    elif kind == onnx.AttributeProto.GRAPHS:
        values = {"graphs": [_graph(each) for each in attribute["graphs"]]}
    return onnx.AttributeProto(name=attribute["name"], type=kind, **values)


def _type(info: Fields) -> onnx.TypeProto:
    kind, value = TYPE_KINDS[info["kind"]], info["value"]
    if kind == "sequence_type":
        return onnx.helper.make_sequence_type_proto(_type(value["elem_type"]))
    if kind == "map_type":
        return onnx.helper.make_map_type_proto(value["key_type"], _type(value["value_type"]))
    shape = [_size(dim) for dim in value["shape"].get("dim", ())] if "shape" in value else None
    return onnx.helper.make_tensor_type_proto(value["elem_type"], shape)


def _size(dimension: Fields) -> int | str | None:
    value = dimension.get("value", {})
    return {_DIM_VALUE: value.get("dim_value"), _DIM_PARAM: value.get("dim_param")}.get(
        value.get("kind")
    )
