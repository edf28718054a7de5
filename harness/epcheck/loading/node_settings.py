"""How a suite's case sets up the operator that it is about, in words.

Reports hold the settings of wrong outputs against those of right ones.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, numpy_helper

from epcheck.model.operators import domain_of, opsets_of, qualified

_Option = onnx.defs.OpSchema.FormalParameterOption
_NEUTRAL = {"dilations": 1, "strides": 1, "pads": 0, "output_padding": 0}
_LONGEST_WORD = 40


def settings_of(
    proto: onnx.ModelProto, subjects: Sequence[str], feeds: Mapping[str, Any]
) -> dict[str, str]:
    """By graph output, such as `{"Y": "rank 4, ceil_mode=1, dilations"}`.

    A subject's neighbours are taken to hand on their first input.
    """
    if not subjects:
        return {}
    graph = proto.graph
    makers = {name: node for node in graph.node for name in node.output}
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    constants = values.keys() - {value.name for value in graph.input}
    values |= feeds

    def source(name: str) -> str:
        while (node := makers.get(name)) and node.input and _name(node) not in subjects:
            name = node.input[0]
        return name

    settings = {}
    for output in graph.output:
        made = source(output.name)
        if not (node := makers.get(made)) or not (schema := _schema(proto, node)):
            continue
        sources = [source(name) for name in node.input]
        words = [*_of_operands(schema, sources, values, constants), *_of_attributes(node)]
        if 0 < (place := list(node.output).index(made)) < len(schema.outputs):
            words.append(f"output {schema.outputs[place].name}")
        settings[output.name] = ", ".join(words)
    return settings


def _name(node: onnx.NodeProto) -> str:
    return qualified(node.op_type, node.domain)


def _schema(proto: onnx.ModelProto, node: onnx.NodeProto) -> onnx.defs.OpSchema | None:
    domain = domain_of(node)
    try:
        return onnx.defs.get_schema(node.op_type, opsets_of(proto).get(domain, 0), domain)
    except onnx.defs.SchemaError:
        return None


def _of_operands(
    schema: onnx.defs.OpSchema, names: Sequence[str], values: Mapping[str, Any], constants: set[str]
) -> Iterator[str]:
    for place, (formal, name) in enumerate(zip(schema.inputs, names, strict=False)):
        if formal.option == _Option.Variadic:
            count = len(names) - place
            yield f"{count} input{'s' * (count > 1)}"
        value = values.get(name)
        if not isinstance(value, np.ndarray):
            continue
        if not place:
            yield f"rank {value.ndim}"
        if formal.option == _Option.Optional:
            if not value.size:  # which ONNX reads as absent
                continue
            yield formal.name
        elif place and value.size == 1:
            yield f"one-element {formal.name}"
        if name in constants:
            yield f"constant {formal.name}"
        is_data = formal.type_str == schema.inputs[0].type_str
        if not is_data and value.dtype in (np.int32, np.int64) and (value < 0).any():
            yield f"negative {formal.name}"


def _of_attributes(node: onnx.NodeProto) -> Iterator[str]:
    for each in node.attribute:
        if each.type == AttributeProto.INT:
            yield f"{each.name}={each.i}"
        elif each.type == AttributeProto.FLOAT:
            yield f"{each.name}={each.f:g}"
        elif each.type == AttributeProto.STRING and _is_a_word(each.s):
            yield f"{each.name}={each.s.decode()}"
        elif set(each.ints) != {_NEUTRAL.get(each.name)}:
            yield each.name
            if min(each.ints, default=0) < 0:
                yield f"negative {each.name}"


def _is_a_word(text: bytes) -> bool:
    return len(text) <= _LONGEST_WORD and text.replace(b"_", b"").isalnum()
