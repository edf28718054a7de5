"""The comparison of ONNX's own test runner, which the public scoreboard counts by."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from epcheck.checks.verdicts import unless_provider_ran, with_remark
from epcheck.model.types import Step
from epcheck.records.observations import SessionRecord
from epcheck.records.results import Verdict

_BFLOAT16_RTOL = 2**-6


def passes(record: SessionRecord, steps: Sequence[Step], rtol: float, atol: float) -> bool:
    """Like that runner, it doesn't ask which provider did the work."""
    return len(record.runs) == len(steps) and all(
        name in run.outputs and _similar(run.outputs[name], wanted, rtol, atol)
        for run, step in zip(record.runs, steps, strict=True)
        for name, wanted in (step.expected or {}).items()
    )


def where_it_disagrees(
    record: SessionRecord, verdict: Verdict, passed: bool, atol: float
) -> Verdict:
    """The rule never makes a failure, nor excuses a wrong value, but bears on what is proved."""
    if passed:
        if verdict.metrics.get("stored_disputed"):
            text = "agrees with the float64 evaluation, and by ONNX's rule with the stored output"
            kept = {k: v for k, v in verdict.metrics.items() if k in ("precision", "override")}
            return unless_provider_ran(record, Verdict("pass", text, metrics=kept))
        if verdict.kind == "mismatch":
            return with_remark(verdict, "ONNX's own rule, which is wider here, accepts it")
        if verdict.status == "inconclusive" and verdict.metrics.get("too_wide"):
            text = "agrees with the stored output by ONNX's own rule, which is narrower here"
            return replace(verdict, status="pass", message=text)
        return verdict
    if verdict.status == "pass" and (why := verdict.metrics.get("open")):
        text = f"it differs from the stored output where the spec leaves it open: {why}"
        return replace(verdict, status="inconclusive", message=text)
    if verdict.status == "pass" and verdict.metrics.get("overflowed"):
        text = "it overflows, as the spec's own steps may, where the stored output is finite"
        return replace(verdict, status="inconclusive", message=text)
    if verdict.status == "pass" and not atol:
        text = "the case wants tiny values to more digits than the spec's own formula gives"
        return replace(verdict, status="inconclusive", message=text)
    right = verdict.status in ("pass", "fallback")
    return with_remark(verdict, "ONNX's own rule rejects it") if right else verdict


def _similar(got: Any, wanted: Any, rtol: float, atol: float) -> bool:
    if isinstance(got, list) and isinstance(wanted, list):
        pairs = zip(got, wanted, strict=False)
        return len(got) == len(wanted) and all(_similar(a, b, rtol, atol) for a, b in pairs)
    if not (isinstance(got, np.ndarray) and isinstance(wanted, np.ndarray)):
        return got is None and wanted is None
    if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        return False
    if wanted.dtype == object:
        return bool((got == wanted).all())
    if got.tobytes() == wanted.tobytes():
        return True
    if wanted.dtype.name == "bfloat16":
        rtol = max(rtol, _BFLOAT16_RTOL)
    if wanted.dtype.isbuiltin != 1:  # one of ml_dtypes'
        got, wanted = got.astype(np.float32), wanted.astype(np.float32)
    with np.errstate(all="ignore"):
        return bool(np.isclose(got, wanted, rtol, atol, equal_nan=True).all())
