"""Find and preload pip-installed CUDA, cuDNN and TensorRT, which the loader doesn't search."""

from __future__ import annotations

import contextlib
import ctypes
import ctypes.util
import importlib
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

import onnxruntime as ort

from epcheck.dry.elf_reader import needed_libraries

_PIP_FOLDERS = ("nvidia/*/lib", "tensorrt*_libs", "_rocm_sdk_*/lib", "migraphx*libs")
# Opened by name at run time, so no provider lists them as needed.
_OPENED_LATE = {
    "cuda": ("libcudnn.so.9", "libcufft.so.*", "libnvrtc.so.*", "libnvrtc-builtins.so.*"),
    "tensorrt": ("libnvinfer_plugin.so.*",),
}
_CUDNN = "libcudnn.so.9"


def preload(parts: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """Load what the providers need. Returns what is missing, with the other versions found."""
    if sys.platform != "linux":
        _preload_by_packages()
        return {}
    folders = [f for root in sys.path for glob in _PIP_FOLDERS for f in Path(root).glob(glob)]
    wanted: list[str] = []
    for part in parts:
        provider = Path(ort.__file__).parent / "capi" / f"libonnxruntime_providers_{part}.so"
        if provider.is_file():
            wanted += needed_libraries(provider)
        for pattern in _OPENED_LATE.get(part, ()):
            wanted += [path.name for folder in folders for path in sorted(folder.glob(pattern))]
        if part == "cuda" and not any(name.startswith("libcudnn.") for name in wanted):
            wanted.append(_CUDNN)
    loader = _Loader(folders)
    for soname in wanted:
        loader.load(soname)
    return {soname: _other_versions(soname, folders) for soname in loader.missing}


class _Loader:
    def __init__(self, folders: list[Path]) -> None:
        self._folders = folders
        self._tried: set[str] = set()
        self.missing: list[str] = []

    def load(self, soname: str) -> None:
        if soname in self._tried or "onnxruntime" in soname:
            return
        self._tried.add(soname)
        found = next((f / soname for f in self._folders if (f / soname).is_file()), None)
        for dependency in needed_libraries(found) if found else ():
            if any((folder / dependency).is_file() for folder in self._folders):
                self.load(dependency)
        try:
            ctypes.CDLL(str(found or soname))
        except OSError as error:
            # The loader names the library that it lacks, which may be a dependency.
            lacking = re.match(r"(\S+): cannot open shared object file", str(error))
            self.missing.append(lacking[1] if lacking else soname)


def _other_versions(soname: str, folders: list[Path]) -> tuple[str, ...]:
    stem = soname.partition(".so")[0]
    on_path = [Path(entry) for entry in os.environ.get("LD_LIBRARY_PATH", "").split(":") if entry]
    names = {path.name for folder in folders + on_path for path in folder.glob(f"{stem}.so.*")}
    names.add(ctypes.util.find_library(stem.removeprefix("lib")) or "")
    majors = {found[0] for name in names if (found := re.match(r".+\.so\.\d+", name))}
    return tuple(sorted(majors - {soname}))


def _preload_by_packages() -> None:
    if hasattr(ort, "preload_dlls"):
        ort.preload_dlls()
    with contextlib.suppress(ImportError):
        importlib.import_module("tensorrt_libs")
