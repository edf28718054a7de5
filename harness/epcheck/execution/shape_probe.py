"""Finds the shapes of the tensors that enter TensorRT's engines, to derive profiles from.

The shapes of a model's inputs are read from the feeds. Those of inner tensors are measured by
running a copy of the model on the CPU provider, with the shapes added as outputs.
"""

import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from epcheck.execution.record_builder import Feeds, Timeouts
from epcheck.execution.target_worker import TargetWorker
from epcheck.model import native
from epcheck.model.graph import nested_nodes
from epcheck.model.profile_syntax import LARGEST, Sizes
from epcheck.model.types import Model
from epcheck.model.weights import read_structure
from epcheck.processes.worker import request
from epcheck.providers.tensorrt import can_be_named_in_profile
from epcheck.records.observations import StoredProfile

Seen = dict[str, list[Sizes]]
"""For each tensor, its shape at each step; for a shape tensor, its values."""

_MAX_RANK = 8
_INDEX_TYPES = (onnx.TensorProto.INT32, onnx.TensorProto.INT64)


@dataclass(frozen=True)
class ShapeProbe:
    """Measures tensors' shapes over a series of feeds.

    A tensor that can't be measured is left out. A tensor's list ends where the CPU refused a step.
    """

    cpu: TargetWorker
    timeouts: Timeouts

    def all_tensors(self, model: Model, feeds: Sequence[Feeds]) -> Seen:
        """Measures every tensor that may enter an engine of a split graph."""
        measured = self._on_cpu(model, feeds, None)
        return {name: sizes for name, sizes in measured.items() if can_be_named_in_profile(name)}

    def taken(self, model: Model, feeds: Sequence[Feeds], taken: StoredProfile) -> Seen:
        """Measures the tensors in `taken`, which are those that engines were seen to take."""
        if not taken.keys() <= {spec.name for spec in model.inputs}:
            return self._on_cpu(model, feeds, taken)
        # An input of a fixed shape is profiled only for its values.
        dynamic = {spec.name for spec in model.inputs if spec.is_dynamic}
        measured: Seen = {}
        for name in taken:
            if name in dynamic:
                measured[name] = [np.shape(feed[name]) for feed in feeds]
            else:
                measured[name] = [_as_sizes(feed[name]) for feed in feeds]
        return measured

    def count_accepted(self, model: Model, feeds: Sequence[Feeds]) -> int:
        """How many of the feeds the CPU provider runs, in order, before it refuses one."""
        record = self.cpu.run_session(str(model.path), feeds, {}, self.timeouts, optimize=False)
        return len(record.runs)

    def _on_cpu(self, model: Model, feeds: Sequence[Feeds], taken: StoredProfile | None) -> Seen:
        """Measures the tensors in `taken`, or all if it is None, by running the model."""
        proto = onnx.load(model.path)
        original = _tensor_names(proto.graph)
        with tempfile.TemporaryDirectory() as folder:
            measured = self._measure(proto, original, feeds, taken, Path(folder, "written.onnx"))
            if taken is not None and taken.keys() <= {*original}:
                return measured
            # Providers are offered the graph after the basic optimizations, which make tensors.
            path = Path(folder, "offered.onnx")
            message = request("worker.graphs.save_unpartitioned", str(model.path), str(path))
            if self.cpu.ask(message, "load", self.timeouts.build).failure:
                return measured
            proto = onnx.load(path)
            created = sorted({*_tensor_names(proto.graph)} - {*original})
            return measured | self._measure(proto, created, feeds, taken, path)

    def _measure(
        self,
        proto: onnx.ModelProto,
        names: Sequence[str],
        feeds: Sequence[Feeds],
        taken: StoredProfile | None,
        path: Path,
    ) -> Seen:
        """Exposes the named tensors in `proto`, saves it at `path`, and runs it."""
        if not (names := [name for name in names if taken is None or name in taken]):
            return {}
        fixed = _expose_tensors(proto, names, taken is not None)
        onnx.save(proto, path, save_as_external_data=True, size_threshold=1 << 20)
        runs = self.cpu.run_session(str(path), feeds, {}, self.timeouts, optimize=False).runs
        if not runs:
            return {}
        measured: Seen = {}
        for name in fixed:
            sizes = [_as_sizes(run.outputs[f"{name}/epcheck/shape"]) for run in runs]
            values = [run.outputs.get(f"{name}/epcheck/values") for run in runs]
            if _is_shape_tensor(sizes, values, fixed[name], (taken or {}).get(name, {})):
                sizes = list(map(_as_sizes, values))
            # One value such as Slice's "to the end" would make the provider refuse the profile.
            writable = all(abs(size) <= LARGEST for step_sizes in sizes for size in step_sizes)
            if writable and sizes[0] and len(set(map(len, sizes))) == 1:
                measured[name] = sizes
        return measured


