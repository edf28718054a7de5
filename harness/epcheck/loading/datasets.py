"""Reads stored inputs and outputs from the `test_data_set_N` folders of an ONNX test folder.

Each value is a protobuf file, named `input_N.pb` or `output_N.pb`.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from epcheck.errors import InputError
from epcheck.files import blaming
from epcheck.lines import first_line
from epcheck.loading import limits, positions
from epcheck.loading.discover import data_set_folders, natural_order
from epcheck.loading.external import external_files
from epcheck.model.files import parse_message, read_message_file
from epcheck.model.graph import graph_inputs, spec_of, stored_bytes, type_name
from epcheck.model.random_values import refuse_oversize
from epcheck.model.types import Step, TensorSpec, shape_text
from epcheck.model.uses import UseIndex

_Message = onnx.TensorProto | onnx.SequenceProto | onnx.OptionalProto | onnx.MapProto
_CONTAINER_MESSAGES: dict[str, type[_Message]] = {
    "sequence": onnx.SequenceProto,
    "optional": onnx.OptionalProto,
    "map": onnx.MapProto,
}


def read_data_sets(folder: Path, proto: onnx.ModelProto) -> tuple[Step, ...]:
    """Reads one step from each data set in a folder. It may clear the weights of `proto`."""
    required, overridable = graph_inputs(proto.graph)
    inputs = [*required, *overridable]
    outputs = [spec_of(value) for value in proto.graph.output]
    computed = {name for node in proto.graph.node for name in node.output}
    inferred = functools.cache(lambda: UseIndex(proto).computed)
    steps, data_sets = [], data_set_folders(folder)
    with blaming(folder):
        limits.check_runs(len(data_sets), "data sets")
        size = sum(each.stat().st_size for data_set in data_sets for each in _pb_files(data_set))
        refuse_oversize(size, limits.DATA_BYTES, "its data sets ")
    for data_set in data_sets:
        stored_inputs = _read_values(data_set, "input", inputs)
        feeds = {each.spec.name: each.value for each in stored_inputs}
        for spec in required:
            if spec.name not in feeds and spec.containers[:1] != ("optional",):
                raise InputError(f"{data_set}: no input_*.pb holds the model's input {spec.name!r}")
            feeds.setdefault(spec.name, None)
        stored_outputs = _read_values(data_set, "output", outputs)
        expected = {each.spec.name: each.value for each in stored_outputs}
        _refuse_unread_data(data_set, has_outputs=bool(expected))
        for spec in outputs:
            value: Any = expected.get(spec.name)
            # ONNX Runtime takes a declared shape as a hint, so the inferred one must differ too.
            if _has_other_shape(value, spec) and _has_other_shape(value, inferred().get(spec.name)):
                raise InputError(
                    f"{data_set}: the stored output {spec.name!r} has shape {list(value.shape)}, "
                    f"but the model's is {shape_text(spec.shape or ())}"
                )
        doubtful = positions.check_order(stored_inputs, "input", inputs)
        doubtful |= positions.check_order(stored_outputs, "output", outputs)
        stored = (*stored_inputs, *stored_outputs)
        # An output with the name of an inner tensor may really be that tensor.
        doubtful |= any(each.is_renamed and each.name in computed for each in stored_outputs)
        renamed = tuple((each.name, each.spec.name) for each in stored if each.is_renamed)
        dims = _dim_sizes(required, feeds)
        steps.append(
            Step(feeds, dims, expected or None, renamed=renamed, order_is_doubtful=doubtful)
        )
    return tuple(steps)


def read_input(path: Path, spec: TensorSpec) -> Any:
    """Reads the value for an input from a .pb file, whatever name the value has there."""
    message = parse_message(_message_class(spec), read_message_file(path))
    if message is None:
        raise InputError("not an ONNX value, or truncated")
    return checked_against(_to_value(message, path), spec, check_shape=True)


def contradiction(inputs: Sequence[TensorSpec], step: Step) -> str | None:
    """Describes a symbolic dimension that has two sizes in a step, if there is one.

    That isn't refused on loading, because some models run all the same.
    """
    for spec in inputs:
        shape = getattr(step.feeds.get(spec.name), "shape", ())
        for dim, size in zip(spec.shape or (), shape, strict=False):
            if isinstance(dim, str) and step.dims.get(dim, size) != size:
                return f"dimension {dim!r} is {step.dims[dim]}, but {size} in {spec.name!r}"
    return None


def _pb_files(data_set: Path) -> list[Path]:
    """Lists the .pb files. Unlike `glob`, it raises for a folder that can't be read."""
    with blaming(data_set.name):
        return [path for path in data_set.iterdir() if path.suffix == ".pb" and path.is_file()]


def _refuse_unread_data(data_set: Path, has_outputs: bool) -> None:
    """Refuses a file that may hold an expected output, but whose name keeps it from being read."""
    for path in sorted(data_set.iterdir()):
        name = path.name.lower()
        if path.match("input_*.pb") or path.match("output_*.pb") or name.startswith((".", "input")):
            continue
        if name.endswith(".pb") or (name.endswith((".npy", ".npz")) and not has_outputs):
            raise InputError(f"{path}: would not be compared; store each output as output_N.pb")


