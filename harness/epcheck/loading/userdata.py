"""Reads a user's `.npy`, `.npz` and `.pb` files. Nothing is ever unpickled."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx
from numpy.lib import format as npy
from numpy.lib.npyio import NpzFile

from epcheck.errors import InputError
from epcheck.files import blaming, refuse_lfs_pointer, size_of_file
from epcheck.loading import datasets
from epcheck.loading.limits import DATA_BYTES
from epcheck.model.files import parse, read
from epcheck.model.random_values import Array, dtype_of, refuse_oversize
from epcheck.model.types import TensorSpec
from epcheck.textfiles import unknown_name

SUFFIXES = (".npy", ".npz", ".pb")
_MAGIC = (b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")
_DAMAGE = (
    *(ValueError, EOFError, MemoryError, OverflowError, RuntimeError, SyntaxError, TypeError),
    *(tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)


def names(path: Path) -> list[str]:
    """The inputs that a file says it holds."""
    with blaming(path):
        if path.suffix.lower() == ".pb":
            tensor = parse(onnx.TensorProto, read(path))
            found = [tensor.name] if tensor and tensor.name else []
        else:
            with _opened(path) as content:
                found = list(content.files) if isinstance(content, NpzFile) else []
        if not found or "arr_0" in found:
            raise InputError("doesn't name its inputs; say which one it is for, as NAME=FILE")
    return found


def value_for(spec: TensorSpec, path: Path) -> Any:
    """What the file holds for an input, checked against its type and shape."""
    with blaming(path):
        if path.suffix.lower() == ".pb":
            return datasets.read_input(path, spec)
        if set(spec.containers) - {"optional"}:
            raise InputError(f"{spec.name!r} is no plain tensor, so it needs a .pb file")
        with _opened(path) as content:
            array = _member(content, spec.name) if isinstance(content, NpzFile) else content
            array = _as_onnx_has_it(array, spec)
        return datasets.fitted(array, spec, check_shape=True)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    size = size_of_file(path)
    refuse_lfs_pointer(path)
    with path.open("rb") as file:
        if not file.read(8).startswith(_MAGIC):
            raise InputError("not written by numpy.save or numpy.savez")
        file.seek(0)
        try:
            _check_header(file, size)
            file.seek(0)
            yield np.load(file, allow_pickle=False)
        except InputError:
            raise
        except _DAMAGE as error:
            if "allow_pickle" in str(error):
                raise InputError(
                    "holds Python objects, which epcheck never unpickles; save plain arrays, "
                    "and text with dtype=str"
                ) from error
            raise InputError(f"damaged or truncated: {error}") from error


def _member(archive: NpzFile, name: str) -> Array:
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
    """Whether it is an array. numpy allocates what a header claims, and only then reads."""
    if file.read(len(_MAGIC[0])) != _MAGIC[0]:
        return False
    first = file.read(2).startswith(b"\1")
    shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)
    needed = math.prod(shape) * dtype.itemsize
    refuse_oversize(max(needed, math.prod(shape)), DATA_BYTES, f"its shape {list(shape)} ")
    if needed > size and not dtype.hasobject:
        raise InputError(f"damaged or truncated: it has {size} bytes of {needed}")
    return True


def _as_onnx_has_it(array: Array, spec: TensorSpec) -> Array:
    wanted, dtype = dtype_of(spec.elem_type), array.dtype
    if dtype.kind in "US":
        return (np.char.decode(array, "utf-8") if dtype.kind == "S" else array).astype(object)
    # numpy.save writes the types of ml_dtypes as plain bytes.
    if wanted.type.__module__ == "ml_dtypes" and dtype == np.dtype(f"V{wanted.itemsize}"):
        return array.view(wanted)
    array = array.astype(dtype.newbyteorder("="), order="C", copy=False)
    if array.dtype != wanted:
        name = "str" if wanted.kind == "O" else wanted.name
        raise InputError(f"holds {dtype.name}, but {spec.name!r} is {name}; convert it with astype")
    return array
