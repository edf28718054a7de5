"""Framing between processes: a JSON outline, then tensors as raw bytes.

Pickle would tie both ends to one numpy version.
"""

from __future__ import annotations

import dataclasses
import importlib
import json
import struct
from pathlib import Path, PurePath
from typing import IO, Any

import numpy as np

from epcheck.worker.narrow import BY_DTYPE, Bits

GREETING = b"epcheck worker ready\n"
_RECORDS = "epcheck.records."
_LENGTH = struct.Struct("<Q")
_CONTAINERS: dict[str, type] = {"tuple": tuple, "list": list, "set": set}


def encode(value: object) -> list[bytes | memoryview]:
    """The frames of one message. Raises TypeError before anything is sent."""
    blobs: list[memoryview] = []
    outline = _outline(value, blobs)
    header = json.dumps([outline, [blob.nbytes for blob in blobs]]).encode()
    return [_LENGTH.pack(len(header)), header, *blobs]


def send(stream: IO[bytes], frames: list[bytes | memoryview]) -> None:
    for frame in frames:
        stream.write(frame)
    stream.flush()


def receive(stream: IO[bytes]) -> Any:
    """The next message. Raises EOFError when the other end is gone."""
    (length,) = _LENGTH.unpack(_read(stream, _LENGTH.size))
    outline, sizes = json.loads(_read(stream, length))
    return _restore(outline, [_read(stream, size) for size in sizes])


def _read(stream: IO[bytes], size: int) -> bytearray:
    data = bytearray(size)
    if size and stream.readinto(data) != size:  # type: ignore[attr-defined]
        raise EOFError
    return data


def _outline(value: Any, blobs: list[memoryview]) -> Any:
    if isinstance(value, np.generic):
        return ["scalar", _outline_array(np.asarray(value), blobs)]
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, (np.ndarray, Bits)):
        return _outline_array(value, blobs)
    if isinstance(value, (bytes, bytearray)):
        blobs.append(memoryview(value))
        return ["bytes", len(blobs) - 1]
    if isinstance(value, PurePath):
        return ["path", str(value)]
    if isinstance(value, dict):
        return ["dict", [[_outline(k, blobs), _outline(v, blobs)] for k, v in value.items()]]
    for tag, container in _CONTAINERS.items():
        if isinstance(value, container):
            return [tag, [_outline(item, blobs) for item in value]]  # type: ignore[attr-defined]
    if type(value).__module__.startswith(_RECORDS):
        fields = [_outline(getattr(value, f.name), blobs) for f in dataclasses.fields(value)]
        return [
            "record",
            type(value).__module__.removeprefix(_RECORDS),
            type(value).__name__,
            fields,
        ]
    raise TypeError(
        f"a {type(value).__name__} can't travel to or from a worker: use numbers, strings, "
        "bytes, paths, numpy arrays, and lists, tuples, sets or dicts of those"
    )


def _outline_array(array: Any, blobs: list[memoryview]) -> Any:
    if bits := Bits.of(array):
        return ["narrow", bits.kind.dtype, _outline_array(bits.array, blobs)]
    if array.dtype.kind in "OUS":
        return ["objects", array.shape, [_outline(item, blobs) for item in array.ravel().tolist()]]
    array = np.asarray(array, dtype=array.dtype.newbyteorder("="), order="C")
    blobs.append(array.reshape(-1).view(np.uint8).data)
    return ["array", array.dtype.name, array.shape, len(blobs) - 1]


def _restore(outline: Any, blobs: list[bytearray]) -> Any:
    match outline:
        case ["array", dtype, shape, index]:
            return np.frombuffer(blobs[index], dtype).reshape(shape)
        case ["objects", shape, items]:
            return np.array([_restore(item, blobs) for item in items], object).reshape(shape)
        case ["scalar", array]:
            value = _restore(array, blobs)
            return value if isinstance(value, Bits) else value[()]
        case ["narrow", dtype, array]:
            return Bits(BY_DTYPE[dtype], _restore(array, blobs)).typed()
        case ["bytes", index]:
            return bytes(blobs[index])
        case ["path", text]:
            return Path(text)
        case ["dict", pairs]:
            return {_restore(key, blobs): _restore(value, blobs) for key, value in pairs}
        case ["record", module, name, fields]:
            record = getattr(importlib.import_module(_RECORDS + module), name)
            return record(*(_restore(field, blobs) for field in fields))
        case [tag, items]:
            return _CONTAINERS[tag](_restore(item, blobs) for item in items)
    return outline