def has_all(measured: Seen, taken: StoredProfile, steps: int) -> bool:
    """True if every axis that the engines take was measured for at least `steps` steps."""
    return all(
        len(measured.get(name, ())) >= steps and max(axes) < min(map(len, measured[name]))
        for name, axes in taken.items()
    )


def operators_before(model: Model, tensors: Collection[str]) -> set[str]:
    """The types of the operators on which these tensors depend."""
    needed, op_types = set(tensors), set()
    for outer in reversed(read_structure(model.path).graph.node):
        if not needed.isdisjoint(outer.output):
            for node in nested_nodes([outer]):
                needed.update(node.input)
                op_types.add(node.op_type)
    return op_types


def _as_sizes(value: Any) -> Sizes:
    return tuple(np.ravel(value).tolist())


def _is_shape_tensor(
    shapes: list[Sizes], values: list[Any], fixed: bool, stored: Mapping[int, Any]
) -> bool:
    """True if TensorRT profiles a tensor by its values, and not by its shape.

    `fixed` says that its shape is known to be fixed. `stored` is its entry in an engine's profile.
    """
    if values[0] is None or len(set(shapes)) > 1 or len(shapes[0]) > 1:
        return False
    if fixed or not stored:
        return fixed and values[0].size <= _MAX_RANK
    # ONNX Runtime folds constants, so it may know a length that ONNX's inference doesn't.
    length = int(values[0].size)
    return len(stored) == length and (length > 1 or stored[0][0] != (1, 1, 1))


def _tensor_names(graph: onnx.GraphProto) -> list[str]:
    """The graph's inputs, without initializers, and the outputs of its nodes."""
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [value.name for value in graph.input if value.name not in constants]
    return inputs + [name for node in graph.node for name in node.output if name]


def _expose_tensors(proto: onnx.ModelProto, names: Sequence[str], taken: bool) -> dict[str, bool]:
    """Adds outputs for each tensor's shape, and for the values of each possible shape tensor.

    `taken` says that engines are known to take the tensors. Returns, for each exposed tensor,
    whether it is known to have a fixed shape.
    """
    graph = proto.graph
    inferred = native.infer_shapes(proto).graph
    types = {v.name: v.type for v in (*inferred.input, *inferred.value_info, *inferred.output)}
    fixed = {}
    for name in names:
        # An output may be declared with no type, as those are that parity exposes.
        if name in types and types[name].WhichOneof("value") not in (None, "tensor_type"):
            continue
        tensor = types.get(name, onnx.TypeProto()).tensor_type
        dims = tensor.shape.dim
        fixed[name] = tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in dims)
        exposed = {"shape": "Shape"}
        if tensor.elem_type in _INDEX_TYPES and len(dims) <= 1 and (fixed[name] or taken):
            exposed["values"] = "Identity"
        for what, op in exposed.items():
            graph.node.append(onnx.helper.make_node(op, [name], [f"{name}/epcheck/{what}"]))
            graph.output.add(name=f"{name}/epcheck/{what}")
    return fixed
