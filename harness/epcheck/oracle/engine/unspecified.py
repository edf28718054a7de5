"""Finds where the ONNX spec allows a node more than one result.

Each rule in `_RULES` covers one such case. It returns other outputs that would be just as right,
or None if it doesn't apply to the node.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes
import numpy as np

from epcheck.oracle.engine.evaluators import Evaluate
from epcheck.oracle.engine.op_groups import names
from epcheck.oracle.engine.operator import Operator
from epcheck.oracle.float_types import (
    FLOAT64,
    Array,
    DType,
    differs,
    is_float,
    is_float64,
    is_integer,
    largest_finite,
)
from epcheck.oracle.kernels import KERNELS
from epcheck.oracle.kernels.standard.windows import average_pool


@dataclass(frozen=True)
class NodeContext:
    """A node with its exact inputs and outputs, and the evaluator that computed them."""

    op: Operator
    inputs: Sequence[Any]
    outputs: list[Any]
    evaluate: Evaluate
    rng: np.random.Generator
    working_type: DType | None
    """The type that the target computes the first output in."""


@dataclass(frozen=True)
class AllowedAlternative:
    """Other outputs that a node may give, and the choice that the spec leaves open."""

    reason: str
    options: list[list[Any]]
    """Each option is a full list of the node's outputs."""
    bound: Literal["none", "inputs", "options"] = "none"
    """The range that an open element must stay in: none, that of the inputs, or of the options."""
    padding: bool = False
    """True if the open elements are padding."""


_MAY_OVERFLOW = names(
    """Add Sub Mul Neg Abs Pow PRelu Sum ReduceSum ReduceProd ReduceL1 ReduceSumSquare CumSum
    CumProd MatMul Gemm Einsum"""
)
_COMPARE_VALUES = names(
    """Max Min ReduceMax ReduceMin MaxPool GlobalMaxPool ArgMax ArgMin TopK Hardmax Clip Sign
    Unique NonMaxSuppression ThresholdedRelu Shrink"""
)


def find_alternative(node: NodeContext) -> AllowedAlternative | None:
    """Applies the first rule that gives other outputs. None if the spec fixes the outputs."""
    for rule in _RULES:
        alternative = rule(node)
        if alternative and any(_differ(option, node.outputs) for option in alternative.options):
            return alternative
    return None


def _differ(a: list[Any], b: list[Any]) -> bool:
    return any(x.shape != y.shape or differs(x, y).any() for x, y in zip(a, b, strict=True))


def _any_value(reason: str, node: NodeContext, where: Array) -> AllowedAlternative:
    """Allows the masked elements any value. The options are extremes, which show downstream."""
    return AllowedAlternative(reason, [[y] for y in _with_extremes(node.outputs[0], where)])


def _with_extremes(output: Any, where: Array | None) -> list[Any]:
    """Four variants of an output, each with another extreme value in the masked elements."""
    extremes: list[Any] = [np.nan, 1e30, -1e30, 0]
    if where is None or not where.any():
        return [output] * len(extremes)
    if is_integer(output.dtype):
        limits = ml_dtypes.iinfo(output.dtype)
        extremes = [limits.max, limits.min, 0, 1]
    elif output.dtype == object:
        extremes = ["", "?", "", "?"]
    return [np.where(where, np.array(value, output.dtype), output) for value in extremes]


def _declared_by_the_kernel(node: NodeContext) -> AllowedAlternative | None:
    op = node.op
    find = KERNELS[op.name].unspecified if op.name in KERNELS else None
    found = find(op, node.inputs, op.by_position(node.outputs)) if find else None
    if found is None:
        return None
    if found.options:
        options = [op.without_omitted(option) for option in found.options]
        return AllowedAlternative(found.reason, options, "options")
    by_output = map(_with_extremes, node.outputs, op.without_omitted(found.masks))
    options = [list(outputs) for outputs in zip(*by_output, strict=True)]
    return AllowedAlternative(found.reason, options, padding=found.padding)


def _out_of_range(exact: Array, dtype: DType) -> Array:
    limits = ml_dtypes.iinfo(dtype)
    return np.asarray(~((exact >= limits.min) & (exact < limits.max + 1)))


def _integer_overflow(node: NodeContext) -> AllowedAlternative | None:
    """An integer result that doesn't fit its type is undefined. float64 shows which don't."""
    if node.op.name not in _MAY_OVERFLOW or not is_integer(node.outputs[0].dtype):
        return None
    operands = 1 if node.op.name.startswith(("Reduce", "Cum")) else len(node.inputs)
    floats = [None if x is None else x.astype(FLOAT64) for x in node.inputs[:operands]]
    exact, output = node.evaluate([*floats, *node.inputs[operands:]])[0], node.outputs[0]
    # At the very edge of a 64-bit range float64 can't tell, but a wrapped result is far away.
    wrapped = _out_of_range(exact, output.dtype) & ~(np.abs(exact - output) < 1e-9 * np.abs(exact))
    return _any_value("integer overflow", node, wrapped)


