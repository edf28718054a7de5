"""Builds the `split` cases of the state suite, which a provider has to cut into three partitions.

The partitions have the same operator and shapes, so that only their weights tell them apart.
"""

import numpy as np

from epcheck.suites.builder.graph import GraphBuilder
from epcheck.suites.builder.values import Array, stable_hash

OPSET, TYPES = 18, ("float32", "float16")
SHAPES = {
    "Add": ((3, 8), (3, 8)),
    "Mul": ((3, 8), (3, 8)),
    "MatMul": ((3, 8), (8, 8)),
    "Gemm": ((3, 8), (8, 8)),
    "Conv": ((1, 4, 5, 5), (4, 4, 1, 1)),
}
"""For each operator, the shapes of its operand and its weights. Its result is like the operand."""
_PARTITIONS, _RUNS = 3, 2


def build(op: str, dtype: str, twin: bool = False) -> GraphBuilder:
    """A chain of nodes with a sequence between each two, which accelerators leave to the CPU."""
    graph, (shape, weight_shape) = GraphBuilder(OPSET, _RUNS), SHAPES[op]
    value = graph.input("x", [_values(f"{op}/x{run}", shape, dtype) for run in range(_RUNS)])
    results: list[str] = []
    for index in range(_PARTITIONS):
        if results:
            [sequence] = graph.node("SequenceConstruct", results[-1:], outputs=["sequence"])
            first = graph.constant("first", np.array(0, np.int64))
            [value] = graph.node("SequenceAt", [sequence, first])
            graph.declare_shape(value, dtype, shape)
        weights = graph.constant("w", _values(f"{op}/w{index}/{twin}", weight_shape, dtype))
        results += graph.node(op, [value, weights], outputs=["y"])
    graph.output(*reversed(results))  # in another order than that of the nodes
    return graph


def _values(seed: str, shape: tuple[int, ...], dtype: str) -> Array:
    return np.random.default_rng(stable_hash(seed)).uniform(-1, 1, shape).astype(dtype)
