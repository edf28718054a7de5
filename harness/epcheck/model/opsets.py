"""Finds how far a model's opset can be lowered without changing its meaning, and lowers it."""

import onnx

from epcheck.model.graph import nested_nodes
from epcheck.model.operators import domain_of, find_signature, opsets_of
from epcheck.model.types import OpsetInfo


def stamp_of(proto: onnx.ModelProto) -> OpsetInfo:
    """Returns the model's versions, with the oldest opset that has the same operator versions.

    An older version whose signature merely looks the same isn't enough: a new version may add an
    attribute value, which an older kernel then silently misreads.
    """
    model_opset, needs = 0, [(0, "")]
    local = {(function.domain, function.name) for function in proto.functions}
    bodies = [(opsets_of(function), function.node) for function in proto.functions]
    for opsets, nodes in [(opsets_of(proto), proto.graph.node), *bodies]:
        opset = opsets.get("", 0)
        model_opset = max(model_opset, opset)
        for node in nested_nodes(nodes):
            if not domain_of(node) and (node.domain, node.op_type) not in local:
                signature = find_signature(node.op_type, "", opset)
                needs.append((signature.since if signature else opset, node.op_type))
    # The body of an operator from another of ONNX's domains is written against the model's opset.
    for node in nested_nodes(proto.graph.node):
        if domain_of(node) and (node.domain, node.op_type) not in local:
            needs.append((model_opset, node.op_type))
    return OpsetInfo(proto.ir_version, model_opset, *max(needs, key=lambda need: need[0]))


def restamp(proto: onnx.ModelProto, ir_version: int, opset: int) -> None:
    """Lowers the model's IR version and standard opset in place, to at most those given."""
    proto.ir_version = min(proto.ir_version, ir_version)
    for imports in proto.opset_import, *(function.opset_import for function in proto.functions):
        for each in imports:
            if not domain_of(each):
                each.version = min(each.version, opset)
