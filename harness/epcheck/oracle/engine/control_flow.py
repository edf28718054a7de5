"""If, Loop, Scan and SequenceMap, with every lane going through the bodies together."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import onnx

from epcheck.oracle import float_types
from epcheck.oracle.engine.evaluations import FAILED, Evaluations, Reliability, Value, marks_of
from epcheck.oracle.engine.nodes import with_marks
from epcheck.oracle.engine.operator import Operator, declared_dtype


class Body(Protocol):
    inputs: list[str]
    declared_outputs: list[onnx.ValueInfoProto]

    def run(
        self, given: Mapping[str, Value], outer: Mapping[str, Value], lanes: Evaluations
    ) -> list[Value]: ...


def handles(op: Operator) -> bool:
    return op.name in ("If", "Loop", "SequenceMap") or (op.name == "Scan" and op.version >= 9)


def run(
    op: Operator, bodies: Mapping[str, Body], inputs: Sequence[Value | None], lanes: Evaluations
) -> list[Value]:
    count = len(op.node.input)
    own = list(inputs[:count])
    outer = {n: v for n, v in zip(op.inputs[count:], inputs[count:], strict=True) if v is not None}
    if any(value is not None and value.exact is FAILED for value in own):
        return [lanes.unknown(marks_of(own))] * len(op.node.output)
    if op.name == "If":
        assert own[0] is not None
        return _if(own[0], bodies, outer, lanes)
    if op.name == "SequenceMap":
        return _map([value for value in own if value is not None], bodies["body"], outer, lanes)
    if op.name == "Loop":
        return _loop(op, own, bodies["body"], outer, lanes)
    return _scan(op, [value for value in own if value is not None], bodies["body"], outer, lanes)


def _steering(*values: Value | None) -> Reliability:
    marks = marks_of(values)
    return marks | Reliability(shape_in_doubt=marks.doubt is not None)


def _if(
    condition: Value, bodies: Mapping[str, Body], outer: Mapping[str, Value], lanes: Evaluations
) -> list[Value]:
    choices = [None if lane is FAILED else bool(lane.item()) for lane in condition.lanes]
    taken = {
        choice: bodies["then_branch" if choice else "else_branch"].run({}, outer, lanes)
        for choice in set(choices)
        if choice is not None
    }
    assert choices[0] is not None
    outputs = [
        Value(
            [
                FAILED if c is None else taken[c][index].lanes[lane]
                for lane, c in enumerate(choices)
            ],
            value.dtype,
            value.marks,
        )
        for index, value in enumerate(taken[choices[0]])
    ]
    return with_marks(outputs, _steering(condition))


def _loop(
    op: Operator,
    inputs: list[Value | None],
    body: Body,
    outer: Mapping[str, Value],
    lanes: Evaluations,
) -> list[Value]:
    trips, given_condition, *rest = inputs
    state = [value for value in rest if value is not None]
    condition = given_condition or lanes.enter(np.array(True), Reliability())
    marks = _steering(trips, given_condition)
    unsteady = Reliability(shaky=f"rounding may change the number of trips of {op}")
    marks |= unsteady if trips and _varies(trips) else Reliability()
    collected: list[list[Value]] = []
    while trips is None or len(collected) < trips.exact.item():
        if given_condition:
            marks |= _steering(condition) | (unsteady if _varies(condition) else Reliability())
            if condition.exact is FAILED or not condition.exact.item():
                break
        trip = lanes.enter(np.array(len(collected), np.int64), Reliability())
        condition, *outputs = body.run(
            dict(zip(body.inputs, [trip, condition, *state], strict=True)), outer, lanes
        )
        state = outputs[: len(state)]
        collected.append(outputs[len(state) :])
    declared = body.declared_outputs[1 + len(state) :]
    stacks = [
        _stack([row[i] for row in collected], 0, each, lanes) for i, each in enumerate(declared)
    ]
    return with_marks([*state, *stacks], marks)


def _scan(
    op: Operator, inputs: list[Value], body: Body, outer: Mapping[str, Value], lanes: Evaluations
) -> list[Value]:
    def setting(name: str, index: int) -> int:
        return int(op.attributes[name][index]) if name in op.attributes else 0

    states = len(inputs) - op.attributes["num_scan_inputs"]
    state, scanned = inputs[:states], inputs[states:]
    collected: list[list[Value]] = []
    for trip in range(scanned[0].exact.shape[setting("scan_input_axes", 0)]):
        slices = [
            _slice(
                value,
                -1 - trip if setting("scan_input_directions", i) else trip,
                setting("scan_input_axes", i),
            )
            for i, value in enumerate(scanned)
        ]
        outputs = body.run(dict(zip(body.inputs, [*state, *slices], strict=True)), outer, lanes)
        state = outputs[:states]
        collected.append(outputs[states:])
    stacks = []
    for i, declared in enumerate(body.declared_outputs[states:]):
        items = [row[i] for row in collected][:: -1 if setting("scan_output_directions", i) else 1]
        stacks.append(_stack(items, setting("scan_output_axes", i), declared, lanes))
    return with_marks([*state, *stacks], Reliability())


def _map(
    inputs: list[Value], body: Body, outer: Mapping[str, Value], lanes: Evaluations
) -> list[Value]:
    def item(value: Value, index: int) -> Value:
        if not isinstance(value.exact, list):
            return value
        fits = [isinstance(lane, list) and len(lane) == len(value.exact) for lane in value.lanes]
        items = [lane[index] if ok else FAILED for lane, ok in zip(value.lanes, fits, strict=True)]
        return Value(items, value.dtype, value.marks)

    rows = [
        body.run(
            {n: item(v, index) for n, v in zip(body.inputs, inputs, strict=True)}, outer, lanes
        )
        for index in range(len(inputs[0].exact))
    ]
    sequences = []
    for index, declared in enumerate(body.declared_outputs):
        items = [row[index] for row in rows]
        columns = [[each.lanes[lane] for each in items] for lane in range(lanes.count)]
        whole = [FAILED if any(each is FAILED for each in c) else c for c in columns]
        dtype = items[0].dtype if items else declared_dtype(declared.type)
        sequences.append(Value(whole, dtype, marks_of([*inputs, *items])))
    return sequences


def _varies(value: Value) -> bool:
    return any(lane is FAILED or not np.array_equal(lane, value.exact) for lane in value.lanes)


def _slice(value: Value, position: int, axis: int) -> Value:
    shape = value.exact.shape
    pieces = {
        id(lane): np.asarray(lane.take(position, axis)) if np.shape(lane) == shape else FAILED
        for lane in value.lanes
    }
    return Value([pieces[id(lane)] for lane in value.lanes], value.dtype, value.marks)


def _stack(
    items: list[Value], axis: int, declared: onnx.ValueInfoProto, lanes: Evaluations
) -> Value:
    if not items:
        doubt = "the spec gives no shape for what a loop of no trips collects"
        dims = declared.type.tensor_type.shape.dim
        dtype = declared_dtype(declared.type)
        if axis or dtype is None or not dims or not all(dim.HasField("dim_value") for dim in dims):
            return lanes.unknown(Reliability(doubt=doubt))
        return lanes.enter(np.zeros([0, *(dim.dim_value for dim in dims)], dtype), Reliability())
    stacks: dict[tuple[int, ...], Any] = {}
    columns = [[item.lanes[lane] for item in items] for lane in range(lanes.count)]
    for column in columns:
        if (key := tuple(map(id, column))) not in stacks:
            fits = all(each is not FAILED and each.shape == column[0].shape for each in column)
            stacks[key] = float_types.widen(np.stack(column, axis)) if fits else FAILED
    marks = marks_of(items)
    if stacks[tuple(map(id, columns[0]))] is FAILED:
        return lanes.unknown(
            marks | Reliability(doubt="a loop collects values of different shapes")
        )
    return Value([stacks[tuple(map(id, column))] for column in columns], items[0].dtype, marks)
