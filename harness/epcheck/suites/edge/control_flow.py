"""The edge suite's cases for If, Loop and Scan.

Each case has four runs on one session, which take different branches or numbers of trips. The
subgraphs read the input `x` and the constant `w` from the outer graph.
"""

import functools
import itertools
from collections.abc import Iterator

import numpy as np
import onnx
import onnx.parser

from epcheck.suites.builder import schemas
from epcheck.suites.builder.case_spec import CaseSpec
from epcheck.suites.builder.graph import GraphBuilder
from epcheck.suites.builder.values import ORDINARY, RandomOperand, fill, seeded_random

_TEXT_TYPES = {"float32": "float", "float16": "float16", "int64": "int64"}
"""The types of the cases, and their names in ONNX's text format."""
_RUNS = 4
_OLDEST_OPSET = 11
# The keys of these three tables are the labels in the case ids.
_IF_BRANCHES = {
    "computed": ("Add(x, w)", "Mul(x, x)"),
    "passed": ("Identity(x)", "Identity(w)"),
    "resized": ("Concat<axis=0>(x, w)", "Neg(x)"),
}
_LOOP_TRIPS = {"counted": (2, 3, 1, 2), "never": (2, 0, 1, 0), "stopped": (5, 5, 5, 5)}
_SCAN_ATTRIBUTES = {
    "forward": {},
    "backward": {"scan_input_directions": [1], "scan_output_directions": [1]},
    "across": {"scan_input_axes": [1], "scan_output_axes": [-1]},
}


def case_specs(seed: int) -> Iterator[CaseSpec]:
    """Yields each label's cases: every type at the usual opset, and float32 at the oldest."""
    for op, labels, build in (
        ("If", _IF_BRANCHES, _if),
        ("Loop", _LOOP_TRIPS, _loop),
        ("Scan", _SCAN_ATTRIBUTES, _scan),
    ):
        versions = [(schemas.opsets(op)[0], dtype) for dtype in _TEXT_TYPES]
        versions.append((_OLDEST_OPSET, "float32"))
        for (opset, dtype), label in itertools.product(versions, labels):
            name = f"sequences/{op}-{opset}-{dtype}-{label}"
            yield CaseSpec(name, functools.partial(build, opset, dtype, seed, label), op)
    for label in _IF_BRANCHES:
        name = f"sequences/If-{schemas.USUAL_OPSET}-float32-{label}+decided"
        decided = functools.partial(_if, schemas.USUAL_OPSET, "float32", seed, label, decided=True)
        yield CaseSpec(name, decided, "If")


def _outer_graph(opset: int, dtype: str, seed: int) -> GraphBuilder:
    """Starts a graph with the input `x` and the constant `w`, both 3 by 3."""
    graph, rng = GraphBuilder(opset, _RUNS), seeded_random(seed, opset)
    values = [fill(RandomOperand((3, 3)), dtype, ORDINARY, rng) for _ in range(_RUNS + 1)]
    graph.constant("w", values.pop())
    graph.input("x", values)
    return graph


def _if(opset: int, dtype: str, seed: int, label: str, *, decided: bool = False) -> GraphBuilder:
    """Builds an If. A `decided` condition is constant, so the optimizer can inline a branch."""
    graph = _outer_graph(opset, dtype, seed)
    conditions = [np.array(value) for value in (True, False, False, True)]
    condition = graph.constant("c", conditions[0]) if decided else graph.input("c", conditions)
    branches = {
        f"{name}_branch": onnx.parser.parse_graph(
            f"{name} () => ({_TEXT_TYPES[dtype]}[?, 3] {name}_y) {{ {name}_y = {body} }}"
        )
        for name, body in zip(("then", "else"), _IF_BRANCHES[label], strict=True)
    }
    graph.output(*graph.node("Neg", graph.node("If", [condition], branches), outputs=["y"]))
    return graph


def _loop(opset: int, dtype: str, seed: int, label: str) -> GraphBuilder:
    """Builds a Loop that adds `w` on each trip. Under `stopped`, its body can end it early."""
    graph, tensor = _outer_graph(opset, dtype, seed), f"{_TEXT_TYPES[dtype]}[3, 3]"
    trips = graph.input("trips", [np.array(count) for count in _LOOP_TRIPS[label]])
    graph.input("last", [np.array(trip) for trip in (1, 0, 9, 2)])
    if label == "never":  # after no trip, the spec gives a scan output no shape
        scan_output, outputs = "", ["total"]
    else:
        scan_output, outputs = f", {tensor} each", ["total", "all"]
    body = onnx.parser.parse_graph(
        f"""body (int64 i, bool go, {tensor} sum) => (bool more, {tensor} next{scan_output}) {{
            more = {"Less(i, last)" if label == "stopped" else "Identity(go)"}
            next = Add(sum, w)
            each = Sub(sum, x)
        }}"""
    )
    inputs = [trips, graph.constant("start", np.array(True)), "x"]
    total, *rest = graph.node("Loop", inputs, {"body": body}, outputs)
    graph.output(*graph.node("Reshape", [total, graph.constant("flat", np.array([9]))]), *rest)
    return graph


def _scan(opset: int, dtype: str, seed: int, label: str) -> GraphBuilder:
    """Builds a Scan that sums the rows or columns of `x`, with a scan output beside the sum."""
    graph, row = _outer_graph(opset, dtype, seed), f"{_TEXT_TYPES[dtype]}[3]"
    body = onnx.parser.parse_graph(
        f"""body ({row} sum, {row} item) => ({row} next, {row} each) {{
            next = Add(sum, item)
            each = Mul(sum, item)
        }}"""
    )
    first = graph.input("first", [feeds["x"][0] for feeds in graph.feeds])
    attributes = {"body": body, "num_scan_inputs": 1, **_SCAN_ATTRIBUTES[label]}
    graph.output(*graph.node("Scan", [first, "x"], attributes, ["total", "all"]))
    return graph
