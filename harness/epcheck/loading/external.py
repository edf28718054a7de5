"""Checks the files that hold a model's external data."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath

import onnx

from epcheck.errors import InputError
from epcheck.files import blaming, refuse_lfs_pointer, size_of_file
from epcheck.loading.discover import data_folder_of
from epcheck.model import files
from epcheck.model.graph import stored_bytes, tensors

_SIZE = re.compile(r"[0-9]{1,19}")


def external_files(held: Iterable[onnx.TensorProto], owner: Path) -> list[Path]:
    """The files that the tensors `held`, read from the file `owner`, keep their data in."""
    needed: dict[str, int] = {}
    for tensor in held:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            entries = {entry.key: entry.value for entry in tensor.external_data}
            if not all(isinstance(value, str) for value in entries.values()):  # not UTF-8
                entries = {}
            location = entries.get("location", "")
            span = [entries.get(key) or "0" for key in ("offset", "length")]
            if not location or "\0" in location or not all(map(_SIZE.fullmatch, span)):
                raise InputError(f"tensor {tensor.name!r} has a damaged external data entry")
            offset, length = map(int, span)
            end = offset + (length or stored_bytes(tensor.data_type, tensor.dims))
            needed[location] = max(needed.get(location, 0), end)
    return [_checked(location, size, owner) for location, size in sorted(needed.items())]


def _checked(location: str, needed: int, owner: Path) -> Path:
    path = owner.parent / location
    with blaming(f"external data {location!r}"):
        written = PureWindowsPath(location)  # reads both kinds of separator
        if written.anchor or ".." in written.parts:
            raise InputError("lies outside the model's folder")
        if not os.path.lexists(path):
            raise InputError("is missing; it belongs beside the model")
        size = size_of_file(path)
        # In a download cache, the model and its data are both links into one other folder.
        homes = (owner.parent.resolve(), owner.resolve().parent)
        if not any(path.resolve().is_relative_to(home) for home in homes):
            raise InputError("links to a file outside the model's folder")
        refuse_lfs_pointer(path)
        if size < needed:
            raise InputError(f"is truncated: it has {size} bytes of {needed}")
    return path


def files_of_case(case: Path) -> Iterator[Path]:
    """Those of a model file or test folder, external data included."""
    if folder := data_folder_of(case):
        yield from (
            path for pattern in ("*", "*/*") for path in folder.glob(pattern) if path.is_file()
        )
    model = case / "model.onnx" if case.is_dir() else case
    yield model
    with contextlib.suppress(InputError, OSError):  # loading it will meet the same fault
        if model.suffix.lower() == ".onnx" and (
            proto := files.parse(onnx.ModelProto, files.read(model))
        ):
            yield from external_files(tensors(proto), model)
