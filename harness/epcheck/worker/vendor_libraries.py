"""Preloads pip-installed CUDA, cuDNN, TensorRT and ROCm libraries, which the loader won't find."""

from __future__ import annotations

import ctypes
import ctypes.util
import itertools
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

import onnxruntime as ort

from epcheck.dry.elf_reader import needed_libraries

_PIP_FOLDERS = ("nvidia/*/lib", "tensorrt*_libs", "_rocm_sdk_*/lib", "migraphx*libs")
# These libraries are opened by name at run time, so no provider lists them as needed.
_OPENED_LATE = {
    "cuda": ("libcudnn.so.9", "libcufft.so.*", "libnvrtc.so.*", "libnvrtc-builtins.so.*"),
    "tensorrt": ("libnvinfer_plugin.so.*",),
}
_CUDNN = "libcudnn.so.9"


def preload(parts: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """Loads the libraries that the providers named by `parts`, such as `cuda`, need.

    Returns each library that is missing, with the other major versions of it that are installed.
    """
    capi = Path(ort.__file__).parent / "capi"
    if sys.platform == "win32":
        from epcheck.worker import windows_dlls

        return windows_dlls.preload(capi, parts)
    folders: list[Path] = []
    for root, pattern in itertools.product(sys.path, _PIP_FOLDERS):
        folders += Path(root).glob(pattern)
    needed: list[str] = []
    for part in parts:
        provider = capi / f"libonnxruntime_providers_{part}.so"
        if provider.is_file():
            needed += needed_libraries(provider)
        for pattern in _OPENED_LATE.get(part, ()):
            needed += [path.name for folder in folders for path in sorted(folder.glob(pattern))]
        if part == "cuda" and not any(name.startswith("libcudnn.") for name in needed):
            needed.append(_CUDNN)
    loader = _Loader(folders)
    for soname in needed:
        loader.load(soname)
    return {soname: _other_versions(soname, folders) for soname in loader.missing}


class _Loader:
    """Loads shared libraries from pip's folders or the system's, and lists those that fail."""

    def __init__(self, folders: list[Path]) -> None:
        self._folders = folders
        self._tried: set[str] = set()
        self.missing: list[str] = []

    def load(self, soname: str) -> None:
        """Loads a library, after those of its dependencies that are in pip's folders."""
        if soname in self._tried or "onnxruntime" in soname:
            return
        self._tried.add(soname)
        if path := self._find(soname):
            for dependency in needed_libraries(path):
                if self._find(dependency):
                    self.load(dependency)
        try:
            ctypes.CDLL(str(path or soname))
        except OSError as error:
            # The loader names the library that it lacks, which may be a dependency.
            missing_name = re.match(r"(\S+): cannot open shared object file", str(error))
            self.missing.append(missing_name[1] if missing_name else soname)

    def _find(self, soname: str) -> Path | None:
        paths = (folder / soname for folder in self._folders)
        return next((path for path in paths if path.is_file()), None)


def _other_versions(soname: str, folders: list[Path]) -> tuple[str, ...]:
    """The sonames of the other major versions of a library that are installed."""
    stem = soname.partition(".so")[0]
    on_path = [Path(entry) for entry in os.environ.get("LD_LIBRARY_PATH", "").split(":") if entry]
    names = {path.name for folder in folders + on_path for path in folder.glob(f"{stem}.so.*")}
    names.add(ctypes.util.find_library(stem.removeprefix("lib")) or "")
    majors = {match[0] for name in names if (match := re.match(r".+\.so\.\d+", name))}
    return tuple(sorted(majors - {soname}))
