"""Handles the narrow element types, such as bfloat16 and int4, which numpy lacks.

The ml_dtypes package provides them, but a worker's interpreter may not have it.
"""

from __future__ import annotations

import importlib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class NarrowType:
    """An ONNX element type that numpy lacks."""

    dtype: str
    """The type's name in ml_dtypes."""
    code: int
    """The type's `TensorProto.DataType`."""
    width: int
    """Bits for each element, as ONNX packs them."""

    @property
    def storage(self) -> str:
        """The unsigned numpy type that holds one unpacked element."""
        return "uint16" if self.width > 8 else "uint8"


BY_ONNX_NAME = {
    "bfloat16": NarrowType("bfloat16", 16, 16),
    "float8e4m3fn": NarrowType("float8_e4m3fn", 17, 8),
    "float8e4m3fnuz": NarrowType("float8_e4m3fnuz", 18, 8),
    "float8e5m2": NarrowType("float8_e5m2", 19, 8),
    "float8e5m2fnuz": NarrowType("float8_e5m2fnuz", 20, 8),
    "uint4": NarrowType("uint4", 21, 4),
    "int4": NarrowType("int4", 22, 4),
    "float4e2m1": NarrowType("float4_e2m1fn", 23, 4),
    "float8e8m0": NarrowType("float8_e8m0fnu", 24, 8),
    "uint2": NarrowType("uint2", 25, 2),
    "int2": NarrowType("int2", 26, 2),
    "float6e2m3": NarrowType("float6_e2m3fn", 27, 6),
    "float6e3m2": NarrowType("float6_e3m2fn", 28, 6),
}
BY_DTYPE = {kind.dtype: kind for kind in BY_ONNX_NAME.values()}


@dataclass(frozen=True)
class Bits:
    """Stands in for an ml_dtypes array. Each element's bits are in an unsigned integer."""

    kind: NarrowType
    array: NDArray[Any]

    @classmethod
    def of(cls, value: object) -> Bits | None:
        """The bits of a tensor of a narrow type. None for any other value."""
        if isinstance(value, (np.ndarray, np.generic)):
            kind = BY_DTYPE.get(value.dtype.type.__name__)
            return cls(kind, np.asarray(value).view(kind.storage)) if kind else None
        return value if isinstance(value, Bits) else None

    @classmethod
    def unpacked(cls, kind: NarrowType, shape: tuple[int, ...], data: bytearray) -> Bits:
        """Reads a tensor from bytes that are packed as ONNX packs them."""
        flat = np.frombuffer(data, kind.storage)
        if kind.width < 8:
            bits = np.unpackbits(flat, count=math.prod(shape) * kind.width, bitorder="little")
            flat = np.packbits(bits.reshape(-1, kind.width), axis=1, bitorder="little")
        return cls(kind, flat.reshape(shape))

    def packed(self) -> NDArray[Any]:
        """The tensor as ONNX Runtime takes it: packed, at the start of a full-sized array."""
        if self.kind.width >= 8:
            return np.asarray(self.array, order="C")
        column = self.array.reshape(-1, 1)
        bits = np.unpackbits(column, axis=1, count=self.kind.width, bitorder="little")
        data = np.packbits(bits, bitorder="little")
        buffer = np.zeros(self.array.shape, np.uint8)
        buffer.flat[: data.size] = data
        return buffer

    def typed(self) -> NDArray[Any] | Bits:
        """The tensor as an ml_dtypes array, or this object if ml_dtypes lacks the type."""
        try:
            dtype: type = getattr(importlib.import_module("ml_dtypes"), self.kind.dtype)
        except (ImportError, AttributeError):
            return self
        return self.array.view(dtype)
