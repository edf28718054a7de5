"""How much memory there is, in the machine or its container, and how much a worker holds.

Only resident memory counts. A limit on address space would break GPU drivers, which map terabytes.
All of it is read from Linux's /proc and /sys; elsewhere nothing is known, and nothing is limited.
"""

import contextlib
import functools
import math
import mmap
import os
from pathlib import Path
from typing import NamedTuple

from epcheck.errors import InputError

VARIABLE = "EPCHECK_MEMORY_LIMIT"
_WORKERS_SHARE = 0.8
_RESERVE, _LEAST_RESERVE = 0.05, 256 << 20
_CULPRITS_SHARE = 0.1
_PROC, _CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")


class _Cgroup(NamedTuple):
    limit: int
    usage: Path
    prefix: str
    """Of the keys in memory.stat that include the groups below."""


@functools.cache
def total() -> float:
    return min([_table(_PROC / "meminfo").get("MemTotal:", math.inf) * 1024, *_limits()])


def room() -> float:
    """Bytes that can still be taken. Cached files give way."""
    rooms = [_table(_PROC / "meminfo").get("MemAvailable:", math.inf) * 1024]
    for group in _cgroups():
        stat = _table(group.usage.with_name("memory.stat"))
        cached = sum(stat.get(f"{group.prefix}{kind}_file", 0) for kind in ("active", "inactive"))
        rooms.append(group.limit - (_number(group.usage) or 0) + cached)
    return min(rooms)


def worker_limit() -> float:
    if not (text := os.environ.get(VARIABLE, "").strip()):
        return _WORKERS_SHARE * total()
    with contextlib.suppress(ValueError):
        if float(text) > 0:
            return float(text) * 2**30
    raise InputError(f"{VARIABLE} needs a number of GiB above 0, not {text!r}")


def in_gib(size: float) -> str:
    return f"{size / 2**30:,.{1 if size >= 2**30 else 2}f} GiB"


class MemoryWatchdog:
    """Watches a process and all that it has started."""

    def __init__(self, pid: int, limit: float) -> None:
        self._pid, self._limit, self._before = pid, limit, 0

    def excess(self) -> str | None:
        """Why it has to be stopped."""
        held, before = _held_by(self._pid), self._before
        self._before = held
        if held > self._limit:
            return f"took more than {in_gib(self._limit)} of memory ({VARIABLE})"
        # Several workers can run out together, and the kernel may then end a whole container.
        growing = held > max(before, _CULPRITS_SHARE * total())
        if growing and room() < max(_RESERVE * total(), _LEAST_RESERVE):
            return f"ran out of memory: it held {in_gib(held)} of the {in_gib(total())} here"
        return None


def sacrifice_first(pid: int) -> None:
    """Should the kernel have to end a process, then this one, not the one with the results."""
    with contextlib.suppress(OSError):
        (_PROC / f"{pid}/oom_score_adj").write_text("1000")


def address_space() -> int | None:
    """This process's."""
    pages = _words(_PROC / "self/statm")
    return int(pages[0]) * mmap.PAGESIZE if pages else None


def _held_by(pid: int) -> int:
    """Without mapped files, such as weights, which can be dropped and read again."""
    pages = _words(f"{_PROC}/{pid}/statm")
    own = (int(pages[1]) - int(pages[2])) * mmap.PAGESIZE if pages else 0
    return own + sum(_held_by(int(each)) for each in _words(f"{_PROC}/{pid}/task/{pid}/children"))


def _limits() -> list[int]:
    return [group.limit for group in _cgroups()]


@functools.cache
def _cgroups() -> list[_Cgroup]:
    """Those with a limit, from this process's up to the root, which in a container is its own."""
    groups = []
    for line in _text(_PROC / "self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            root, limit, usage, prefix = _CGROUPS, "max", "current", ""
        elif "memory" in controllers.split(","):
            root, limit, usage = _CGROUPS / "memory", "limit_in_bytes", "usage_in_bytes"
            prefix = "total_"
        else:
            continue
        own = Path(path.lstrip("/"))
        for folder in (root / each for each in (own, *own.parents)):
            # Version 1 writes "no limit" as a number.
            if (most := _number(folder / f"memory.{limit}")) and most < 2**60:
                groups.append(_Cgroup(most, folder / f"memory.{usage}", prefix))
    return groups


def _table(path: Path) -> dict[str, int]:
    rows = map(str.split, _text(path).splitlines())
    return {row[0]: int(row[1]) for row in rows if row[1:] and row[1].isdecimal()}


def _number(path: Path) -> int | None:
    text = _text(path).strip()
    return int(text) if text.isdecimal() else None


def _words(path: Path | str) -> list[str]:
    return _text(path).split()


def _text(path: Path | str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.readall().decode(errors="replace")
    except OSError:
        return ""
