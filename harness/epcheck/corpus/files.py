"""Reads and writes files, so that each failure names its file."""

import hashlib
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import platformdirs
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from epcheck.errors import InputError

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_PROTOBUF_LIMIT = 2**31
_Message = TypeVar("_Message")


@contextmanager
def blaming(source: object) -> Iterator[None]:
    """Puts `source` in front of the message of an InputError or OSError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
    except OSError as error:
        raise InputError(f"{source}: {error.strerror or error}") from error


def size_of_file(path: Path) -> int:
    """Refuses what is no file. Opening a pipe would wait for ever."""
    if path.is_symlink() and not os.path.exists(path):  # noqa: PTH110
        raise InputError(f"a link that leads nowhere ({path.readlink()})")
    found = path.stat()
    if not stat.S_ISREG(found.st_mode):
        raise InputError(f"not a regular file{', but a folder' * stat.S_ISDIR(found.st_mode)}")
    return found.st_size


def read(path: Path) -> bytes:
    """The content of a file that holds one protobuf message, or its text."""
    size = size_of_file(path)
    if size >= _PROTOBUF_LIMIT:
        raise InputError("over protobuf's limit of 2 GiB; large tensors belong in external data")
    if size == 0:
        raise InputError("the file is empty")
    refuse_lfs_pointer(path)
    return path.read_bytes()


def read_piped(path: Path, limit: int) -> bytes:
    """A file, or a pipe as in `<(git show ...)`. One that nobody writes to is empty."""
    if path.is_fifo():
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        os.set_blocking(descriptor, True)
        with os.fdopen(descriptor, "rb") as pipe:
            content = pipe.read(limit + 1)
        size = len(content)
    else:
        content = b"" if (size := size_of_file(path)) > limit else path.read_bytes()
    if size > limit:
        raise InputError(f"over the limit of {limit >> 20:,} MiB")
    if not content:
        raise InputError("the file is empty")
    _refuse_pointer(content)
    return content


def parse(kind: type[_Message], content: bytes) -> _Message | None:
    """The protobuf message in `content`, or None if it isn't one."""
    message = kind()
    try:
        message.ParseFromString(content)  # type: ignore[attr-defined]
    except (DecodeError, UnicodeDecodeError) as error:
        if re.search("MaxDepth|nesting", str(error)):
            raise InputError(
                "nested deeper than protobuf's limit of 100 messages, or about 30 subgraphs"
            ) from error
        return None
    return message


def refuse_lfs_pointer(path: Path) -> None:
    with path.open("rb") as file:
        _refuse_pointer(file.read(len(_LFS_POINTER)))


def _refuse_pointer(content: bytes) -> None:
    if content.startswith(_LFS_POINTER):
        raise InputError("a Git LFS pointer, not the file itself; run `git lfs pull`")


def cache_root() -> Path:
    return Path(os.environ.get("EPCHECK_CACHE_DIR") or platformdirs.user_cache_dir("epcheck"))


def store_model(content: bytes, scratch: Path) -> tuple[Path, str]:
    """Its file in `scratch`, and its digest."""
    digest = hashlib.sha256(content).hexdigest()
    path = scratch.absolute() / f"{digest[:32]}.onnx"
    try:
        # Not rewritten where it is right: a worker may have it open.
        if not _holds(path, content):
            write_atomically(path, content)
    except OSError as error:
        raise InputError(f"can't write to {scratch}: {error.strerror or error}") from error
    return path, digest


def _holds(path: Path, content: bytes) -> bool:
    try:
        with path.open("rb", buffering=0) as file:
            return file.readall() == content
    except FileNotFoundError:
        return False


def write_atomically(path: Path, *parts: bytes | memoryview) -> None:
    """Another process sees the whole file or none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(16).hex()}.partial")
    try:
        with partial.open("wb") as file:
            file.writelines(parts)
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
