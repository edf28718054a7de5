"""Builds the state suite's `shifted` and `scalars` cases, whose nodes are written out by hand.

The nodes of a `shifted` case have the same input and output shapes, but read other elements. Those
of a `scalars` case have constants of one element, whose rank decides the rank of the result.
`edge/patterns/__init__.py` explains the notation.
"""

from typing import Any

import numpy as np

from epcheck.suites.builder.graph import GraphBuilder
from epcheck.suites.builder.schemas import USUAL_OPSET
from epcheck.suites.edge.patterns import graph_of
from epcheck.suites.edge.patterns.expression import Term, fed, weight

OPERATORS_BY_LABEL = {
    "shifted": ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "Pad", "Slice"),
    "scalars": ("Add", "Sub", "Mul", "Div", "Max", "Gather"),
}
_WINDOWS: tuple[dict[str, Any], ...] = (
    {"pads": [1, 1, 0, 0]},
    {"pads": [0, 0, 1, 1]},
    {"pads": [1, 0, 0, 1]},
    {"auto_pad": "SAME_UPPER"},
    {"auto_pad": "SAME_LOWER"},
    {"strides": [3, 3]},
    {"strides": [4, 4]},
)
_DILATIONS = ([2, 1], [1, 2])
"""With a stride of 3 over 7 elements, these give two windows, as no dilation does."""


def build(op: str, label: str, twin: bool = False) -> GraphBuilder:
    """The twin of a `shifted` case swaps two nodes' settings, and the other has new weights."""
    if label == "scalars":
        return graph_of(_scalars(op), "float32", USUAL_OPSET, f"{op}/{label}/{twin}")
    results = _shifted(op)
    if twin:
        results[:2] = reversed(results[:2])
    return graph_of(results, "float32", USUAL_OPSET, f"{op}/{label}")


def _shifted(op: str) -> list[Term]:
    if op == "Pad":
        sides = [1, 0, 0, 1], [0, 1, 1, 0], [1, 1, 0, 0], [2, 0, -1, 1]
        return [fed(4, 4).then(op, pads=pads) for pads in sides]
    if op == "Slice":
        ranges = (0, 2, 1), (1, 3, 1), (0, 3, 2), (3, 1, -1)
        return [
            fed(4, 4).then(op, starts=[start], ends=[end], axes=[1], steps=[step])
            for start, end, step in ranges
        ]
    settings = list(_WINDOWS)
    if op != "AveragePool":  # it has no dilations at this opset
        settings += [{"strides": [3, 3], "dilations": each} for each in _DILATIONS]
    results = []
    for named in settings:
        weights = [weight(2, 2, 2, 2)] if "Conv" in op else []
        results.append(fed(1, 2, 7, 7).then(op, *weights, kernel_shape=[2, 2], **named))
    return results


def _scalars(op: str) -> list[Term]:
    shapes = (), (1,), (1, 1)
    if op == "Gather":
        return [fed(4, 3).then(op, np.full(shape, 2)) for shape in shapes]
    return [fed().then(op, weight(*shape)) for shape in shapes]
