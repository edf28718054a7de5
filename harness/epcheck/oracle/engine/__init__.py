"""Evaluates a graph as written, in float64, beside replicas that round as a provider may.

This runs in a worker. See docs/verdicts.md.
"""

import contextlib
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from epcheck.oracle.engine.evaluations import (
    FEW_REPLICAS,
    MANY_REPLICAS,
    Evaluations,
    TooManyReplicas,
)
from epcheck.oracle.engine.functions import inlined
from epcheck.oracle.engine.graphs import Interpreter
from epcheck.oracle.engine.source_errors import (
    OutOfMemory,
    stop_if_out_of_memory,
)
from epcheck.oracle.engine.tolerance import wanted_of
from epcheck.oracle.expected import to_plain
from epcheck.oracle.ordering import sorted_by_value_if_unstable
from epcheck.records.targets import Precision

_LARGE_BYTES = 4 << 20


def prepare() -> None:
    """Does nothing. Calling it imports this package, which no time limit should have to cover."""


def evaluate(
    path: str, steps: list[dict[str, Any]], precision: Precision, ask_cpu: bool
) -> list[dict[str, Any]]:
    """Each output at each step, as plain data. Any lack of memory raises MemoryError."""
    try:
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                return _evaluate(Path(path), steps, precision, ask_cpu)
        except Exception as error:
            stop_if_out_of_memory(error)
            raise
    except OutOfMemory as error:
        raise MemoryError(str(error)) from None


def _evaluate(
    path: Path, steps: list[dict[str, Any]], precision: Precision, ask_cpu: bool
) -> list[dict[str, Any]]:
    model = inlined(onnx.load(path, load_external_data=False))
    external = any(map(onnx.external_data_helper.uses_external_data, model.graph.initializer))
    interpreter = Interpreter(model, path.parent, ask_cpu)
    answers = []
    for feeds in steps:
        input_bytes = sum(getattr(value, "nbytes", 0) for value in feeds.values())
        answer = None
        if not external and path.stat().st_size + MANY_REPLICAS * input_bytes <= _LARGE_BYTES:
            with contextlib.suppress(TooManyReplicas):
                answer = _answer(interpreter, feeds, Evaluations(MANY_REPLICAS, precision))
        if answer is None:
            answer = _answer(interpreter, feeds, Evaluations(FEW_REPLICAS, precision))
        answers.append(answer)
    return answers


def _answer(interpreter: Interpreter, feeds: dict[str, Any], lanes: Evaluations) -> dict[str, Any]:
    values = interpreter.run(feeds, lanes)
    wanted = {name: wanted_of(value, lanes) for name, value in values.items()}
    return {name: to_plain(each) for name, each in sorted_by_value_if_unstable(wanted).items()}
