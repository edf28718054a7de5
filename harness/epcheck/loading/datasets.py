"""Reads the data sets of an ONNX test folder."""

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
from epcheck.loading import limits
from epcheck.loading.discover import data_set_folders, natural_order
from epcheck.loading.external import external_files
from epcheck.model.files import parse, read
from epcheck.model.graph import graph_inputs, spec_of, stored_bytes, type_name
from epcheck.model.random_values import refuse_oversize
from epcheck.model.types import Shape, Step, TensorSpec
from epcheck.model.uses import UseIndex

_Message = onnx.TensorProto | onnx.SequenceProto | onnx.OptionalProto | onnx.MapProto
_MESSAGES: dict[str, type[_Message]] = {
    "sequence": onnx.SequenceProto,
    "optional": onnx.OptionalProto,
    "map": onnx.MapProto,
}


def read_data_sets(folder: Path, proto: onnx.ModelProto) -> tuple[Step, ...]:
    """Drops the weights of `proto`."""
    graph, flow = proto.graph, functools.cache(lambda: UseIndex(proto))
    required, overridable = graph_inputs(graph)
    outputs = [spec_of(value) for value in graph.output]
    steps, data_sets = [], data_set_folders(folder)
    with blaming(folder):
        limits.check_runs(len(data_sets), "data sets")
        size = sum(each.stat().st_size for data_set in data_sets for each in _files(data_set))
        refuse_oversize(size, limits.DATA_BYTES, "its data sets ")
    for data_set in data_sets:
        feeds = _read_values(data_set, "input", [*required, *overridable])
        for spec in (spec for spec in required if spec.name not in feeds):
            if spec.containers[:1] != ("optional",):
                raise InputError(f"{data_set}: no input_*.pb holds the model's input {spec.name!r}")
            feeds[spec.name] = None
        expected = _read_values(data_set, "output", outputs)
        _refuse_unread_data(data_set, has_outputs=bool(expected))
        for spec in (spec for spec in outputs if _misfits(expected.get(spec.name), spec)):
            # A declared shape alone is only a hint, and ONNX Runtime doesn't hold a model to it.
            if (known := flow().computed.get(spec.name)) and _misfits(expected[spec.name], known):
                raise InputError(
                    f"{data_set}: the stored output {spec.name!r} has shape "
                    f"{list(expected[spec.name].shape)}, but the model's is "
                    f"{shape_text(spec.shape or ())}"
                )
        steps.append(Step(feeds, _dims(required, feeds), expected or None))
    return tuple(steps)


def read_input(path: Path, spec: TensorSpec) -> Any:
    """The value in one file, whatever name it has there."""
    message = parse(_kind(spec), read(path))
    if message is None:
        raise InputError("not an ONNX value, or truncated")
    return fitted(_value(message, path), spec, check_shape=True)


def contradiction(inputs: Sequence[TensorSpec], step: Step) -> str | None:
    """Two sizes for one symbolic dimension. Some models run all the same."""
    for spec in inputs:
        shape = getattr(step.feeds.get(spec.name), "shape", ())
        for dim, size in zip(spec.shape or (), shape, strict=False):
            if isinstance(dim, str) and step.dims.get(dim, size) != size:
                return f"dimension {dim!r} is {step.dims[dim]}, but {size} in {spec.name!r}"
    return None


def shape_text(shape: Shape) -> str:
    return f"[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"


def _files(data_set: Path) -> list[Path]:
    """Unlike `glob`, it raises for a folder that can't be read."""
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


def _read_values(data_set: Path, role: str, specs: Sequence[TensorSpec]) -> dict[str, Any]:
    values = {}
    for path in sorted(data_set.glob(f"{role}_*.pb"), key=natural_order):
        with blaming(path):
            spec, message = _identify(path, role, specs)
            if spec.name in values:
                raise InputError(f"another file already holds {role} {spec.name!r}")
            value = _value(message, path)
            values[spec.name] = fitted(value, spec, check_shape=role == "input")
    return values


