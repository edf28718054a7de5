"""Compares a provider's inner tensor with the evaluation's, and continues from the provider's.

Errors then can't pile up, so each node of a deep model is held to its own rounding error.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from epcheck.oracle import float_types
from epcheck.oracle.compare import compare, is_unmasked
from epcheck.oracle.engine.evaluations import Evaluations, Reliability, Value
from epcheck.oracle.engine.tolerance import expected_output, with_fast
from epcheck.oracle.expected import ExpectedOutput, LayerComparison
from epcheck.oracle.float_types import FLOAT64, Array, is_integer, is_quantized, is_real, magnitude
from epcheck.records.overrides import Override

_SLACK = 2.0**-13
"""A compiler may work out an exposed tensor apart from the copy that later nodes read. So each
float may be off by this much of its tensor's usual size, or by a last digit in 16 bits."""
_MAX_SHARE_OF_OUTLIERS = 0.001
"""Among millions of elements, the few replicas come close to some by luck. Those get double."""
_MAX_SHARE_OFF_BY_ONE = 0.05
"""Integer kernels rescale in fixed point, which moves this share of the codes by a step at most."""


def compare_layer(
    got: Any,
    value: Value,
    evaluations: Evaluations,
    override: Override | None,
    fast: tuple[Value, Evaluations] | None = None,
) -> LayerComparison:
    """Judges the provider's tensor `got` by the evaluation's `value`, or else by the `fast` one."""
    expected = expected_output(value, evaluations)
    if expected.doubt or expected.shaky or expected.cpu_only or expected.unordered:
        return LayerComparison(judged=False)
    comparison = compare(got, expected, override)
    if comparison.difference and fast:
        expected = with_fast(expected, *fast)
        comparison = compare(got, expected, override)
    if comparison.difference and (widened := _with_slack(got, expected, evaluations)):
        if expected.fast:
            widened = replace(widened, fast=_with_slack(got, expected.fast, evaluations))
        comparison = compare(got, widened, override)
        comparison = replace(comparison, used=max(comparison.used, 1.0))
    if comparison.unproven or _proves_nothing(expected, differs=bool(comparison.difference)):
        return LayerComparison(judged=False)
    used = comparison.used
    if not comparison.difference and _are_alike(got, expected.value) and is_quantized(got.dtype):
        # One step is a code's whole tolerance, so it matters how many codes have taken it.
        share = np.count_nonzero(got != expected.value) / max(got.size, 1)
        used = min(1.0, share / _MAX_SHARE_OFF_BY_ONE)
    return LayerComparison(
        difference=comparison.difference,
        used=used,
        symptom=comparison.symptom,
        figures=comparison.figures,
        sqnr=sqnr(got, value.exact, expected),
    )


def _proves_nothing(expected: ExpectedOutput, differs: bool) -> bool:
    """True if a tensor is mostly open, or if it differs where rounding moves it by half its size.

    A few replicas don't show how far such rounding can go.
    """
    allowed = expected.allowed
    if allowed is None or not isinstance(expected.value, np.ndarray) or not allowed.size:
        return False
    if not expected.padded and np.isinf(allowed).mean() > 0.5:
        return True
    if not (differs and is_real(expected.value.dtype)):
        return False
    size = np.linalg.norm(magnitude(float_types.widen(expected.value)))
    return bool(0 < size < 2 * np.linalg.norm(magnitude(allowed)))


def _with_slack(
    got: Any, expected: ExpectedOutput, evaluations: Evaluations
) -> ExpectedOutput | None:
    """The expectation, widened for what only an inner tensor may show. None if nothing applies."""
    right = expected.value
    if not _are_alike(got, right) or not (is_real(right.dtype) or is_quantized(right.dtype)):
        return None
    allowed = np.zeros(right.shape) if expected.allowed is None else expected.allowed
    error = np.abs(got.astype(FLOAT64) - right.astype(FLOAT64))
    if is_real(right.dtype):
        slack = max(_SLACK, 2 * float_types.roundoff(evaluations.working_type(right.dtype)))
        size = magnitude(float_types.widen(right)) + float_types.typical_size(
            right[is_unmasked(right)]
        )
        allowed = allowed + slack * size
        if np.count_nonzero(error > allowed) <= 1 + _MAX_SHARE_OF_OUTLIERS * error.size:
            allowed = np.where(error > allowed, 2 * allowed, allowed)
        return replace(expected, allowed=np.asarray(allowed))
    if np.mean(error > allowed) <= _MAX_SHARE_OFF_BY_ONE:
        return replace(expected, allowed=np.asarray(np.maximum(allowed, 1)))
    return None


def as_value(got: Any, computed: Value, evaluations: Evaluations) -> Value:
    """The provider's tensor, as the input of later nodes.

    Those may have read a 16-bit tensor before it was rounded, or before it overflowed.
    """
    value = evaluations.new_value(got, Reliability(from_data=True), computed.dtype)
    if value.dtype is None or not float_types.is_float64(exact := value.exact):
        return value
    working = evaluations.working_type(value.dtype)
    if working.itemsize != 2 or not _are_alike(exact, computed.exact):
        return value
    # Masks and counts are whole numbers that no node has rounded.
    if not evaluations.is_unrounded(computed) or float_types.differs(exact, np.rint(exact)).any():
        error = float_types.roundoff(working) * magnitude(exact)
        for replica in evaluations.replicas:
            value.variants[replica] = np.asarray(exact + error * evaluations.noise(exact.shape))
    if (overflowed := np.isinf(exact) & np.isfinite(computed.exact)).any():
        value.variants[evaluations.alternatives[0]] = np.where(overflowed, computed.exact, exact)
    return replace(value, lowered=False)


def sqnr(got: Any, right: Any, expected: ExpectedOutput) -> float | None:
    """The signal-to-noise ratio in dB. None if there is no error, or nothing to measure."""
    if expected.doubt or not (
        _are_alike(got, right) and (is_real(right.dtype) or is_integer(right.dtype))
    ):
        return None
    actual, signal = got.astype(FLOAT64), right.astype(FLOAT64)
    judged: Array = np.isfinite(actual) & np.isfinite(signal)
    if expected.allowed is not None:
        judged &= np.isfinite(expected.allowed)
    actual, signal = actual[judged], signal[judged]
    noise = np.linalg.norm(actual - signal)
    if is_integer(right.dtype) and signal.size:  # a zero point is no signal
        signal = signal - signal.mean()
    ratio = 20 * np.log10(np.linalg.norm(signal) / noise)
    return round(float(ratio), 1) if np.isfinite(ratio) else None


def _are_alike(got: Any, right: Any) -> bool:
    """True for two tensors of the same shape, which both hold floats or both don't."""
    if not (isinstance(got, np.ndarray) and isinstance(right, np.ndarray)):
        return False
    return got.shape == right.shape and is_real(got.dtype) == is_real(right.dtype)
