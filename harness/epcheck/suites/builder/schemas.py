"""Reads what the schemas allow for an operator: versions, types, attributes and parameters.

Types have their numpy names. An operator of another domain than the standard one has that domain in
front of its name, as in `com.microsoft.Gelu`.
"""

import functools
from dataclasses import dataclass
from typing import Any

import ml_dtypes  # noqa: F401  (it teaches numpy the name bfloat16)
import numpy as np
import onnx

from epcheck.model.contrib_schemas import contrib_schema

FLOATS = ("float32", "float16", "float64", "bfloat16")
INTEGERS = ("int32", "int64", "uint8", "int8", "uint32", "uint64", "int16", "uint16")
TYPES = (*FLOATS, *INTEGERS, "bool")

_OLDEST_OPSET = 7
"""ONNX Runtime promises nothing for older opsets."""
_NEWEST_OPSET = 24
"""Released opsets don't change, so a newer onnx lists the same cases."""
USUAL_OPSET = 18
"""The opset that exporters write, and so the one for which providers have the most kernels."""
_LAST_EXPERIMENTAL_OPSET = 9
_EXPERIMENTAL = [
    "Affine",
    "Crop",
    "DynamicSlice",
    "ImageScaler",
    "ParametricSoftplus",
    "Scale",
    "ScaledTanh",
]
"""ONNX has dropped these operators, which ONNX Runtime still runs in old models."""

_ONNX_TYPE_NAMES = {"float32": "float", "float64": "double"}
_OPTIONAL = onnx.defs.OpSchema.FormalParameterOption.Optional


@dataclass(frozen=True)
class SchemaParameter:
    """An input or output of an operator."""

    name: str
    type_variable: str
    """Such as `T`. Parameters with the same variable have the same type."""
    types: tuple[str, ...]
    """The allowed types among `TYPES`, in that order."""
    optional: bool


@dataclass(frozen=True)
class OperatorSchema:
    """The inputs, outputs and attributes of an operator at one opset."""

    op: str
    opset: int
    inputs: tuple[SchemaParameter, ...]
    outputs: tuple[SchemaParameter, ...]
    attributes: dict[str, Any]
    """Each attribute's `AttributeProto` type, by its name."""
    required: frozenset[str]
    """The names of the attributes that a node must have."""

    def input_index(self, name: str) -> int | None:
        """The index of the input with that name, in any letter case, or None if there is none."""
        names = [parameter.name.lower() for parameter in self.inputs]
        return names.index(name.lower()) if name.lower() in names else None

    def input(self, index: int) -> SchemaParameter:
        """The input at that index. Later indices give the last input, which may be variadic."""
        return self.inputs[min(index, len(self.inputs) - 1)]

    @property
    def option_count(self) -> int:
        """The number of attributes, optional inputs and optional outputs."""
        return len(self.attributes) + sum(p.optional for p in (*self.inputs, *self.outputs))


@functools.cache
def operator_schema(op: str, opset: int) -> OperatorSchema:
    """The schema of the operator's version that is in force at that opset."""
    schema = contrib_schema(op) or onnx.defs.get_schema(op, opset)
    return OperatorSchema(
        op,
        opset,
        tuple(map(_parameter, schema.inputs)),
        tuple(map(_parameter, schema.outputs)),
        {name: attribute.type for name, attribute in sorted(schema.attributes.items())},
        frozenset(name for name, attribute in schema.attributes.items() if attribute.required),
    )


@functools.cache
def opsets(op: str) -> tuple[int, ...]:
    """One opset for each version of the operator: the one nearest to `USUAL_OPSET`.

    The nearest of all comes first. Deprecated versions are left out.
    """
    if contrib_schema(op):
        return (_LAST_EXPERIMENTAL_OPSET if op in _EXPERIMENTAL else USUAL_OPSET,)
    nearest: dict[int, int] = {}
    supported = range(_OLDEST_OPSET, _NEWEST_OPSET + 1)
    for opset in sorted(supported, key=lambda opset: abs(opset - USUAL_OPSET)):
        if onnx.defs.has(op, opset) and not (schema := onnx.defs.get_schema(op, opset)).deprecated:
            nearest.setdefault(schema.since_version, opset)
    return tuple(nearest.values())


def onnx_type(dtype: Any) -> int:
    """The `TensorProto` code of a numpy type."""
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _parameter(formal: Any) -> SchemaParameter:
    allowed = formal.types
    types = tuple(
        name for name in TYPES if f"tensor({_ONNX_TYPE_NAMES.get(name, name)})" in allowed
    )
    return SchemaParameter(formal.name, formal.type_str, types, formal.option == _OPTIONAL)
