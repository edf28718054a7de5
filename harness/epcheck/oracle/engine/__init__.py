"""Evaluates a graph as written, in float64, beside replicas that round as a provider may.

This runs in a worker. See docs/verdicts.md.
"""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from epcheck.oracle.engine.band import wanted_of
from epcheck.oracle.engine.functions import inlined
from epcheck.oracle.engine.graphs import Interpreter
from epcheck.oracle.engine.lanes import Lanes
from epcheck.oracle.ordering import sorted_by_value_if_unstable
from epcheck.oracle.wanted import to_plain
from epcheck.records.targets import Precision

# A deep graph's errors are alike across a tensor, so fewer replicas are enough to gauge them.
_REPLICAS, _REPLICAS_IF_LARGE, _LARGE_BYTES = 16, 6, 4 << 20


def evaluate(
    path: str, steps: list[dict[str, Any]], precision: Precision, ask_cpu: bool
) -> list[dict[str, Any]]:
    model = inlined(onnx.load(path, load_external_data=False))
    external = any(map(onnx.external_data_helper.uses_external_data, model.graph.initializer))
    answers = []
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        interpreter = Interpreter(model, Path(path).parent, ask_cpu)
        for feeds in steps:
            size = Path(path).stat().st_size + 16 * sum(
                getattr(v, "nbytes", 0) for v in feeds.values()
            )
            large = external or size > _LARGE_BYTES
            lanes = Lanes(_REPLICAS_IF_LARGE if large else _REPLICAS, precision)
            values = interpreter.run(feeds, lanes)
            answer = {name: wanted_of(value, lanes) for name, value in values.items()}
            answers.append({k: to_plain(w) for k, w in sorted_by_value_if_unstable(answer).items()})
    return answers
