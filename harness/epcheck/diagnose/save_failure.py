"""Saves a failure as an ONNX test folder, with a script that repeats it."""

import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import numpy_helper

from epcheck.checks.outcomes import ModelFailure
from epcheck.diagnose.rerunner import Rerunner
from epcheck.diagnose.script import SCRIPT, saved_model_name, write_script
from epcheck.errors import InputError
from epcheck.files import blaming
from epcheck.loading.discover import data_set_folders, models_in
from epcheck.loading.external import external_files
from epcheck.model.graph import graph_inputs, spec_of, tensors
from epcheck.model.types import TensorSpec
from epcheck.model.weights import read_structure

_MAX_NAME_LENGTH = 150


def folder_for(root: Path, *names: str) -> Path:
    """The folder to save a failure in. Raises if it holds anything but an earlier saved one."""
    folder = root / re.sub(r"[^\w.+-]+", "_", "-".join(names))[-_MAX_NAME_LENGTH:].lstrip(".")
    with blaming(folder):
        if folder.exists() and any(folder.iterdir()) and not (folder / SCRIPT).is_file():
            raise InputError("is in the way, and holds no saved failure")
    return folder


def save(
    rerunner: Rerunner, failure: ModelFailure, folder: Path, remarks: Sequence[str] = ()
) -> None:
    """Writes the model, each run's inputs and right outputs, and a script headed by `remarks`."""
    source = failure.model.path
    proto = read_structure(source)
    inputs = [spec for specs in graph_inputs(proto.graph) for spec in specs]
    outputs = [spec_of(value) for value in proto.graph.output]
    right = _right_outputs(rerunner, failure)
    with blaming(f"can't write to {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
        write_script(rerunner, failure, folder, remarks)  # first, as it marks a saved failure
        for stale in data_set_folders(folder):
            shutil.rmtree(stale)
        for stale in models_in(folder):
            if stale.stem == "model":  # an earlier failure's, which may be in the other format
                stale.unlink()
        shutil.copyfile(failure.model.session_path, folder / saved_model_name(failure.model))
        for path in external_files(tensors(proto), source):
            copy = folder / path.relative_to(source.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
        for number, (step, expected) in enumerate(zip(failure.steps, right, strict=True)):
            data_set = folder / f"test_data_set_{number}"
            data_set.mkdir()
            _write_values(data_set, "input", inputs, step.feeds)
            _write_values(data_set, "output", outputs, expected)


def _right_outputs(rerunner: Rerunner, failure: ModelFailure) -> list[Mapping[str, Any]]:
    """Each run's stored outputs, together with those that the oracle is sure of."""
    stored = [step.expected or {} for step in failure.steps]
    # A model that never ends would keep the oracle busy too.
    if failure.verdict.kind == "timeout" or not failure.steps:
        return stored
    runs: list[Mapping[str, Any]] = []
    for outputs, given in zip(rerunner.answer(failure.model, failure.steps), stored, strict=True):
        known = {n: y.value for n, y in outputs.items() if y.value is not None and not y.shaky}
        runs.append({**known, **given})
    return runs


def _write_values(
    data_set: Path, role: str, specs: Sequence[TensorSpec], values: Mapping[str, Any]
) -> None:
    """Writes the `input_N.pb` or `output_N.pb` files of one run."""
    for index, spec in enumerate(specs):
        if spec.name in values:
            content = _to_proto(spec, values[spec.name]).SerializeToString()
            (data_set / f"{role}_{index}.pb").write_bytes(content)


def _to_proto(spec: TensorSpec, value: Any) -> Any:
    match spec.containers[:1]:
        case ("optional",):
            return numpy_helper.from_optional(value, spec.name)
        case ("sequence",):
            return numpy_helper.from_list([_with_array_values(item) for item in value], spec.name)
        case ("map",):
            return numpy_helper.from_dict(_with_array_values(value), spec.name)
    return numpy_helper.from_array(np.asarray(value), spec.name)


def _with_array_values(value: Any) -> Any:
    """A map with its values as arrays, which onnx needs. Any other value stays as it is."""
    if not isinstance(value, dict):
        return value
    return {
        k: np.asarray(v, np.float32 if isinstance(v, float) else None) for k, v in value.items()
    }
