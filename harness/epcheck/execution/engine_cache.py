"""Manages the folders in which providers cache their engines, shared by the checks of one run.

A provider's own cache key ignores weights and operator types, so each folder serves exactly one
model and one set of options.
"""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

_COUNTED_MTIME = 1_000_000_000
"""A modification time long past, which marks the files that have been counted."""


class EngineFolder:
    """The engine files in one folder."""

    def __init__(self, folder: Path, glob: str) -> None:
        self.folder, self._glob = folder, glob
        self.empty = not self.files()
        """True if the folder had no engines at first."""

    def files(self) -> list[Path]:
        return sorted(path for path in self.folder.glob(self._glob) if path.is_file())

    def take_written(self) -> int:
        """The number of engine files that were written since the last call."""
        # A rebuild keeps the name, and may fall within one tick of the file system's clock.
        written = [path for path in self.files() if path.stat().st_mtime > _COUNTED_MTIME]
        for path in written:
            os.utime(path, (_COUNTED_MTIME, _COUNTED_MTIME))
        # TensorRT saves a weight-stripped engine twice: without its weights, and refitted.
        return len({str(path).replace(".stripped.engine", ".engine") for path in written})

    def discard(self) -> None:
        """Deletes the folder. An aborted build may leave half a file, which is never rebuilt."""
        shutil.rmtree(self.folder, ignore_errors=True)


@dataclass
class TimingCache:
    """A folder in which a provider keeps the times of the kernels that its builds have tried."""

    folder: Path
    keep: bool = False
    """True if later sessions are to get these times. A failed one may have left half a file."""


class EngineCache:
    """The engine folders under one root, which several processes may share."""

    def __init__(self, root: Path) -> None:
        self._root = root

    @contextmanager
    def borrow(self, identity: object, glob: str, cold: bool) -> Iterator[EngineFolder]:
        """Yields the folder for `identity`, which no other process uses meanwhile.

        With `cold`, if that folder has engines, it yields an empty temporary folder instead.
        """
        with self._locked(identity) as folder:
            shared = EngineFolder(folder, glob)
            if shared.empty or not cold:
                yield shared
                return
        with tempfile.TemporaryDirectory(dir=self._root, ignore_cleanup_errors=True) as private:
            yield EngineFolder(Path(private), glob)

    @contextmanager
    def timing_cache(self, identity: object) -> Iterator[TimingCache]:
        """Yields a private copy of the timing cache for `identity`, and shares it if it is kept.

        A provider rewrites the file in place, so two processes must never have the same one.
        """
        self._root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._root, ignore_cleanup_errors=True) as private:
            with self._locked(("timing", identity)) as shared:
                shutil.copytree(shared, private, dirs_exist_ok=True)
            copy = TimingCache(Path(private))
            yield copy
            if copy.keep:
                with self._locked(("timing", identity)) as shared:
                    for file in copy.folder.iterdir():
                        file.replace(shared / file.name)

    @contextmanager
    def _locked(self, identity: object) -> Iterator[Path]:
        """Yields the folder for `identity`, once no other process has it."""
        from filelock import FileLock  # slow to import, and few targets have engines

        folder = self._root / hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            folder.mkdir(exist_ok=True)
            yield folder
