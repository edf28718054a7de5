"""Reads and writes files, so that each failure names its file and none is left half written."""

import contextlib
import os
import shutil
import stat
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from epcheck.errors import InputError

PARTIAL = ".partial"
"""The suffix of a hidden file that is being written, or whose writer was killed."""
_REPLACE_ATTEMPTS, _SECONDS_BETWEEN_ATTEMPTS = 40, 0.05
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


@contextlib.contextmanager
def blaming(source: object) -> Iterator[None]:
    """Raises any InputError or OSError of the block as an InputError that starts with `source`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
    except OSError as error:
        raise InputError(f"{source}: {error.strerror or error}") from error


def size_of_file(path: Path) -> int:
    """The size of a regular file. Anything else is refused: opening a pipe would wait for ever."""
    if path.is_symlink() and not os.path.exists(path):  # noqa: PTH110
        raise InputError(f"a link that leads nowhere ({path.readlink()})")
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        raise InputError("not a regular file, but a folder")
    if not stat.S_ISREG(status.st_mode):
        raise InputError("not a regular file")
    return status.st_size


def read_piped(path: Path, limit: int) -> bytes:
    """Reads a file, or a pipe as in `<(git show ...)`. A pipe with no writer counts as empty."""
    if path.is_fifo():
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        os.set_blocking(descriptor, True)
        with os.fdopen(descriptor, "rb") as pipe:
            content = pipe.read(limit + 1)
        size = len(content)
    else:
        size = size_of_file(path)
        content = path.read_bytes() if size <= limit else b""
    if size > limit:
        raise InputError(f"over the limit of {limit >> 20:,} MiB")
    if not content:
        raise InputError("the file is empty")
    _refuse_pointer(content)
    return content


def refuse_lfs_pointer(path: Path) -> None:
    """Refuses the stub that Git LFS leaves in place of a file that it hasn't fetched."""
    with path.open("rb") as file:
        _refuse_pointer(file.read(len(_LFS_POINTER)))


def _refuse_pointer(content: bytes) -> None:
    if content.startswith(_LFS_POINTER):
        raise InputError("a Git LFS pointer, not the file itself; run `git lfs pull`")


def cache_root() -> Path:
    return Path(os.environ.get("EPCHECK_CACHE_DIR") or platformdirs.user_cache_dir("epcheck"))


def write_atomically(
    path: Path, *parts: bytes | memoryview, durable: bool = False, keep_mode: bool = False
) -> None:
    """Writes a file so that no reader ever sees only a part of it.

    A `durable` file also survives a power cut. `keep_mode` keeps an existing file's permissions.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_file_in(path.parent)
    try:
        with partial.open("wb") as file:
            file.writelines(parts)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if keep_mode and path.exists():
            shutil.copymode(path, partial)
        _replace(partial, path)
    except BaseException:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise


def partial_file_in(folder: Path) -> Path:
    """A new name for a hidden file."""
    # A process id would not do: containers that share a folder have the same ones.
    return folder / f".{os.urandom(16).hex()}{PARTIAL}"


def _replace(source: Path, destination: Path) -> None:
    """Renames a file. Windows refuses while a reader or a virus scanner has either one open."""
    if sys.platform == "win32":
        for _ in range(_REPLACE_ATTEMPTS):
            with contextlib.suppress(PermissionError):
                source.replace(destination)
                return
            time.sleep(_SECONDS_BETWEEN_ATTEMPTS)
    source.replace(destination)
