"""Describes in words how a suite's case sets up the operator under test (its *subject*).

Reports compare the settings of wrong outputs with those of right ones, to say when a bug shows.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, numpy_helper

from epcheck.model.operators import domain_of, find_any_schema, opsets_of, qualified

_Option = onnx.defs.OpSchema.FormalParameterOption
_NO_EFFECT = {"dilations": 1, "strides": 1, "pads": 0, "output_padding": 0}
_MAX_WORD_LENGTH = 40
_TREE_TABLE = re.compile(r"(nodes|leaf|target|class|tree)_[a-z]+")
"""The attributes that hold an ensemble's trees. Every such node has them, so they say nothing."""


def settings_of(
    proto: onnx.ModelProto, subjects: Sequence[str], feeds: Mapping[str, Any]
) -> dict[str, str]:
    """Describes the subject behind each graph output, as in `{"Y": "rank 4, ceil_mode=1"}`.

    Any other node is assumed to pass on its first input.
    """
    if not subjects:
        return {}
    graph, opsets = proto.graph, opsets_of(proto)
    producers = {name: node for node in graph.node for name in node.output}
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    constants = values.keys() - {value.name for value in graph.input}
    values |= feeds

    def source(name: str) -> str:
        """Follows a tensor back to a subject's output, a graph input or a constant."""
        node = producers.get(name)
        while node and node.input and qualified(node.op_type, node.domain) not in subjects:
            name = node.input[0]
            node = producers.get(name)
        return name

    settings = {}
    for output in graph.output:
        produced = source(output.name)
        if not (node := producers.get(produced)):
            continue
        domain = domain_of(node)
        if not (schema := find_any_schema(node.op_type, domain, opsets.get(domain, 0))):
            continue
        sources = [source(name) for name in node.input]
        words = [*_operand_settings(schema, sources, values, constants), *_attribute_settings(node)]
        if 0 < (index := list(node.output).index(produced)) < len(schema.outputs):
            words.append(f"output {schema.outputs[index].name}")
        settings[output.name] = ", ".join(words)
    return settings


def _operand_settings(
    schema: onnx.defs.OpSchema, names: Sequence[str], values: Mapping[str, Any], constants: set[str]
) -> Iterator[str]:
    """Yields the data's rank, and which inputs are present, constant, scalar or negative."""
    for index, (formal, name) in enumerate(zip(schema.inputs, names, strict=False)):
        if formal.option == _Option.Variadic:
            count = len(names) - index
            yield f"{count} inputs" if count > 1 else f"{count} input"
        value = values.get(name)
        if not isinstance(value, np.ndarray):
            continue
        if index == 0:
            yield f"rank {value.ndim}"
        if formal.option == _Option.Optional:
            if not value.size:  # which ONNX reads as absent
                continue
            yield formal.name
        elif index > 0 and value.size == 1:
            yield f"one-element {formal.name}"
        if name in constants:
            yield f"constant {formal.name}"
        is_data = formal.type_str == schema.inputs[0].type_str
        if not is_data and value.dtype in (np.int32, np.int64) and (value < 0).any():
            yield f"negative {formal.name}"


def _attribute_settings(node: onnx.NodeProto) -> Iterator[str]:
    """Yields `name=value` for a scalar attribute, and the name of any other that has an effect."""
    for each in node.attribute:
        if each.type == AttributeProto.INT:
            yield f"{each.name}={each.i}"
        elif each.type == AttributeProto.FLOAT:
            yield f"{each.name}={each.f:g}"
        elif each.type == AttributeProto.STRING and _is_a_word(each.s):
            yield f"{each.name}={each.s.decode()}"
        elif _TREE_TABLE.fullmatch(each.name):
            continue
        elif set(each.ints) != {_NO_EFFECT.get(each.name)}:
            yield each.name
            if min(each.ints, default=0) < 0:
                yield f"negative {each.name}"


def _is_a_word(text: bytes) -> bool:
    return len(text) <= _MAX_WORD_LENGTH and text.replace(b"_", b"").isalnum()