def _integer_division(node: NodeContext) -> AllowedAlternative | None:
    if node.op.name not in ("Div", "Mod") or not is_integer(node.outputs[0].dtype):
        return None
    a, b = node.inputs
    overflows = (a == np.iinfo(a.dtype).min) & (b.astype(FLOAT64) == -1)
    return _any_value("integer division by zero, or overflow", node, (b == 0) | overflows)


def _cast_out_of_range(node: NodeContext) -> AllowedAlternative | None:
    """Casting a float that is out of range is undefined, as is quantizing a NaN."""
    casts = node.op.node.op_type in ("Cast", "QuantizeLinear")
    if not casts or not is_integer(node.outputs[0].dtype):
        return None
    x = node.inputs[0]
    if not is_float(x.dtype):
        return None
    x, dtype = x.astype(FLOAT64), node.outputs[0].dtype
    undefined = _out_of_range(np.trunc(x), dtype) if node.op.name == "Cast" else np.isnan(x)
    return _any_value("a cast of a value that the integer type can't hold", node, undefined)


def _fraction_in_four_bits(node: NodeContext) -> AllowedAlternative | None:
    """A cast to 4 bits or fewer may round, as ONNX's note says, or truncate, as its code does."""
    output = node.outputs[0]
    if node.op.name != "Cast" or not is_integer(output.dtype) or not is_float(node.inputs[0].dtype):
        return None
    x = node.inputs[0].astype(FLOAT64)
    rounded, cut = np.rint(x), np.trunc(x)
    if ml_dtypes.iinfo(output.dtype).bits > 4 or np.array_equal(rounded, cut, equal_nan=True):
        return None
    reason = "how a cast to so few bits rounds"
    if (undefined := _out_of_range(rounded, output.dtype)).any():
        return _any_value(reason, node, undefined | (rounded != cut))
    options = [[rounded.astype(output.dtype)], [cut.astype(output.dtype)]]
    return AllowedAlternative(reason, options, "options")


def _long_shift(node: NodeContext) -> AllowedAlternative | None:
    """Before opset 28, a shift by the type's width, or one that loses high bits, is undefined."""
    if node.op.name != "BitShift" or node.op.version >= 28:
        return None
    x, distance = node.inputs
    undefined = distance >= 8 * x.itemsize
    if node.op.attributes["direction"] == "LEFT":
        undefined = undefined | (node.outputs[0] >> distance != x)
    return _any_value("a shift past the type's width", node, undefined)


def _mean_of_nothing(node: NodeContext) -> AllowedAlternative | None:
    if node.op.name not in ("ReduceMean", "GlobalAveragePool") or node.inputs[0].size:
        return None
    return _any_value("the mean of an empty set", node, np.array(True))


def _overflow_of_squares(node: NodeContext) -> AllowedAlternative | None:
    """ReduceL2 may overflow, as it is defined as the root of a sum of squares in the same type."""
    if node.op.name != "ReduceL2" or node.working_type is None or not is_float64(node.outputs[0]):
        return None
    overflows = node.outputs[0] > np.sqrt(largest_finite(node.working_type))
    option = [np.where(overflows, np.inf, node.outputs[0])]
    return AllowedAlternative("squares that overflow inside ReduceL2", [option], "options")


def _overhanging_window(node: NodeContext) -> AllowedAlternative | None:
    """With ceil_mode a window may reach past the padding, and that part may or may not count."""
    op = node.op
    if op.name != "AveragePool":
        return None
    if not (op.attributes.get("ceil_mode") and op.attributes.get("count_include_pad")):
        return None
    option = list(average_pool(op, node.inputs[0], overhang_counts=1))
    return AllowedAlternative("the divisor of a window past the padding", [option], "options")


def _default_bound(node: NodeContext) -> AllowedAlternative | None:
    """A bound that Clip isn't given may be the largest finite number, or no bound at all."""
    if node.op.name != "Clip" or node.working_type is None or not is_float64(node.outputs[0]):
        return None
    limit = largest_finite(node.working_type)
    option = [np.asarray(np.clip(node.outputs[0], -limit, limit))]
    return AllowedAlternative("whether Clip without a bound keeps infinity", [option], "options")


