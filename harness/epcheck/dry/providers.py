"""Finds the installed provider libraries, and what they need from their vendor."""

import importlib.util
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from epcheck.dry import elf_reader
from epcheck.dry.errors import DryUnavailable
from epcheck.dry.loader import is_loaded

_VENDOR_LIBRARY = re.compile(r"lib(cu|nv|migraphx|amdhip)")
_VENDOR_SYMBOL = re.compile(
    r"_*(cu|nvrtc)|hip[A-Z]|migraphx_|create\w+_INTERNAL|getInferLib|get\w*PluginRegistry|initLibNv"
)
_FETCHED_BY_DLSYM = r"cu(?:dnn|fft|Device|Func|Get|Launch|Link|Module)[A-Z]\w+"


@dataclass(frozen=True)
class Needs:
    sonames: frozenset[str]
    symbols: frozenset[str]


def find_needs(providers: Sequence[str]) -> Needs:
    sonames: set[str] = set()
    symbols: set[str] = set()
    for path in map(_find_library, providers):
        try:
            sonames.update(filter(_VENDOR_LIBRARY.match, elf_reader.needed_libraries(path)))
            symbols.update(filter(_VENDOR_SYMBOL.match, elf_reader.imported_symbols(path)))
            symbols.update(elf_reader.constant_strings(path, _FETCHED_BY_DLSYM))
        except (OSError, ValueError) as error:
            raise DryUnavailable(f"can't read the provider library: {error}") from error
    if not symbols:
        raise DryUnavailable("this build's provider imports nothing that a dry driver can replace")
    return Needs(frozenset(sonames), frozenset(symbols))


def _find_library(provider: str) -> Path:
    spec = importlib.util.find_spec("onnxruntime")
    if spec is None or spec.origin is None:
        raise DryUnavailable("onnxruntime is not installed")
    path = Path(spec.origin).parent / "capi" / f"libonnxruntime_providers_{provider}.so"
    if not path.is_file():
        wheel = "onnxruntime-migraphx" if provider == "migraphx" else "onnxruntime-gpu"
        raise DryUnavailable(f"this onnxruntime has no {path.name}; it comes with {wheel}")
    if is_loaded(path):
        raise DryUnavailable(f"{path.name} is already loaded; install before the first session")
    return path
