"""ONNX's reference evaluator. This runs in a worker, as it can be slow or fail natively."""

from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator


def evaluate(path: str, steps: list[dict[str, Any]]) -> list[dict[str, Any]]:
    evaluator = ReferenceEvaluator(onnx.load(path))
    with np.errstate(all="ignore"):
        return [
            dict(zip(evaluator.output_names, evaluator.run(None, feeds), strict=True))
            for feeds in steps
        ]