def _identify(path: Path, role: str, specs: Sequence[TensorSpec]) -> tuple[TensorSpec, _Message]:
    """The file doesn't say which kind of message it holds, so each that could fit is tried."""
    content = read(path)
    parsed = {kind: parse(kind, content) for kind in {onnx.TensorProto, *map(_kind, specs)}}
    for spec in specs:
        if (message := parsed[_kind(spec)]) is not None and message.name == spec.name:
            return spec, message
    number = re.fullmatch(rf"{role}_([0-9]+)", path.stem)
    by_position = specs[int(number[1]) :][:1] if number else []
    message = parsed[_kind(by_position[0]) if by_position else onnx.TensorProto]
    if message is None:
        raise InputError("not an ONNX value, or truncated")
    names = ", ".join(repr(spec.name) for spec in specs[:10]) or "none"
    if message.name:
        raise InputError(f"holds {message.name!r}, which is no {role} of the model ({names})")
    if not by_position:
        raise InputError(f"holds no name, and the model has no {role} at its position ({names})")
    return by_position[0], message


def _kind(spec: TensorSpec) -> type[_Message]:
    return _MESSAGES.get(spec.containers[0] if spec.containers else "", onnx.TensorProto)


def _value(message: _Message, path: Path) -> Any:
    try:
        for tensor in _tensors_in(message):
            _make_whole(tensor, path)
        if isinstance(message, onnx.TensorProto):
            return numpy_helper.to_array(message)
        if isinstance(message, onnx.SequenceProto):
            # An empty sequence may have no element type.
            return numpy_helper.to_list(message) if message.elem_type else []
        if isinstance(message, onnx.OptionalProto):
            return numpy_helper.to_optional(message)
        return numpy_helper.to_dict(message)
    except (ValueError, TypeError, LookupError, onnx.checker.ValidationError) as error:
        cause = str(error).partition("\n")[0].partition(" Failed to")[0]
        raise InputError(f"not a readable ONNX value, or truncated: {cause}") from error


def _tensors_in(message: Any) -> Iterator[onnx.TensorProto]:
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _tensors_in(inner)


def _make_whole(tensor: onnx.TensorProto, path: Path) -> None:
    """Brings in its external data, which onnx would look for in the working folder."""
    limits.check_tensor(tensor.name, tensor.data_type, tuple(tensor.dims))
    refuse_oversize(stored_bytes(tensor.data_type, tensor.dims), limits.DATA_BYTES)
    for data in external_files([tensor], path):
        entries = {entry.key: entry.value for entry in tensor.external_data}
        with data.open("rb") as file:
            file.seek(int(entries.get("offset") or 0))
            tensor.raw_data = file.read(stored_bytes(tensor.data_type, tensor.dims))
        tensor.data_location = onnx.TensorProto.DEFAULT
        tensor.ClearField("external_data")


def fitted(value: Any, spec: TensorSpec, *, check_shape: bool) -> Any:
    """`value`, if it has the type and shape of `spec`."""
    if isinstance(value, list):
        # ONNX Runtime doesn't hold the elements of a sequence to a shape either.
        return [fitted(item, spec, check_shape=False) for item in value]
    if not isinstance(value, np.ndarray):
        return value
    elem_type = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
    if (elem_type, spec.elem_type) == (onnx.TensorProto.UINT16, onnx.TensorProto.BFLOAT16):
        # Older releases of onnx stored the bits.
        value = value.view(onnx.helper.tensor_dtype_to_np_dtype(spec.elem_type))
    elif spec.elem_type and elem_type != spec.elem_type:
        raise InputError(
            f"holds {type_name(elem_type)}, but {spec.name!r} is {type_name(spec.elem_type)}"
        )
    if check_shape and spec.shape is not None and not spec.admits(value.shape):
        declared = shape_text(spec.shape)
        raise InputError(f"has shape {list(value.shape)}, but {spec.name!r} is {declared}")
    return value


def _misfits(value: Any, spec: TensorSpec) -> bool:
    return isinstance(value, np.ndarray) and not spec.admits(value.shape)


def _dims(inputs: Sequence[TensorSpec], feeds: dict[str, Any]) -> dict[str, int]:
    dims: dict[str, int] = {}
    for spec in inputs:
        if spec.shape and isinstance(value := feeds[spec.name], np.ndarray):
            for dim, size in zip(spec.shape, value.shape, strict=True):
                if isinstance(dim, str):
                    dims.setdefault(dim, size)
    return dims
