"""Builds the `digits` cases of the state suite, whose float attributes must be kept exactly.

A provider may round an attribute where it writes it as text: in a saved model, in a kernel's source
or in a cache's key.
"""

from dataclasses import replace

import numpy as np

from epcheck.suites.builder import nodes
from epcheck.suites.builder.graph import GraphBuilder
from epcheck.suites.builder.values import ORDINARY, RandomOperand
from epcheck.suites.state.choices import StateChoices

ATTRIBUTES = frozenset(("alpha", "beta", "gamma", "epsilon"))
# Six decimals make these one number, nearly 1% off. Both are normal numbers in float16 too.
_VALUE, _TWINS_VALUE = 6.449e-5, 6.351e-5
_SCALE_BESIDE_EPSILON = 2.0**-7
"""Makes the variance of an ordinary operand about as large as the epsilon."""
_RUNS = 2


def build(choices: StateChoices, twin: bool = False) -> GraphBuilder:
    """One node in its plainest form, but for the attributes. Its later operands are constants."""
    node = nodes.generate(replace(choices, option_counts={}, first_sizes={}, fixed_sizes=set()))
    names = ATTRIBUTES.intersection(choices.schema.attributes)
    changed = dict.fromkeys(names, _TWINS_VALUE if twin else _VALUE)
    graph, inputs = GraphBuilder(choices.opset, _RUNS), []
    for index, values in enumerate(nodes.operand_values([node] * _RUNS, [ORDINARY] * _RUNS)):
        name = choices.schema.input(index).name
        if values is None:
            inputs.append("")
            continue
        is_data = isinstance(node.operands[index], RandomOperand) and values[0].dtype == np.float32
        if "epsilon" in names and is_data:
            values = [value * np.float32(_SCALE_BESIDE_EPSILON) for value in values]
        inputs.append(graph.constant(name, values[0]) if inputs else graph.input(name, values))
    graph.output(
        *nodes.add_node(graph, replace(node, attributes=node.attributes | changed), inputs)
    )
    return graph
