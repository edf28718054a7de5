"""Makes a model's *twin*: another model with the same names and shapes, but other weights."""

import math
from dataclasses import replace
from pathlib import Path

import onnx
from onnx import TensorProto, numpy_helper

from epcheck.model.files import store_model
from epcheck.model.graph import tensors
from epcheck.model.types import Model

_WEIGHT_TYPES = (
    *(TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE),
    *(TensorProto.INT8, TensorProto.UINT8),
)
_FEWEST_ELEMENTS = 8
"""A smaller tensor may decide a shape, as Resize's scales do."""


def twin_of(model: Model, scratch: Path) -> Model | None:
    """A suite's own twin, or a copy of the model with each weight's elements in reverse order.

    None if the weights are not in an ONNX model's own file.
    """
    if model.make_twin:
        return model.make_twin()
    proto = onnx.load(model.path, "protobuf", load_external_data=False)
    if model.ort_path or any(each.data_location == TensorProto.EXTERNAL for each in tensors(proto)):
        return None
    for tensor in proto.graph.initializer:
        if tensor.data_type in _WEIGHT_TYPES and math.prod(tensor.dims) >= _FEWEST_ELEMENTS:
            values = numpy_helper.to_array(tensor)
            reverse = values.ravel()[::-1].reshape(values.shape)
            tensor.CopyFrom(numpy_helper.from_array(reverse, tensor.name))
    path, digest = store_model(proto.SerializeToString(deterministic=True), scratch)
    stored = tuple(replace(step, expected=None) for step in model.stored)
    return replace(model, path=path, digest=digest, stored=stored)
