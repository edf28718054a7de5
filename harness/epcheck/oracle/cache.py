"""Answers on disk, so that a model is evaluated once, not once a run."""

import contextlib
import functools
import hashlib
import os
import sys
from pathlib import Path
from typing import Any

from epcheck.files import cache_root, write_atomically
from epcheck.worker import wire

LIMIT = 2 << 30
"""Bytes. The least recently used answers go first."""
_SHARE_AFTER_PRUNING = 0.95
_LIBRARIES = ("onnx", "numpy", "scipy", "ml")
_BLOCK = 1 << 16
_DIGEST = hashlib.sha256().digest_size


class AnswerCache:
    """Never an error: an answer that can't be stored or read is worked out again."""

    def __init__(self) -> None:
        self._folder = cache_root() / "answers"
        self._size: int | None = None
        """Of the folder, as last measured."""
        self._unmeasured = 0
        """The bytes that this process has written since."""

    def path_for(self, question: object) -> Path:
        digest = hashlib.sha256(_everything_else_that_matters())
        for frame in wire.encode(question):
            digest.update(frame)
        return self._folder / digest.hexdigest()

    def read(self, path: Path) -> Any:
        with contextlib.suppress(OSError), path.open("rb") as file:
            wanted, digest = file.read(_DIGEST), hashlib.sha256()
            while block := file.read(_BLOCK):
                digest.update(block)
            if digest.digest() == wanted:
                file.seek(_DIGEST)
                answer = wire.receive(file)
                with contextlib.suppress(OSError):
                    os.utime(path)
                return answer
        return None

    def write(self, path: Path, answer: object) -> None:
        frames, digest = wire.encode(answer), hashlib.sha256()
        for frame in frames:
            digest.update(frame)
        size = _DIGEST + sum(memoryview(frame).nbytes for frame in frames)
        if size > LIMIT:
            return
        with contextlib.suppress(OSError):
            write_atomically(path, digest.digest(), *frames)
            self._unmeasured += size
            # Other processes write here too, so the folder is measured again now and then.
            if (
                self._size is None
                or self._size + self._unmeasured > LIMIT
                or self._unmeasured > LIMIT // 100
            ):
                self._size, self._unmeasured = self._prune(), 0

    def _prune(self) -> int:
        """Deletes the least recently used answers that are over the limit. Returns what is left."""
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
            path.unlink(missing_ok=True)
            total -= size
        return total


@functools.cache
def _everything_else_that_matters() -> bytes:
    """The evaluating code, and the versions of the libraries that it calls."""
    sources = sorted([*Path(__file__).parent.rglob("*.py"), Path(wire.__file__)])
    # The name of a distribution's folder has its version, and reading each one's metadata is slow.
    installed = (found.name for entry in sys.path for found in Path(entry).glob("*.*-info"))
    versions = sorted(name for name in installed if name.startswith(_LIBRARIES))
    return hashlib.sha256(
        b"".join(map(Path.read_bytes, sources)) + repr(versions).encode()
    ).digest()
