"""The generated node tests in one cached file: a checksum, then a message with each one's bytes."""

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

_CASES_SINCE = {"1.24": 2228, "0": 1615}
"""How many each release has at least."""
_FAR_FEWER = 0.9
# ml_dtypes decides what a cast out of range gives, and Pillow encodes ImageDecoder's inputs.
_LIBRARIES = ("onnx", "numpy", "ml_dtypes", "pillow")
_SOURCES = (
    "suites/node/*.py",
    "loading/node_settings.py",
    *(f"model/{name}.py" for name in ("graph", "types", "operators", "opsets")),
)
_DIGEST = hashlib.sha256().digest_size
_SECONDS = 600
_KEPT = 4


class Archive:
    def __init__(self, content: bytes, path: Path) -> None:
        self._entries: dict[str, bytes] = wire.receive(io.BytesIO(content))
        self.names = list(self._entries)
        self.models = _models_of(path).absolute()

    def entry(self, name: str) -> dict[str, Any]:
        entry: dict[str, Any] = wire.receive(io.BytesIO(self._entries[name]))
        return entry


def open_archive() -> Archive:
    """The cache only saves time: one that is damaged or can't be written is no error."""
    path = _path()
    if content := _read(path):
        return Archive(content, path)
    with _alone(path.with_name("lock")):
        if content := _read(path):  # another run has made it meanwhile
            return Archive(content, path)
        content = _generate()
        archive = Archive(content, path)
        _require_enough(len(archive.names))
        with contextlib.suppress(OSError):
            write_atomically(path, hashlib.sha256(content).digest() + content)
            _prune(path.parent)
    return archive


def _models_of(archive: Path) -> Path:
    return archive.with_name(archive.name.replace("onnx", "models", 1))


def _prune(folder: Path) -> None:
    archives = sorted(folder.glob("onnx-*"), key=os.path.getmtime)
    for old in archives[:-_KEPT]:
        old.unlink()
    for models in set(folder.glob("models*")) - set(map(_models_of, archives[-_KEPT:])):
        shutil.rmtree(models, ignore_errors=True)


def _read(path: Path) -> bytes | None:
    with contextlib.suppress(OSError), path.open("rb") as file:
        digest, content = file.read(_DIGEST), file.read()
        if digest == hashlib.sha256(content).digest():
            return content
    return None


@contextlib.contextmanager
def _alone(path: Path) -> Iterator[None]:
    """Without the lock, two runs only do the same work twice."""
    import filelock

    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, NotImplementedError):
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(path, timeout=_SECONDS))
        yield


def _generate() -> bytes:
    command = [sys.executable, "-P", "-m", f"{__package__}.export"]
    failed = f"--suite onnx: the node tests of onnx {_version('onnx')} can't be generated"
    try:
        done = subprocess.run(
            command,
            env={**os.environ, "PYTHONHASHSEED": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"{failed}: {error}") from error
    if done.returncode:
        last = done.stderr.decode(errors="replace").strip().splitlines()[-1:]
        raise InputError(f"{failed}: {''.join(last) or f'exit status {done.returncode}'}")
    return done.stdout


def _require_enough(count: int) -> None:
    """A suite that has lost most of its cases would pass quietly."""
    version = _version("onnx") or "0"
    release = Version(version).release
    expected = next(n for since, n in _CASES_SINCE.items() if release >= Version(since).release)
    if count < _FAR_FEWER * expected:
        raise InputError(
            f"--suite onnx: found {count} node tests in onnx {version}, where about {expected} "
            "were expected; reinstall onnx, with its onnx/backend/test/case folder"
        )


def _path() -> Path:
    """The sizes of ONNX's generators tell apart two builds of one version."""
    package = Path(__file__).parents[2]
    sources = [path for pattern in _SOURCES for path in sorted(package.glob(pattern))]
    spec = util.find_spec("onnx")
    generators = Path(spec.origin or "" if spec else "").parent / "backend/test/case/node"
    facts = (
        [_version(name) for name in _LIBRARIES],
        platform.machine(),
        [(path.name, path.stat().st_size) for path in sorted(generators.rglob("*.py"))],
        [hashlib.sha256(path.read_bytes()).hexdigest() for path in (*sources, Path(wire.__file__))],
    )
    key = hashlib.sha256(repr(facts).encode()).hexdigest()[:32]
    return cache_root() / "suites" / f"onnx-{key}"


def _version(library: str) -> str | None:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return None
