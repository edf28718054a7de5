"""Provides `ask`, which has the oracle evaluate a small graph and then judges outputs by it."""

import numpy as np
import pytest

from epcheck.checks.parity import judge as parity
from epcheck.model.types import Step
from epcheck.records.arithmetic import Arithmetic
from epcheck.records.observations import CallRecord, Placement, SessionRecord
from support import open_run_context, parse

TYPES = {"float32": "float", "float64": "double", "object": "string"}


@pytest.fixture(scope="session")
def run_context(tmp_path_factory, answer_cache):
    run_context = open_run_context(tmp_path_factory.mktemp("oracle"))
    yield run_context
    run_context.close()


class Question:
    """A graph on given inputs, with the oracle's answer. Its main output is called `y`."""

    def __init__(self, run_context, body, outputs, opset, precision, stored, gpu, feeds):
        feeds = {k: array(v) for k, v in feeds.items()}
        inputs = ", ".join(
            f"{TYPES.get(v.dtype.name, v.dtype.name)}{list(v.shape) if v.ndim else ''} {name}"
            for name, v in feeds.items()
        )
        header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
        self.model = run_context.model(parse(f"{header} g ({inputs}) => ({outputs}) {body}"), None)
        self.steps = [Step(feeds, {}, None if stored is None else {"y": array(stored)})]
        self.precision = precision
        arithmetic = Arithmetic(fast_algorithms=gpu)
        self.answer = run_context.oracle.answer(self.model, self.steps, precision, arithmetic)
        self.expected = self.answer[0]["y"]

    def verdict(self, y, provider="Acme", override=None, **others):
        """The parity verdict on a provider that gave these outputs."""
        outputs = {name: array(value) for name, value in {"y": y, **others}.items()}
        run = CallRecord(0, outputs=outputs)
        record = SessionRecord(provider, False, CallRecord(0), (run,), Placement({provider: 1}))
        return parity.compare_outputs(record, self.steps, self.answer, self.precision, override)

    def status(self, y, **others):
        return self.verdict(y, **others).status


def array(value):
    """Converts a value to an array. A list becomes float32."""
    return np.array(value, np.float32) if isinstance(value, list) else np.asarray(value)


@pytest.fixture
def ask(run_context):
    """Makes a `Question` from a graph's body in ONNX's text syntax, and its inputs by name."""

    def ask(body, outputs="float[] y", opset=21, precision="fp32", stored=None, gpu=False, **feeds):
        return Question(run_context, body, outputs, opset, precision, stored, gpu, feeds)

    return ask
