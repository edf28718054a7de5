"""Files that hold one protobuf message: a model or a tensor."""

import hashlib
import re
from pathlib import Path
from typing import TypeVar

from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from epcheck.errors import InputError
from epcheck.files import refuse_lfs_pointer, size_of_file, write_atomically

_PROTOBUF_LIMIT = 2**31
_Message = TypeVar("_Message")


def read(path: Path) -> bytes:
    """The content of a file that holds one protobuf message, or its text."""
    size = size_of_file(path)
    if size >= _PROTOBUF_LIMIT:
        raise InputError("over protobuf's limit of 2 GiB; large tensors belong in external data")
    if size == 0:
        raise InputError("the file is empty")
    refuse_lfs_pointer(path)
    return path.read_bytes()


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
