"""Measures the memory of the machine or its container, and watches how much a worker holds.

Only resident memory counts. A limit on address space would break GPU drivers, which map terabytes.
Linux's figures come from /proc and /sys. On macOS nothing is known, and nothing is limited.
"""

import contextlib
import functools
import math
import mmap
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from epcheck.errors import InputError

if sys.platform == "win32":
    from epcheck.processes import windows

VARIABLE = "EPCHECK_MEMORY_LIMIT"
_WORKER_SHARE = 0.8
_RESERVE, _LEAST_RESERVE = 0.05, 256 << 20
_LARGE_WORKER_SHARE = 0.1
"""A growing worker with this share of the memory is stopped once only the reserve is free."""
_PROC, _CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")


class _Cgroup(NamedTuple):
    """A control group with a memory limit."""

    limit: int
    usage: Path
    """The file that holds the group's current use."""
    prefix: str
    """The prefix of the keys in memory.stat that include the groups below."""


@functools.cache
def total() -> float:
    """The bytes of memory that the machine has, or its container's limit if that is less."""
    if sys.platform == "win32":
        return windows.machine_memory()[0]
    machine = _read_table(_PROC / "meminfo").get("MemTotal:", math.inf) * 1024
    return min([machine, *(group.limit for group in _cgroups())])


def available() -> float:
    """The bytes that can still be allocated. The kernel's file cache counts as free."""
    if sys.platform == "win32":
        return windows.machine_memory()[1]
    amounts = [_read_table(_PROC / "meminfo").get("MemAvailable:", math.inf) * 1024]
    for group in _cgroups():
        stat = _read_table(group.usage.with_name("memory.stat"))
        cached = sum(stat.get(f"{group.prefix}{kind}_file", 0) for kind in ("active", "inactive"))
        amounts.append(group.limit - (_read_number(group.usage) or 0) + cached)
    return min(amounts)


def worker_limit() -> float:
    """The most bytes that one worker may hold: the user's setting, or a share of the total."""
    if not (text := os.environ.get(VARIABLE, "").strip()):
        return _WORKER_SHARE * total()
    with contextlib.suppress(ValueError):
        if float(text) > 0:
            return float(text) * 2**30
    raise InputError(f"{VARIABLE} needs a number of GiB above 0, not {text!r}")


def in_gib(size: float) -> str:
    return f"{size / 2**30:,.{1 if size >= 2**30 else 2}f} GiB"


class MemoryWatchdog:
    """Watches the memory of a process and of all the processes that it has started."""

    def __init__(self, read: Callable[[], int], limit: float) -> None:
        self._read, self._limit = read, limit
        self._before = 0

    def stop_reason(self) -> str | None:
        """Takes a reading. Returns why the process must be stopped, or None if it may go on."""
        held, before = self._read(), self._before
        self._before = held
        if held > self._limit:
            return f"took more than {in_gib(self._limit)} of memory ({VARIABLE})"
        # Several workers can run out together, and the kernel may then end a whole container.
        growing = held > max(before, _LARGE_WORKER_SHARE * total())
        if growing and available() < max(_RESERVE * total(), _LEAST_RESERVE):
            return f"ran out of memory: it held {in_gib(held)} of the {in_gib(total())} here"
        return None


def prefer_for_oom_kill(pid: int) -> None:
    """Asks the kernel to kill the process `pid` first, and not the one that holds the results."""
    with contextlib.suppress(OSError):
        (_PROC / f"{pid}/oom_score_adj").write_bytes(b"1000")


def address_space() -> int | None:
    """The bytes of address space that this process has mapped."""
    pages = _read_words(_PROC / "self/statm")
    return int(pages[0]) * mmap.PAGESIZE if pages else None


def resident_bytes(pid: int) -> int:
    """The resident memory of a process and its descendants.

    Mapped files, such as weights, are left out: they can be dropped and read again.
    """
    pages = _read_words(f"{_PROC}/{pid}/statm")
    resident = (int(pages[1]) - int(pages[2])) * mmap.PAGESIZE if pages else 0
    children = _read_words(f"{_PROC}/{pid}/task/{pid}/children")
    return resident + sum(resident_bytes(int(child)) for child in children)


@functools.cache
def _cgroups() -> list[_Cgroup]:
    """The control groups with a limit, from this process's up to the root.

    In a container, the root is the container's own group.
    """
    groups = []
    for line in _read_text(_PROC / "self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            root, limit, usage, prefix = _CGROUPS, "max", "current", ""
        elif "memory" in controllers.split(","):
            root, limit, usage = _CGROUPS / "memory", "limit_in_bytes", "usage_in_bytes"
            prefix = "total_"
        else:
            continue
        relative = Path(path.lstrip("/"))
        for folder in (root / part for part in (relative, *relative.parents)):
            # Version 1 writes "no limit" as a number.
            if (most := _read_number(folder / f"memory.{limit}")) and most < 2**60:
                groups.append(_Cgroup(most, folder / f"memory.{usage}", prefix))
    return groups


def _read_table(path: Path) -> dict[str, int]:
    """Reads a file whose lines are a key and a number."""
    rows = map(str.split, _read_text(path).splitlines())
    return {row[0]: int(row[1]) for row in rows if row[1:] and row[1].isdecimal()}


def _read_number(path: Path) -> int | None:
    text = _read_text(path).strip()
    return int(text) if text.isdecimal() else None


def _read_words(path: Path | str) -> list[str]:
    return _read_text(path).split()


def _read_text(path: Path | str) -> str:
    """A file's text, or "" if it can't be read."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.readall().decode(errors="replace")
    except OSError:
        return ""
