"""Where no honest provider rounds, so that the spec's rules for ties and steps bind."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from epcheck.oracle import float_types
from epcheck.oracle.engine.operator import Operator
from epcheck.oracle.engine.rounding_classes import names
from epcheck.oracle.float_types import Array, DType, is_wide

_CORRECTLY_ROUNDED = names("Add Sub Mul")
_COUNTING = names("Sum ReduceSum CumSum Range")
_SHAPE_ARITHMETIC = names("Div Sqrt Pow Reciprocal ReduceProd ReduceMean") | _CORRECTLY_ROUNDED
_FINEST_FRACTION = 256


def is_exact(op: Operator, values: Sequence[Any], y: Array, dtype: DType, folded: bool) -> bool:
    """`folded`: it depends only on constants and shapes, and so is computed on the host."""
    floats = [value for value in values if is_wide(value)]
    if op.name in _COUNTING:
        largest = sum(float(np.abs(value).sum()) for value in floats)
        return _on_a_grid(floats, 1) and largest * float_types.roundoff(dtype) < 1
    simple = (
        (folded and op.name in _SHAPE_ARITHMETIC)
        or (op.name in _CORRECTLY_ROUNDED and _on_a_grid(floats, _FINEST_FRACTION))
        or (op.name == "Mul" and any(v.size == 1 and is_power_of_two(v) for v in floats))
        or (op.name == "Div" and is_power_of_two(values[1]))
    )
    return simple and _fits(y, dtype)


def is_power_of_two(values: Array) -> bool:
    return bool((np.frexp(np.abs(values.astype(float)))[0] == 0.5).all())


def is_plain_remainder(values: Sequence[Any]) -> bool:
    """A float remainder of simple numbers, or mostly of quotients too large to be guessed at."""
    x, divisor = values
    huge = np.abs(x / divisor) > 1000
    return _on_a_grid([x, divisor], _FINEST_FRACTION) or bool(2 * huge.sum() >= huge.size)


def size_hangs_on_rounding(op: Operator, values: Sequence[Any]) -> bool:
    """A size is the floor or ceiling of a float that is all but whole."""
    if op.name == "Range" and is_wide(values[0]):
        sizes = (values[1] - values[0]) / values[2]
    elif op.name in ("Resize", "Upsample"):
        at = 2 if op.name == "Resize" and op.version >= 11 else 1
        scales = values[at] if len(values) > at else None
        if scales is None or not scales.size:
            return False
        axes = op.attributes.get("axes", range(values[0].ndim))
        sizes = scales * [values[0].shape[axis] for axis in axes]
    else:
        return False
    gap = np.abs(sizes - np.rint(sizes))
    return bool(((gap > 0) & (gap < 1e-6 * np.abs(sizes))).any())


def _on_a_grid(arrays: Sequence[Array], steps: int) -> bool:
    # The first few elements settle it for nearly all real data.
    heads = [array.flat[:16] for array in arrays]
    return all((a * steps == np.rint(a * steps)).all() for a in (*heads, *arrays))


def _fits(y: Array, dtype: DType) -> bool:
    subnormal = (y != 0) & (np.abs(y) < float_types.smallest_normal(dtype))
    return not (subnormal | float_types.differs(y, y.astype(dtype).astype(y.dtype))).any()
