"""Reads input values from a user's `.npy`, `.npz`, `.pb` and Polygraphy files, without pickle."""

import io
import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx
from numpy.lib import format as npy
from numpy.lib.npyio import NpzFile

from epcheck.errors import InputError
from epcheck.files import blaming, refuse_lfs_pointer, size_of_file
from epcheck.loading import datasets, polygraphy
from epcheck.loading.limits import DATA_BYTES
from epcheck.model.files import parse_message, read_message_file
from epcheck.model.random_values import Array, dtype_of, refuse_oversize
from epcheck.model.types import TensorSpec
from epcheck.textfiles import unknown_name

SUFFIXES = (".npy", ".npz", ".pb", polygraphy.SUFFIX)
_MAGIC = (b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")
_DAMAGED_FILE_ERRORS = (
    *(ValueError, EOFError, MemoryError, OverflowError, RuntimeError, SyntaxError, TypeError),
    *(tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)


def input_names_in(path: Path) -> list[str]:
    """The names of the inputs that a file holds. Refuses a file that names none."""
    with blaming(path):
        if path.suffix.lower() == ".pb":
            tensor = parse_message(onnx.TensorProto, read_message_file(path))
            names = [tensor.name] if tensor and tensor.name else []
        elif path.suffix.lower() == polygraphy.SUFFIX:
            names = list(polygraphy.read_runs(path)[0])
        else:
            with _open_numpy_file(path) as content:
                names = list(content.files) if isinstance(content, NpzFile) else []
        if not names or "arr_0" in names:
            raise InputError("doesn't name its inputs; say which one it is for, as NAME=FILE")
    return names


def read_value(spec: TensorSpec, path: Path) -> Any:
    """Reads the value for an input from a file, and checks its type and shape."""
    with blaming(path):
        if path.suffix.lower() == ".pb":
            return datasets.read_input(path, spec)
        return _read_array(spec, _open_numpy_file(path))


def parse_value(spec: TensorSpec, content: bytes) -> Any:
    """Like `read_value`, for the content of an .npy file."""
    return _read_array(spec, _parse_numpy_file(io.BytesIO(content), len(content)))


def _read_array(spec: TensorSpec, numpy_file: AbstractContextManager[Any]) -> Any:
    if set(spec.containers) - {"optional"}:
        raise InputError(f"{spec.name!r} is no plain tensor, so it needs a .pb file")
    with numpy_file as content:
        array = _array_in(content, spec.name) if isinstance(content, NpzFile) else content
        array = _with_input_dtype(array, spec)
    return datasets.checked_against(array, spec, check_shape=True)


@contextmanager
def _open_numpy_file(path: Path) -> Iterator[Any]:
    size = size_of_file(path)
    refuse_lfs_pointer(path)
    with path.open("rb") as file, _parse_numpy_file(file, size) as content:
        yield content


@contextmanager
def _parse_numpy_file(file: IO[bytes], size: int) -> Iterator[Any]:
    """Yields an array or an `NpzFile`. A sign of damage, also in the block, is an InputError."""
    if not file.read(8).startswith(_MAGIC):
        raise InputError("not written by numpy.save or numpy.savez")
    file.seek(0)
    try:
        _check_header(file, size)
        file.seek(0)
        yield np.load(file, allow_pickle=False)
    except InputError:
        raise
    except _DAMAGED_FILE_ERRORS as error:
        if "allow_pickle" in str(error):
            raise InputError(
                "holds Python objects, which epcheck never unpickles; save plain arrays, "
                "and text with dtype=str"
            ) from error
        raise InputError(f"damaged or truncated: {error}") from error


def _array_in(archive: NpzFile, name: str) -> Array:
    """Reads the array of that name from an .npz file, or its only array whatever the name."""
    if name not in archive.files and len(archive.files) != 1:
        raise InputError(unknown_name("array", name, archive.files))
    name = name if name in archive.files else archive.files[0]
    assert archive.zip is not None
    for entry in archive.zip.infolist():
        if entry.filename.removesuffix(".npy") == name:
            with archive.zip.open(entry) as file:
                if not _check_header(file, entry.file_size):
                    raise InputError("a zip file, but not of numpy arrays")
    member: Array = archive[name]
    return member


def _check_header(file: IO[bytes], size: int) -> bool:
    """Refuses an .npy header that claims too much data. Returns False if there is no header.

    numpy allocates what a header claims, and only then reads.
    """
    if file.read(len(_MAGIC[0])) != _MAGIC[0]:
        return False
    is_version_1 = file.read(2).startswith(b"\1")
    read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    needed = math.prod(shape) * dtype.itemsize
    refuse_oversize(max(needed, math.prod(shape)), DATA_BYTES, f"its shape {list(shape)} ")
    if needed > size and not dtype.hasobject:
        raise InputError(f"damaged or truncated: it has {size} bytes of {needed}")
    return True


def _with_input_dtype(array: Array, spec: TensorSpec) -> Array:
    """Gives an array the dtype that ONNX has for the input. Refuses to convert its numbers."""
    expected, dtype = dtype_of(spec.elem_type), array.dtype
    if dtype.kind in "US":
        return (np.char.decode(array, "utf-8") if dtype.kind == "S" else array).astype(object)
    # numpy.save writes the types of ml_dtypes as plain bytes.
    if expected.type.__module__ == "ml_dtypes" and dtype == np.dtype(f"V{expected.itemsize}"):
        return array.view(expected)
    array = array.astype(dtype.newbyteorder("="), order="C", copy=False)
    if array.dtype != expected:
        name = "str" if expected.kind == "O" else expected.name
        raise InputError(f"holds {dtype.name}, but {spec.name!r} is {name}; convert it with astype")
    return array
