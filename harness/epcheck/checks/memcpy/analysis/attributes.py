"""Finds the attributes and inputs for which a provider declines a node that it has a kernel for.

The node is offered alone, with one of them changed at a time. So this works for any provider, and
only the advice in `_KNOWN` is about CUDA's, whose `GetCapability` has these conditions.
"""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from epcheck.checks.memcpy.analysis.variants import schema_of

Takes = Callable[[Sequence[onnx.ModelProto]], list[bool | None]]
"""Says for each one-node model whether the provider takes it. None if the model is invalid."""

_EVEN_PADS = "use even pads, and crop the output with a Slice"
_DEFAULT_ACTIVATIONS = "use the default activations"
_RNN_ADVICE = {
    "activations": _DEFAULT_ACTIVATIONS,
    "activation_alpha": _DEFAULT_ACTIVATIONS,
    "activation_beta": _DEFAULT_ACTIVATIONS,
    "clip": "export it without clipping",
}
_LAST_INDEX = {"select_last_index": "set it to 0, if ties don't matter"}
_CONSTANT_WEIGHTS = {"W": "make the weights an initializer"}
_KNOWN: dict[str, dict[str, str]] = {
    "ConvTranspose": {"pads": _EVEN_PADS, "auto_pad": _EVEN_PADS, **_CONSTANT_WEIGHTS},
    "NhwcConv": _CONSTANT_WEIGHTS,
    "RNN": _RNN_ADVICE,
    "GRU": _RNN_ADVICE | {"linear_before_reset": "train it with linear_before_reset=1"},
    "LSTM": _RNN_ADVICE
    | {"input_forget": "export it with separate gates", "P": "train it without peepholes"},
    "ArgMax": _LAST_INDEX,
    "ArgMin": _LAST_INDEX,
}
"""For each operator, the attributes and inputs that it is declined for, and what to do."""
_MAX_VALUE_LENGTH = 40


class Obstacle(NamedTuple):
    """An attribute or input that may keep a node from the provider."""

    name: str
    text: str
    """It in words, as in `pads=[0, 0, 1, 1]`."""
    remove: Callable[[onnx.GraphProto], None]
    """Changes the graph of a one-node model, so that the node is without the obstacle."""


def find_obstacles(
    model: onnx.ModelProto, has_constant_weights: bool, takes: Takes
) -> list[Obstacle]:
    """The obstacles without which the provider takes the one-node model. Empty if none is found."""
    op = model.graph.node[0].op_type
    candidates = list(_candidates(model.graph))
    if has_constant_weights:  # the one-node model has a large initializer as an input
        model = _without(model, [each for each in candidates if each.name == "W"])
        candidates = [each for each in candidates if each.name != "W"]
        if takes([model])[0]:
            return []
    known = [each for each in candidates if each.name in _KNOWN.get(op, ())]
    if known and takes([_without(model, known)])[0]:
        others = [[other for other in known if other is not each] for each in known]
        taken = takes([_without(model, changed) for changed in others])
        return [each for each, is_harmless in zip(known, taken, strict=True) if not is_harmless]
    taken = takes([_without(model, [each]) for each in candidates])
    return [each for each, helps in zip(candidates, taken, strict=True) if helps][:1]


def in_words(op: str, obstacles: Sequence[Obstacle]) -> str:
    """Why the node is declined, and what to do about it."""
    known = _KNOWN.get(op, {})
    advice = dict.fromkeys(known.get(each.name, f"change {each.name}") for each in obstacles)
    return f"declined for {' and '.join(each.text for each in obstacles)}; {'; '.join(advice)}"


def _without(source: onnx.ModelProto, obstacles: Sequence[Obstacle]) -> onnx.ModelProto:
    model = deepcopy(source)
    for obstacle in obstacles:
        obstacle.remove(model.graph)
    return model


def _candidates(graph: onnx.GraphProto) -> Iterator[Obstacle]:
    """Yields the node's attributes, its optional inputs, and weights that aren't constant."""
    node = graph.node[0]
    for attribute in node.attribute:
        if attribute.type not in (AttributeProto.GRAPH, AttributeProto.TENSOR):
            yield _attribute_obstacle(attribute)
    schema = schema_of(node)
    parameters = schema.inputs if schema else []
    for index, (name, parameter) in enumerate(zip(node.input, parameters, strict=False)):
        if name and parameter.option == onnx.defs.OpSchema.FormalParameterOption.Optional:
            yield _input_obstacle(index, parameter.name)
    if "W" in _KNOWN.get(node.op_type, ()):
        for value in graph.input:
            if value.name == node.input[1]:
                yield _weights_obstacle(value)


def _attribute_obstacle(attribute: AttributeProto) -> Obstacle:
    def remove(graph: onnx.GraphProto) -> None:
        attributes = graph.node[0].attribute
        same = next(each for each in attributes if each.name == attribute.name)
        # A flag is flipped, since the value that is declined may be its default.
        if same.type == AttributeProto.INT and same.i in (0, 1):
            same.i = 1 - same.i
        else:
            attributes.remove(same)

    value = helper.get_attribute_value(attribute)
    if isinstance(value, list):
        written = f"[{', '.join(map(_value_text, value))}]"
    else:
        written = _value_text(value)
    text = f"{attribute.name}={written}" if len(written) <= _MAX_VALUE_LENGTH else attribute.name
    return Obstacle(attribute.name, text, remove)


def _value_text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return f"{value:g}" if isinstance(value, float) else str(value)


def _input_obstacle(index: int, name: str) -> Obstacle:
    def remove(graph: onnx.GraphProto) -> None:
        graph.node[0].input[index] = ""

    return Obstacle(name, f"its input {name}", remove)


def _weights_obstacle(weights: onnx.ValueInfoProto) -> Obstacle:
    def remove(graph: onnx.GraphProto) -> None:
        tensor = weights.type.tensor_type
        shape = [dim.dim_value or 1 for dim in tensor.shape.dim]
        zeros = np.zeros(shape, helper.tensor_dtype_to_np_dtype(tensor.elem_type))
        graph.input.remove(weights)
        graph.initializer.append(numpy_helper.from_array(zeros, weights.name))

    return Obstacle("W", "weights that aren't constant", remove)
