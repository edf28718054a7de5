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
_ROUTINE = re.compile(
    r"\[V:onnxruntime|\[I:[^]]*bfc_arena|GraphTransformer \S+ modified|Session Options \{"
)
_SOURCE_LOCATION = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : |\S+\.(?:cc|cpp|cu|h):\d+ "
    r"(?:[^(\n]{0,300}::[^(\n]{0,100}\((?:[^()\n]|\([^()\n]*\))*\)"
    r"(?:::<lambda\([^)]*\)>| const| \[with [^]]*\])* )?"
)
_TAIL_LINES, _TAIL_WIDTH = 8, 400
_ERROR, _WARNING = re.compile(r" \[[EF]:"), re.compile(r" \[W:")
# An indented line belongs to the message above it.
_PRINTED = re.compile(r"(?im)^(?![\d\s]{4}-|\s).{0,200}?\b(?:error|fatal|fail(?:ed|ure))\b.*")
# Other warnings come with every session.
_OF_TROUBLE = re.compile(r"(?i)error|fail|invalid|unsupported|not support|cannot|can't|out of")
_MOST_COMPLAINTS = 3


class LogEntry(NamedTuple):
    stamp: str
    level: str
    text: str

    def seconds_since(self, earlier: "LogEntry") -> float:
        now, then = (datetime.fromisoformat(entry.stamp) for entry in (self, earlier))
        return (now - then).total_seconds()


def without_colour(log: str) -> str:
    return _COLOUR.sub("", log) if "\x1b" in log else log


def entries(log: str) -> Iterator[LogEntry]:
    """The first line of each message."""
    return map(LogEntry._make, _LINE.findall(log))


def entries_with(log: str, *patterns: re.Pattern[str]) -> list[LogEntry]:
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


def errors(log: str) -> tuple[str, ...]:
    """The first few, since the later ones mostly follow from them."""
    return _news((entry.text for entry in entries_with(log, _ERROR)), "")


def complaints(log: str, message: str) -> tuple[str, ...]:
    """What it adds to an error's message: logged or printed errors, or else warnings."""
    logged = (entry.text for entry in entries_with(log, _ERROR))
    warned = (e.text for e in entries_with(log, _WARNING) if _OF_TROUBLE.search(e.text))
    printed = (found[0] for found in _PRINTED.finditer(log))
    return _news(itertools.chain(logged, printed), message) or _news(warned, message)


def _news(lines: Iterable[str], message: str) -> tuple[str, ...]:
    """The runtime logs an error again at each level, with more words in front."""
    said = [without_source_locations(message)] if message else []
    news: list[str] = []
    for line in itertools.islice(lines, 100):
        text = without_source_locations(line[: 4 * _TAIL_WIDTH])[:_TAIL_WIDTH]
        if text and not any(text in each or each in text for each in (*said, *news)):
            news.append(text)
    return tuple(news[:_MOST_COMPLAINTS])


def without_source_locations(message: str) -> str:
    """An error without the C++ file and function that raised it, on one line."""
    return " ".join(_SOURCE_LOCATION.sub("", message).split())
