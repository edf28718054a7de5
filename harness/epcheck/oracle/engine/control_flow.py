"""Evaluates If, Loop, Scan and SequenceMap, and hands the search operators to `search`.

The exact evaluation and its perturbed replicas go through each body together, as the variants of
one `Value`. The exact evaluation decides how many trips a loop makes.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from epcheck.oracle import float_types
from epcheck.oracle.engine import search
from epcheck.oracle.engine.evaluations import (
    FAILED,
    Evaluations,
    Reliability,
    Value,
    reliability_of,
)
from epcheck.oracle.engine.operator import Operator, declared_dtype


@dataclass(frozen=True)
class Body:
    """A subgraph of a node, which already has the values that it reads from outer graphs."""

    run: Callable[[Sequence[Value]], list[Value]]
    """Computes the subgraph's outputs from its inputs."""
    declared_outputs: Sequence[onnx.ValueInfoProto]


def handles(op: Operator) -> bool:
    if op.name == "Scan":
        return op.version >= 9
    return op.name in ("If", "Loop", "SequenceMap") or search.handles(op)


def run(
    op: Operator,
    bodies: Mapping[str, Body],
    inputs: Sequence[Value | None],
    evaluations: Evaluations,
) -> list[Value]:
    """Returns the node's outputs. `bodies` has its subgraphs, by the attribute's name."""
    present = [value for value in inputs if value is not None]
    if any(value.exact is FAILED for value in present):
        return [evaluations.unknown(reliability_of(inputs))] * len(op.node.output)
    if search.handles(op):
        subgraphs = {name: body.run for name, body in bodies.items()}
        return search.run(op, subgraphs, inputs, evaluations)
    if op.name == "If":
        return _if(present[0], bodies)
    if op.name == "SequenceMap":
        return _sequence_map(present, bodies["body"], evaluations)
    if op.name == "Loop":
        return _loop(op, inputs, bodies["body"], evaluations)
    return _scan(op, present, bodies["body"], evaluations)


def _if(condition: Value, bodies: Mapping[str, Body]) -> list[Value]:
    """Lets each evaluation take the branch that its own variant of the condition picks."""
    picks = [None if variant is FAILED else bool(variant.item()) for variant in condition.variants]
    branches: dict[bool | None, list[Value]] = {}
    for pick, name in (False, "else_branch"), (True, "then_branch"):
        if pick in picks:
            branches[pick] = bodies[name].run([])
    outputs = []
    for output, exact in enumerate(branches[picks[0]]):
        variants = [
            FAILED if pick is None else branches[pick][output].variants[index]
            for index, pick in enumerate(picks)
        ]
        outputs.append(Value(variants, exact.dtype, exact.reliability))
    return _as_outputs(outputs, _inherited_from_control(condition))


def _loop(
    op: Operator, inputs: Sequence[Value | None], body: Body, evaluations: Evaluations
) -> list[Value]:
    max_trips, first_condition, *rest = inputs
    state = [value for value in rest if value is not None]
    condition = first_condition or evaluations.new_value(np.array(True), Reliability())
    reliability = _inherited_from_control(max_trips, first_condition)
    unstable = Reliability(unstable_because=f"rounding may change the number of trips of {op}")
    if max_trips and _varies(max_trips):
        reliability |= unstable
    collected: list[list[Value]] = []
    while max_trips is None or len(collected) < max_trips.exact.item():
        if first_condition:
            reliability |= _inherited_from_control(condition)
            if _varies(condition):
                reliability |= unstable
            if condition.exact is FAILED or not condition.exact.item():
                break
        trip = evaluations.new_value(np.array(len(collected), np.int64), Reliability())
        condition, *outputs = body.run([trip, condition, *state])
        state = outputs[: len(state)]
        collected.append(outputs[len(state) :])
    stacks = [
        _stack([outputs[index] for outputs in collected], 0, declared, evaluations)
        for index, declared in enumerate(body.declared_outputs[1 + len(state) :])
    ]
    return _as_outputs([*state, *stacks], reliability)


