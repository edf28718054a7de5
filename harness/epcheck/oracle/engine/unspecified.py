"""What the spec leaves open. Each rule gives other outputs that would be just as right."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes
import numpy as np

from epcheck.oracle.engine.evaluators import Evaluate
from epcheck.oracle.engine.operator import Operator
from epcheck.oracle.engine.rounding_classes import names
from epcheck.oracle.float_types import (
    FLOAT64,
    Array,
    DType,
    differs,
    is_float,
    is_integer,
    is_wide,
    largest,
)
from epcheck.oracle.kernels.windows import average_pool


@dataclass(frozen=True)
class NodeContext:
    op: Operator
    values: Sequence[Any]
    outputs: list[Any]
    evaluate: Evaluate
    rng: np.random.Generator
    dtype: DType | None
    """What the first output is computed in."""


@dataclass(frozen=True)
class AllowedAlternative:
    why: str
    others: list[list[Any]]
    """Other sets of outputs."""
    among: Literal["anything", "inputs", "these"] = "anything"
    """What bounds an open element: nothing, the range of the inputs, or the options given."""


_MAY_OVERFLOW = names(
    """Add Sub Mul Neg Abs Pow PRelu Sum ReduceSum ReduceProd ReduceL1 ReduceSumSquare CumSum
    CumProd MatMul Gemm Einsum"""
)
_COMPARE_VALUES = names(
    """Max Min ReduceMax ReduceMin MaxPool GlobalMaxPool ArgMax ArgMin TopK Hardmax Clip Sign
    Unique NonMaxSuppression ThresholdedRelu Shrink"""
)


def choice_in(situation: NodeContext) -> AllowedAlternative | None:
    """None where the spec fixes the outputs."""
    for rule in _RULES:
        found = rule(situation)
        if found and any(_differ(other, situation.outputs) for other in found.others):
            return found
    return None


def _differ(a: list[Any], b: list[Any]) -> bool:
    return any(x.shape != y.shape or differs(x, y).any() for x, y in zip(a, b, strict=True))


def _anything(output: Array, where: Array) -> list[list[Any]]:
    """Extremes, so that whatever depends on these elements shows it."""
    if is_integer(output.dtype):
        limits = ml_dtypes.iinfo(output.dtype)
        choices: list[float] = [limits.max, limits.min, 0, 1]
    else:
        choices = [np.nan, 1e30, -1e30, 0]
    return [[np.where(where, np.array(choice, output.dtype), output)] for choice in choices]


def _outside(exact: Array, dtype: DType) -> Array:
    limits = ml_dtypes.iinfo(dtype)
    return np.asarray(~((exact >= limits.min) & (exact < limits.max + 1)))


def _integer_overflow(s: NodeContext) -> AllowedAlternative | None:
    if s.op.name not in _MAY_OVERFLOW or not is_integer(s.outputs[0].dtype):
        return None
    operands = 1 if s.op.name.startswith(("Reduce", "Cum")) else len(s.values)
    floats = [
        v.astype(FLOAT64) if i < operands and v is not None else v for i, v in enumerate(s.values)
    ]
    exact, output = s.evaluate(floats)[0], s.outputs[0]
    # At the very edge of a 64-bit range float64 can't tell, but a wrapped result is far away.
    wrapped = _outside(exact, output.dtype) & ~(np.abs(exact - output) < 1e-9 * np.abs(exact))
    return AllowedAlternative("integer overflow", _anything(output, wrapped))


def _integer_division(s: NodeContext) -> AllowedAlternative | None:
    if s.op.name not in ("Div", "Mod") or not is_integer(s.outputs[0].dtype):
        return None
    a, b = s.values
    lowest = (a == np.iinfo(a.dtype).min) & (b.astype(FLOAT64) == -1)
    return AllowedAlternative(
        "integer division by zero, or overflow", _anything(s.outputs[0], (b == 0) | lowest)
    )


def _cast_out_of_range(s: NodeContext) -> AllowedAlternative | None:
    if s.op.name not in ("Cast", "QuantizeLinear") or not is_integer(s.outputs[0].dtype):
        return None
    x = s.values[0]
    if not is_float(x.dtype):
        return None
    x, dtype = x.astype(FLOAT64), s.outputs[0].dtype
    undefined = _outside(np.trunc(x), dtype) if s.op.name == "Cast" else np.isnan(x)
    return AllowedAlternative(
        "a cast of a value that the integer type can't hold", _anything(s.outputs[0], undefined)
    )


def _fraction_in_four_bits(s: NodeContext) -> AllowedAlternative | None:
    """ONNX's note on these types rounds to the nearest even, and its reference truncates."""
    output = s.outputs[0]
    if s.op.name != "Cast" or not is_integer(output.dtype) or not is_float(s.values[0].dtype):
        return None
    x = s.values[0].astype(FLOAT64)
    rounded, cut = np.rint(x), np.trunc(x)
    if ml_dtypes.iinfo(output.dtype).bits > 4 or np.array_equal(rounded, cut, equal_nan=True):
        return None
    why = "how a cast to so few bits rounds"
    if (undefined := _outside(rounded, output.dtype)).any():
        return AllowedAlternative(why, _anything(output, undefined | (rounded != cut)))
    return AllowedAlternative(
        why, [[each.astype(output.dtype)] for each in (rounded, cut)], "these"
    )


