"""The form of ONNX Runtime's log."""

import itertools
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_LINE = re.compile(
    r"(?P<stamp>\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d+) \[(?P<level>[VIWEF]):[^\n]*?:\d+ [^\n]*?\] "
    r"(?P<text>[^\r\n]*)",
    re.ASCII,
)
_ROUTINE = re.compile(r"\[V:onnxruntime|GraphTransformer \S+ modified|Session Options \{")
_SOURCE_LOCATION = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : |\S+\.(?:cc|cpp|cu|h):\d+ "
    r"(?:[^(\n]{0,300}::[^(\n]{0,100}\((?:[^()\n]|\([^()\n]*\))*\)"
    r"(?:::<lambda\([^)]*\)>| const| \[with [^]]*\])* )?"
)
_TAIL_LINES, _TAIL_WIDTH = 8, 400


class Entry(NamedTuple):
    stamp: str
    level: str
    text: str

    def seconds_since(self, earlier: "Entry") -> float:
        now, then = (datetime.fromisoformat(entry.stamp) for entry in (self, earlier))
        return (now - then).total_seconds()


def without_colour(log: str) -> str:
    return _COLOUR.sub("", log) if "\x1b" in log else log


def entries(log: str) -> Iterator[Entry]:
    """The first line of each message."""
    return map(Entry._make, _LINE.findall(log))


def entries_with(log: str, *patterns: re.Pattern[str]) -> list[Entry]:
    """Those whose line has one of the patterns, which must have no anchor."""
    found = (each.start() for pattern in patterns for each in pattern.finditer(log))
    return [entry for line in _lines_at(log, found) for entry in entries(line)]


def texts_with(log: str, word: str) -> list[str]:
    """Those of the entries whose line has the word. Finding a word is far quicker than parsing."""
    places, at = [], log.find(word)
    while at >= 0:
        places.append(at)
        at = log.find(word, at + 1)
    return [entry.text for line in _lines_at(log, places) for entry in entries(line)]


def _lines_at(log: str, places: Iterable[int]) -> Iterator[str]:
    """In order, and each once."""
    end = 0
    for at in sorted(places):
        if at >= end:
            end = log.find("\n", at) + 1 or len(log)
            yield log[log.rfind("\n", 0, at) + 1 : end]


def from_line_with(log: str, word: str) -> str:
    at = log.find(word)
    return "" if at < 0 else log[log.rfind("\n", 0, at) + 1 :]


def tail(log: str) -> str:
    lines = (x for x in reversed(log.splitlines()) if x.strip() and not _ROUTINE.search(x))
    return "\n".join([line[:_TAIL_WIDTH] for line in itertools.islice(lines, _TAIL_LINES)][::-1])


def without_source_locations(message: str) -> str:
    """An error without the C++ file and function that raised it, on one line."""
    return " ".join(_SOURCE_LOCATION.sub("", message).split())
