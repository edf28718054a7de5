"""Reads a model's structure from its file, and leaves its large weights there.

Protobuf can only parse a whole message, so the weights are first cut out of the encoded bytes. The
encoding is described at https://protobuf.dev/programming-guides/encoding.
"""

import contextlib
import math
import mmap
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import onnx

from epcheck.errors import InputError
from epcheck.model.files import check_message_file, parse_message
from epcheck.model.graph import stored_bytes, tensors

LARGE_BYTES = 2**16
"""The size from which a weight stays in the file. Shape inference needs only far smaller ones."""
_PLAIN_FLOATS = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16
_VARINT, _FIXED64, _LENGTH_DELIMITED, _FIXED32 = 0, 1, 2, 5


class _Field(NamedTuple):
    """Where one encoded field lies in the file."""

    number: int
    start: int
    payload: int
    """Where the value starts, after the tag and any length."""
    end: int


def read_without_weights(path: Path) -> onnx.ModelProto:
    """Parses a model file. Its top graph's large initializers become external data.

    Each refers to its own bytes in the model's file, by the file's name, an offset and a length.
    Raises an InputError if the file holds no ModelProto.
    """
    check_message_file(path)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        proto = parse_message(onnx.ModelProto, _WeightCutter(content, path.name).model())
        if proto is not None:
            return proto
        if b"ir_version" in content[:1000]:
            raise InputError("holds text, not a binary model; name it .onnxtxt")
        if content[4:8] == b"ORTM":
            raise InputError("holds a model in the ORT format; name it .ort")
        raise InputError("not an ONNX model, or truncated")


def read_structure(path: Path) -> onnx.ModelProto:
    """Like `read_without_weights`, but the large initializers are empty.

    So the model refers only to the external data that its file refers to.
    """
    proto = read_without_weights(path)
    for tensor in proto.graph.initializer:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        if os.fsencode(entries.get("location", "")) == os.fsencode(path.name):
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    return proto


def read_tensor(tensor: onnx.TensorProto, folder: Path) -> Any:
    """A tensor's values. `folder` has its external data, which loading the model has checked."""
    if tensor.data_location == onnx.TensorProto.EXTERNAL and tensor.data_type in _PLAIN_FLOATS:
        with _opened(tensor, folder) as file:  # protobuf would copy the data twice more
            return _read_array(file, _dtype_of(tensor), tensor.dims)
    return onnx.numpy_helper.to_array(_with_data(tensor, folder))


def read_block(
    tensor: onnx.TensorProto, folder: Path, rows: Sequence[int], columns: slice = slice(None)
) -> Any:
    """Reads a part of a float tensor that is external data. Its later axes count as one."""
    dtype, width = _dtype_of(tensor), math.prod(tensor.dims[1:])
    first, stop, _ = columns.indices(width)
    block = np.empty((len(rows), stop - first), dtype)
    with _opened(tensor, folder) as file:
        start = file.tell()
        for index, row in enumerate(rows):
            file.seek(start + (row * width + first) * dtype.itemsize)
            block[index] = _read_array(file, dtype, [stop - first])
    return block


def embed_weights(proto: onnx.ModelProto, folder: Path) -> None:
    """Reads the external data in `folder` into the model itself."""
    for tensor in tensors(proto):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            tensor.CopyFrom(_with_data(tensor, folder))


def _with_data(tensor: onnx.TensorProto, folder: Path) -> onnx.TensorProto:
    if tensor.data_location != onnx.TensorProto.EXTERNAL:
        return tensor
    with _opened(tensor, folder) as file:
        data = file.read(stored_bytes(tensor.data_type, tensor.dims))
    return onnx.TensorProto(
        name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=data
    )


@contextlib.contextmanager
def _opened(tensor: onnx.TensorProto, folder: Path) -> Iterator[IO[bytes]]:
    """Opens the file of a tensor's external data, at its first byte."""
    # onnx's own reader refuses the symbolic links of a download cache.
    entries = {entry.key: entry.value for entry in tensor.external_data}
    with (folder / os.fsdecode(entries["location"])).open("rb") as file:
        file.seek(int(entries.get("offset") or 0))
        yield file


