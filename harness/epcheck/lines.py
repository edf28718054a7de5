"""Styled lines of text and the wording helpers that the terminal's views and the reports share."""

import re
import shutil
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from rich.cells import cell_len

from epcheck.records.results import Result, Results

Style = Literal["", "bold", "red", "green", "yellow"]
Span = tuple[str, Style]
Line = list[Span]

DRY_MEANING = (
    "the real provider on a stand-in driver: no output is checked or timed, and which operators "
    "TensorRT takes is modelled"
)
ORT_FAULT = "ONNX Runtime's fault"
ORT_FAULTS = "ONNX Runtime's own faults"
ORT_FAULTS_MEANING = "They are not held against the provider, and prove nothing about it."
_FEW_CASES = 3
_TABLE_WIDTH = 80
_UNPRINTABLE = ("Cc", "Cf", "Cs", "Zl", "Zp")
# GitHub, Azure and TeamCity take `##[`, `##vso[` and `##teamcity[` for a command anywhere.
_CI_COMMAND = re.compile(r"(?<=#)#(?=\w*\[)")
_NO_TARGET = "(no provider)"


def printable(text: str) -> str:
    """Escapes control characters and CI commands, so that a name or a log can't steer anything."""
    if not text.isprintable():
        text = "".join(
            ascii(char)[1:-1] if unicodedata.category(char) in _UNPRINTABLE else char
            for char in text
        )
    return _CI_COMMAND.sub(r"\\x23", text)


def printable_lines(lines: Iterable[Line]) -> list[Line]:
    """The lines with `printable` applied to each span. None starts with GitHub's `::`."""
    escaped = [[(printable(text), style) for text, style in line] for line in lines]
    for line in escaped:
        if "".join(text for text, _ in line).lstrip().startswith("::"):
            at = next(index for index, (text, _) in enumerate(line) if ":" in text)
            line[at] = line[at][0].replace(":", r"\x3a", 1), line[at][1]
    return escaped


def wrapped(line: Line) -> list[Line]:
    """Breaks prose at a terminal's width, but not in a word, in backticks or in a pipe."""
    if not sys.stdout.isatty():
        return [line]
    width = shutil.get_terminal_size().columns
    whole = "".join(text for text, _ in line)
    indent = " " * (len(whole) - len(whole.lstrip()) + 2)
    lines: list[Line] = [[]]
    used = 0
    for text, style in line:
        for word in re.findall(r" *(?:`[^`]*`|[^ ])+ *", printable(text)):
            if lines[-1] and used + cell_len(word.rstrip()) > width:
                lines[-1][-1] = lines[-1][-1][0].rstrip(), lines[-1][-1][1]
                lines.append([])
                word, used = indent + word.lstrip(), 0
            lines[-1].append((word, style))
            used += cell_len(word)
    return lines


def shortened(count: int, most: int | None) -> list[Line]:
    """The line that ends a list of `count` items, if it shows only `most` of them."""
    if most is None or count <= most:
        return []
    return [[(f"  ... and {count - most:,} more; -v lists them", "")]]


def first_line(text: str, longest: int | None = None) -> str:
    """The text up to its first line break, cut to at most `longest` characters."""
    return text.partition("\n")[0][:longest]


def has_few_cases(results: Sequence[Result]) -> bool:
    """True if a run is small enough to show every result's details without -v."""
    return len({result.case for result in results}) <= _FEW_CASES


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """A number with its noun, as in `1 case` or `2,000 cases`."""
    if number != 1:
        noun = plural or f"{noun}s"
    return f"{number:,} {noun}"


def joined(*parts: str | None, separator: str = "; ") -> str:
    """Joins the parts that aren't empty."""
    return separator.join(part for part in parts if part)


def table(rows: Sequence[Sequence[Span]]) -> Iterator[Line]:
    """Pads the cells of the rows so that they form columns."""
    widths = _column_widths(rows)
    for row in rows:
        cells = zip(row[:-1], widths, strict=False)
        padded = [(text + " " * (width - _width(text)), style) for (text, style), width in cells]
        yield [*padded, row[-1]]


def narrow_tables(rows: Sequence[Sequence[Span]], labels: int = 1) -> Iterator[Line]:
    """A table, split into several if it is over 80 columns. Each has the first `labels` columns.

    A later part leaves out the rows in which it has only dashes.
    """
    widths = _column_widths(rows)
    # Labels that are too long for any table would otherwise get a table for each column.
    room = max(_TABLE_WIDTH + 2 - sum(widths[:labels]), _TABLE_WIDTH // 2)
    start = labels
    while start < len(widths):
        end = start + 1
        while end < len(widths) and sum(widths[start : end + 1]) <= room:
            end += 1
        if start > labels:
            yield []
            kept = [row for row in rows if any(text != "-" for text, _ in row[start:end])]
        else:
            kept = list(rows)
        yield from table([[*row[:labels], *row[start:end]] for row in kept])
        start = end


def _column_widths(rows: Sequence[Sequence[Span]]) -> list[int]:
    return [max(_width(text) for text, _ in column) + 2 for column in zip(*rows, strict=True)]


def _width(text: str) -> int:
    return cell_len(printable(text))


def target_label(run: Results, target: str | None) -> str:
    """A target's name with its tags, as in `cuda-dry [dry]`."""
    return (target or _NO_TARGET) + "".join(f" [{tag}]" for tag in target_tags(run, target))


def target_tags(run: Results, target: str | None) -> list[str]:
    """What qualifies a target's results: a dry driver, a software adapter, a low precision."""
    info = run.targets.get(target or "")
    if info is None:
        return []
    tags = []
    if info.dry:
        tags.append("dry")
    if (info.device or "").startswith("software"):
        tags.append("software")
    if info.precision and info.precision != "fp32":
        tags.append(info.precision)
    return tags
