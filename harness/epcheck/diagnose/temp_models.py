"""Puts the models that surgery makes on disk, and finds out what their tensors hold."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import onnx

from epcheck.diagnose.rerunner import Rerunner
from epcheck.diagnose.subgraphs import GraphSlicer, Values
from epcheck.execution.executor import NO_OPTIMIZER, SessionRequest
from epcheck.loading.discover import TEST_FOLDER_MODEL, Case
from epcheck.loading.load import load
from epcheck.model.types import Model, Step

_LARGE = 1 << 30


def store(proto: onnx.ModelProto, name: str, scratch: Path) -> Model:
    scratch.mkdir(parents=True, exist_ok=True)
    path = Path(tempfile.mkdtemp(dir=scratch), TEST_FOLDER_MODEL)
    large = sum(tensor.ByteSize() for tensor in proto.graph.initializer) > _LARGE
    onnx.save(proto, path, save_as_external_data=large, location="weights.bin")
    return load(Case(name, path), scratch)


def discard(model: Model) -> None:
    """Only for a model from `store`."""
    shutil.rmtree(model.path.parent, ignore_errors=True)


@contextmanager
def stored(proto: onnx.ModelProto, scratch: Path) -> Iterator[Model]:
    model = store(proto, "part", scratch)
    try:
        yield model
    finally:
        discard(model)


def neutral_values(rerunner: Rerunner, graph: GraphSlicer, steps: Sequence[Step]) -> Values:
    """Every tensor, from a source other than the target. Empty where there is none."""
    proto, steps = graph.exposed(steps)
    with stored(proto, rerunner.setting.scratch) as model:
        record = rerunner.observe(SessionRequest(model, steps, "run"), "cpu", NO_OPTIMIZER)
        if record and not record.failure:
            return [run.outputs for run in record.runs]
        if record is None or (record.failure and record.failure.kind == "timeout"):
            return [{} for _ in steps]
        return [
            {name: wanted.value for name, wanted in outputs.items() if wanted.value is not None}
            for outputs in rerunner.answer(model, steps)
        ]
