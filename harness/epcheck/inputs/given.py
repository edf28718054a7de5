"""Parses the values that a user gives for a model's inputs, and fits them to the model.

They come from `--input`, or from `inputs` in a `[cases]` table. Each is a range, literal values or
a file. Parsing needs no model; `apply_user_inputs` checks types and shapes once there is one.
"""

import functools
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto

from epcheck.errors import InputError
from epcheck.files import blaming
from epcheck.loading import polygraphy, userdata
from epcheck.loading.datasets import checked_against
from epcheck.loading.limits import RANK
from epcheck.model.domains import Fixed, Uniform
from epcheck.model.graph import type_name
from epcheck.model.random_values import Array, Sizes, dtype_of, value_limits
from epcheck.model.types import Model, TensorSpec, shape_text
from epcheck.textfiles import unknown_name

_FORMS = "LO..HI, V[,V...], or a .npy, .npz, .pb or .json file"


@dataclass(frozen=True)
class LiteralInput:
    """One value for every element, or a list of all. Text is converted once the type is known."""

    values: Any


@dataclass(frozen=True)
class NpyInput:
    """The content of an .npy file: one run's value from a Polygraphy file."""

    content: bytes


@dataclass(frozen=True)
class UserInput:
    """What the user gave for one input: a range, literal values, or a file's path."""

    source: Uniform | LiteralInput | NpyInput | Path
    origin: str
    """Where the user wrote the input, for messages."""


_Locate = Callable[[str], Path]
"""Turns a file name, as the user wrote it, into a path."""
_Dims = Mapping[str, Sequence[int]]


def parse_inputs(specs: Sequence[str]) -> dict[str, UserInput]:
    """Parses each `--input NAME=WHAT` and `--input FILE`, and returns the inputs by name."""
    inputs: dict[str, UserInput] = {}
    for spec in specs:
        name, _, text = (part.strip() for part in spec.partition("="))
        if _is_file(spec) and (not text or Path(spec).is_file()):
            new = inputs_in_file(_expand_home(spec), "--input")
        elif name and text:
            new = {name: parse_input(text, f"--input {name}", _expand_home)}
        else:
            raise InputError(f"--input {spec!r}: expected an .npz file, or NAME= and {_FORMS}")
        if repeated := new.keys() & inputs.keys():
            raise InputError(f"--input gives {min(repeated)!r} twice")
        inputs |= new
    return inputs


def inputs_in_file(path: Path, origin: str) -> dict[str, UserInput]:
    """Returns every input that a file holds, under the names that the file gives them."""
    with blaming(origin):
        return dict.fromkeys(userdata.input_names_in(path), UserInput(path, origin))


def parse_input(value: Any, origin: str, locate: _Locate) -> UserInput:
    """Parses one input's value, which is text as on the command line, or a TOML value."""
    if not isinstance(value, str):
        return UserInput(LiteralInput(value), origin)
    with blaming(origin):
        return UserInput(_parse_source(value.strip(), locate), origin)


def _parse_number(text: str) -> int | float | None:
    for read in int, float:
        try:
            return read(text)
        except ValueError:
            continue
    return {"true": 1, "false": 0}.get(text.lower())


def _expand_home(text: str) -> Path:
    return Path(text.strip()).expanduser()  # not every shell expands ~ after NAME=


def _is_file(text: str) -> bool:
    return text.strip().lower().endswith(userdata.SUFFIXES)


def _parse_source(text: str, locate: _Locate) -> Uniform | LiteralInput | Path:
    """Parses a file name, a JSON list, a range `LO..HI`, or values with commas between them."""
    if _is_file(text):
        return locate(text)
    if text.startswith("["):
        try:
            return LiteralInput(json.loads(text))
        except RecursionError:
            raise InputError("the list is nested too deeply") from None
        except ValueError:
            text = text.removeprefix("[").removesuffix("]")
    if "..." in text and None not in map(_parse_number, text.split("...")):
        raise InputError(f"{text!r} is ambiguous: a range has two dots, as in 0..0.5")
    ends = [_parse_number(end.strip()) for end in text.split("..")]
    if len(ends) == 2 and ends[0] is not None and ends[1] is not None:
        if not -math.inf < ends[0] <= ends[1] < math.inf:
            raise InputError(f"{text!r} is no range: give finite ends, the lower one first")
        return Uniform(ends[0], ends[1])
    words = [word.strip() for word in text.split(",")]
    return LiteralInput(words if len(words) > 1 else words[0])


