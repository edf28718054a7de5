"""Replaces calls of a model's own functions by their bodies."""

from collections.abc import Iterable, Iterator

import onnx
import onnx.inliner


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    if not model.functions:
        return model
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    callers = [*model.graph.node, *(node for f in model.functions for node in f.node)]
    for node in _with_nested(callers):
        # ONNX's inliner drops an attribute that the call leaves at its default.
        if function := functions.get((node.domain, node.op_type, node.overload)):
            given = {attribute.name for attribute in node.attribute}
            node.attribute.extend(a for a in function.attribute_proto if a.name not in given)
    # A function's operators must mean the same in the model's opset, and the inliner wants one.
    versions = {opset.domain: opset.version for opset in model.opset_import}
    for opset in (opset for f in model.functions for opset in f.opset_import):
        opset.version = versions.get(opset.domain, opset.version)
    return onnx.inliner.inline_local_functions(model)


def _with_nested(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _with_nested(attribute.g.node)
