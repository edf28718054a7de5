"""The corners of the spec that an operator's usual draws keep away from, one to a case.

Providers refuse or get wrong so many of them that among other nodes they would hide the rest.
"""

import functools
from collections.abc import Iterator
from dataclasses import replace

from epcheck.suites.builder import nodes, schemas
from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.graph import GraphBuilder
from epcheck.suites.edge.case_spec import CaseSpec
from epcheck.suites.edge.corners import (  # noqa: F401
    general,
    indexing,
    layers,
    movement,
    sampling,
    signals,
    windows,
)
from epcheck.suites.edge.corners.registry import CORNERS, Corner


def plans(seed: int) -> Iterator[CaseSpec]:
    for corner in CORNERS:
        for op in corner.ops:
            signature = schemas.signature(op, corner.opset or schemas.opsets(op)[0])
            dtype = corner.dtype or corner.recipe(op).types(signature)[0]
            name = f"corners/{op}-{signature.opset}-{dtype}-{corner.label}"
            draw = NodeChoices(
                signature,
                dtype,
                f"{seed}/{name}",
                form=corner.form,
                common=corner.common,
                offered=corner.offered,
            )
            yield CaseSpec(name, functools.partial(_build, corner, draw), op)


def _build(corner: Corner, first: NodeChoices) -> GraphBuilder:
    graph = GraphBuilder(first.opset, len(corner.kinds))
    for index in range(corner.count):
        draw = replace(first, index=index, asked={}, candidates={"empty": [], "long": []})
        node = nodes.drawn(draw, corner.recipe(draw.op))
        how = corner.supplies[index % len(corner.supplies)]
        nodes.add(graph, [node] * len(corner.kinds), corner.kinds, how)
    return graph