def _read_values(
    data_set: Path, role: str, specs: Sequence[TensorSpec]
) -> list[positions.StoredValue]:
    """Reads a data set's inputs or outputs. `role` is "input" or "output"."""
    values: dict[str, positions.StoredValue] = {}
    for path in sorted(data_set.glob(f"{role}_*.pb"), key=natural_order):
        with blaming(path):
            spec, message = _identify(path, role, specs)
            if spec.name in values:
                other = values[spec.name].path.name
                raise InputError(f"{other} already holds {role} {spec.name!r}; {positions.CURE}")
            value = checked_against(_to_value(message, path), spec, check_shape=role == "input")
            values[spec.name] = positions.StoredValue(path, message.name, spec, value)
    return list(values.values())


def _identify(path: Path, role: str, specs: Sequence[TensorSpec]) -> tuple[TensorSpec, _Message]:
    """Finds which of `specs` a file is for, by the name in it or else by its file's number.

    A file doesn't say which class of message it holds, so each class that could fit is tried.
    """
    content = read_message_file(path)
    parsed = {
        kind: parse_message(kind, content)
        for kind in {onnx.TensorProto, *map(_message_class, specs)}
    }
    for spec in specs:
        if (message := parsed[_message_class(spec)]) is not None and message.name == spec.name:
            return spec, message
    number = re.fullmatch(rf"{role}_([0-9]+)", path.stem)
    by_position = specs[int(number[1])] if number and int(number[1]) < len(specs) else None
    message = parsed[_message_class(by_position) if by_position else onnx.TensorProto]
    if message is None:
        raise InputError("not an ONNX value, or truncated")
    names = ", ".join(repr(spec.name) for spec in specs[:10]) or "none"
    if message.name and not by_position:
        raise InputError(f"holds {message.name!r}, which is no {role} of the model ({names})")
    if not by_position:
        raise InputError(f"holds no name, and the model has no {role} at its position ({names})")
    return by_position, message


def _message_class(spec: TensorSpec) -> type[_Message]:
    return _CONTAINER_MESSAGES.get(spec.containers[0] if spec.containers else "", onnx.TensorProto)


def _to_value(message: _Message, path: Path) -> Any:
    """Converts a message that was read from `path` to an array, list, dict or None."""
    try:
        for tensor in _tensors_in(message):
            _load_external_data(tensor, path)
        if isinstance(message, onnx.TensorProto):
            return numpy_helper.to_array(message)
        if isinstance(message, onnx.SequenceProto):
            # An empty sequence may have no element type.
            return numpy_helper.to_list(message) if message.elem_type else []
        if isinstance(message, onnx.OptionalProto):
            return numpy_helper.to_optional(message)
        return numpy_helper.to_dict(message)
    except (ValueError, TypeError, LookupError, onnx.checker.ValidationError) as error:
        cause = first_line(str(error)).partition(" Failed to")[0]
        raise InputError(f"not a readable ONNX value, or truncated: {cause}") from error


def _tensors_in(message: Any) -> Iterator[onnx.TensorProto]:
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _tensors_in(inner)


def _load_external_data(tensor: onnx.TensorProto, path: Path) -> None:
    """Reads a tensor's external data from beside `path`. onnx would look in the working folder."""
    limits.check_tensor(tensor.name, tensor.data_type, tuple(tensor.dims))
    refuse_oversize(stored_bytes(tensor.data_type, tensor.dims), limits.DATA_BYTES)
    for data in external_files([tensor], path):
        entries = {entry.key: entry.value for entry in tensor.external_data}
        with data.open("rb") as file:
            file.seek(int(entries.get("offset") or 0))
            tensor.raw_data = file.read(stored_bytes(tensor.data_type, tensor.dims))
        tensor.data_location = onnx.TensorProto.DEFAULT
        tensor.ClearField("external_data")


def checked_against(value: Any, spec: TensorSpec, *, check_shape: bool) -> Any:
    """Returns `value`, after refusing it unless it has the type and shape of `spec`."""
    if isinstance(value, list):
        # ONNX Runtime doesn't hold the elements of a sequence to a shape either.
        return [checked_against(item, spec, check_shape=False) for item in value]
    if not isinstance(value, np.ndarray):
        return value
    elem_type = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
    if (elem_type, spec.elem_type) == (onnx.TensorProto.UINT16, onnx.TensorProto.BFLOAT16):
        # Older releases of onnx stored bfloat16 as its bits.
        value = value.view(onnx.helper.tensor_dtype_to_np_dtype(spec.elem_type))
    elif spec.elem_type and elem_type != spec.elem_type:
        raise InputError(
            f"holds {type_name(elem_type)}, but {spec.name!r} is {type_name(spec.elem_type)}"
        )
    if check_shape and spec.shape is not None and not spec.admits(value.shape):
        declared = shape_text(spec.shape)
        raise InputError(f"has shape {list(value.shape)}, but {spec.name!r} is {declared}")
    return value


def _has_other_shape(value: Any, spec: TensorSpec | None) -> bool:
    return spec is not None and isinstance(value, np.ndarray) and not spec.admits(value.shape)


def _dim_sizes(inputs: Sequence[TensorSpec], feeds: dict[str, Any]) -> dict[str, int]:
    """The size of each symbolic dimension, taken from the first input that has it."""
    dims: dict[str, int] = {}
    for spec in inputs:
        if spec.shape and isinstance(value := feeds[spec.name], np.ndarray):
            for dim, size in zip(spec.shape, value.shape, strict=True):
                if isinstance(dim, str):
                    dims.setdefault(dim, size)
    return dims
