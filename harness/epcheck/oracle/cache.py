"""Keeps the oracle's answers on disk, so that later runs needn't evaluate a model again."""

import contextlib
import functools
import hashlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from epcheck.files import cache_root, write_atomically
from epcheck.worker import wire

LIMIT = 2 << 30
"""The most bytes that the cache may hold. The least recently used answers are deleted first."""
_LIMIT_FOR_A_SUITE_CASE = 1 << 20
"""A suite has so many larger answers that one run would push out those of the user's models."""
_SHARE_AFTER_PRUNING = 0.95
_LIBRARIES = ("onnx", "numpy", "scipy", "ml")
_BLOCK_BYTES = 1 << 16
_DIGEST_BYTES = hashlib.sha256().digest_size


class AnswerCache:
    """A folder of answers, each in a file that starts with its checksum.

    File errors are ignored: an answer that can't be stored or read is computed again.
    """

    def __init__(self, custom_op_libraries: Sequence[str] = ()) -> None:
        self._library_digests = b"".join(map(_file_digest, custom_op_libraries))
        self._folder = cache_root() / "answers"
        self._size: int | None = None
        """The folder's size in bytes, as last measured."""
        self._written = 0
        """The bytes that this process has written since that measurement."""

    def path_for(self, question: object) -> Path:
        """The file for the answer to a question, with this oracle and these custom operators."""
        digest = hashlib.sha256(_code_digest() + self._library_digests)
        for frame in wire.encode(question):
            digest.update(frame)
        return self._folder / digest.hexdigest()

    def read(self, path: Path) -> Any:
        """Returns the answer and marks it as used, or returns None if it is missing or damaged."""
        with contextlib.suppress(OSError), path.open("rb") as file:
            checksum, digest = file.read(_DIGEST_BYTES), hashlib.sha256()
            while block := file.read(_BLOCK_BYTES):
                digest.update(block)
            if digest.digest() == checksum:
                file.seek(_DIGEST_BYTES)
                answer = wire.receive(file)
                with contextlib.suppress(OSError):
                    os.utime(path)
                return answer
        return None

    def write(self, path: Path, answer: object, of_a_suite: bool = False) -> None:
        """Stores an answer, and deletes old ones if the cache is then too large."""
        frames, digest = wire.encode(answer), hashlib.sha256()
        size = _DIGEST_BYTES + sum(memoryview(frame).nbytes for frame in frames)
        if size > (_LIMIT_FOR_A_SUITE_CASE if of_a_suite else LIMIT):
            return
        for frame in frames:
            digest.update(frame)
        with contextlib.suppress(OSError):
            write_atomically(path, digest.digest(), *frames)
            self._written += size
            # Other processes write here too, so the folder is measured again now and then.
            if (
                self._size is None
                or self._size + self._written > LIMIT
                or self._written > LIMIT // 100
            ):
                self._size, self._written = self._prune(), 0

    def _prune(self) -> int:
        """Deletes the least recently used answers if over the limit. Returns the bytes left."""
        files = []
        for path in self._folder.iterdir():
            with contextlib.suppress(FileNotFoundError):  # another process has deleted it
                stat = path.stat()
                files.append((stat.st_mtime, stat.st_size, path))
        total = sum(size for _, size, _ in files)
        if total <= LIMIT:
            return total
        for _, size, path in sorted(files):
            if total <= LIMIT * _SHARE_AFTER_PRUNING:
                break
            with contextlib.suppress(OSError):  # it is gone, or open in another run on Windows
                path.unlink()
            total -= size
        return total


def _file_digest(path: str) -> bytes:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


@functools.cache
def _code_digest() -> bytes:
    """A hash of the oracle's source code, and of the versions of the libraries that it calls."""
    sources = sorted([*Path(__file__).parent.rglob("*.py"), Path(wire.__file__)])
    # The name of a distribution's folder has its version, and reading each one's metadata is slow.
    installed = (info.name for entry in sys.path for info in Path(entry).glob("*.*-info"))
    versions = sorted(name for name in installed if name.startswith(_LIBRARIES))
    code = b"".join(map(Path.read_bytes, sources))
    return hashlib.sha256(code + repr(versions).encode()).digest()
