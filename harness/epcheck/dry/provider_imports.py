"""Finds what an installed provider library imports from its vendor's GPU libraries.

The dry driver, which stands in for those libraries, must supply all of it.
"""

import importlib.util
import re
from dataclasses import dataclass
from pathlib import Path

from epcheck.dry import elf_reader
from epcheck.dry.errors import DryUnavailable
from epcheck.dry.stubs import is_loaded

_VENDOR_LIBRARY = re.compile(r"lib(cu|nv|migraphx|amdhip)")
_VENDOR_SYMBOL = re.compile(
    r"_*(cu|nvrtc)|hip[A-Z]|migraphx_|create\w+_INTERNAL|getInferLib|get\w*PluginRegistry|initLibNv"
)
_FETCHED_BY_DLSYM = r"cu(?:dnn|fft|Device|Func|Get|Launch|Link|Module)[A-Z]\w+"


@dataclass(frozen=True)
class ProviderImports:
    """The vendor's libraries that a provider links to, and the functions that it calls in them."""

    sonames: frozenset[str]
    symbols: frozenset[str]


def read_imports(provider: str) -> ProviderImports:
    """Reads the imports of the installed library for "cuda", "tensorrt" or "migraphx"."""
    path = _find_library(provider)
    try:
        sonames = frozenset(filter(_VENDOR_LIBRARY.match, elf_reader.needed_libraries(path)))
        symbols = set(filter(_VENDOR_SYMBOL.match, elf_reader.imported_symbols(path)))
        symbols.update(elf_reader.constant_strings(path, _FETCHED_BY_DLSYM))
    except (OSError, ValueError) as error:
        raise DryUnavailable(f"can't read the provider library: {error}") from error
    if not symbols:
        raise DryUnavailable("this build's provider imports nothing that a dry driver can replace")
    return ProviderImports(sonames, frozenset(symbols))


def _find_library(provider: str) -> Path:
    """The path of the provider's library. Raises if it is missing or already loaded."""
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
