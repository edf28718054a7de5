"""The edge suite's cases for the operators on sequences of tensors.

A case makes a sequence of the tensors `a`, `b` and `c`, whose lengths differ by run. It ends in a
tensor, which any provider can return.
"""

import functools
from collections.abc import Iterator

import numpy as np

from epcheck.suites.builder.case_spec import CaseSpec
from epcheck.suites.builder.schemas import USUAL_OPSET, onnx_type
from epcheck.suites.builder.values import ORDINARY, RandomOperand, fill, seeded_random
from epcheck.suites.edge.parsed_graph import ParsedGraph

_TEXT_TYPES = {"float32": "float", "float16": "float16", "int64": "int64"}
_POSITIONS = (1, -1, 0, -3, 2)
"""The input `at` in each run."""
_JOIN = "y = ConcatFromSequence<axis = 0>(t)"
_NODES = {
    ("SequenceConstruct", "repeated"): f"t = SequenceConstruct(c, a, b, a) {_JOIN}",
    ("SequenceEmpty", "filled"): "e = SequenceEmpty<dtype = DTYPE>() f = SequenceInsert(e, b) "
    f"t = SequenceInsert(f, a) {_JOIN}",
    ("SequenceInsert", "position"): f"t = SequenceInsert(s, b, at) {_JOIN}",
    ("SequenceInsert", "last"): f"t = SequenceInsert(s, a) {_JOIN}",
    ("SequenceErase", "position"): f"t = SequenceErase(s, at) {_JOIN}",
    ("SequenceErase", "last"): f"t = SequenceErase(s) {_JOIN}",
    ("SequenceAt", "position"): "y = SequenceAt(s, at)",
    ("SequenceLength", "split"): "t = SplitToSequence(a) n = SequenceLength(t) "
    "m = CastLike(n, a) y = Mul(a, m)",
    ("ConcatFromSequence", "rows"): "y = ConcatFromSequence<axis = -2>(s)",
    ("ConcatFromSequence", "stacked"): "n = Neg(a) t = SequenceConstruct(a, n) "
    "u = ConcatFromSequence<axis = -1, new_axis = 1>(t) y = Flatten(u)",
}
"""By the operator and the label of a case, its nodes. `s` is the sequence of the three tensors."""


def case_specs(seed: int) -> Iterator[CaseSpec]:
    """Yields each label's case in each type."""
    for (op, label), nodes in _NODES.items():
        for dtype in _TEXT_TYPES:
            name = f"sequences/{op}-{USUAL_OPSET}-{dtype}-{label}"
            yield CaseSpec(name, functools.partial(_build, nodes, dtype, f"{seed}/{name}"), op)


def _build(nodes: str, dtype: str, seed: str) -> ParsedGraph:
    rng = seeded_random(seed)
    inputs = {}
    for name in "abc":
        operands = [RandomOperand((rng.randint(1, 6), 3)) for _ in _POSITIONS]
        inputs[name] = [fill(operand, dtype, ORDINARY, rng) for operand in operands]
    inputs["at"] = list(map(np.array, _POSITIONS))
    nodes = "s = SequenceConstruct(a, b, c) " + nodes.replace("DTYPE", str(onnx_type(dtype)))
    return ParsedGraph(f"{_TEXT_TYPES[dtype]}[?, ?] y", nodes, inputs, {})