def _long_shift(s: NodeContext) -> AllowedAlternative | None:
    if s.op.name != "BitShift" or s.op.version >= 28:
        return None
    x, distance = s.values
    undefined = distance >= 8 * x.itemsize
    if s.op.attributes["direction"] == "LEFT":
        undefined = undefined | (s.outputs[0] >> distance != x)
    return AllowedAlternative("a shift past the type's width", _anything(s.outputs[0], undefined))


def _mean_of_nothing(s: NodeContext) -> AllowedAlternative | None:
    if s.op.name not in ("ReduceMean", "GlobalAveragePool") or s.values[0].size:
        return None
    return AllowedAlternative("the mean of an empty set", _anything(s.outputs[0], np.array(True)))


def _overflow_of_squares(s: NodeContext) -> AllowedAlternative | None:
    """ReduceL2 is defined as the root of a sum of squares in the same type."""
    if s.op.name != "ReduceL2" or s.dtype is None or not is_wide(s.outputs[0]):
        return None
    overflows = s.outputs[0] > np.sqrt(largest(s.dtype))
    return AllowedAlternative(
        "squares that overflow inside ReduceL2",
        [[np.where(overflows, np.inf, s.outputs[0])]],
        "these",
    )


def _overhanging_window(s: NodeContext) -> AllowedAlternative | None:
    """With ceil_mode a window may reach past the padding, and that part may or may not count."""
    given = s.op.attributes
    if s.op.name != "AveragePool" or not (
        given.get("ceil_mode") and given.get("count_include_pad")
    ):
        return None
    return AllowedAlternative(
        "the divisor of a window past the padding",
        [list(average_pool(s.op, s.values[0], 1))],
        "these",
    )


def _default_bound(s: NodeContext) -> AllowedAlternative | None:
    """A bound that Clip isn't given is the largest finite number, or is no bound."""
    if s.op.name != "Clip" or s.dtype is None or not is_wide(s.outputs[0]):
        return None
    clipped = np.clip(s.outputs[0], -largest(s.dtype), largest(s.dtype))
    return AllowedAlternative(
        "whether Clip without a bound keeps infinity", [[np.asarray(clipped)]], "these"
    )