def _comparison_with_nan(node: NodeContext) -> AllowedAlternative | None:
    """An operator that compares may treat NaN as the largest value, the smallest, or zero."""
    name, inputs = node.op.name, node.inputs
    if name not in _COMPARE_VALUES or not any(is_float64(x) and np.isnan(x).any() for x in inputs):
        return None
    stand_ins = [np.inf, -np.inf, 0.0]
    if name == "Clip" and node.working_type is not None:  # its default bounds
        stand_ins += [largest_finite(node.working_type), -largest_finite(node.working_type)]
    options = [
        node.evaluate([np.where(np.isnan(x), value, x) if is_float64(x) else x for x in inputs])
        for value in stand_ins
    ]
    if name in ("ArgMax", "ArgMin", "Hardmax"):
        # Several NaNs need not tie either. Here the NaN wins that would lose a tie.
        x, positions = inputs[0], np.arange(inputs[0].size).reshape(inputs[0].shape)
        ranks = x.size - positions if node.op.attributes.get("select_last_index") else positions + 1
        extreme = -1e30 if name == "ArgMin" else 1e30
        options.append(node.evaluate([np.where(np.isnan(x), extreme * ranks, x)]))
    first, *rest = node.outputs
    as_largest, as_smallest = options[0][0], options[1][0]
    if is_float64(first) and name != "Hardmax" and as_largest.shape == first.shape:
        # Or the NaN propagates to every element that it affects.
        affected = differs(as_largest, as_smallest) if as_smallest.shape == first.shape else False
        options.insert(3, [np.where(affected, np.nan, first), *rest])
    return AllowedAlternative(f"how {name} orders NaN", options, "inputs")


def _infinite_logit(node: NodeContext) -> AllowedAlternative | None:
    """The other logits get a share of 0 by the formula, but NaN by the function body."""
    if node.op.name not in ("Softmax", "LogSoftmax") or not np.isposinf(node.inputs[0]).any():
        return None
    x = node.inputs[0]
    y = node.evaluate([np.where(np.isposinf(x), 1e300, x)])[0]
    option = [np.where(y < -1e299, -np.inf, y)]
    return AllowedAlternative("a softmax over an infinite logit", [option], "options")


def _order_of_unsorted(node: NodeContext) -> AllowedAlternative | None:
    if node.op.name != "TopK" or node.op.attributes.get("sorted", 1):
        return None
    axis = node.op.attributes.get("axis", -1)
    rolled = [np.roll(output, 1, axis) for output in node.outputs]
    flipped = [np.flip(output, axis) for output in node.outputs]
    return AllowedAlternative("the order of an unsorted TopK", [rolled, flipped])


def _ties(node: NodeContext) -> AllowedAlternative | None:
    """MaxPool and NonMaxSuppression don't say which of equal values wins, as ArgMax and TopK do."""
    pools = node.op.name == "MaxPool" and len(node.outputs) == 2
    if not pools and node.op.name != "NonMaxSuppression":
        return None
    x = node.inputs[0 if pools else 1].astype(FLOAT64)
    # Ranks keep every strict order, and leave room to break the ties both ways.
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape).astype(FLOAT64)
    ramp = np.arange(x.size).reshape(x.shape) / (2 * max(x.size, 1))
    options = []
    for sign in 1, -1:
        if pools:
            options.append([node.outputs[0], node.evaluate([ranks + sign * ramp])[1]])
        else:
            scores = x * (1 + sign * 4e-7 * (ramp > node.rng.uniform(0, 0.5, x.shape)))
            options.append(node.evaluate([node.inputs[0], scores, *node.inputs[2:]]))
    return AllowedAlternative(f"which of equal values {node.op.name} picks", options, "inputs")


def _repeated_indices(node: NodeContext) -> AllowedAlternative | None:
    """A scatter without a reduction may apply the updates to one element in any order."""
    if node.op.name not in ("Scatter", "ScatterElements", "ScatterND"):
        return None
    if node.op.attributes.get("reduction", "none") != "none":
        return None
    data, indices, updates = node.inputs
    axes = node.op.attributes.get("axis", 0)
    if node.op.name == "ScatterND":
        axes = tuple(range(indices.ndim - 1))
    backwards = node.evaluate([data, np.flip(indices, axes).copy(), np.flip(updates, axes).copy()])
    return AllowedAlternative("which update of a repeated index wins", [backwards], "inputs")


_RULES: tuple[Callable[[NodeContext], AllowedAlternative | None], ...] = (
    _declared_by_the_kernel,
    _integer_overflow,
    _integer_division,
    _fraction_in_four_bits,
    _cast_out_of_range,
    _long_shift,
    _mean_of_nothing,
    _overflow_of_squares,
    _overhanging_window,
    _comparison_with_nan,
    _infinite_logit,
    _default_bound,
    _order_of_unsorted,
    _ties,
    _repeated_indices,
)
