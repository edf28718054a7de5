"""The edge suite's `corners` family: rarely used parts of an operator's spec, one to a case.

The operators' recipes avoid these parts. Providers refuse or get wrong so many of them that, in a
case with other nodes, they would hide the rest. Importing a module here registers its corners:

    add_corner("far", "Trilu", overrides={"k": (2**32, 2**31)})

    @corner("ranks", "LRN", node_count=2)
    def lrn_of_other_ranks(d: NodeChoices) -> Call: ...

The first form keeps the operator's recipe, and replaces the options of the choices that it names.
The second replaces the recipe; `builder/recipes/__init__.py` explains `d` and `Call`. The first
argument is the label in the case's id and part of its seed, so it must not change.
"""

import functools
from collections.abc import Iterator

from epcheck.suites.builder import nodes, schemas
from epcheck.suites.builder.case_spec import CaseSpec
from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.graph import GraphBuilder
from epcheck.suites.edge.corners import (  # noqa: F401
    attention,
    block_quantized,
    fused,
    general,
    indexing,
    layers,
    movement,
    ordered,
    sampling,
    saturation,
    signals,
    windows,
)
from epcheck.suites.edge.corners.registry import CORNERS, Corner


def case_specs(seed: int) -> Iterator[CaseSpec]:
    """Yields a case for each operator of each corner."""
    for corner in CORNERS:
        for op in corner.ops:
            schema = schemas.operator_schema(op, corner.opset or schemas.opsets(op)[0])
            dtype = corner.dtype or corner.recipe(op).types(schema)[0]
            name = f"corners/{op}-{schema.opset}-{dtype}-{corner.label}"
            build = functools.partial(_build, corner, schema, dtype, f"{seed}/{name}")
            yield CaseSpec(name, build, op)


def _build(corner: Corner, schema: schemas.OperatorSchema, dtype: str, seed: str) -> GraphBuilder:
    """Builds a graph of independent nodes that all show the corner."""
    runs = len(corner.value_kinds)
    graph = GraphBuilder(schema.opset, runs)
    for index in range(corner.node_count):
        choices = NodeChoices(
            schema,
            dtype,
            seed,
            index,
            corner.shape_kind,
            common=corner.common,
            overrides=corner.overrides,
        )
        node = nodes.generate(choices, corner.recipe(schema.op))
        mode = corner.constant_modes[index % len(corner.constant_modes)]
        nodes.add(graph, [node] * runs, corner.value_kinds, mode)
    return graph
