"""Builds tiny models that create and read the OrtValues which onnxruntime's Python API can't.

The models are written as protobuf by hand, since a worker may not have onnx. The field numbers are
those of onnx.proto.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from numpy.typing import NDArray

_ELEMENT_TYPES = (
    *("undefined", "float", "uint8", "int8", "uint16", "int16", "int32", "int64", "string"),
    *("bool", "float16", "double", "uint32", "uint64"),
)
"""The names of the element types, indexed by `TensorProto.DataType`."""
_IR_VERSION, _OPSET, _INT_ATTRIBUTE = 8, 16, 2


def string_constant(array: NDArray[Any]) -> bytes:
    """A model with no input, whose output is the string tensor `array`."""
    fields = [_field(1, size) for size in array.shape]
    fields += [_field(2, _ELEMENT_TYPES.index("string")), _field(8, "text")]
    fields += [_field(6, text) for text in array.flat]
    initializer = _field(5, b"".join(fields))
    return _model(initializer + _node("Identity", ["text"]), [], "tensor(string)")


def sequence_builder(tensor_type: str, names: Sequence[str]) -> bytes:
    """A model that joins the inputs called `names` into a sequence."""
    dtype = _field(1, "dtype") + _field(3, _element_type(tensor_type)) + _field(20, _INT_ATTRIBUTE)
    empty = _node("SequenceEmpty", [], _field(5, dtype))
    node = _node("SequenceConstruct", names) if names else empty
    return _model(node, [(name, tensor_type) for name in names], f"seq({tensor_type})")


def identity(type_: str) -> bytes:
    """A model whose input, `value`, is its output."""
    return _model(b"", [("value", type_)], type_)


def _model(body: bytes, inputs: Iterable[tuple[str, str]], output_type: str) -> bytes:
    """A ModelProto whose graph has the encoded fields `body`, and one output called `value`."""
    graph = body + _field(2, "adapter")
    graph += b"".join(_field(11, _value_info(*name_and_type)) for name_and_type in inputs)
    graph += _field(12, _value_info("value", output_type))
    return _field(1, _IR_VERSION) + _field(7, graph) + _field(8, _field(2, _OPSET))


def _node(op_type: str, inputs: Iterable[str], attributes: bytes = b"") -> bytes:
    """A graph's `node` field, for a node whose output is called `value`."""
    operands = b"".join(_field(1, name) for name in inputs)
    return _field(1, operands + _field(2, "value") + _field(4, op_type) + attributes)


def _value_info(name: str, type_: str) -> bytes:
    return _field(1, name) + _field(2, _type(type_))


def _type(text: str) -> bytes:
    """The TypeProto of what onnxruntime writes as, say, `seq(map(int64,tensor(float)))`."""
    outer, _, inner = text.removesuffix(")").partition("(")
    if outer == "seq":
        return _field(4, _field(1, _type(inner)))
    if outer == "map":
        key, _, value = inner.partition(",")
        return _field(5, _field(1, _element_type(key)) + _field(2, _type(value)))
    return _field(1, _field(1, _element_type(text)))


def _element_type(text: str) -> int:
    return _ELEMENT_TYPES.index(text.removeprefix("tensor(").removesuffix(")"))


def _field(number: int, value: int | str | bytes) -> bytes:
    """Encodes one protobuf field: an integer as a varint, anything else with its length."""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _varint(number: int) -> bytes:
    data = bytearray()
    while number > 0x7F:
        data.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*data, number])
