"""Puts the other right answers of a node into the wild lanes."""

from typing import Any

import numpy as np

from epcheck.oracle import float_types
from epcheck.oracle.engine import rounding_classes, unspecified
from epcheck.oracle.engine.evaluations import FAILED, Evaluations
from epcheck.oracle.engine.source_errors import ignoring_source_errors
from epcheck.oracle.engine.unspecified import AllowedAlternative, NodeContext
from epcheck.oracle.float_types import Array


def open_choice(
    rows: list[list[Any]], situation: NodeContext, lanes: Evaluations
) -> AllowedAlternative | None:
    exact, choice = rows[0], None
    with ignoring_source_errors():  # a source may reject a rule's variant inputs
        choice = unspecified.choice_in(situation)
    if choice is None and situation.op.name in rounding_classes.CHOOSERS:
        choice = _near_tie(situation, [rows[lane] for lane in lanes.replicas])
    for lane, other in zip(lanes.wild, choice.others if choice else (), strict=False):
        rows[lane] = list(map(_overlaid, rows[lane], exact, other))
    return choice


def limits(
    choice: AllowedAlternative, situation: NodeContext, output: int
) -> tuple[Array, Array] | None:
    """The range of the finite values that the node itself may give."""
    op, exact = situation.op, situation.outputs[output]
    options = [exact, *(other[output] for other in choice.others)]
    if choice.among == "anything" or any(np.shape(each) != exact.shape for each in options):
        return None
    if exact.dtype == np.int64 and op.name in {*rounding_classes.CHOOSERS, "MaxPool"}:
        x = situation.values[0]
        axis = op.attributes.get("axis", -1 if op.name == "TopK" else 0)
        if op.name == "TopK" and output == 0:
            return None
        return np.array(0.0), np.array((x.size if op.name == "MaxPool" else x.shape[axis]) - 1.0)
    if not (float_types.is_wide(exact) or op.name == "Cast"):
        return None
    values = np.stack(options).astype(float_types.FLOAT64)
    if choice.among == "inputs":
        floats = [value for value in situation.values if float_types.is_wide(value)]
        values = np.concatenate([each.ravel() for each in (values, *floats)])
    finite = np.isfinite(values)
    low = np.min(values, 0, where=finite, initial=np.inf)
    return np.asarray(low), np.asarray(np.max(values, 0, where=finite, initial=-np.inf))


def _near_tie(situation: NodeContext, replicas: list[list[Any]]) -> AllowedAlternative | None:
    """An index that flips may go to any contender, however far away."""
    *values, index = situation.outputs
    if float_types.is_wide(index):
        return None
    flipped = index
    for row in replicas:
        flipped = _overlaid(flipped, index, row[-1])
    if flipped is FAILED or np.array_equal(flipped, index):
        return None
    why = f"rounding decides a near tie in {situation.op.name}"
    return AllowedAlternative(why, [[*values, flipped]], "inputs")


def _overlaid(lane: Any, exact: Any, other: Any) -> Any:
    """`lane`, with `other` wherever that departs from the exact value."""
    if lane is FAILED or other is FAILED:
        return FAILED
    if other is exact or lane.shape != exact.shape:
        return lane
    if other.shape != exact.shape:
        return other
    return np.where(float_types.differs(other, exact), other, lane)