def _comparison_with_nan(s: NodeContext) -> AllowedAlternative | None:
    if s.op.name not in _COMPARE_VALUES or not any(
        is_wide(v) and np.isnan(v).any() for v in s.values
    ):
        return None
    is_clip = s.op.name == "Clip"
    defaults = (largest(s.dtype), -largest(s.dtype)) if is_clip and s.dtype is not None else ()
    stand_ins = [
        [np.where(np.isnan(v), value, v) if is_wide(v) else v for v in s.values]
        for value in (np.inf, -np.inf, 0.0, *defaults)
    ]
    if s.op.name in ("ArgMax", "ArgMin", "Hardmax"):
        # Nor need several NaNs tie: here the one that a tie would pass over wins.
        x, last = s.values[0], s.op.attributes.get("select_last_index")
        places = np.arange(x.size).reshape(x.shape)
        lead = (-1e30 if s.op.name == "ArgMin" else 1e30) * (
            x.size - places if last else places + 1
        )
        stand_ins.append([np.where(np.isnan(x), lead, x)])
    others = [s.evaluate(values) for values in stand_ins]
    first, *rest = s.outputs
    if is_wide(first) and s.op.name != "Hardmax" and others[0][0].shape == first.shape:
        # Or the NaN is handed on, to wherever it has a say.
        reached = (
            differs(others[0][0], others[1][0]) if others[1][0].shape == first.shape else False
        )
        others.insert(3, [np.where(reached, np.nan, first), *rest])
    return AllowedAlternative(f"how {s.op.name} orders NaN", others, "inputs")


def _beside_an_infinite_logit(s: NodeContext) -> AllowedAlternative | None:
    """The formula gives them no share. The function body, which subtracts the maximum, NaN."""
    if s.op.name not in ("Softmax", "LogSoftmax") or not np.isposinf(s.values[0]).any():
        return None
    x = s.values[0]
    beside = s.evaluate([np.where(np.isposinf(x), 1e300, x)])[0]
    beside = np.where(beside < -1e299, -np.inf, beside)
    return AllowedAlternative("a softmax over an infinite logit", [[beside]], "these")


def _order_of_unsorted(s: NodeContext) -> AllowedAlternative | None:
    if s.op.name != "TopK" or s.op.attributes.get("sorted", 1):
        return None
    axis = s.op.attributes.get("axis", -1)
    orders = (
        [np.roll(output, 1, axis) for output in s.outputs],
        [np.flip(o, axis) for o in s.outputs],
    )
    return AllowedAlternative("the order of an unsorted TopK", list(orders))


def _ties(s: NodeContext) -> AllowedAlternative | None:
    """ArgMax and TopK say which of equals wins; these two don't."""
    if s.op.name == "MaxPool" and len(s.outputs) == 2:
        contested = 0
    elif s.op.name == "NonMaxSuppression":
        contested = 1
    else:
        return None
    x = s.values[contested].astype(FLOAT64)
    # Ranks keep every strict order, and leave room to break the ties both ways.
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape).astype(FLOAT64)
    ramp = np.arange(x.size).reshape(x.shape) / (2 * max(x.size, 1))
    others = []
    for sign in 1, -1:
        if contested:
            nudged = x * (1 + sign * 4e-7 * (ramp > s.rng.uniform(0, 0.5, x.shape)))
            others.append(s.evaluate([s.values[0], nudged, *s.values[2:]]))
        else:
            others.append([s.outputs[0], s.evaluate([ranks + sign * ramp])[1]])
    return AllowedAlternative(f"which of equal values {s.op.name} picks", others, "inputs")


def _repeated_indices(s: NodeContext) -> AllowedAlternative | None:
    if s.op.name not in ("Scatter", "ScatterElements", "ScatterND"):
        return None
    if s.op.attributes.get("reduction", "none") != "none":
        return None
    data, indices, updates = s.values
    axes = (
        tuple(range(indices.ndim - 1))
        if s.op.name == "ScatterND"
        else s.op.attributes.get("axis", 0)
    )
    backwards = [data, np.flip(indices, axes).copy(), np.flip(updates, axes).copy()]
    return AllowedAlternative(
        "which update of a repeated index wins", [s.evaluate(backwards)], "inputs"
    )


_RULES: tuple[Callable[[NodeContext], AllowedAlternative | None], ...] = (
    _integer_overflow,
    _integer_division,
    _fraction_in_four_bits,
    _cast_out_of_range,
    _long_shift,
    _mean_of_nothing,
    _overflow_of_squares,
    _overhanging_window,
    _comparison_with_nan,
    _beside_an_infinite_logit,
    _default_bound,
    _order_of_unsorted,
    _ties,
    _repeated_indices,
)
