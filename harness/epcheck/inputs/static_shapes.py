"""Makes copies of a model with fixed input shapes, for a target that sets `static_shapes`."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import onnx

from epcheck.loading.external import copy_model
from epcheck.loading.metadata import DIMS
from epcheck.model.files import store_model
from epcheck.model.fixed_shapes import input_shapes, with_fixed_shapes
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

    A model with no dynamic input, or in an .ort file, is yielded once as it is.
    """
    groups: dict[_Shapes, list[Step]] = defaultdict(list)
    for step in steps:
        alone = replace(step, carried={})  # a decoder's earlier run is in another session
        groups[tuple(input_shapes(model, step).items())].append(alone)
    if not any(groups):
        yield ModelVariant(model, steps)
        return
    if model.ort_path:
        yield ModelVariant(model, steps, "shapes not fixed, as it is an .ort file")
        return
    proto = onnx.load(model.path, "protobuf", load_external_data=False)
    if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in tensors(proto)):
        scratch = _folder_with_data(model, scratch)
    for entry in [entry for entry in proto.metadata_props if entry.key == DIMS]:
        proto.metadata_props.remove(entry)
    for number, (shapes, group) in enumerate(groups.items(), 1):
        dims = ",".join(f"{name}={size}" for name, size in group[0].dims.items())
        inputs = ",".join(f"{name}:{sizes_text(shape)}" for name, shape in shapes)
        remark = f"shapes fixed at {dims or inputs}"
        if len(groups) > 1:
            remark += f" ({number} of {len(groups)})"
        fixed = with_fixed_shapes(proto, dict(shapes), group[0].dims)
        yield ModelVariant(_stored(model, fixed, dict(shapes), scratch), tuple(group), remark)


def _folder_with_data(model: Model, scratch: Path) -> Path:
    """A folder with a copy of the model's external data, which must lie beside a model."""
    folder = scratch / f"static-{model.digest[:32]}"
    if not folder.exists():
        scratch.mkdir(parents=True, exist_ok=True)
        copy_model(model, folder / model.path.name)
    return folder


def _stored(
    model: Model, proto: onnx.ModelProto, shapes: dict[str, tuple[int, ...]], folder: Path
) -> Model:
    """Saves `proto`, whose inputs have these shapes, in `folder` as a new model."""
    path, own_digest = store_model(proto.SerializeToString(deterministic=True), folder)
    # The original's digest covers the external data too.
    digest = hashlib.sha256(f"{model.digest} {own_digest}".encode()).hexdigest()
    inputs = tuple(replace(spec, shape=shapes.get(spec.name, spec.shape)) for spec in model.inputs)
    return replace(model, path=path, digest=digest, inputs=inputs, dims=(), default_dims={})
