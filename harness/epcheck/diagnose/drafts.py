"""Puts the models that surgery makes on disk, and finds out what their tensors hold."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import onnx

from epcheck.corpus.discover import TEST_FOLDER_MODEL, Case
from epcheck.corpus.load import load
from epcheck.corpus.model import Model, Step
from epcheck.diagnose.lab import Lab
from epcheck.diagnose.surgery import Graph, Values
from epcheck.trials.attempts import OFF
from epcheck.trials.observer import Visit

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


def neutral_values(lab: Lab, graph: Graph, steps: Sequence[Step]) -> Values:
    """Every tensor, from a source other than the target. Empty where there is none."""
    proto, steps = graph.exposed(steps)
    with stored(proto, lab.setting.scratch) as model:
        trial = lab.observe(Visit(model, steps, "run"), "cpu", OFF)
        if trial and not trial.trouble:
            return [run.outputs for run in trial.runs]
        if trial is None or (trial.trouble and trial.trouble.kind == "timeout"):
            return [{} for _ in steps]
        return [
            {name: wanted.value for name, wanted in outputs.items() if wanted.value is not None}
            for outputs in lab.answer(model, steps)
        ]
