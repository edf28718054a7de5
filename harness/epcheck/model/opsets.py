"""Stamps a model with an older opset, where that can't change what it means."""

import onnx

from epcheck.model.graph import nested_nodes
from epcheck.model.operators import domain_of, opsets_of, signature
from epcheck.model.types import OpsetInfo


def stamp_of(proto: onnx.ModelProto) -> OpsetInfo:
    """A signature that merely looks the same isn't enough: a new version may add an attribute
    value, which an older kernel then misreads in silence."""
    opset, needs = 0, [(0, "")]
    holders = [(opsets_of(f), f.node) for f in proto.functions]
    local = {(f.domain, f.name) for f in proto.functions}
    for opsets, nodes in [(opsets_of(proto), proto.graph.node), *holders]:
        own = opsets.get("", 0)
        opset = max(opset, own)
        for node in nested_nodes(nodes):
            if not domain_of(node) and (node.domain, node.op_type) not in local:
                known = signature(node.op_type, "", own)
                needs.append((known.since if known else own, node.op_type))
    # The body of an operator from another of ONNX's domains is written against this opset.
    foreign = [
        node.op_type
        for node in nested_nodes(proto.graph.node)
        if domain_of(node) and (node.domain, node.op_type) not in local
    ]
    needs += [(opset, op_type) for op_type in foreign]
    return OpsetInfo(proto.ir_version, opset, *max(needs, key=lambda need: need[0]))


def restamp(proto: onnx.ModelProto, ir_version: int, opset: int) -> None:
    """Lowers whatever is above these."""
    proto.ir_version = min(proto.ir_version, ir_version)
    for imports in proto.opset_import, *(function.opset_import for function in proto.functions):
        for each in imports:
            if not domain_of(each):
                each.version = min(each.version, opset)
