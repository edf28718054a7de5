"""Computes a model's right outputs and their tolerances. This package runs in a worker.

The graph is evaluated as written, node by node, in float64. No implementation of an operator is
trusted alone: several evaluators (epcheck's kernels, onnx.reference, the CPU provider) compute each
node, and vote. The winner then computes the node again in each of several replicas, which are
perturbed by the rounding error that a correct provider might make. How far the replicas have
drifted by the graph's outputs sets each element's tolerance. A few more evaluations take the other
choices that the spec allows, and the elements that they change may have any of those values.

`graphs` walks the graph, and `nodes` handles one node, with `voting`, `replicas` and
`alternatives`. `tolerance` turns the result into an `ExpectedOutput`. See docs/verdicts.md.
"""

import contextlib
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from epcheck.oracle.engine.evaluations import (
    FEW_REPLICAS,
    LARGE_BYTES,
    MANY_REPLICAS,
    Evaluations,
    TooManyReplicas,
)
from epcheck.oracle.engine.graphs import Interpreter, inline_functions
from epcheck.oracle.engine.source_errors import OutOfMemory, stop_if_out_of_memory
from epcheck.oracle.engine.tolerance import expected_output
from epcheck.oracle.expected import to_plain
from epcheck.records.targets import Precision


def prepare() -> None:
    """Does nothing. Calling it imports this package, outside the evaluation's time limit."""


def evaluate(
    path: str, steps: list[dict[str, Any]], precision: Precision, ask_cpu: bool
) -> list[dict[str, Any]]:
    """Returns each step's expected outputs as plain data. A lack of memory raises MemoryError.

    Without `ask_cpu`, the CPU provider is not among the evaluators.
    """
    try:
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                return _evaluate_steps(Path(path), steps, precision, ask_cpu)
        except Exception as error:
            stop_if_out_of_memory(error)
            raise
    except OutOfMemory as error:
        raise MemoryError(str(error)) from None


def _evaluate_steps(
    path: Path, steps: list[dict[str, Any]], precision: Precision, ask_cpu: bool
) -> list[dict[str, Any]]:
    """Evaluates each step with many replicas, or with few if the model or its data is large."""
    model = inline_functions(onnx.load(path, load_external_data=False))
    external = any(map(onnx.external_data_helper.uses_external_data, model.graph.initializer))
    interpreter = Interpreter(model, path.parent, ask_cpu)
    answers = []
    for feeds in steps:
        input_bytes = sum(getattr(value, "nbytes", 0) for value in feeds.values())
        answer = None
        if not external and path.stat().st_size + MANY_REPLICAS * input_bytes <= LARGE_BYTES:
            with contextlib.suppress(TooManyReplicas):
                answer = _evaluate_step(interpreter, feeds, Evaluations(MANY_REPLICAS, precision))
        if answer is None:
            answer = _evaluate_step(interpreter, feeds, Evaluations(FEW_REPLICAS, precision))
        answers.append(answer)
    return answers


def _evaluate_step(
    interpreter: Interpreter, feeds: dict[str, Any], evaluations: Evaluations
) -> dict[str, Any]:
    values = interpreter.run(feeds, evaluations)
    outputs = {name: expected_output(value, evaluations) for name, value in values.items()}
    for name, expected in outputs.items():
        if expected.unordered:
            axis, key = expected.unordered
            # If rounding decides which elements TopK picks, its indices can't pair the values up.
            if (allowed := outputs[key].allowed) is not None and allowed.any():
                outputs[name] = replace(expected, unordered=(axis, name))
    return {name: to_plain(expected) for name, expected in outputs.items()}
