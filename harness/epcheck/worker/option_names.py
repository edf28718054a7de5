"""The option names in a plugin's library. It can't read an option whose name it doesn't hold."""

from __future__ import annotations

import mmap
import re
from pathlib import Path

from epcheck.worker.state import STATE


def find(prefix: str) -> list[str]:
    """Each string of the library that starts with `prefix`, less the prefix."""
    if STATE.plugin_library is None:
        return []
    with (
        Path(STATE.plugin_library).open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        names = re.findall(re.escape(prefix.encode()) + rb"([\w.]+)\0", data)
    return sorted({name.decode() for name in names})
