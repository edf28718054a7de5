"""A stored output is the right answer. The evaluation supplies its tolerance."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from epcheck.oracle import float_types
from epcheck.oracle.compare import as_array, compare, shares
from epcheck.oracle.expected import ExpectedOutput
from epcheck.oracle.ordering import in_wanted_order
from epcheck.records.targets import Precision

SOURCE = "the stored output"
_UNITS_WITHOUT_AN_EVALUATION = {float_types.FLOAT16: 16, float_types.BFLOAT16: 16}
_UNITS_OTHERWISE = 512
_DECIMALS = (4, 5, 6)


def with_stored(
    computed: Mapping[str, ExpectedOutput], stored: Mapping[str, Any], precision: Precision
) -> dict[str, ExpectedOutput]:
    with np.errstate(all="ignore"):
        arranged = in_wanted_order(stored, computed)
        return {
            name: _merge(wanted, arranged[name], precision) if name in stored else wanted
            for name, wanted in computed.items()
        }


def _merge(computed: ExpectedOutput, stored: Any, precision: Precision) -> ExpectedOutput:
    if computed.random:
        return computed  # a stored draw is just one draw
    if computed.doubt:
        return _settle_doubt(computed, stored, precision)
    if compare(stored, computed).difference is None:
        # It is one honest rounding of the exact answer, which makes the better centre.
        return replace(computed, source=SOURCE, cpu_only=None)
    value = computed.value
    same_form = (
        isinstance(stored, np.ndarray)
        and isinstance(value, np.ndarray)
        and (stored.shape, stored.dtype) == (value.shape, value.dtype)
    )
    if computed.cpu_only or not same_form:
        rival = None if computed.cpu_only else computed
        return replace(_by_type(stored, precision), shaky=computed.shaky, computed=rival)
    if _is_printed_form_of(value, stored):
        return replace(computed, source=f"{SOURCE}, to its last decimal")
    allowed = np.zeros(value.shape) if computed.allowed is None else computed.allowed
    if float_types.is_real(stored.dtype) and computed.allowed is not None:
        rounding = (
            8
            * float_types.roundoff(stored.dtype)
            * float_types.magnitude(float_types.widen(stored))
        )
        allowed = allowed + np.where(shares(stored, computed, allowed) > 1, rounding, 0)
    return replace(computed, value=stored, allowed=allowed, source=SOURCE, computed=computed)


def _settle_doubt(doubted: ExpectedOutput, stored: Any, precision: Precision) -> ExpectedOutput:
    leading = doubted.computed
    if leading and compare(stored, leading).difference is None:
        return replace(leading, source=SOURCE, cpu_only=None)
    wanted = replace(_by_type(stored, precision), shaky=doubted.shaky)
    if leading is None or leading.allowed is None or wanted.allowed is None:
        return wanted
    # A wrong source still shows how much the rest of the graph magnifies rounding.
    fits = leading.allowed.shape == wanted.allowed.shape
    return replace(wanted, allowed=np.maximum(wanted.allowed, leading.allowed)) if fits else wanted


def _is_printed_form_of(value: float_types.Array, stored: float_types.Array) -> bool:
    """Whether the stored numbers were typed in with a few decimals, as some of ONNX's are."""
    if stored.dtype not in (float_types.FLOAT32, float_types.FLOAT64):
        return False
    # Zeros and other round numbers don't show that any digits were left out.
    if (stored == np.round(stored.astype(float), _DECIMALS[0] - 1).astype(stored.dtype)).all():
        return False
    for decimals in _DECIMALS:
        short = [a == np.round(a.astype(float), decimals).astype(a.dtype) for a in (stored, value)]
        if short[0].all():
            cut = (np.abs(stored - value) < 10.0**-decimals) & ~short[1]
            return bool((cut | (stored == value)).all())
    return False


def _by_type(stored: Any, precision: Precision) -> ExpectedOutput:
    """With no evaluation to derive a tolerance from, one by type has to do."""
    if isinstance(stored, list):
        parts = tuple(_by_type(item, precision) for item in stored)
        return ExpectedOutput(stored, parts=parts, source=SOURCE)
    if stored is None or not float_types.is_real(as_array(stored).dtype):
        return ExpectedOutput(stored, source=SOURCE)
    array = as_array(stored)
    dtype = float_types.working_type(array.dtype, "fp16" if precision == "tf32" else precision)
    unit = float_types.roundoff(dtype) * _UNITS_WITHOUT_AN_EVALUATION.get(dtype, _UNITS_OTHERWISE)
    size = float_types.magnitude(float_types.widen(array)) + float_types.typical(array)
    return ExpectedOutput(
        stored, np.asarray(unit * size), source=f"{SOURCE}, with a tolerance by type"
    )
