"""The state suite's plainest case, with which `compiled` finds out what a target can save."""

from pathlib import Path

import numpy as np
import onnx.parser

from epcheck.loading.load import load_generated
from epcheck.model.types import Model, Step

CASE_ID = "state/probe"
# Nearly every provider takes one of these nodes.
_TEXT = """
<ir_version: 9, opset_import: ["": 17]>
probe (float[1,1,2,2] x) => (float[1,1,2,2] y)
<float[1,1,1,1] k = {0.5}, float[2,2] w = {1, 2, 3, 4}> {
  a = Conv(x, k)
  b = Relu(a)
  c = MatMul(b, w)
  y = Add(c, x)
}
"""


def make_model(scratch: Path) -> Model:
    x = np.array([0.7, -1.3, 2.1, 0.4], np.float32).reshape(1, 1, 2, 2)
    steps = [Step({"x": x}, {}), Step({"x": -x}, {})]
    return load_generated(CASE_ID, onnx.parser.parse_model(_TEXT), steps, scratch)
