"""`--suite state`: cases that expose what a provider keeps from an earlier run or session.

A case's id is `state/SUBJECT-OPSET-TYPE-LABEL`, and decides its model and inputs. Every operator
with a recipe gets the cases of `graphs.NODES_BY_LABEL`. Some get those of `digits`, `square`,
`lookalikes` or `split` too. All get the checks `state` and `compiled` beside `parity`.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from epcheck.loading.discover import Case, generated
from epcheck.loading.load import load_generated
from epcheck.model.types import Model, Step
from epcheck.suites.builder import nodes, schemas
from epcheck.suites.builder.graph import GraphBuilder
from epcheck.suites.builder.recipes import RECIPES
from epcheck.suites.builder.values import stable_hash
from epcheck.suites.state import digits, lookalikes, probe, split, square
from epcheck.suites.state.choices import StateChoices
from epcheck.suites.state.graphs import StateGraph

_SECOND_TYPES = {"float32": "float16", "uint8": "int8", "int32": "int8"}
"""For an operator's first type, the one that a provider may take in its place."""


def cases(options: Mapping[str, Any]) -> list[Case]:
    """Lists the cases in a fixed, shuffled order, so that a short run reaches many operators."""
    listed = [case for op in RECIPES for case in _cases_of(op)]
    listed.append(generated(probe.CASE_ID, probe.make_model))
    for op, dtype in itertools.product(split.SHAPES, split.TYPES):
        case_id = f"state/{op}-{split.OPSET}-{dtype}-split"
        build = functools.partial(split.build, op, dtype)
        listed.append(generated(case_id, functools.partial(_load, case_id, op, build)))
    for label, ops in lookalikes.OPERATORS_BY_LABEL.items():
        for op in ops:
            case_id = f"state/{op}-{schemas.USUAL_OPSET}-float32-{label}"
            build = functools.partial(lookalikes.build, op, label)
            listed.append(generated(case_id, functools.partial(_load, case_id, op, build)))
    return sorted(listed, key=lambda case: (stable_hash(case.id), case.id))


def _cases_of(op: str) -> Iterator[Case]:
    recipe = RECIPES[op]
    opset = next(opset for opset in schemas.opsets(op) if opset >= recipe.min_opset)
    schema = schemas.operator_schema(op, opset)
    types = recipe.types(schema)
    sample = nodes.generate(StateChoices(schema, types[0], op, common=True, plain=True))
    dynamic = ["inputs", "weights"] if len(sample.operands) > 1 else ["inputs"]
    labels_by_type = {types[0]: [*dynamic, "static"]}
    if schema.option_count and recipe.category != "unary":
        labels_by_type[types[0]].append("attributes")
    if (second := _SECOND_TYPES.get(types[0])) in types:
        labels_by_type[second] = (
            ["static"] if recipe.category == "unary" else [dynamic[-1], "static"]
        )
    for dtype, labels in labels_by_type.items():
        for label in labels:
            case_id = f"state/{op}-{opset}-{dtype}-{label}"
            choices = StateChoices(schema, dtype, case_id, varying=True)
            yield generated(case_id, functools.partial(_make_model, case_id, choices, label))
    if types[0] == "float32" and digits.ATTRIBUTES.intersection(schema.attributes):
        case_id = f"state/{op}-{opset}-float32-digits"
        choices = StateChoices(schema, "float32", case_id, common=True, plain=True)
        build = functools.partial(digits.build, choices)
        yield generated(case_id, functools.partial(_load, case_id, op, build))
    if square.applies_to(schema):
        dtype = "int8" if types[0] == "int32" and "int8" in types else types[0]
        case_id = f"state/{op}-{opset}-{dtype}-square"
        build = functools.partial(square.build, schema, dtype)
        yield generated(case_id, functools.partial(_load, case_id, op, build))


def _make_model(case_id: str, choices: StateChoices, label: str, scratch: Path) -> Model:
    return _load(case_id, choices.op, StateGraph(choices, label).build, scratch)


def _load(case_id: str, op: str, build: Callable[[bool], GraphBuilder], scratch: Path) -> Model:
    """Builds a case's model and feeds. Its twin is built only if a check asks for it."""

    def load(graph: GraphBuilder) -> Model:
        steps = [Step(feeds, {}) for feeds in graph.feeds]
        return load_generated(case_id, graph.model(), steps, scratch, subjects=[op])

    return replace(load(build(False)), make_twin=lambda: load(build(True)))
