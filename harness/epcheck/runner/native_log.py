"""The form of ONNX Runtime's log."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_LINE = re.compile(
    r"(?P<stamp>\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d+) \[(?P<level>[VIWEF]):[^\n]*?:\d+ [^\n]*?\] "
    r"(?P<text>[^\r\n]*)"
)
_ROUTINE = re.compile(r"\[V:onnxruntime|GraphTransformer \S+ modified|Session Options \{")
_SOURCE_LOCATION = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : |\S+\.(?:cc|cpp|cu|h):\d+ "
    r"(?:[^(\n]{0,300}::[^(\n]{0,100}\((?:[^()\n]|\([^()\n]*\))*\)"
    r"(?:::<lambda\([^)]*\)>| const| \[with [^]]*\])* )?"
)
_TAIL_LINES, _TAIL_WIDTH = 8, 400


@dataclass(frozen=True)
class Entry:
    stamp: str
    level: str
    text: str

    def seconds_since(self, earlier: "Entry") -> float:
        now, then = (datetime.fromisoformat(entry.stamp) for entry in (self, earlier))
        return (now - then).total_seconds()


def without_colour(log: str) -> str:
    return _COLOUR.sub("", log)


def entries(log: str) -> Iterator[Entry]:
    """The first line of each message."""
    for line in _LINE.finditer(log):
        yield Entry(line["stamp"], line["level"], line["text"])


def tail(log: str) -> str:
    lines = [line for line in log.splitlines() if line.strip() and not _ROUTINE.search(line)]
    return "\n".join(line[:_TAIL_WIDTH] for line in lines[-_TAIL_LINES:])


def without_source_locations(message: str) -> str:
    """An error without the C++ file and function that raised it, on one line."""
    return " ".join(_SOURCE_LOCATION.sub("", message).split())
