"""Makes a case of the large suite from the arguments of its nodes."""

from collections.abc import Sequence
from dataclasses import replace

from epcheck.suites.builder import nodes, schemas
from epcheck.suites.builder.case_spec import CaseSpec
from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.graph import GraphBuilder
from epcheck.suites.builder.nodes import ConstantMode
from epcheck.suites.builder.recipes.registry import RECIPES, Call, MakeCall, Recipe
from epcheck.suites.builder.values import ORDINARY


def call_case(
    family: str,
    op: str,
    dtype: str,
    label: str,
    calls: Sequence[Call | MakeCall],
    *,
    mode: ConstantMode = "usual",
    value_kinds: Sequence[str] = (ORDINARY,),
    opset: int = 0,
) -> CaseSpec:
    """A case with an independent node for each call, and a run for each kind of values.

    A node gets all of its call's positional operands, and only the attributes that the call names
    or the schema requires. A call with large arrays should be given as a function like a recipe, so
    that listing stays cheap. The opset is the operator's usual one by default.
    """
    schema = schemas.operator_schema(op, opset or schemas.opsets(op)[0])
    name = f"{family}/{op}-{schema.opset}-{dtype}-{label}"
    main_input = RECIPES[op].main_input if op in RECIPES else 0
    all_inputs = {f"input {index}": (True,) for index in range(len(schema.inputs))}

    def build() -> GraphBuilder:
        graph = GraphBuilder(schema.opset, runs=len(value_kinds))
        for index, given in enumerate(calls):
            choices = NodeChoices(schema, dtype, name, index, common=True, overrides=all_inputs)
            call = given if isinstance(given, Call) else given(choices)
            node = nodes.generate(choices, _recipe_of(call, main_input))
            kept = {*call.named, *schema.required}
            named = {key: value for key, value in node.attributes.items() if key in kept}
            node = replace(node, attributes=named)
            nodes.add(graph, [node] * len(value_kinds), value_kinds, mode)
        return graph

    return CaseSpec(name, build, op)


def _recipe_of(call: Call, main_input: int) -> Recipe:
    return Recipe(lambda _: call, "finite_only", main_input=main_input)
