"""Fits what a user gave for an input to its type and shape."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto

from epcheck.errors import InputError
from epcheck.files import blaming
from epcheck.inputs.given import FORMS, LiteralInput, UserInput, number
from epcheck.loading import userdata
from epcheck.loading.datasets import fitted, shape_text
from epcheck.loading.limits import RANK
from epcheck.model.domains import Fixed, Uniform
from epcheck.model.graph import type_name
from epcheck.model.random_values import Array, Sizes, dtype_of, value_limits
from epcheck.model.types import Model, TensorSpec
from epcheck.textfiles import unknown_name

Dims = Mapping[str, Sequence[int]]


def bind(model: Model, given: Mapping[str, UserInput], dims: Dims) -> tuple[Model, dict[str, Any]]:
    """The model with the given ranges and constants, and the inputs that are given in full."""
    known = {spec.name: spec for spec in (*model.inputs, *model.overridable)}
    specs = {spec.name: spec for spec in model.inputs}
    data = {}
    for name, entry in given.items():
        with blaming(entry.origin):
            if name not in known:
                raise InputError(unknown_name("input", name, known))
            specs[name] = spec = known[name]
            match entry.source:
                case Path() as path:
                    data[name] = userdata.value_for(spec, path)
                case LiteralInput(list(values)):
                    data[name] = _tensor(values, spec, dims)
                case LiteralInput(value):
                    specs[name] = replace(spec, domain=Fixed((_element(value, spec),)))
                case Uniform() as span:
                    specs[name] = replace(spec, domain=_range(span, spec))
    return replace(model, inputs=tuple(specs.values())), data


def _range(span: Uniform, spec: TensorSpec) -> Uniform:
    if spec.elem_type == TensorProto.STRING:
        raise InputError(f"{spec.name!r} is string, which takes no range")
    return Uniform(_element(span.low, spec), _element(span.high, spec))


def _element(written: object, spec: TensorSpec) -> Any:
    what = f"{spec.name!r}, which is {type_name(spec.elem_type)}"
    if spec.elem_type == TensorProto.STRING:
        if not isinstance(written, str):
            raise InputError(f"{written!r} doesn't fit {what}; put it in quotes")
        return written
    value = number(written) if isinstance(written, str) else written
    if not isinstance(value, int | float):
        raise InputError(f"{written!r} is not a number; expected {FORMS}")
    if limits := value_limits(spec.elem_type):
        if not (limits[0] <= value <= limits[1] and value == int(value)):
            raise InputError(f"{written} doesn't fit {what}")
        return int(value)
    if not _holds(spec.elem_type, value):
        raise InputError(f"{written} doesn't fit {what}")
    return float(value)


def _holds(elem_type: int, value: float) -> bool:
    """Rounding is expected of a float; overflow isn't."""
    try:
        with np.errstate(all="ignore"):
            stored = complex(np.array(float(value)).astype(dtype_of(elem_type)).item()).real
    except OverflowError:
        return False
    if math.isnan(value):
        return math.isnan(stored)
    # Types without an infinity saturate.
    return math.isclose(stored, value, rel_tol=0.5, abs_tol=1)


def _tensor(values: list[Any], spec: TensorSpec, dims: Dims) -> Array:
    if set(spec.containers) - {"optional"}:
        raise InputError(f"{spec.name!r} is no plain tensor: give one value, a range or a .pb file")
    inner: Any = values
    for _ in range(RANK):
        inner = inner[0] if isinstance(inner, list) and inner else None
    if isinstance(inner, list):
        raise InputError(f"the list is nested deeper than the limit of {RANK} axes")
    written = np.array(values, object)
    if any(isinstance(item, list) for item in written.flat):
        raise InputError("the rows of the list differ in length")
    flat = np.array([_element(item, spec) for item in written.flat], dtype_of(spec.elem_type))
    shape = written.shape if written.ndim > 1 else _shape_for(flat.size, spec, dims)
    array: Array = fitted(flat.reshape(shape), spec, check_shape=True)
    return array


def _shape_for(count: int, spec: TensorSpec, dims: Dims) -> Sizes:
    """A flat list runs along the last dynamic axis that no `--dim` has settled."""
    if spec.shape is None:
        return (count,)
    sizes = [dims[d][0] if isinstance(d, str) and d in dims else d for d in spec.shape]
    shape = [size if isinstance(size, int) else 1 for size in sizes]
    if free := [axis for axis, size in enumerate(sizes) if not isinstance(size, int)]:
        shape[free[-1]] = count // max(math.prod(shape), 1)
    if math.prod(shape) != count:
        declared = shape_text(tuple(sizes))
        raise InputError(f"{count} values don't fill {spec.name!r}, which is {declared}")
    return tuple(shape)
