import numpy as np
import pytest

from epcheck.checks import parity
from epcheck.corpus.model import Step
from epcheck.records.observations import Placement, Stage, Trial
from support import open_bench, parse

TYPES = {"float32": "float", "float64": "double", "object": "string"}


@pytest.fixture(scope="session")
def bench(tmp_path_factory, answer_cache):
    bench = open_bench(tmp_path_factory.mktemp("bench"))
    yield bench
    bench.close()


class Question:
    """A graph on given inputs, and the verdicts that some provider's outputs would get."""

    def __init__(self, bench, body, outputs, opset, precision, stored, feeds):
        feeds = {k: array(v) for k, v in feeds.items()}
        inputs = ", ".join(
            f"{TYPES.get(v.dtype.name, v.dtype.name)}{list(v.shape) if v.ndim else ''} {name}"
            for name, v in feeds.items()
        )
        header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
        self.model = bench.model(parse(f"{header} g ({inputs}) => ({outputs}) {body}"), None)
        self.steps = [Step(feeds, {}, None if stored is None else {"y": array(stored)})]
        self.precision = precision
        self.answer = bench.oracle.answer(self.model, self.steps, precision)
        self.wanted = self.answer[0]["y"]

    def verdict(self, y, provider="Acme", override=None, **others):
        outputs = {name: array(value) for name, value in {"y": y, **others}.items()}
        run = Stage(0, outputs=outputs)
        trial = Trial(provider, False, Stage(0), (run,), Placement({provider: 1}))
        return parity.judge(trial, self.steps, self.answer, self.precision, override)

    def status(self, y, **others):
        return self.verdict(y, **others).status


def array(value):
    return np.array(value, np.float32) if isinstance(value, list) else np.asarray(value)


@pytest.fixture
def ask(bench):
    def ask(body, outputs="float[] y", opset=21, precision="fp32", stored=None, **feeds):
        return Question(bench, body, outputs, opset, precision, stored, feeds)

    return ask
