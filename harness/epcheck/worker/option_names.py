"""The option names in a provider's library. It can't read an option whose name it doesn't hold."""

from __future__ import annotations

import mmap
import re
from collections.abc import Sequence
from pathlib import Path

import onnxruntime as ort

from epcheck.worker.state import STATE


def find(part: str | None, prefix: str, names: Sequence[str]) -> list[str]:
    """Which of `names` it holds; with a prefix to know them by, all the others too."""
    built_in = Path(ort.__file__).parent / "capi" / f"libonnxruntime_providers_{part}.so"
    library = Path(STATE.plugin_library or built_in)
    if not library.is_file():
        return []
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        found = [name for name in names if data.find(f"{prefix}{name}\0".encode()) >= 0]
        if prefix:
            pattern = re.escape(prefix.encode()) + rb"(\w+)\0"
            found += [name.decode() for name in re.findall(pattern, data)]
    return sorted(set(found))