def _read_array(file: IO[bytes], dtype: np.dtype[Any], shape: Sequence[int]) -> Any:
    return np.frombuffer(file.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)


def _dtype_of(tensor: onnx.TensorProto) -> np.dtype[Any]:
    return onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)


class _WeightCutter:
    """Encodes a model again without its large weights, whose bytes it never reads.

    Whatever it can't decode, it copies, so that protobuf alone decides what is damaged.
    """

    def __init__(self, content: mmap.mmap, file_name: str) -> None:
        self._content = content
        self._file_name = os.fsencode(file_name)

    def model(self) -> bytes:
        return self._replace(0, len(self._content), onnx.ModelProto.GRAPH_FIELD_NUMBER, self._graph)

    def _graph(self, start: int, end: int) -> bytes:
        return self._replace(start, end, onnx.GraphProto.INITIALIZER_FIELD_NUMBER, self._tensor)

    def _tensor(self, start: int, end: int) -> bytes:
        fields = list(self._fields(start, end))
        raw = [each for each in fields if each.number == onnx.TensorProto.RAW_DATA_FIELD_NUMBER]
        if len(raw) != 1 or fields[-1].end != end or raw[0].end - raw[0].payload < LARGE_BYTES:
            return self._content[start:end]
        rest = self._content[start : raw[0].start] + self._content[raw[0].end : end]
        tensor = parse_message(onnx.TensorProto, rest)
        if tensor is None or tensor.external_data or tensor.data_location:
            return self._content[start:end]
        tensor.data_location = onnx.TensorProto.EXTERNAL
        # A file's name need not be UTF-8, and protobuf takes such a string only by parsing it.
        location = tensor.external_data.add(key="location")
        location.MergeFromString(_encode_field(location.VALUE_FIELD_NUMBER, self._file_name))
        tensor.external_data.add(key="offset", value=str(raw[0].payload))
        tensor.external_data.add(key="length", value=str(raw[0].end - raw[0].payload))
        return bytes(tensor.SerializeToString())

    def _replace(
        self, start: int, end: int, number: int, encode: Callable[[int, int], bytes]
    ) -> bytes:
        """Copies a message, but has `encode` make the value of each large field of that number."""
        parts, copied = [], start
        for field in self._fields(start, end):
            if field.number == number and field.end - field.payload >= LARGE_BYTES:
                parts.append(self._content[copied : field.start])
                parts.append(_encode_field(number, encode(field.payload, field.end)))
                copied = field.end
        return b"".join([*parts, self._content[copied:end]])

    def _fields(self, start: int, end: int) -> Iterator[_Field]:
        """Yields a message's fields, up to the first one that can't be decoded."""
        while start < end:
            tag, payload = self._varint(start, end)
            number, wire_type = divmod(tag, 8)
            if wire_type == _VARINT:
                stop = self._varint(payload, end)[1]
            elif wire_type == _LENGTH_DELIMITED:
                length, payload = self._varint(payload, end)
                stop = payload + length
            elif wire_type in (_FIXED32, _FIXED64):
                stop = payload + (4 if wire_type == _FIXED32 else 8)
            else:
                return
            if number == 0 or stop > end:
                return
            yield _Field(number, start, payload, stop)
            start = stop

    def _varint(self, start: int, end: int) -> tuple[int, int]:
        """Returns the integer at `start` and where it stops, which is past `end` if it doesn't."""
        value = 0
        for index, byte in enumerate(self._content[start : min(start + 10, end)]):
            value |= (byte & 0x7F) << (7 * index)
            if byte < 0x80:
                return value, start + index + 1
        return 0, end + 1


def _encode_field(number: int, value: bytes) -> bytes:
    """Encodes a length-delimited field whose number is below 16."""
    header, length = [number * 8 + _LENGTH_DELIMITED], len(value)
    while length >= 0x80:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length]) + value
