"""Parses ONNX Runtime's log, which a worker writes to its standard error."""

import itertools
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# A line of UTF-16 that starts with ASCII. A crash may cut the last one short.
_WIDE_LINE = re.compile(
    rb"((?:[\x01-\x7f]\0)?\n\0|(?:[\x01-\x7f]\0){2}(?:..)*?(?:\n\0|.?\Z))", re.DOTALL
)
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
# An error that was printed without the logger. An indented line belongs to the message above it.
_PRINTED_ERROR = re.compile(r"(?im)^(?![\d\s]{4}-|\s).{0,200}?\b(?:error|fatal|fail(?:ed|ure))\b.*")
# Warnings without these words come with every session.
_PROBLEM_WORDS = re.compile(r"(?i)error|fail|invalid|unsupported|not support|cannot|can't|out of")
_MAX_MESSAGES = 3


class LogEntry(NamedTuple):
    """The first line of one message. `level` is a letter: V, I, W, E or F."""

    stamp: str
    level: str
    text: str

    def seconds_since(self, earlier: "LogEntry") -> float:
        now, then = (datetime.fromisoformat(entry.stamp) for entry in (self, earlier))
        return (now - then).total_seconds()


def decode(log: bytes | bytearray) -> str:
    """Decodes a log. On Windows, ONNX Runtime's lines may be UTF-16, between others' UTF-8."""
    if b"\n\0" in log:
        parts = zip(_WIDE_LINE.split(log), itertools.cycle(("utf-8", "utf-16-le")))
        text = "".join(part.decode(encoding, "replace") for part, encoding in parts)
    else:
        text = log.decode(errors="replace")
    return text.replace("\r\n", "\n") if "\r" in text else text


def without_colour(log: str) -> str:
    return _COLOUR.sub("", log) if "\x1b" in log else log


def entries(log: str) -> Iterator[LogEntry]:
    """Parses every message in the log."""
    return map(LogEntry._make, _LINE.findall(log))


def entries_with(log: str, *patterns: re.Pattern[str]) -> list[LogEntry]:
    """The entries whose line matches one of the patterns, which must have no anchor."""
    positions = (match.start() for pattern in patterns for match in pattern.finditer(log))
    return [entry for line in _lines_at(log, positions) for entry in entries(line)]


def texts_with(log: str, word: str) -> list[str]:
    """The text of each entry whose line has the word. Searching is far faster than parsing."""
    positions, position = [], log.find(word)
    while position >= 0:
        positions.append(position)
        position = log.find(word, position + 1)
    return [entry.text for line in _lines_at(log, positions) for entry in entries(line)]


def _lines_at(log: str, positions: Iterable[int]) -> Iterator[str]:
    """The lines that contain the character positions, in order and each once."""
    end = 0
    for position in sorted(positions):
        if position >= end:
            end = log.find("\n", position) + 1 or len(log)
            yield log[log.rfind("\n", 0, position) + 1 : end]


def from_line_with(log: str, word: str) -> str:
    """The log from the first line that has the word, or "" if there is none."""
    position = log.find(word)
    return "" if position < 0 else log[log.rfind("\n", 0, position) + 1 :]


def tail(log: str) -> str:
    """The log's last few lines, without those that every session writes."""
    lines = (line for line in reversed(log.splitlines()) if line.strip())
    last = itertools.islice((line for line in lines if not _ROUTINE.search(line)), _TAIL_LINES)
    return "\n".join(reversed([line[:_TAIL_WIDTH] for line in last]))


def errors(log: str) -> tuple[str, ...]:
    """The first few errors in the log. The later ones mostly follow from them."""
    return _distinct_messages((entry.text for entry in entries_with(log, _ERROR)), "")


def complaints(log: str, message: str) -> tuple[str, ...]:
    """What the log adds to an error's message: logged or printed errors, or else warnings."""
    logged = (entry.text for entry in entries_with(log, _ERROR))
    printed = (match[0] for match in _PRINTED_ERROR.finditer(log))
    if distinct := _distinct_messages(itertools.chain(logged, printed), message):
        return distinct
    warnings = (entry.text for entry in entries_with(log, _WARNING))
    return _distinct_messages(filter(_PROBLEM_WORDS.search, warnings), message)


def _distinct_messages(lines: Iterable[str], message: str) -> tuple[str, ...]:
    """The first few lines that repeat neither `message` nor each other.

    ONNX Runtime logs an error again at each level, with more words in front.
    """
    known = [without_source_locations(message)] if message else []
    distinct: list[str] = []
    for line in itertools.islice(lines, 100):
        text = without_source_locations(line[: 4 * _TAIL_WIDTH])[:_TAIL_WIDTH]
        if text and not any(text in other or other in text for other in (*known, *distinct)):
            distinct.append(text)
    return tuple(distinct[:_MAX_MESSAGES])


def without_source_locations(message: str) -> str:
    """An error without the C++ file and function that raised it, on one line."""
    return " ".join(_SOURCE_LOCATION.sub("", message).split())
