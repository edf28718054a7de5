"""Makes copies of a model with fixed input shapes, for a target that sets `static_shapes`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from epcheck.loading.metadata import DIMS
from epcheck.model.files import store_model
from epcheck.model.graph import tensors
from epcheck.model.profile_syntax import sizes_text
from epcheck.model.types import Model, Step

_Shapes = tuple[tuple[str, tuple[int, ...]], ...]


class ModelVariant(NamedTuple):
    """A model, as written or with fixed shapes, and the steps that one session runs on it."""

    model: Model
    steps: Sequence[Step]
    remark: str = ""
    """How the model differs from the one that was written, for the verdict's message."""


def static_forms(model: Model, steps: Sequence[Step], scratch: Path) -> Iterator[ModelVariant]:
    """Yields a fixed-shape copy of the model for each set of input shapes among the steps.

    A model with no dynamic input, with external data, or in an .ort file is yielded once as it is.
    """
    dynamic = [spec.name for spec in model.inputs if spec.is_dynamic and not spec.containers]
    groups: dict[_Shapes, list[Step]] = defaultdict(list)
    for step in steps:
        alone = replace(step, carried={})  # a decoder's earlier run is in another session
        fed = (name for name in dynamic if name in step.feeds)
        groups[tuple((name, np.shape(step.feeds[name])) for name in fed)].append(alone)
    if not any(groups):
        yield ModelVariant(model, steps)
        return
    if model.ort_path:
        yield ModelVariant(model, steps, "shapes not fixed, as it is an .ort file")
        return
    proto = onnx.load(model.path, "protobuf", load_external_data=False)
    if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in tensors(proto)):
        # A copy in another folder couldn't reach the data.
        yield ModelVariant(model, steps, "shapes not fixed, as it has external data")
        return
    for entry in [entry for entry in proto.metadata_props if entry.key == DIMS]:
        proto.metadata_props.remove(entry)
    for number, (shapes, group) in enumerate(groups.items(), 1):
        dims = ",".join(f"{name}={size}" for name, size in group[0].dims.items())
        inputs = ",".join(f"{name}:{sizes_text(shape)}" for name, shape in shapes)
        remark = f"shapes fixed at {dims or inputs}"
        if len(groups) > 1:
            remark += f" ({number} of {len(groups)})"
        yield ModelVariant(_with_shapes(model, proto, dict(shapes), scratch), tuple(group), remark)


def _with_shapes(
    model: Model, proto: onnx.ModelProto, shapes: dict[str, tuple[int, ...]], scratch: Path
) -> Model:
    """Sets the input shapes of `proto` in place, and saves it in `scratch` as a new model."""
    for value in proto.graph.input:
        if value.name in shapes:
            dims = [onnx.TensorShapeProto.Dimension(dim_value=size) for size in shapes[value.name]]
            value.type.tensor_type.shape.CopyFrom(onnx.TensorShapeProto(dim=dims))

    path, digest = store_model(proto.SerializeToString(deterministic=True), scratch)
    inputs = tuple(replace(spec, shape=shapes.get(spec.name, spec.shape)) for spec in model.inputs)
    return replace(model, path=path, digest=digest, inputs=inputs, dims=(), default_dims={})
