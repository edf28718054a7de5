"""Builds the graph of one case of the state suite, and that of its twin.

A *twin* has the same names and shapes, but each node has other weights, or else another setting.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from epcheck.suites.builder import nodes
from epcheck.suites.builder.graph import GraphBuilder
from epcheck.suites.builder.nodes import GeneratedNode
from epcheck.suites.builder.recipes import RECIPES
from epcheck.suites.builder.values import ORDINARY, Array, RandomOperand
from epcheck.suites.state import runs
from epcheck.suites.state.choices import StateChoices
from epcheck.suites.state.runs import NodeRuns

_MAX_VARIATIONS = 6
_ADDABLE = ("float32", "float16", "int32", "int64")


@dataclass(frozen=True)
class NodeForm:
    """How one node of a case is set up."""

    constants: Literal["none", "controls", "weights", "table"]
    """Its initializers: control operands such as axes, or all operands but the first.

    `table` is all but the indices, or the same as `weights` for an operator that has none.
    """
    plain: bool = False
    surroundings: Literal["none", "readers", "chain"] = "none"
    """With `readers`, other nodes read its computed operands too. In a `chain` none does, and its
    results are intermediate as well, so that it may work in place."""


NODES_BY_LABEL: dict[str, tuple[NodeForm, ...]] = {
    "inputs": (NodeForm("none", plain=True), NodeForm("none"), NodeForm("controls")),
    "weights": (NodeForm("weights", plain=True), NodeForm("table")),
    "static": (
        NodeForm("weights", plain=True),
        NodeForm("table"),
        NodeForm("controls", plain=True, surroundings="readers"),
        NodeForm("controls", plain=True, surroundings="chain"),
    ),
    "attributes": (NodeForm("controls", plain=True),),
}
"""The nodes of a case are independent, so a provider that declines one still takes the others.

`attributes` has its node several times, each with one choice made in another way.
"""
_RUNS_BY_LABEL = {
    "inputs": runs.dynamic_runs,
    "weights": runs.dynamic_runs,
    "static": runs.static_runs,
    "attributes": runs.brief_runs,
}


class StateGraph:
    """The nodes of one case, from which its graph or its twin's is built."""

    def __init__(self, choices: StateChoices, label: str) -> None:
        self._opset, forms = choices.opset, NODES_BY_LABEL[label]
        if RECIPES[choices.op].category == "unary":  # with no weights, the second adds nothing
            forms = forms[:1] + forms[2:]
        self._nodes: list[tuple[NodeForm, NodeRuns]] = []
        for index, form in enumerate(forms):
            own = replace(
                choices,
                seed=f"{choices.seed}/{index}",
                common=label != "attributes",
                plain=form.plain,
                with_bias=form.plain and form.constants == "weights",
                option_counts={},
                first_sizes={},
                fixed_sizes=set(),
            )
            node = nodes.generate(own)
            derive = _RUNS_BY_LABEL[label] if form.surroundings == "none" else runs.brief_runs
            for each in _variations(node) if label == "attributes" else [node]:
                self._nodes.append((form, derive(each, _constants(each, form))))

    def build(self, twin: bool = False) -> GraphBuilder:
        graph = GraphBuilder(self._opset, runs=len(self._nodes[0][1].runs))
        for form, node in self._nodes:
            operands = node.runs[0].operands
            has_weights = any(isinstance(operands[i], RandomOperand) for i in node.constants)
            # Only one thing differs, since a cache's key may have the one and lack the other.
            if twin and not has_weights:
                node = runs.with_another_setting(node)
            _add(graph, form, node, weights_of_run=int(twin))
        return graph


def _variations(node: GeneratedNode) -> list[GeneratedNode]:
    """Nodes that each differ from this one in one choice, first of all of the schema's options."""

    def is_in_schema(name: str) -> bool:
        return node.choices.has(name) or name.startswith(("input ", "output "))

    names = sorted(node.choices.option_counts, key=is_in_schema, reverse=True)
    return [nodes.regenerate(node, **{name: 1}) for name in names[:_MAX_VARIATIONS]] or [node]


def _constants(node: GeneratedNode, form: NodeForm) -> frozenset[int]:
    """The indices of the operands that the form makes initializers."""
    present = {index: each for index, each in enumerate(node.operands) if each is not None}
    if form.constants == "none":
        return frozenset()
    indices = node.choices.schema.input_index("indices")
    if form.constants == "table" and indices in present:
        return frozenset(present.keys() - {indices})
    later = frozenset(present.keys() - {min(present)})
    if form.constants == "controls":
        return frozenset(index for index in later if isinstance(present[index], np.ndarray))
    return frozenset(index for index in later if not _must_be_fed(present[index]))


def _must_be_fed(operand: RandomOperand | Array) -> bool:
    """True for an operand that the operator updates, and for random indices or lengths.

    Which of those are valid may depend on each run's sizes.
    """
    if not isinstance(operand, RandomOperand):
        return False
    holds_positions = operand.constrain is not None and operand.dtype in ("int32", "int64")
    return operand.updated or holds_positions


def _add(graph: GraphBuilder, form: NodeForm, node: NodeRuns, weights_of_run: int) -> None:
    """Adds a node with its operands and its surroundings."""
    first, names, computed = node.runs[0], [], []
    for index, values in enumerate(nodes.operand_values(node.runs, [ORDINARY] * len(node.runs))):
        name = first.choices.schema.input(index).name
        operand = first.operands[index]
        is_data = isinstance(operand, RandomOperand) and not operand.updated
        if values is None:
            names.append("")
        elif index in node.constants:
            names.append(graph.constant(name, values[weights_of_run]))
        elif form.surroundings != "none" and is_data and values[0].dtype.name in _ADDABLE:
            computed.append(_add_computed(graph, name, values))
            names.append(computed[-1])
        else:
            names.append(graph.input(name, values))
    # With a reader on each side, one of them runs after the node in either order of execution.
    read = computed if form.surroundings == "readers" else []
    for name in read:
        graph.output(*graph.node("Mul", [name, name], outputs=["square"]))
    for result in nodes.add_node(graph, first, names):
        if form.surroundings == "chain" and graph.type_and_rank(result)[0] in _ADDABLE:
            [result] = graph.node("Add", [result, result], outputs=["doubled"])
        graph.output(result)
    for name in read:
        graph.output(*graph.node("Add", [name, name], outputs=["doubled"]))


def _add_computed(graph: GraphBuilder, name: str, values: list[Array]) -> str:
    """Adds a node whose result has these values. Its zeros are an input, or it would be removed."""
    zeros = graph.input("zeros", [np.zeros_like(value) for value in values])
    return graph.node("Add", [graph.input(name, values), zeros], outputs=["computed"])[0]
