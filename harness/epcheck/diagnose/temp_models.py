"""Writes reduced models to disk so that they can be run, and computes their tensors."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import onnx

from epcheck.diagnose.rerunner import Rerunner
from epcheck.execution.executor import NO_OPTIMIZER, SessionRequest
from epcheck.loading.discover import TEST_FOLDER_MODEL, Case
from epcheck.loading.load import load
from epcheck.model.subgraphs import GraphSlicer, Values
from epcheck.model.types import Model, Step

_MAX_INLINE_BYTES = 1 << 30


def write_model(proto: onnx.ModelProto, name: str, scratch: Path) -> Model:
    """Saves a model in a new folder under `scratch`, and loads it as a case called `name`."""
    scratch.mkdir(parents=True, exist_ok=True)
    path = Path(tempfile.mkdtemp(dir=scratch), TEST_FOLDER_MODEL)
    large = sum(tensor.ByteSize() for tensor in proto.graph.initializer) > _MAX_INLINE_BYTES
    onnx.save(proto, path, save_as_external_data=large, location="weights.bin")
    return load(Case(name, path), scratch)


def delete_model(model: Model) -> None:
    """Deletes the model's whole folder, so the model must come from `write_model`."""
    shutil.rmtree(model.path.parent, ignore_errors=True)


@contextmanager
def temporary_model(proto: onnx.ModelProto, scratch: Path) -> Iterator[Model]:
    model = write_model(proto, "part", scratch)
    try:
        yield model
    finally:
        delete_model(model)


def reference_values(rerunner: Rerunner, graph: GraphSlicer, steps: Sequence[Step]) -> Values:
    """Every tensor in each run, from the CPU provider or else the oracle, as far as known."""
    proto, steps = graph.with_tensors_exposed(steps)
    with temporary_model(proto, rerunner.scratch) as model:
        record = rerunner.observe(SessionRequest(model, steps, "run"), "cpu", NO_OPTIMIZER)
        if record and not record.failure:
            return [run.outputs for run in record.runs]
        if record is None or (record.failure and record.failure.kind == "timeout"):
            return [{} for _ in steps]
        return [
            {name: output.value for name, output in outputs.items() if output.value is not None}
            for outputs in rerunner.answer(model, steps)
        ]
