"""Reads and writes files that hold one protobuf message: a model or a tensor."""

import hashlib
import re
from pathlib import Path
from typing import TypeVar

from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from epcheck.errors import InputError
from epcheck.files import refuse_lfs_pointer, size_of_file, write_atomically

_PROTOBUF_LIMIT = 2**31
_Message = TypeVar("_Message")


def read_message_file(path: Path) -> bytes:
    """Returns a file's bytes, once it has passed `check_message_file`."""
    check_message_file(path)
    return path.read_bytes()


def check_message_file(path: Path) -> None:
    """Refuses an empty or oversized file, or a Git LFS pointer."""
    size = size_of_file(path)
    if size >= _PROTOBUF_LIMIT:
        raise InputError("over protobuf's limit of 2 GiB; large tensors belong in external data")
    if size == 0:
        raise InputError("the file is empty")
    refuse_lfs_pointer(path)


def parse_message(message_class: type[_Message], content: bytes) -> _Message | None:
    """Returns the message in `content`, or None if that is no message of this class."""
    message = message_class()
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
    """Saves a serialized model in `scratch`, and returns its path and SHA-256 digest."""
    digest = hashlib.sha256(content).hexdigest()
    path = scratch.absolute() / f"{digest[:32]}.onnx"
    try:
        # An identical file isn't rewritten, because a worker may have it open.
        if not _has_content(path, content):
            write_atomically(path, content)
    except OSError as error:
        raise InputError(f"can't write to {scratch}: {error.strerror or error}") from error
    return path, digest


def _has_content(path: Path, content: bytes) -> bool:
    try:
        with path.open("rb", buffering=0) as file:
            return file.readall() == content
    except FileNotFoundError:
        return False