def split_into_runs(given: Mapping[str, UserInput]) -> list[dict[str, UserInput]]:
    """Returns the inputs once for each item of the Polygraphy files among them, or else once."""
    read_runs = functools.cache(polygraphy.read_runs)
    by_name: dict[str, list[UserInput]] = {}
    for name, entry in given.items():
        if isinstance(entry.source, Path) and entry.source.suffix.lower() == polygraphy.SUFFIX:
            origin = f"{entry.origin}: {entry.source}"
            with blaming(origin):
                runs = read_runs(entry.source)
                if name not in runs[0] and len(runs[0]) > 1:
                    raise InputError(unknown_name("array", name, runs[0]))
                key = name if name in runs[0] else next(iter(runs[0]))
            by_name[name] = [
                UserInput(NpyInput(run[key]), f"{origin}: item {number}")
                for number, run in enumerate(runs)
            ]
    if len({len(values) for values in by_name.values()}) > 1:
        counts = ", ".join(f"{len(values)} for {name!r}" for name, values in by_name.items())
        raise InputError(f"the Polygraphy files differ in their numbers of runs: {counts}")
    rows = zip(*by_name.values(), strict=True)
    return [{**given, **dict(zip(by_name, row, strict=True))} for row in rows] or [dict(given)]


def apply_user_inputs(
    model: Model, given: Mapping[str, UserInput], dims: _Dims
) -> tuple[Model, dict[str, Any]]:
    """Returns the model with the user's ranges and constants as domains, and the user's data.

    The data is the value, by name, of each input that was given in full, as a list or a file.
    """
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
                    data[name] = userdata.read_value(spec, path)
                case NpyInput(content):
                    data[name] = userdata.parse_value(spec, content)
                case LiteralInput(list(values)):
                    data[name] = _fit_list(values, spec, dims)
                case LiteralInput(value):
                    specs[name] = replace(spec, domain=Fixed((_fit_element(value, spec),)))
                case Uniform() as bounds:
                    specs[name] = replace(spec, domain=_fit_range(bounds, spec))
    return replace(model, inputs=tuple(specs.values())), data


def _fit_range(bounds: Uniform, spec: TensorSpec) -> Uniform:
    if spec.elem_type == TensorProto.STRING:
        raise InputError(f"{spec.name!r} is string, which takes no range")
    return Uniform(_fit_element(bounds.low, spec), _fit_element(bounds.high, spec))


def _fit_element(written: object, spec: TensorSpec) -> Any:
    """Converts one value, as the user wrote it, for the input's type. Refuses what won't fit."""
    what = f"{spec.name!r}, which is {type_name(spec.elem_type)}"
    if spec.elem_type == TensorProto.STRING:
        if not isinstance(written, str):
            raise InputError(f"{written!r} doesn't fit {what}; put it in quotes")
        return written
    value = _parse_number(written) if isinstance(written, str) else written
    if not isinstance(value, int | float):
        raise InputError(f"{written!r} is not a number; expected {_FORMS}")
    if limits := value_limits(spec.elem_type):
        if not (limits[0] <= value <= limits[1] and value == int(value)):
            raise InputError(f"{written} doesn't fit {what}")
        return int(value)
    if not _fits_float_type(spec.elem_type, value):
        raise InputError(f"{written} doesn't fit {what}")
    return float(value)


def _fits_float_type(elem_type: int, value: float) -> bool:
    """True if a float type can hold the value. Rounding is accepted, but overflow isn't."""
    try:
        with np.errstate(all="ignore"):
            stored = complex(np.array(float(value)).astype(dtype_of(elem_type)).item()).real
    except OverflowError:
        return False
    if math.isnan(value):
        return math.isnan(stored)
    # Types without an infinity saturate.
    return math.isclose(stored, value, rel_tol=0.5, abs_tol=1)


def _fit_list(values: list[Any], spec: TensorSpec, dims: _Dims) -> Array:
    """Converts a flat or nested list to an array of the input's type and shape."""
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
    flat = np.array([_fit_element(item, spec) for item in written.flat], dtype_of(spec.elem_type))
    shape = written.shape if written.ndim > 1 else _shape_of_flat_list(flat.size, spec, dims)
    array: Array = checked_against(flat.reshape(shape), spec, check_shape=True)
    return array


def _shape_of_flat_list(count: int, spec: TensorSpec, dims: _Dims) -> Sizes:
    """Shapes a flat list, which runs along the last dynamic axis that `dims` doesn't size."""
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
