"""Decodes the FlatBuffer in an `.ort` file into dicts and lists.

The tables are those of ONNX Runtime's `ort.fbs`. Its own readers are in the onnxruntime package,
which only workers import. A FlatBuffer schema only grows at the ends of its tables, so these hold
for every release.
"""

import struct
from typing import Any

import numpy as np
from flatbuffers import number_types
from flatbuffers.table import Table

from epcheck.errors import InputError

Fields = dict[str, Any]
"""The fields that a table has, by name. A number that is absent is 0."""

# Each table's fields in order, as `name:type`. A field without a type is skipped.
_TABLES = {
    "InferenceSession": "ort_version model:Model",
    "Model": "ir_version:int64 opset_import:[OperatorSetId] producer_name producer_version domain "
    "model_version doc_string graph:Graph graph_doc_string metadata_props:[StringStringEntry]",
    "OperatorSetId": "domain:text version:int64",
    "StringStringEntry": "key:text value:text",
    "Graph": "initializers:[Tensor] node_args:[ValueInfo] nodes:[Node] max_node_index node_edges "
    "inputs:[text] outputs:[text] sparse_initializers:[SparseTensor]",
    "Node": "name:text doc_string domain:text since_version index op_type:text type "
    "execution_provider_type input:[text] output:[text] attributes:[Attribute]",
    "Attribute": "name:text doc_string type:int32 f:float32 i:int64 s:bytes t:Tensor g:Graph "
    "floats:[float32] ints:[int64] strings:[bytes] tensors:[Tensor] graphs:[Graph]",
    "Tensor": "name:text doc_string dims:[int64] data_type:int32 raw_data:bytes "
    "string_data:[bytes]",
    "SparseTensor": "values:Tensor indices:Tensor dims:[int64]",
    "ValueInfo": "name:text doc_string type:TypeInfo",
    "TypeInfo": "denotation kind:int8 value:union",
    "tensor_type": "elem_type:int32 shape:Shape",
    "sequence_type": "elem_type:TypeInfo",
    "map_type": "key_type:int32 value_type:TypeInfo",
    "Shape": "dim:[Dimension]",
    "Dimension": "value:DimensionValue",
    "DimensionValue": "kind:int8 dim_value:int64 dim_param:text",
}
TYPE_KINDS = {1: "tensor_type", 2: "sequence_type", 3: "map_type"}
"""The table that a `TypeInfo` has as its value, by its `kind`."""
_NUMBERS = {
    "int8": number_types.Int8Flags,
    "int32": number_types.Int32Flags,
    "int64": number_types.Int64Flags,
    "float32": number_types.Float32Flags,
}
_OFFSET_BYTES = 4


def decode_model(content: bytes) -> Fields:
    """Returns the `Model` table of a file. Raises an InputError if the file is damaged."""
    if content[4:8] != b"ORTM":
        raise InputError("not a model in the ORT format; if it is an ONNX model, name it .onnx")
    try:
        model: Fields = _Decoder(content).at_offset(0, "InferenceSession")["model"]
    except (struct.error, TypeError, ValueError, KeyError, RecursionError) as error:
        raise InputError("not a model in the ORT format, or truncated") from error
    return model


class _Decoder:
    """Reads the values of one file. Reading past its end raises."""

    def __init__(self, content: bytes) -> None:
        self._content, self._file = content, Table(content, 0)

    def at_offset(self, position: int, type_: str) -> Any:
        """Reads the table, vector or string that the offset at `position` points to."""
        start = self._file.Indirect(position)
        if type_ in _TABLES:
            return self._table(start, type_)
        count = self._file.Get(number_types.UOffsetTFlags, start)
        start += _OFFSET_BYTES
        if type_ in ("bytes", "text"):
            data = np.frombuffer(self._content, np.uint8, count, start).tobytes()
            return data.decode() if type_ == "text" else data
        item = type_.strip("[]")
        if item in _NUMBERS:
            dtype = np.dtype(item).newbyteorder("<")
            return np.frombuffer(self._content, dtype, count, start).tolist()
        return [self.at_offset(start + _OFFSET_BYTES * index, item) for index in range(count)]

    def _table(self, position: int, table_name: str) -> Fields:
        table, fields = Table(self._content, position), Fields()
        for slot, field in enumerate(_TABLES[table_name].split()):
            name, _, type_ = field.partition(":")
            offset = table.Offset(4 + 2 * slot)  # a vtable starts with two sizes of 2 bytes
            if type_ in _NUMBERS:
                fields[name] = table.Get(_NUMBERS[type_], position + offset) if offset else 0
            elif type_ and offset:
                type_ = TYPE_KINDS[fields["kind"]] if type_ == "union" else type_
                fields[name] = self.at_offset(position + offset, type_)
        return fields
