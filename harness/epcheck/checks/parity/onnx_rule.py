"""Compares outputs as ONNX's own test runner does, which ONNX's public scoreboard counts by."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from epcheck.checks.parity.metrics import ParityMetrics
from epcheck.checks.verdicts import unless_provider_ran, with_remark
from epcheck.model.types import Step
from epcheck.records.observations import SessionRecord
from epcheck.records.results import Verdict

_BFLOAT16_RTOL = 2**-6


def passes(record: SessionRecord, steps: Sequence[Step], rtol: float, atol: float) -> bool:
    """True if every output is close to the stored one, whichever provider computed it."""
    return len(record.runs) == len(steps) and all(
        name in run.outputs and _is_close(run.outputs[name], stored, rtol, atol)
        for run, step in zip(record.runs, steps, strict=True)
        for name, stored in (step.expected or {}).items()
    )


def where_it_disagrees(
    record: SessionRecord, verdict: Verdict, passed: bool, atol: float
) -> Verdict:
    """Adjusts epcheck's verdict on a node test, given whether ONNX's rule `passed` it.

    The rule never makes a failure, nor excuses a wrong value, but it bears on what is proved.
    """
    metrics = ParityMetrics.read(verdict.metrics)
    if passed:
        if metrics.stored_disputed:
            text = "agrees with the float64 evaluation, and by ONNX's rule with the stored output"
            kept = metrics.model_dump(include={"precision", "override"}, exclude_unset=True)
            return unless_provider_ran(record, Verdict("pass", text, metrics=kept))
        if verdict.kind == "mismatch":
            return with_remark(verdict, "ONNX's own rule, which is wider here, accepts it")
        if verdict.status == "inconclusive" and metrics.too_wide:
            text = "agrees with the stored output by ONNX's own rule, which is narrower here"
            return replace(verdict, status="pass", message=text)
    elif verdict.status == "pass" and (why := _why_rejection_proves_nothing(metrics, atol)):
        return replace(verdict, status="inconclusive", message=why)
    elif verdict.status in ("pass", "fallback"):
        return with_remark(verdict, "ONNX's own rule rejects it")
    return verdict


def _why_rejection_proves_nothing(metrics: ParityMetrics, atol: float) -> str | None:
    """Why outputs that epcheck passes and ONNX's rule rejects count as neither right nor wrong."""
    if metrics.open:
        return f"it differs from the stored output where the spec leaves it open: {metrics.open}"
    if metrics.overflowed:
        return "it overflows, as the spec's own steps may, where the stored output is finite"
    if not atol:
        return "the case wants tiny values to more digits than the spec's own formula gives"
    return None


def _is_close(got: Any, stored: Any, rtol: float, atol: float) -> bool:
    if isinstance(got, list) and isinstance(stored, list):
        pairs = zip(got, stored, strict=False)
        return len(got) == len(stored) and all(_is_close(a, b, rtol, atol) for a, b in pairs)
    if not (isinstance(got, np.ndarray) and isinstance(stored, np.ndarray)):
        return got is None and stored is None
    if (got.shape, got.dtype) != (stored.shape, stored.dtype):
        return False
    if stored.dtype == object:
        return bool((got == stored).all())
    if got.tobytes() == stored.tobytes():
        return True
    if stored.dtype.isbuiltin != 1:  # a type from ml_dtypes
        if stored.dtype.name == "bfloat16":
            rtol = max(rtol, _BFLOAT16_RTOL)
        got, stored = got.astype(np.float32), stored.astype(np.float32)
    with np.errstate(all="ignore"):
        return bool(np.isclose(got, stored, rtol, atol, equal_nan=True).all())
