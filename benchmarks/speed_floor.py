"""The node tests as a bare loop: create, run and compare, with nothing around it.

This runs in one process on the target's interpreter. There is no isolation, placement or report.
"""

import time
from typing import Any

import numpy as np
import onnxruntime as ort

from epcheck.records.messages import Stack
from epcheck.worker import sessions, values
from epcheck.worker.narrow_types import Bits

DataSet = tuple[dict[str, Any], list[Any]]
_FATAL = 4


def floor(
    cases: list[tuple[bytes, list[DataSet]]], stack: Stack, keep_open: bool
) -> tuple[float, float, int]:
    """Wall seconds, CPU seconds, and how many cases agree."""
    ort.set_default_logger_severity(_FATAL)
    _idle = _session(cases[0][0], stack) if keep_open else None
    wall, cpu = time.perf_counter(), time.process_time()
    agreed = sum(_agrees(model, data_sets, stack) for model, data_sets in cases)
    return time.perf_counter() - wall, time.process_time() - cpu, agreed


def _session(model: bytes, stack: Stack) -> Any:
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = _FATAL, 1
    providers = sessions.add_providers(stack, options)
    return ort.InferenceSession(model, options, providers=providers, enable_fallback=0)


def _agrees(model: bytes, data_sets: list[DataSet], stack: Stack) -> bool:
    try:
        session = _session(model, stack)
        return all(_close(values.run(session, feeds)[0], wanted) for feeds, wanted in data_sets)
    except Exception:  # onnxruntime's share no other base
        return False


def _close(got: Any, wanted: Any) -> bool:
    if isinstance(wanted, list):
        return len(got) == len(wanted) and all(map(_close, got, wanted))
    got, wanted = (np.asarray(b.array if (b := Bits.of(x)) else x) for x in (got, wanted))
    if got.shape != wanted.shape or wanted.dtype.kind != "f":
        return bool(np.array_equal(got, wanted))
    return bool(np.allclose(got, wanted, rtol=1e-3, atol=1e-7, equal_nan=True))
