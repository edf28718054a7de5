"""Recognizes float arithmetic that no correct provider rounds, such as sums of small integers.

Such a result gets no tolerance, so the spec's rules for ties and steps apply to it exactly.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from epcheck.oracle import float_types
from epcheck.oracle.engine.op_groups import names
from epcheck.oracle.engine.operator import Operator
from epcheck.oracle.float_types import Array, DType, is_float64

_CORRECTLY_ROUNDED = names("Add Sub Mul")
_SUMS = names("Sum ReduceSum CumSum Range")
_SHAPE_ARITHMETIC = names("Div Sqrt Pow Reciprocal ReduceProd ReduceMean") | _CORRECTLY_ROUNDED
_FINEST_FRACTION = 256


def is_exact(op: Operator, inputs: Sequence[Any], y: Array, dtype: DType, on_host: bool) -> bool:
    """True if any provider computes the output `y` exactly, in the type `dtype`.

    `on_host` says that the node depends only on constants and shapes, so the host computes it.
    """
    floats = [value for value in inputs if is_float64(value)]
    if op.name in _SUMS:
        total = sum(float(np.abs(value).sum()) for value in floats)
        return _are_on_grid(floats, 1) and total * float_types.roundoff(dtype) < 1
    simple = (
        (on_host and op.name in _SHAPE_ARITHMETIC)
        or (op.name in _CORRECTLY_ROUNDED and _are_on_grid(floats, _FINEST_FRACTION))
        or (op.name == "Mul" and any(v.size == 1 and is_power_of_two(v).all() for v in floats))
        or (op.name == "Div" and bool(is_power_of_two(inputs[1]).all()))
    )
    return simple and _is_representable(y, dtype)


def is_power_of_two(array: Array) -> Array:
    return np.asarray(np.frexp(np.abs(array.astype(float)))[0] == 0.5)


def is_exact_remainder(x: Array, divisor: Array) -> bool:
    """True if a float Mod must be exact: the numbers are simple, or most quotients are huge.

    With huge quotients, a tolerance for rounding the quotient would accept any remainder.
    """
    huge = np.abs(x / divisor) > 1000
    return _are_on_grid([x, divisor], _FINEST_FRACTION) or bool(2 * huge.sum() >= huge.size)


def size_depends_on_rounding(op: Operator, inputs: Sequence[Any]) -> bool:
    """True if the output's size is the floor or ceiling of a float that is nearly an integer."""
    if op.name == "Range" and is_float64(inputs[0]):
        sizes = (inputs[1] - inputs[0]) / inputs[2]
    elif op.name in ("Resize", "Upsample"):
        index = 2 if op.name == "Resize" and op.version >= 11 else 1
        scales = inputs[index] if len(inputs) > index else None
        if scales is None or not scales.size:
            return False
        axes = op.attributes.get("axes", range(inputs[0].ndim))
        sizes = scales * [inputs[0].shape[axis] for axis in axes]
    else:
        return False
    gap = np.abs(sizes - np.rint(sizes))
    return bool(((gap > 0) & (gap < 1e-6 * np.abs(sizes))).any())


def _are_on_grid(arrays: Sequence[Array], steps: int) -> bool:
    """True if all elements are multiples of `1 / steps`."""
    # The first few elements decide for nearly all real data.
    heads = [array.flat[:16] for array in arrays]
    return all((a * steps == np.rint(a * steps)).all() for a in (*heads, *arrays))


def _is_representable(y: Array, dtype: DType) -> bool:
    """True if `dtype` holds every element exactly, and none as a subnormal."""
    subnormal = (y != 0) & (np.abs(y) < float_types.smallest_normal(dtype))
    return not (subnormal | float_types.differs(y, y.astype(dtype).astype(y.dtype))).any()