def _scan(op: Operator, inputs: list[Value], body: Body, evaluations: Evaluations) -> list[Value]:
    def attribute(name: str, index: int) -> int:
        return int(op.attributes[name][index]) if name in op.attributes else 0

    states = len(inputs) - op.attributes["num_scan_inputs"]
    state, scanned = inputs[:states], inputs[states:]
    collected: list[list[Value]] = []
    for trip in range(scanned[0].exact.shape[attribute("scan_input_axes", 0)]):
        slices = []
        for index, value in enumerate(scanned):
            position = -1 - trip if attribute("scan_input_directions", index) else trip
            slices.append(_slice(value, position, attribute("scan_input_axes", index)))
        outputs = body.run([*state, *slices])
        state = outputs[:states]
        collected.append(outputs[states:])
    stacks = []
    for index, declared in enumerate(body.declared_outputs[states:]):
        items = [outputs[index] for outputs in collected]
        if attribute("scan_output_directions", index):
            items.reverse()
        stacks.append(_stack(items, attribute("scan_output_axes", index), declared, evaluations))
    return _as_outputs([*state, *stacks], Reliability())


def _sequence_map(inputs: list[Value], body: Body, evaluations: Evaluations) -> list[Value]:
    collected = [
        body.run([_item(value, position) for value in inputs])
        for position in range(len(inputs[0].exact))
    ]
    sequences = []
    for index, declared in enumerate(body.declared_outputs):
        items = [outputs[index] for outputs in collected]
        variants = [
            FAILED if any(item is FAILED for item in sequence) else sequence
            for sequence in _by_evaluation(items, evaluations)
        ]
        dtype = items[0].dtype if items else declared_dtype(declared.type)
        sequences.append(Value(variants, dtype, reliability_of([*inputs, *items])))
    return sequences


def _inherited_from_control(*controls: Value | None) -> Reliability:
    """What outputs inherit from a condition or trip count. An unknown one hides their shape too."""
    reliability = reliability_of(controls)
    return reliability | Reliability(shape_unknown=reliability.unknown_because is not None)


def _as_outputs(values: Sequence[Value], inherited: Reliability) -> list[Value]:
    """Makes a body's results the node's. Their order and limits held only inside the body."""
    return [
        replace(value, reliability=value.reliability | inherited, unordered=None, limits=None)
        for value in values
    ]


def _varies(value: Value) -> bool:
    return any(x is FAILED or not np.array_equal(x, value.exact) for x in value.variants)


def _by_evaluation(items: list[Value], evaluations: Evaluations) -> list[list[Any]]:
    """For each evaluation, its variant of every item."""
    return [[item.variants[index] for item in items] for index in range(evaluations.count)]


def _item(value: Value, position: int) -> Value:
    """One item of a sequence. A tensor is passed whole to each call of SequenceMap's body."""
    if not isinstance(value.exact, list):
        return value
    variants = [
        items[position] if isinstance(items, list) and len(items) == len(value.exact) else FAILED
        for items in value.variants
    ]
    return Value(variants, value.dtype, value.reliability)


def _slice(value: Value, position: int, axis: int) -> Value:
    """One slice of a scanned input. Variants that shared an object still do."""
    shape = value.exact.shape
    slices = {
        id(x): np.asarray(x.take(position, axis)) if np.shape(x) == shape else FAILED
        for x in value.variants
    }
    return Value([slices[id(x)] for x in value.variants], value.dtype, value.reliability)


def _stack(
    items: list[Value], axis: int, declared: onnx.ValueInfoProto, evaluations: Evaluations
) -> Value:
    """Stacks what each trip gave for one scan output."""
    if not items:
        dims, dtype = declared.type.tensor_type.shape.dim, declared_dtype(declared.type)
        if axis or dtype is None or not dims or not all(dim.HasField("dim_value") for dim in dims):
            reason = "the spec gives no shape for what a loop of no trips collects"
            return evaluations.unknown(Reliability(unknown_because=reason))
        empty = np.zeros([0, *(dim.dim_value for dim in dims)], dtype)
        return evaluations.new_value(empty, Reliability())
    stacks: dict[tuple[int, ...], Any] = {}  # evaluations with the same items share one stack
    variants = []
    for arrays in _by_evaluation(items, evaluations):
        if (key := tuple(map(id, arrays))) not in stacks:
            fits = all(x is not FAILED and x.shape == arrays[0].shape for x in arrays)
            stacks[key] = float_types.widen(np.stack(arrays, axis)) if fits else FAILED
        variants.append(stacks[key])
    reliability = reliability_of(items)
    if variants[0] is FAILED:
        reason = "a loop collects values of different shapes"
        return evaluations.unknown(reliability | Reliability(unknown_because=reason))
    return Value(variants, items[0].dtype, reliability)
