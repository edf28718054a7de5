"""What ONNX's schemas allow: versions, types, attributes, optional inputs and outputs."""

import functools
from dataclasses import dataclass
from typing import Any

import ml_dtypes  # noqa: F401  (it teaches numpy the name bfloat16)
import numpy as np
import onnx

FLOATS = ("float32", "float16", "float64", "bfloat16")
INTEGERS = ("int32", "int64", "uint8", "int8", "uint32", "uint64", "int16", "uint16")
TYPES = (*FLOATS, *INTEGERS, "bool")

OLDEST = 7
"""ONNX Runtime promises nothing for older opsets."""
NEWEST = 24
"""Released opsets don't change, so a newer onnx lists the same cases."""
USUAL = 18
"""What exporters write, and so where providers have the most kernels."""

_SPELLINGS = {"float32": "float", "float64": "double"}
_OPTIONAL = onnx.defs.OpSchema.FormalParameterOption.Optional


@dataclass(frozen=True)
class SchemaParameter:
    """An input or output."""

    name: str
    parameter: str
    """Those with the same parameter have the same type."""
    types: tuple[str, ...]
    optional: bool


@dataclass(frozen=True)
class OperatorSchema:
    """An operator at an opset."""

    op: str
    opset: int
    inputs: tuple[SchemaParameter, ...]
    outputs: tuple[SchemaParameter, ...]
    attributes: dict[str, Any]
    """Each one's `AttributeProto` type."""
    required: frozenset[str]

    def place_of(self, name: str) -> int | None:
        names = [formal.name.lower() for formal in self.inputs]
        return names.index(name.lower()) if name.lower() in names else None

    def formal(self, place: int) -> SchemaParameter:
        """The last may be variadic."""
        return self.inputs[min(place, len(self.inputs) - 1)]

    @property
    def freedom(self) -> int:
        """How many things about a node can be chosen."""
        return len(self.attributes) + sum(f.optional for f in (*self.inputs, *self.outputs))


@functools.cache
def signature(op: str, opset: int) -> OperatorSchema:
    schema = onnx.defs.get_schema(op, opset)
    return OperatorSchema(
        op,
        opset,
        tuple(map(_formal, schema.inputs)),
        tuple(map(_formal, schema.outputs)),
        {name: each.type for name, each in sorted(schema.attributes.items())},
        frozenset(name for name, each in schema.attributes.items() if each.required),
    )


@functools.cache
def opsets(op: str) -> tuple[int, ...]:
    """An opset for each of the operator's versions: the nearest to the usual one, which leads."""
    nearest: dict[int, int] = {}
    for opset in sorted(range(OLDEST, NEWEST + 1), key=lambda each: abs(each - USUAL)):
        if onnx.defs.has(op, opset) and not (schema := onnx.defs.get_schema(op, opset)).deprecated:
            nearest.setdefault(schema.since_version, opset)
    return tuple(nearest.values())


def code_of(dtype: Any) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _formal(formal: Any) -> SchemaParameter:
    allowed = formal.types
    types = tuple(name for name in TYPES if f"tensor({_SPELLINGS.get(name, name)})" in allowed)
    return SchemaParameter(formal.name, formal.type_str, types, formal.option == _OPTIONAL)
