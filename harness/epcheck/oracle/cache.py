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
_LIBRARIES = ("onnx", "numpy", "scipy", "ml")
_BLOCK = 1 << 16
_DIGEST = hashlib.sha256().digest_size


class AnswerCache:
    """Never an error: an answer that can't be stored or read is worked out again."""

    def __init__(self) -> None:
        self._folder = cache_root() / "answers"
        self._pruned = False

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
        with contextlib.suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            self._prune_once()
            write_atomically(path, digest.digest(), *frames)

    def _prune_once(self) -> None:
        if self._pruned:
            return
        self._pruned, total = True, 0
        files = [(path.stat(), path) for path in self._folder.iterdir()]
        for stat, path in sorted(files, key=lambda file: -file[0].st_mtime):
            total += stat.st_size
            if total > LIMIT:
                path.unlink(missing_ok=True)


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
