"""Generates a node from an operator's recipe, and adds it to a graph with values for each run.

A recipe returns a `Call` that is the same for all versions of its operator. This module fits the
call to one version's schema: it sorts the arguments into attributes and inputs, gives them types,
and chooses the attributes, optional inputs and outputs that the recipe left open.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from epcheck.model.contrib_schemas import contrib_schema
from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.graph import GraphBuilder
from epcheck.suites.builder.recipes import RECIPES, Call, Recipe
from epcheck.suites.builder.schemas import SchemaParameter
from epcheck.suites.builder.values import Array, RandomOperand, fill, seeded_random

Operand = RandomOperand | Array | None
"""Random data, a control operand with given values (such as axes or indices), or no input."""
ConstantMode = Literal["usual", "inputs", "weights", "first", "overridable"]
"""Which of a node's operands become initializers. The others are inputs of the graph.

- `usual`: the control operands, and those that the recipe marks as `constant`.
- `inputs`: none.
- `weights`: all but the first.
- `first`: the first, and those of `usual`.
- `overridable`: all but the first, as initializers that are inputs of the graph too.

The first operand is that of `GeneratedNode.first_index`.
"""


@dataclass(frozen=True)
class GeneratedNode:
    """A node that fits its schema. Its random operands have shapes and types, but no values yet."""

    choices: NodeChoices
    operands: tuple[Operand, ...]
    attributes: dict[str, Any]
    outputs: tuple[str, ...]
    """The outputs' names in the schema, with "" for an optional output that is left out."""
    declared: tuple[tuple[str, int], ...] = ()
    """The type and rank of each output that is present, if ONNX can't infer them."""

    @property
    def first_index(self) -> int:
        """The index of the first operand that the recipe doesn't mark as `constant`."""
        marked = [isinstance(each, RandomOperand) and each.constant for each in self.operands]
        return marked.index(False)

    def can_share_a_session_with(self, other: "GeneratedNode") -> bool:
        """True if the nodes differ only in what a feed can change: sizes and values."""
        return self._static_parts() == other._static_parts()

    def _static_parts(self) -> str:
        """Describes all that is fixed in a model, as text, which compares arrays too."""
        operands: list[object] = []
        for operand in self.operands:
            if operand is None:
                operands.append(None)
            elif isinstance(operand, np.ndarray) and operand.ndim == 1:
                # The length of a list of axes or sizes decides a rank.
                operands.append((operand.dtype, operand.shape))
            else:
                operands.append((operand.dtype, len(operand.shape)))
        return repr((operands, self.attributes, self.outputs))


def generate(choices: NodeChoices, recipe: Recipe | None = None) -> GeneratedNode:
    """Generates a node, by default from its operator's registered recipe."""
    schema, recipe = choices.schema, recipe or RECIPES[choices.op]
    call = recipe.make(choices)
    inputs: dict[int, Any] = {}
    for index, value in enumerate(call.operands):
        if not schema.input(index).optional or choices.pick(f"input {index}", (True, True, False)):
            inputs[index] = value
    # No set difference here: its order differs between processes, and the order of the choices
    # decides which nodes a `twins` case has.
    attributes = {
        name: choices.attribute(name) for name in schema.attributes if name not in call.named
    }
    for name, value in call.named.items():
        if name in schema.attributes:
            attributes[name] = value
        elif (input_index := schema.input_index(name)) is not None:
            inputs[input_index] = value
    main_input = schema.inputs[recipe.main_input]
    operands = tuple(
        _with_type(choices, main_input, schema.input(index), inputs.get(index))
        for index in range(max(inputs) + 1)
    )
    present = {name: value for name, value in sorted(attributes.items()) if value is not None}
    node = GeneratedNode(choices, operands, present, _output_names(choices, call))
    if contrib_schema(choices.op):
        return replace(node, declared=tuple(_types_and_ranks(node, call)))
    return node


def regenerate(node: GeneratedNode, **shifts: int) -> GeneratedNode:
    """Generates the node again, with the named choices shifted to later options."""
    shifts = {**node.choices.shifts, **shifts}
    return generate(replace(node.choices, shifts=shifts, option_counts={}))


def operand_values(runs: Sequence[GeneratedNode], kinds: Sequence[str]) -> list[list[Array] | None]:
    """For each operand, its value in each run, or None if the operand is absent.

    `runs` holds the node as it is in each run, and `kinds` the kind of values for each run.
    """
    choices = runs[0].choices

    def value(index: int, run: int) -> Array:
        operand = runs[run].operands[index]
        assert operand is not None
        if not isinstance(operand, RandomOperand):
            return operand
        rng = seeded_random(choices.seed, choices.index, index, run)
        return fill(operand, operand.dtype or "", kinds[run], rng)

    return [
        None if operand is None else [value(index, run) for run in range(len(runs))]
        for index, operand in enumerate(runs[0].operands)
    ]


