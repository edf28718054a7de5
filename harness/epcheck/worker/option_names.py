"""Finds the option names in a plugin's library file.

A library can't read an option whose name it doesn't contain, which shows up misspelt options.
"""

from __future__ import annotations

import mmap
import re
from pathlib import Path

from epcheck.worker.state import STATE


def find(prefix: str) -> list[str]:
    """Each string in the first plugin's library that starts with `prefix`, without the prefix."""
    if STATE.first_plugin is None:
        return []
    with (
        Path(STATE.first_plugin.path).open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        names = re.findall(re.escape(prefix.encode()) + rb"([\w.]+)\0", data)
    return sorted({name.decode() for name in names})
