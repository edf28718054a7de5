"""Caches ONNX's node tests in one file, because generating them takes seconds.

The file holds a SHA-256 checksum, then a `wire` message that maps each test's name to its encoded
entry. `export.py` makes that message. An entry is decoded only when its case runs.
"""

import contextlib
import hashlib
import io
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator
from importlib import metadata, util
from pathlib import Path
from typing import Any

from packaging.version import Version

from epcheck.errors import InputError
from epcheck.files import cache_root, write_atomically
from epcheck.worker import wire

_MIN_CASES_SINCE = {"1.24": 2228, "0": 1615}
"""By the release of onnx, newest first: the fewest node tests that it and later releases have."""
_MIN_FRACTION_OF_CASES = 0.9
# These libraries and source files decide the archive's content, so they are in its cache key.
# ml_dtypes decides what a cast out of range gives, and Pillow encodes ImageDecoder's inputs.
_LIBRARIES = ("onnx", "numpy", "ml_dtypes", "pillow")
_SOURCES = (
    "suites/node/*.py",
    "loading/node_settings.py",
    *(f"model/{name}.py" for name in ("graph", "types", "operators", "opsets")),
)
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_TIMEOUT_SECONDS = 600
_ARCHIVES_KEPT = 4


class NodeTestArchive:
    """The node tests' names and entries, and the cache folder for their model files."""

    def __init__(self, content: bytes, path: Path) -> None:
        self._entries: dict[str, bytes] = wire.receive(io.BytesIO(content))
        self.names = list(self._entries)
        self.model_folder = _model_folder(path).absolute()

    def entry(self, name: str) -> dict[str, Any]:
        """Decodes one test: its model, a description of the model, and its data sets."""
        entry: dict[str, Any] = wire.receive(io.BytesIO(self._entries[name]))
        return entry


def open_archive() -> NodeTestArchive:
    """Reads the archive from the cache, or generates and caches it.

    The cache only saves time, so a file that is damaged or can't be written is no error.
    """
    path = _archive_path()
    if content := _read(path):
        return NodeTestArchive(content, path)
    with _locked(path.with_name("lock")):
        if content := _read(path):  # another run has made it meanwhile
            return NodeTestArchive(content, path)
        content = _generate()
        archive = NodeTestArchive(content, path)
        _require_enough_cases(len(archive.names))
        with contextlib.suppress(OSError):
            write_atomically(path, hashlib.sha256(content).digest() + content)
            _prune(path.parent)
    return archive


def _model_folder(archive: Path) -> Path:
    """The folder `models-KEY` that belongs to the archive `onnx-KEY`."""
    return archive.with_name(archive.name.replace("onnx", "models", 1))


def _prune(folder: Path) -> None:
    """Deletes all but the newest archives, and every model folder that has no archive left."""
    archives = sorted(folder.glob("onnx-*"), key=os.path.getmtime)
    for old in archives[:-_ARCHIVES_KEPT]:
        old.unlink()
    for models in set(folder.glob("models*")) - set(map(_model_folder, archives[-_ARCHIVES_KEPT:])):
        shutil.rmtree(models, ignore_errors=True)


def _read(path: Path) -> bytes | None:
    """The file's content after its checksum, or None if the file is missing or damaged."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        digest, content = file.read(_CHECKSUM_BYTES), file.read()
        if digest == hashlib.sha256(content).digest():
            return content
    return None


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Holds a file lock if it can. Without the lock, two runs only do the same work twice."""
    import filelock

    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, NotImplementedError):
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(path, timeout=_TIMEOUT_SECONDS))
        yield


def _generate() -> bytes:
    """Runs `export.py` in a new process, and returns the archive's content."""
    command = [sys.executable, "-P", "-m", f"{__package__}.export"]
    failed = f"--suite onnx: the node tests of onnx {_version('onnx')} can't be generated"
    try:
        process = subprocess.run(
            command,
            env={**os.environ, "PYTHONHASHSEED": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"{failed}: {error}") from error
    if process.returncode:
        lines = process.stderr.decode(errors="replace").strip().splitlines()
        reason = lines[-1] if lines else f"exit status {process.returncode}"
        raise InputError(f"{failed}: {reason}")
    return process.stdout


def _require_enough_cases(count: int) -> None:
    """Raises `InputError` for far too few cases, since such a suite would pass unnoticed."""
    version = _version("onnx") or "0"
    release = Version(version).release
    expected = next(n for since, n in _MIN_CASES_SINCE.items() if release >= Version(since).release)
    if count < _MIN_FRACTION_OF_CASES * expected:
        raise InputError(
            f"--suite onnx: found {count} node tests in onnx {version}, where about {expected} "
            "were expected; reinstall onnx, with its onnx/backend/test/case folder"
        )


def _archive_path() -> Path:
    """The archive's place in the cache, named by a hash of all that decides its content.

    The sizes of ONNX's generator files tell apart two builds of one version.
    """
    package = Path(__file__).parents[2]
    sources = [Path(wire.__file__)]
    for pattern in _SOURCES:
        sources += sorted(package.glob(pattern))
    spec = util.find_spec("onnx")
    onnx_folder = Path(spec.origin).parent if spec and spec.origin else Path()
    generators = onnx_folder / "backend/test/case/node"
    facts = (
        [_version(name) for name in _LIBRARIES],
        platform.machine(),
        [(path.name, path.stat().st_size) for path in sorted(generators.rglob("*.py"))],
        [hashlib.sha256(path.read_bytes()).hexdigest() for path in sources],
    )
    key = hashlib.sha256(repr(facts).encode()).hexdigest()[:32]
    return cache_root() / "suites" / f"onnx-{key}"


def _version(library: str) -> str | None:
    """The installed version of a library, or None if it isn't installed."""
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return None
