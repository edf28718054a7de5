"""Explicit TensorRT profiles, derived from the steps that a session will run."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from epcheck.corpus.model import Model, Step
from epcheck.providers.tensorrt import can_be_named_in_profile
from epcheck.trials.station import Limits, Station

Seen = dict[str, list[tuple[int, ...]]]
"""For each tensor, its shape at each step; for a shape tensor, its values."""

_MAX_RANK = 8


def of_inputs(model: Model, steps: Sequence[Step]) -> Seen:
    """The inputs with a dynamic dimension."""
    dynamic = [
        spec.name
        for spec in model.inputs
        if spec.shape is None or not all(isinstance(size, int) for size in spec.shape)
    ]
    return {
        name: [np.shape(step.feeds[name]) for step in steps]
        for name in dynamic
        if all(isinstance(step.feeds.get(name), np.ndarray) for step in steps)
    }


def of_everything(model: Model, steps: Sequence[Step], cpu: Station, limits: Limits) -> Seen:
    """Every tensor that may enter an engine of a split graph, as measured on the CPU."""
    proto = onnx.load(model.path)
    names = _expose_tensors(proto)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "exposed.onnx")
        onnx.save(proto, path, save_as_external_data=True, size_threshold=1 << 20)
        trial = cpu.trial(str(path), [step.feeds for step in steps], {}, limits, optimize=False)
    if trial.trouble:
        return {}
    seen: Seen = {}
    for name in filter(can_be_named_in_profile, names):
        values = [_shape_or_values(name, run.outputs) for run in trial.runs]
        if values[0] and len({len(value) for value in values}) == 1:
            seen[name] = values
    return seen


def _shape_or_values(name: str, outputs: Mapping[str, Any]) -> tuple[int, ...]:
    value = outputs.get(f"{name}/epcheck/values")
    if value is None or value.size > _MAX_RANK:
        value = outputs[f"{name}/epcheck/shape"]
    return tuple(value.ravel().tolist())


def _expose_tensors(proto: onnx.ModelProto) -> list[str]:
    """Make the shape of each tensor an output, and the values of each possible shape tensor."""
    graph = proto.graph
    inferred = onnx.shape_inference.infer_shapes(proto).graph
    types = {v.name: v.type for v in (*inferred.input, *inferred.value_info, *inferred.output)}
    constants = {tensor.name for tensor in graph.initializer}
    names = [value.name for value in graph.input if value.name not in constants]
    names += [name for node in graph.node for name in node.output if name]
    names = [n for n in names if n not in types or types[n].HasField("tensor_type")]
    for name in names:
        exposed = {"shape": "Shape"}
        if name in types and _may_be_shape_tensor(types[name].tensor_type):
            exposed["values"] = "Identity"
        for what, op in exposed.items():
            graph.node.append(onnx.helper.make_node(op, [name], [f"{name}/epcheck/{what}"]))
            graph.output.add(name=f"{name}/epcheck/{what}")
    return names


def _may_be_shape_tensor(tensor: onnx.TypeProto.Tensor) -> bool:
    return (
        tensor.elem_type in (onnx.TensorProto.INT32, onnx.TensorProto.INT64)
        and tensor.HasField("shape")
        and len(tensor.shape.dim) <= 1
        and all(dim.HasField("dim_value") for dim in tensor.shape.dim)
    )
