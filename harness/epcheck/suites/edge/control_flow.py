"""If, Loop and Scan, over runs that take other branches and make other numbers of trips."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np
import onnx
import onnx.parser

from epcheck.suites.builder import schemas
from epcheck.suites.builder.graph import GraphBuilder
from epcheck.suites.builder.values import ORDINARY, RandomOperand, fill, random_for
from epcheck.suites.edge.case_spec import CaseSpec

_TEXT_TYPES = {"float32": "float", "float16": "float16", "int64": "int64"}
_RUNS = 4
_BRANCHES = {
    "computed": ("Add(x, w)", "Mul(x, x)"),
    "passed": ("Identity(x)", "Identity(w)"),
    "resized": ("Concat<axis=0>(x, w)", "Neg(x)"),
}
_TRIPS = {"counted": (2, 3, 1, 2), "never": (2, 0, 1, 0)}


def plans(seed: int) -> Iterator[CaseSpec]:
    for op, labels, build in (
        ("If", _BRANCHES, _if),
        ("Loop", (*_TRIPS, "stopped"), _loop),
        ("Scan", ("forward", "backward", "across"), _scan),
    ):
        usual, oldest = schemas.opsets(op)[0], 11
        kinds = [*((usual, dtype) for dtype in _TEXT_TYPES), (oldest, "float32")]
        for (opset, dtype), label in itertools.product(kinds, labels):
            name = f"sequences/{op}-{opset}-{dtype}-{label}"
            yield CaseSpec(name, functools.partial(build, _Start(opset, dtype, seed), label), op)
    for label in _BRANCHES:
        start = _Start(schemas.USUAL, "float32", seed)
        name = f"sequences/If-{schemas.USUAL}-float32-{label}+decided"
        yield CaseSpec(name, functools.partial(_if, start, label, decided=True), "If")


class _Start:
    """A graph with the input `x` and the constant `w`, which bodies read from outside."""

    def __init__(self, opset: int, dtype: str, seed: int) -> None:
        self._opset, self._dtype, self._seed = opset, dtype, seed
        self.type = _TEXT_TYPES[dtype]

    def graph(self) -> GraphBuilder:
        graph, rng = GraphBuilder(self._opset, _RUNS), random_for(self._seed, self._opset)
        values = [fill(RandomOperand((3, 3)), self._dtype, ORDINARY, rng) for _ in range(_RUNS + 1)]
        graph.constant("w", values.pop())
        graph.input("x", values)
        return graph


def _if(start: _Start, label: str, *, decided: bool = False) -> GraphBuilder:
    """A constant condition lets the optimizer put a branch in the node's place."""
    graph, taken = start.graph(), [np.array(each) for each in (True, False, False, True)]
    condition = graph.constant("c", taken[0]) if decided else graph.input("c", taken)
    bodies = {
        f"{name}_branch": onnx.parser.parse_graph(
            f"{name} () => ({start.type}[?, 3] {name}_y) {{ {name}_y = {body} }}"
        )
        for name, body in zip(("then", "else"), _BRANCHES[label], strict=True)
    }
    graph.output(*graph.node("Neg", graph.node("If", [condition], bodies), outputs=["y"]))
    return graph


def _loop(start: _Start, label: str) -> GraphBuilder:
    graph, tensor = start.graph(), f"{start.type}[3, 3]"
    trips = graph.input("trips", [np.array(each) for each in _TRIPS.get(label, (5,) * _RUNS)])
    graph.input("last", [np.array(each) for each in (1, 0, 9, 2)])
    # After no trip, the spec gives a scan output no shape.
    scanned = f", {tensor} each" * (label != "never")
    body = onnx.parser.parse_graph(
        f"""body (int64 i, bool go, {tensor} sum) => (bool more, {tensor} next{scanned}) {{
            more = {"Less(i, last)" if label == "stopped" else "Identity(go)"}
            next = Add(sum, w)
            each = Sub(sum, x)
        }}"""
    )
    inputs = [trips, graph.constant("start", np.array(True)), "x"]
    total, *rest = graph.node("Loop", inputs, {"body": body}, ["total", "all"][: 1 + bool(scanned)])
    graph.output(*graph.node("Reshape", [total, graph.constant("flat", np.array([9]))]), *rest)
    return graph


def _scan(start: _Start, label: str) -> GraphBuilder:
    graph, row = start.graph(), f"{start.type}[3]"
    body = onnx.parser.parse_graph(
        f"""body ({row} sum, {row} item) => ({row} next, {row} each) {{
            next = Add(sum, item)
            each = Mul(sum, item)
        }}"""
    )
    settings = {
        "forward": {},
        "backward": {"scan_input_directions": [1], "scan_output_directions": [1]},
        "across": {"scan_input_axes": [1], "scan_output_axes": [-1]},
    }[label]
    first = graph.input("first", [feeds["x"][0] for feeds in graph.feeds])
    attributes = {"body": body, "num_scan_inputs": 1, **settings}
    graph.output(*graph.node("Scan", [first, "x"], attributes, ["total", "all"]))
    return graph
