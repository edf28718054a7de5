"""Finds and checks the files in which a model keeps tensors as ONNX external data."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath

import onnx

from epcheck.errors import InputError
from epcheck.files import blaming, refuse_lfs_pointer, size_of_file
from epcheck.loading.discover import TEST_FOLDER_MODEL, data_folder_of
from epcheck.model.graph import stored_bytes, tensors
from epcheck.model.types import Model
from epcheck.model.weights import read_structure

_SIZE = re.compile(r"[0-9]{1,19}")


def external_files(stored: Iterable[onnx.TensorProto], owner: Path) -> list[Path]:
    """Lists the data files of tensors that were read from the file `owner`.

    Refuses a data file that is missing, too short, or outside the owner's folder.
    """
    needed: dict[str, int] = {}
    for tensor in stored:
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
    return [_checked_path(location, size, owner) for location, size in sorted(needed.items())]


def _checked_path(location: str, needed: int, owner: Path) -> Path:
    """Returns a data file's path, if the file is beside `owner` and has `needed` bytes."""
    path = owner.parent / location
    with blaming(f"external data {location!r}"):
        relative = PureWindowsPath(location)  # reads both kinds of separator
        if relative.anchor or ".." in relative.parts:
            raise InputError("lies outside the model's folder")
        if not os.path.lexists(path):
            raise InputError("is missing; it belongs beside the model")
        size = size_of_file(path)
        # In a download cache, the model and its data are both links into one other folder.
        allowed = (owner.parent.resolve(), owner.resolve().parent)
        if not any(path.resolve().is_relative_to(home) for home in allowed):
            raise InputError("links to a file outside the model's folder")
        refuse_lfs_pointer(path)
        if size < needed:
            raise InputError(f"is truncated: it has {size} bytes of {needed}")
    return path


def copy_model(model: Model, path: Path) -> None:
    """Copies a model to `path` in a new folder, with its external data beside it."""
    path.parent.mkdir()
    shutil.copyfile(model.session_path, path)
    for data in external_files(tensors(read_structure(model.path)), model.path):
        copy = path.parent / data.relative_to(model.path.parent)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(data, copy)


def files_of_case(case: Path) -> Iterator[Path]:
    """Yields all the files of a model file or test folder, external data included."""
    if folder := data_folder_of(case):
        yield from filter(Path.is_file, [*folder.glob("*"), *folder.glob("*/*")])
    model = case / TEST_FOLDER_MODEL if case.is_dir() else case
    yield model
    if model.suffix.lower() == ".onnx":
        with contextlib.suppress(InputError, OSError):  # loading the case reports the fault
            yield from external_files(tensors(read_structure(model)), model)
