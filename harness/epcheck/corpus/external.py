"""Checks the files that hold a model's external data."""

from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

import onnx

from epcheck.corpus.files import blaming, refuse_lfs_pointer
from epcheck.errors import InputError


def external_files(tensors: Iterable[onnx.TensorProto], owner: Path) -> list[Path]:
    """The files that `tensors`, read from the file `owner`, keep their data in."""
    needed: dict[str, int] = {}
    for tensor in tensors:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            entries = {entry.key: entry.value for entry in tensor.external_data}
            location = entries.get("location", "")
            span = [entries.get(key) or "0" for key in ("offset", "length")]
            if not location or "\0" in location or not all(map(str.isdecimal, span)):
                raise InputError(f"tensor {tensor.name!r} has a damaged external data entry")
            needed[location] = max(needed.get(location, 0), sum(map(int, span)))
    return [_checked(location, size, owner) for location, size in sorted(needed.items())]


def _checked(location: str, needed: int, owner: Path) -> Path:
    path = owner.parent / location
    with blaming(f"external data {location!r}"):
        written = PureWindowsPath(location)  # reads both kinds of separator
        if written.anchor or ".." in written.parts:
            raise InputError("lies outside the model's folder")
        if not path.is_file():
            raise InputError("is missing; it belongs beside the model")
        # In a download cache, the model and its data are both links into one other folder.
        homes = (owner.parent.resolve(), owner.resolve().parent)
        if not any(path.resolve().is_relative_to(home) for home in homes):
            raise InputError("links to a file outside the model's folder")
        refuse_lfs_pointer(path)
        if (size := path.stat().st_size) < needed:
            raise InputError(f"is truncated: it has {size} bytes of {needed}")
    return path
