"""Combines the outputs stored with a model with those that the oracle has computed.

A stored output is the right answer. The evaluation supplies its tolerance.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from epcheck.oracle import float_types
from epcheck.oracle.compare import as_array, compare, error_ratios
from epcheck.oracle.expected import ExpectedOutput
from epcheck.oracle.float_types import Array, is_real, magnitude, roundoff, widen
from epcheck.oracle.ordering import in_wanted_order
from epcheck.records.targets import Precision

SOURCE = "the stored output"
_DECIMALS = (4, 5, 6)


def with_stored(
    computed: Mapping[str, ExpectedOutput], stored: Mapping[str, Any], precision: Precision
) -> dict[str, ExpectedOutput]:
    """The expected outputs of one run. An output that isn't stored stays as computed."""
    with np.errstate(all="ignore"):
        arranged = in_wanted_order(stored, computed)
        return {
            name: _merge(expected, arranged[name], precision) if name in stored else expected
            for name, expected in computed.items()
        }


def _merge(computed: ExpectedOutput, stored: Any, precision: Precision) -> ExpectedOutput:
    """The expectation for an output that is both computed and stored."""
    if computed.random:
        return computed  # a stored draw is just one draw
    if computed.doubt:
        return _merge_with_unknown(computed, stored, precision)
    if compare(stored, computed).difference is None:
        if computed.distance is not None:
            # Two values that are both close enough to the exact one may still be far apart.
            return _replace_both(computed, stored=stored, cpu_only=None)
        # The stored value is one rounding of the exact value, which makes the better centre.
        return _replace_both(computed, source=SOURCE, cpu_only=None)
    value = computed.value
    same_type_and_shape = (
        isinstance(stored, np.ndarray)
        and isinstance(value, np.ndarray)
        and (stored.shape, stored.dtype) == (value.shape, value.dtype)
    )
    if computed.cpu_only or not same_type_and_shape:
        overruled = None if computed.cpu_only else computed
        expected = _with_tolerance_by_type(stored, precision)
        return replace(expected, shaky=computed.shaky, computed=overruled)
    if _abbreviates(stored, value):
        return _replace_both(computed, source=f"{SOURCE}, to its last decimal")
    allowed = np.zeros(value.shape) if computed.allowed is None else computed.allowed
    if is_real(stored.dtype) and computed.allowed is not None:
        # Where the two disagree, the computed tolerance may not cover the stored value's rounding.
        rounding = 8 * roundoff(stored.dtype) * magnitude(widen(stored))
        allowed = allowed + np.where(error_ratios(stored, computed, allowed) > 1, rounding, 0)
    overruling = _replace_both(computed, value=stored, source=SOURCE, computed=computed)
    return replace(overruling, allowed=allowed)


def _replace_both(expected: ExpectedOutput, **changes: Any) -> ExpectedOutput:
    """Changes an expectation, and the wider one for fast convolutions with it."""
    fast = replace(expected.fast, **changes) if expected.fast else None
    return replace(expected, fast=fast, **changes)


def _merge_with_unknown(
    unknown: ExpectedOutput, stored: Any, precision: Precision
) -> ExpectedOutput:
    """The expectation for a stored output whose value the evaluators couldn't decide."""
    guess = unknown.computed
    if guess and compare(stored, guess).difference is None:
        return replace(guess, source=SOURCE, cpu_only=None)
    expected = replace(_with_tolerance_by_type(stored, precision), shaky=unknown.shaky)
    if guess is None or guess.allowed is None or expected.allowed is None:
        return expected
    if guess.allowed.shape != expected.allowed.shape:
        return expected
    # A wrong evaluator still shows how much the rest of the graph magnifies rounding.
    return replace(expected, allowed=np.maximum(expected.allowed, guess.allowed))


def _abbreviates(stored: Array, value: Array) -> bool:
    """True if `stored` is `value` typed in with a few decimals, as some of ONNX's outputs are."""
    if stored.dtype not in (float_types.FLOAT32, float_types.FLOAT64):
        return False
    # Zeros and other round numbers don't show that any digits were left out.
    if _has_at_most(stored, _DECIMALS[0] - 1).all():
        return False
    for decimals in _DECIMALS:
        if _has_at_most(stored, decimals).all():
            cut = (np.abs(stored - value) < 10.0**-decimals) & ~_has_at_most(value, decimals)
            return bool((cut | (stored == value)).all())
    return False


def _has_at_most(array: Array, decimals: int) -> Array:
    return np.asarray(array == np.round(array.astype(float), decimals).astype(array.dtype))


def _with_tolerance_by_type(stored: Any, precision: Precision) -> ExpectedOutput:
    """Gives a stored output a fixed tolerance, for when no evaluation can supply one."""
    if isinstance(stored, list):
        parts = tuple(_with_tolerance_by_type(item, precision) for item in stored)
        return ExpectedOutput(stored, parts=parts, source=SOURCE)
    if stored is None or not is_real(as_array(stored).dtype):
        return ExpectedOutput(stored, source=SOURCE)
    array = as_array(stored)
    dtype = float_types.working_type(array.dtype, "fp16" if precision == "tf32" else precision)
    relative = roundoff(dtype) * (16 if dtype.itemsize == 2 else 512)
    size = magnitude(widen(array)) + float_types.typical_size(array)
    source = f"{SOURCE}, with a tolerance by type"
    return ExpectedOutput(stored, np.asarray(relative * size), source=source)
