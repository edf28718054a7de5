"""Fixes a model's input shapes, and brings the shapes that it declares inside into line."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy

import numpy as np
import onnx

from epcheck.model import native
from epcheck.model.expressions import parse_expressions
from epcheck.model.graph import nested_graphs, spec_of, stored_bytes, tensors
from epcheck.model.types import Model, Shape, Step
from epcheck.model.weights import LARGE_BYTES


def input_shapes(model: Model, step: Step) -> dict[str, tuple[int, ...]]:
    """The shape that a step gives each of the model's dynamic tensor inputs."""
    dynamic = (spec.name for spec in model.inputs if spec.is_dynamic and not spec.containers)
    return {name: np.shape(step.feeds[name]) for name in dynamic if name in step.feeds}


def with_fixed_shapes(
    source: onnx.ModelProto, shapes: Mapping[str, Sequence[int]], dims: Mapping[str, int]
) -> onnx.ModelProto:
    """A copy of the model whose inputs have these `shapes`, at which its dimensions are `dims`.

    An inner tensor's declared shape gets those sizes too, since nothing can infer it after a custom
    operator or in a loop. If one contradicts the inputs, they date from an export at another size,
    and all are dropped: ONNX Runtime would otherwise trust them, or give up its own inference.
    """
    proto = deepcopy(source)
    for value in proto.graph.input:
        if value.name in shapes:
            sizes = [onnx.TensorShapeProto.Dimension(dim_value=size) for size in shapes[value.name]]
            value.type.tensor_type.shape.CopyFrom(onnx.TensorShapeProto(dim=sizes))
    outputs = {value.name for value in proto.graph.output}
    for _, value in _declared(proto):
        # Exporters name an output's dimensions loosely, and no node depends on those.
        if value.name not in outputs:
            _set_sizes(value, dims)
    if _contradicts_inputs(proto):
        _drop_declared_shapes(proto)
    return proto


def _declared(proto: onnx.ModelProto) -> Iterator[tuple[int, onnx.ValueInfoProto]]:
    """Yields each declared shape but the model's inputs', with the number of its graph."""
    for number, graph in enumerate(nested_graphs(proto.graph)):
        for value in (*graph.value_info, *graph.output, *(graph.input if number else ())):
            if value.type.tensor_type.HasField("shape"):
                yield number, value


def _set_sizes(value: onnx.ValueInfoProto, dims: Mapping[str, int]) -> None:
    for dim in value.type.tensor_type.shape.dim:
        name = dim.dim_param
        if name in dims:
            dim.dim_value = dims[name]
        elif name and isinstance(name, str):
            expression = parse_expressions([name, *dims]).get(name)
            # A division's rounding isn't written down.
            if expression and "/" not in name and dims.keys() >= set(expression.names):
                dim.dim_value = expression.value(dims)


def _drop_declared_shapes(proto: onnx.ModelProto) -> None:
    """Keeps only the ranks of inputs and outputs, which ONNX requires."""
    for graph in nested_graphs(proto.graph):
        for value in graph.value_info:
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
    for _, value in _declared(proto):
        for dim in value.type.tensor_type.shape.dim:
            dim.ClearField("value")


def _contradicts_inputs(proto: onnx.ModelProto) -> bool:
    """True if a declared shape differs from the one that is inferred from the inputs alone."""
    bare = deepcopy(proto)
    _drop_declared_shapes(bare)
    for tensor in tensors(bare):
        if stored_bytes(tensor.data_type, tensor.dims) >= LARGE_BYTES:
            tensor.ClearField("raw_data")
    try:
        values = _declared(native.infer_shapes(bare, data_prop=True))
    except native.NativeError:
        return False
    inferred = {(number, value.name): spec_of(value).shape for number, value in values}
    for number, value in _declared(proto):
        shape, other = spec_of(value).shape or (), inferred.get((number, value.name))
        if other is not None and _differ(shape, other):
            return True
    return False


def _differ(one: Shape, other: Shape) -> bool:
    if len(one) != len(other):
        return True
    pairs = zip(one, other, strict=True)
    return any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)
