"""Proposes versions of a model whose subgraphs do less, or are gone.

The caller drops a version that is invalid.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from epcheck.model.graph import nested_graphs, read_by, subgraphs

_FEW_TRIPS = (1, 2, 4, 16)


def with_smaller_bodies(proto: onnx.ModelProto) -> Iterator[onnx.ModelProto]:
    """Yields each version with one change, those that remove the most first."""
    for index, node in enumerate(proto.graph.node):
        if node.op_type == "If":
            for branch in subgraphs(node):
                yield _inlined(proto, index, branch, [], branch.output)
        elif node.op_type == "Loop":
            yield from _with_fewer_trips(proto, index)
    for number, body in enumerate(_bodies(proto)):
        for index, node in enumerate(body.node):
            if node.op_type != "Identity":
                for source in dict.fromkeys(filter(None, node.input)):
                    yield _bypassing(proto, number, index, source)


def _with_fewer_trips(proto: onnx.ModelProto, index: int) -> Iterator[onnx.ModelProto]:
    """Yields the model with a Loop's first trip in its place, and then with lower trip counts."""
    node = proto.graph.node[index]
    [body] = subgraphs(node)
    carried = node.input[2:]
    if len(node.output) == len(carried):  # it has no scan output
        trip, go, *states = (value.name for value in body.input)
        before = [_identity(outer, inner) for outer, inner in zip(carried, states, strict=True)]
        before += [_constant(trip, np.array(0, np.int64)), _constant(go, np.array(True))]
        yield _inlined(proto, index, body, before, body.output[1:])
    given = [tensor for tensor in proto.graph.initializer if tensor.name == node.input[0]]
    for trips in _FEW_TRIPS:
        if not given or trips < numpy_helper.to_array(given[0]).item():
            changed, name = _copy(proto), f"{node.output[0]}_{trips}_trips"
            changed.graph.initializer.append(
                numpy_helper.from_array(np.array(trips, np.int64), name)
            )
            changed.graph.node[index].input[0] = name
            yield changed


def _inlined(
    proto: onnx.ModelProto,
    index: int,
    body: onnx.GraphProto,
    before: Sequence[onnx.NodeProto],
    results: Sequence[onnx.ValueInfoProto],
) -> onnx.ModelProto:
    """The model with a body's nodes in place of the node that holds it."""
    changed, nodes = _copy(proto), list(proto.graph.node)
    pairs = zip(results, nodes[index].output, strict=False)
    after = [_identity(inner.name, outer) for inner, outer in pairs if outer]
    del changed.graph.node[:]
    changed.graph.node.extend([*nodes[:index], *before, *body.node, *after, *nodes[index + 1 :]])
    changed.graph.initializer.extend(body.initializer)
    return changed


def _bypassing(proto: onnx.ModelProto, number: int, index: int, source: str) -> onnx.ModelProto:
    """The model in which a body's node passes on one of its inputs, without what is then unused."""
    changed = _copy(proto)
    body = _bodies(changed)[number]
    body.node[index].CopyFrom(_identity(source, body.node[index].output[0]))
    needed = {value.name for value in body.output}
    for position in reversed(range(len(body.node))):
        if needed.isdisjoint(body.node[position].output):
            del body.node[position]
        else:
            needed.update(read_by(body.node[position]))
    return changed


def _bodies(proto: onnx.ModelProto) -> list[onnx.GraphProto]:
    return list(nested_graphs(proto.graph))[1:]


def _copy(proto: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(proto)
    return copy


def _identity(source: str, result: str) -> onnx.NodeProto:
    return helper.make_node("Identity", [source], [result])


def _constant(name: str, value: np.ndarray[Any, Any]) -> onnx.NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(value))
