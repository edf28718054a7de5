"""Encodes and decodes the messages between the harness and a worker.

A message is a JSON outline of the value, followed by its tensors as raw bytes. In the outline, a
list is always a tag and its arguments. Pickle would tie both ends to one numpy version.
"""

from __future__ import annotations

import dataclasses
import functools
import importlib
import json
import struct
from collections.abc import Callable, Iterable
from pathlib import Path, PurePath
from typing import IO, Any

import numpy as np

from epcheck.worker.narrow_types import BY_DTYPE, Bits

GREETING = b"epcheck worker ready\n"
"""The line with which a worker says that it has started."""
Frames = list[bytes | memoryview]
BUFFER = 1 << 16
"""The buffer size of the pipes, in bytes. Most messages then take one system call."""
_RECORDS = "epcheck.records."
_LENGTH = struct.Struct("<Q")
_CONTAINERS: dict[str, type] = {"tuple": tuple, "list": list, "set": set}
_JSON_TYPES = frozenset({type(None), bool, int, float, str})
_PLAIN_DTYPES = {
    dtype: dtype.name
    for dtype in map(np.dtype, "?bhilqBHILQefdFD")  # `name` is slow to work out
}


def encode(value: object) -> Frames:
    """Encodes a value as the frames of one message. Raises TypeError if it can't be sent."""
    blobs: list[memoryview] = []
    outline = _outline(value, blobs)
    header = json.dumps([outline, [blob.nbytes for blob in blobs]]).encode()
    return [_LENGTH.pack(len(header)), header, *blobs]


def send(stream: IO[bytes], frames: Frames) -> None:
    for frame in frames:
        stream.write(frame)
    stream.flush()


def receive(
    stream: IO[bytes], typed: bool = True, check_size: Callable[[int, int], None] | None = None
) -> Any:
    """Reads the next message. Raises EOFError if the other end is gone.

    Without `typed`, tensors of narrow types stay `Bits`. `check_size` is called with the bytes of
    the outline and of the tensors before they are allocated, and may raise.
    """
    (length,) = _LENGTH.unpack(read(stream, _LENGTH.size))
    if check_size:
        check_size(length, 0)
    outline, sizes = json.loads(read(stream, length).decode())
    if check_size:
        check_size(0, sum(sizes))
    return _restore([outline], [read(stream, size) for size in sizes], typed)[0]


def read(stream: IO[bytes], size: int) -> bytearray:
    """Reads exactly `size` bytes, or raises EOFError."""
    data = bytearray(size)
    if size and stream.readinto(data) != size:  # type: ignore[attr-defined]
        raise EOFError
    return data


def _outlines(values: Iterable[Any], blobs: list[memoryview]) -> list[Any]:
    return [value if type(value) in _JSON_TYPES else _outline(value, blobs) for value in values]


def _outline(value: Any, blobs: list[memoryview]) -> Any:
    """The JSON outline of a value. Its tensors and bytes are appended to `blobs`."""
    if isinstance(value, (np.ndarray, Bits)):
        return _outline_array(value, blobs)
    if isinstance(value, dict):
        return ["dict", _outlines(value, blobs), _outlines(value.values(), blobs)]
    for tag, container in _CONTAINERS.items():
        if isinstance(value, container):
            return [tag, _outlines(value, blobs)]  # type: ignore[arg-type]
    if type(value).__module__.startswith(_RECORDS):
        module, name, fields = _record_layout(type(value))  # type: ignore[arg-type]
        return ["record", module, name, _outlines([getattr(value, f) for f in fields], blobs)]
    return _outline_scalar(value, blobs)


def _outline_scalar(value: Any, blobs: list[memoryview]) -> Any:
    if isinstance(value, np.generic):
        return ["scalar", _outline_array(np.asarray(value), blobs)]
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, (bytes, bytearray)):
        blobs.append(memoryview(value))
        return ["bytes", len(blobs) - 1]
    if isinstance(value, PurePath):
        return ["path", str(value)]
    raise TypeError(
        f"a {type(value).__name__} can't travel to or from a worker: use numbers, strings, "
        "bytes, paths, numpy arrays, and lists, tuples, sets or dicts of those"
    )


def _outline_array(array: Any, blobs: list[memoryview]) -> Any:
    name = None if isinstance(array, Bits) else _PLAIN_DTYPES.get(array.dtype)
    if name is None:
        if bits := Bits.of(array):
            return ["narrow", bits.kind.dtype, _outline_array(bits.array, blobs)]
        if array.dtype.kind in "OUS":
            return ["objects", array.shape, _outlines(array.ravel().tolist(), blobs)]
        array = np.asarray(array, dtype=array.dtype.newbyteorder("="))
        name = array.dtype.name
    blobs.append(np.asarray(array, order="C").reshape(-1).view(np.uint8).data)
    return ["array", name, array.shape, len(blobs) - 1]


@functools.cache
def _record_layout(record: type) -> tuple[str, str, tuple[str, ...]]:
    """A record class's module below `epcheck.records`, its name and its field names."""
    fields = tuple(field.name for field in dataclasses.fields(record))
    return record.__module__.removeprefix(_RECORDS), record.__name__, fields


@functools.cache
def _record_class(module: str, name: str) -> Any:
    return getattr(importlib.import_module(_RECORDS + module), name)


def _restore(outlines: list[Any], blobs: list[bytearray], typed: bool) -> list[Any]:
    """Rebuilds the values that `_outlines` described."""
    return [_restore_one(item, blobs, typed) if type(item) is list else item for item in outlines]


def _restore_one(outline: list[Any], blobs: list[bytearray], typed: bool) -> Any:
    match outline:
        case ["array", dtype, shape, index]:
            return np.frombuffer(blobs[index], dtype).reshape(shape)
        case ["dict", keys, values]:
            pairs = zip(_restore(keys, blobs, typed), _restore(values, blobs, typed), strict=True)
            return dict(pairs)
        case ["record", module, name, fields]:
            return _record_class(module, name)(*_restore(fields, blobs, typed))
        case ["objects", shape, items]:
            return np.array(_restore(items, blobs, typed), object).reshape(shape)
        case ["scalar", array]:
            value = _restore_one(array, blobs, typed)
            return value if isinstance(value, Bits) else value[()]
        case ["narrow", dtype, array]:
            bits = Bits(BY_DTYPE[dtype], _restore_one(array, blobs, typed))
            return bits.typed() if typed else bits
        case ["bytes", index]:
            return bytes(blobs[index])
        case ["path", text]:
            return Path(text)
    tag, items = outline
    return _CONTAINERS[tag](_restore(items, blobs, typed))
