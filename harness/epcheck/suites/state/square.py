"""Builds the `square` cases of the state suite, whose nodes can't be told apart by their shapes.

All sizes are equal, so another axis, permutation or broadcast leaves the shapes as they are. A
cache whose key has the shapes, but lacks an attribute or a control input, mixes these nodes up.
"""

from dataclasses import dataclass

import numpy as np
import onnx

from epcheck.suites.builder import nodes
from epcheck.suites.builder.graph import GraphBuilder
from epcheck.suites.builder.nodes import GeneratedNode
from epcheck.suites.builder.schemas import OperatorSchema
from epcheck.suites.builder.values import ORDINARY
from epcheck.suites.state.choices import StateChoices

_SIZE, _RANK = 4, 3
_MAX_NODES, _MAX_SHIFT = 8, 4
_PLACES = ("axis", "axes", "perm", "indices", "transA", "mode")


@dataclass
class SquareChoices(StateChoices):
    """Choices in which every size is the same."""

    def size(self, name: str, *, empty: bool = True, long: bool = True, fixed: bool = False) -> int:
        return _SIZE

    def rank(self, least: int = 0, most: int = 6) -> int:
        return min(max(_RANK, least), most)


def applies_to(schema: OperatorSchema) -> bool:
    """True if a parameter says where the operator works. The `attributes` cases vary the others."""
    return any(name in schema.attributes or schema.input_index(name) for name in _PLACES)


def build(schema: OperatorSchema, dtype: str, twin: bool = False) -> GraphBuilder:
    """Nodes that each differ from the plainest in one choice. The twin swaps two of them."""
    choices = SquareChoices(schema, dtype, f"{schema.op}/square", common=True, plain=True)
    first, *others = _variations(nodes.generate(choices))
    alike = [node for node in others if _shapes(node) == _shapes(first)]
    unlike = [node for node in others if _shapes(node) != _shapes(first)]
    ordered = [first, *alike]
    if twin:
        ordered[:2] = reversed(ordered[:2])
    # One more node gets its control inputs from the feeds, and other values in each run.
    runs = [first, *(node for node in alike if node.can_share_a_session_with(first))][:3]
    graph = GraphBuilder(schema.opset, len(runs))
    kinds = [ORDINARY] * len(runs)
    for node in *ordered, *unlike:
        nodes.add(graph, [node] * len(runs), kinds, "weights")
    if len(runs) > 1:
        nodes.add(graph, runs, kinds, "inputs")
    return graph


def _variations(first: GeneratedNode) -> list[GeneratedNode]:
    """The node and its distinct variations. Each choice gets one before any gets a second."""
    attributes = first.choices.schema.attributes
    names = [
        name
        for name in first.choices.option_counts
        if attributes.get(name) != onnx.AttributeProto.FLOAT
    ]
    names.sort(key=lambda name: name not in _PLACES)
    found = {_description(first): first}
    for shift in range(1, _MAX_SHIFT + 1):
        for name in names:
            node = nodes.regenerate(first, **{name: shift})
            found.setdefault(_description(node), node)
    return list(found.values())[:_MAX_NODES]


def _description(node: GeneratedNode) -> str:
    controls = [each for each in node.operands if isinstance(each, np.ndarray)]
    return repr((node.attributes, controls, _shapes(node)))


def _shapes(node: GeneratedNode) -> object:
    operands = [None if each is None else (each.dtype, each.shape) for each in node.operands]
    return operands, node.outputs
