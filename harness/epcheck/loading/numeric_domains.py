"""Finds the values that suit an input which the graph only computes with."""

import math
from collections.abc import Sequence

from epcheck.model.domains import Domain, NonZero, Uniform
from epcheck.model.random_values import integer_limits
from epcheck.model.types import TensorSpec
from epcheck.model.uses import Use, UseIndex

_QUOTIENTS = {("Div", 1), ("Mod", 1)}
DIVISORS = {*_QUOTIENTS, ("Reciprocal", 0)}

# Operators that take negative numbers in any operand, or in their first.
_ANY_OPERAND = {
    *("Abs", "Add", "And", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "Clip"),
    *("Concat", "Einsum", "Equal", "Gemm", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
    *("MatMul", "Max", "Min", "Mul", "Neg", "Not", "Or", "Relu", "Sign", "Sub", "Sum", "Where"),
}
_FIRST_OPERAND = {
    *("ArgMax", "ArgMin", "CumSum", "DequantizeLinear", "Div", "Expand", "Flatten", "Gather"),
    *("Identity", "Mod", "Pad", "ReduceL1", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"),
    *("Reshape", "Slice", "Split", "Squeeze", "Tile", "TopK", "Transpose", "Trilu", "Unsqueeze"),
}


def as_divisor(spec: TensorSpec, uses: Sequence[Use], flow: UseIndex) -> Domain | None:
    """Values that keep a divisor from zero, where an integer one can kill the process."""
    integer = integer_limits(spec.elem_type) is not None
    offsets = {use.offset for use in uses if use.operand in DIVISORS}
    truncated = not integer and any(_casts_to_integer(use) for use in uses)
    if offsets == {0} and not truncated:
        return NonZero()
    # Products and sums of positive numbers are positive.
    if offsets or (integer and any(u.operand in _QUOTIENTS for u in flow.influences(spec.name))):
        low = 1 - math.floor(min({0, *offsets}))
        return Uniform(low, low + 8)
    return None


def as_signed(spec: TensorSpec, flow: UseIndex) -> Domain | None:
    """Negative integers too, where nothing that follows can take them for a count or an index."""
    limits = integer_limits(spec.elem_type)
    # What a subgraph returns isn't followed.
    if not limits or limits[0] >= -128 or flow.has_subgraphs:
        return None
    return Uniform(-9, 9) if all(map(_takes_negatives, flow.influences(spec.name))) else None


def _casts_to_integer(use: Use) -> bool:
    return use.node.op_type == "Cast" and integer_limits(use.attribute("to", 0)) is not None


def _takes_negatives(use: Use) -> bool:
    op, position = use.operand
    if op == "Cast":
        return (integer_limits(use.attribute("to", 0)) or (-1, 0))[0] < 0
    return op in _ANY_OPERAND or (position == 0 and op in _FIRST_OPERAND)
