"""Finds the DLLs that NVIDIA's providers need on Windows, in pip's folders and on the PATH."""

from __future__ import annotations

import ctypes
import mmap
import os
import re
import struct
import sys
from collections.abc import Iterable
from pathlib import Path

_PIP_FOLDERS = ("nvidia/*/bin", "nvidia/*/bin/*/", "tensorrt*_libs")
_CUDNN = "cudnn64_9.dll"
"""The CUDA provider opens it by name at run time."""
_VERSIONED = re.compile(r"(.+_)\d+\.dll", re.IGNORECASE)


def preload(capi: Path, parts: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """Loads the DLLs that the providers in the folder `capi` need.

    Returns each one that is missing, with the other major versions of it that are installed.
    """
    found = (path for root in sys.path for each in _PIP_FOLDERS for path in Path(root).glob(each))
    folders = [str(path.absolute()) for path in found if path.is_dir()]
    # cuDNN and TensorRT open their own parts later, some through the PATH and some not.
    os.environ["PATH"] = os.pathsep.join([*folders, os.environ.get("PATH", "")])
    for folder in folders:
        os.add_dll_directory(folder)  # type: ignore[attr-defined, unused-ignore]
    needed = []
    for part in parts:
        if (provider := capi / f"onnxruntime_providers_{part}.dll").is_file():
            needed += imported_dlls(provider)
        if part == "cuda":
            needed.append(_CUDNN)
    missing = {}
    for name in needed:
        if not (capi / name).exists():
            try:
                ctypes.CDLL(name, winmode=0)  # the system's own search, which includes the PATH
            except OSError:
                missing[name] = _other_versions(name)
    return missing


def imported_dlls(path: Path) -> list[str]:
    """The names in the import table of a 64-bit DLL."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        (header,) = struct.unpack_from("<I", data, 0x3C)
        section_count, optional_size = struct.unpack_from("<H12xH", data, header + 6)
        optional = header + 24
        sections = [
            struct.unpack_from("<12xI4xI", data, optional + optional_size + 40 * index)
            for index in range(section_count)
        ]

        def offset_of(address: int) -> int:
            start, offset = max(section for section in sections if section[0] <= address)
            return int(address - start + offset)

        names = []
        (entry,) = struct.unpack_from("<I", data, optional + 120)
        while entry and (name := struct.unpack_from("<12xI", data, offset_of(entry))[0]):
            start = offset_of(name)
            names.append(data[start : data.find(b"\0", start)].decode())
            entry += 20
    return names


def _other_versions(name: str) -> tuple[str, ...]:
    if not (versioned := _VERSIONED.fullmatch(name)):
        return ()
    folders = (Path(entry) for entry in os.environ["PATH"].split(os.pathsep) if entry)
    names = {path.name for folder in folders for path in folder.glob(f"{versioned[1]}[0-9]*.dll")}
    return tuple(sorted(names - {name}))