def add_operand(
    graph: GraphBuilder,
    node: GeneratedNode,
    index: int,
    values: list[Array] | None,
    mode: ConstantMode,
) -> str:
    """Adds one operand to the graph as an input or an initializer, and returns its name."""
    if values is None:
        return ""
    name, first = node.choices.schema.input(index).name, values[0]
    same_shape = all(value.shape == first.shape for value in values)
    operand, is_first = node.operands[index], index == node.first_index
    if mode == "overridable" and not is_first and same_shape:
        return graph.overridable(name, values)
    # Some operand must stay an input: a node of constants is folded before any provider sees it.
    if not isinstance(operand, RandomOperand):
        same_values = all(np.array_equal(first, value) for value in values)
        constant = same_values and not is_first and mode != "inputs"
    elif operand.constant:
        constant = same_shape and mode != "inputs"
    elif not is_first:
        constant = same_shape and mode == "weights"
    else:
        constant = same_shape and mode == "first" and any(map(is_data, node.operands[index + 1 :]))
    return graph.constant(name, first) if constant else graph.input(name, values)


def is_data(operand: Operand) -> bool:
    """True if the operand is an input of the graph under the mode `usual`."""
    return isinstance(operand, RandomOperand) and not operand.constant


def add(
    graph: GraphBuilder,
    runs: Sequence[GeneratedNode],
    kinds: Sequence[str],
    mode: ConstantMode = "usual",
) -> None:
    """Adds a node with its operands, and makes its results outputs of the graph.

    `runs` and `kinds` are as for `operand_values`.
    """
    node = runs[0]
    names = [
        add_operand(graph, node, index, values, mode)
        for index, values in enumerate(operand_values(runs, kinds))
    ]
    graph.output(*add_node(graph, node, names))


def add_node(graph: GraphBuilder, node: GeneratedNode, inputs: Sequence[str]) -> list[str]:
    """Adds a node whose operands are in the graph already, and returns its results' names."""
    results = graph.node(node.choices.op, inputs, node.attributes, node.outputs)
    for result, (dtype, rank) in zip(results, node.declared, strict=False):
        graph.declare(result, dtype, rank)
    return results


def _types_and_ranks(node: GeneratedNode, call: Call) -> Iterator[tuple[str, int]]:
    """Yields the type and rank of each output that the node has, as `Call` describes."""
    schema = node.choices.schema
    given = {index: each for index, each in enumerate(node.operands) if each is not None}
    types = {schema.input(index).type_variable: str(each.dtype) for index, each in given.items()}
    first_rank = len(given[min(given)].shape)
    for index, name in enumerate(node.outputs):
        if name:
            output = schema.outputs[min(index, len(schema.outputs) - 1)]
            dtype = call.output_types.get(index) or types.get(output.type_variable)
            yield dtype or output.types[0], call.output_ranks.get(index, first_rank)


def _with_type(
    choices: NodeChoices, main_input: SchemaParameter, parameter: SchemaParameter, value: Any
) -> Operand:
    """Gives a recipe's argument a type that the parameter allows, the case's own if possible."""
    if value is None or (isinstance(value, RandomOperand) and value.dtype):
        return value
    if isinstance(value, np.ndarray) and value.dtype == object:  # strings
        return value
    if parameter.type_variable == main_input.type_variable:
        dtype = choices.dtype
    elif (choices.op, parameter.name) == ("Pad", "axes"):
        dtype = "int64"  # ONNX's shape inference refuses the int32 that the schema allows
    elif parameter.types == ("int32", "int64"):
        dtype = choices.pick(parameter.type_variable, parameter.types)
    elif isinstance(value, np.ndarray) and value.dtype.name in parameter.types:
        dtype = value.dtype.name
    else:
        dtype = choices.dtype if choices.dtype in parameter.types else parameter.types[0]
    if isinstance(value, RandomOperand):
        return replace(value, dtype=dtype)
    return np.array(value).astype(dtype)


def _output_names(choices: NodeChoices, call: Call) -> tuple[str, ...]:
    """Names as many outputs as the call asks for, or else chooses among the optional ones."""
    outputs = choices.schema.outputs
    if isinstance(call.outputs, int):
        return tuple(outputs[min(index, len(outputs) - 1)].name for index in range(call.outputs))
    if call.outputs is not None:
        return tuple(each.name if i in call.outputs else "" for i, each in enumerate(outputs))
    names = []
    for index, output in enumerate(outputs):
        present = not output.optional or (not choices.common and choices.flip(f"output {index}"))
        names.append(output.name if present else "")
    return tuple(names) if any(names) else (outputs[0].name,)
