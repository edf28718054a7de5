"""Parses a shape log: a file with one row of sizes or shapes for each request to a model.

The file is CSV with a header, JSON Lines, a JSON list, or lines in trtexec's syntax. A row that
can't be read with certainty is refused, with its line number.
"""

import csv
import itertools
import json
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from epcheck.errors import InputError
from epcheck.files import blaming
from epcheck.textfiles import decode, read_bytes

LogRow = tuple[int, Mapping[str, Any]]
"""A row's line number, and its cells by heading."""
_Line = tuple[int, str]
"""A line's number and text."""

LOG_BYTES = 1 << 30
_DELIMITERS = ",;\t| "
_LINES_BEFORE_HEADER = 50
_NEXT_LINE = "\uffff"
"""Fed to the CSV reader as a second line. It ends up in a cell only if a quote is left open."""
# A spreadsheet's #N/A begins a row, not a comment.
_BLANK_OR_COMMENT = re.compile(r"\s*($|#+(\s|$)|//|```)")
_TRTEXEC = re.compile(r"[^,;\t]+:\d+(x\d+)*(,[^,]+:\d+(x\d+)*)*")
_BRACKETED = re.compile(r"[\[(][\d, ]*[\])]")
_SHAPE = re.compile(
    r"(?:\w[\w.]*(?=\())?[\[( ]*(\d{1,10}(?:(?: *[x\xd7*,] *| +)\d{1,10})*)[x, \])]*"
)
_VALUE_START = re.compile(r"[^\s,\[\]]")
# 4.0 and 4,00 are accepted, but not 4.000, which may mean four thousand.
_WHOLE_NUMBER = re.compile(r"\+?([0-9]{1,10})(?:[.,]00?)?")
_TOTAL = re.compile(r"(?i)((grand |sub-?)?totals?|summe|gesamt|totaal|totale|\u5408\u8ba1):?")


@dataclass(frozen=True)
class ShapeLog:
    """The text of a shape log. Parsing it takes a model's names, by which the header is found."""

    path: Path
    lines: tuple[_Line, ...]
    """The lines that are neither blank nor comments."""
    last_comment: tuple[_Line, ...]
    """The comment just before those lines, if any, which is where numpy writes a header."""

    def rows(self, known: Collection[str]) -> list[LogRow]:
        """Parses the rows. Returns none if no heading is among the `known` names."""
        first = self.lines[0][1]
        if first.startswith(("{", "[")):
            rows = list(_json_rows(self.lines))
        elif _TRTEXEC.fullmatch(first.strip()) and first.strip() not in known:
            rows = [(number, _trtexec_cells(line)) for number, line in self.lines]
        else:
            rows = _table_rows(self.lines, known)
            return rows or _table_rows(self.last_comment + self.lines, known)
        headings = (heading for _, cells in rows for heading in cells)
        return rows if any(match_heading(heading, known) for heading in headings) else []


def read_log(path: Path) -> ShapeLog:
    """Reads a log's text, and drops its blank lines and comments."""
    with blaming(path):
        # A stray byte can only be in a column that is ignored, or in one that is then refused.
        text = decode(read_bytes(path, LOG_BYTES), errors="replace")
    if "\0" in text:
        raise InputError(f"{path}: not text; save it as CSV or JSON Lines, in UTF-8")
    lines = [(n, line.strip(" ")) for n, line in enumerate(text.split("\n"), 1)]
    kept = tuple(line for line in lines if not _BLANK_OR_COMMENT.match(line[1]))
    if not kept:
        raise InputError(f"{path}: it is empty")
    skipped = lines[: kept[0][0] - 1]
    comments = [(number, line.lstrip("# ")) for number, line in skipped if line.startswith("#")]
    return ShapeLog(path, kept, tuple(comments[-1:]))


def match_heading(heading: str, known: Collection[str]) -> str | None:
    """The known name that a heading means, in any letter case and with or without `_shape`."""
    heading = heading.strip()
    for form in heading, re.sub(r"(?i)[._ ]shape$", "", heading):
        alike = [form] if form in known else [k for k in known if _folded(k) == _folded(form)]
        if len(alike) == 1:
            return alike[0]
    return None


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().casefold()


def parse_size(cell: Any) -> int:
    """Parses a cell that holds one size."""
    if number := _WHOLE_NUMBER.fullmatch(_folded(str(cell))):
        return int(number[1])
    raise InputError(f"expected a whole number with no separator or exponent, not {cell!r}")


def parse_shape(cell: Any) -> tuple[int, ...]:
    """Parses `4x128`, `[4, 128]`, `(4, 128)`, `torch.Size([4, 128])` or a JSON list."""
    if isinstance(cell, list):
        return tuple(map(parse_size, cell))
    text = _folded(str(cell))
    if text in ("[]", "()"):
        return ()
    if not (match := _SHAPE.fullmatch(text)):
        raise InputError(f"expected a shape such as 4x128, not {cell!r}")
    return tuple(map(int, re.findall(r"\d+", match[1])))


def _json_rows(lines: tuple[_Line, ...]) -> Iterator[LogRow]:
    """Parses a series or a list of JSON objects, each of which may span several lines."""
    text, decoder = "\n".join(line for _, line in lines), json.JSONDecoder()
    position = row = 0
    while match := _VALUE_START.search(text, position):
        start = match.start()
        row += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            why = getattr(error, "msg", "it is too large")
            raise InputError(f"line {lines[row][0]}: not valid JSON: {why}") from error
        if not isinstance(value, dict):
            raise InputError(f'line {lines[row][0]}: expected an object, such as {{"N": 4}}')
        yield lines[row][0], _flatten(value)
        row += text.count("\n", start, position)


def _flatten(record: dict[str, Any]) -> dict[str, Any]:
    """Lifts nested entries to the top level, since loggers nest them.

    Examples are `{"shapes": {"x": [1, 4]}}` and `{"inputs": [{"name": "x", "shape": [1, 4]}]}`.
    """
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat |= {key: value["shape"]} if "shape" in value else _flatten(value)
        elif value and isinstance(value, list) and all(isinstance(v, dict) for v in value):
            flat |= {str(each.get("name")): each.get("shape") for each in value}
        else:
            flat[key] = value
    return flat


def _trtexec_cells(line: str) -> dict[str, str]:
    entries = (entry.rpartition(":") for entry in line.split(","))
    return {name.strip(): shape for name, _, shape in entries}


def _table_rows(lines: tuple[_Line, ...], known: Collection[str]) -> list[LogRow]:
    """Parses a table. Its header and delimiter are those that give the most `known` names."""

    def count_known(index: int, delimiter: str) -> int:
        cells = _cells(lines[index], delimiter)
        # A title may well hold a dimension's name as one of its words.
        if delimiter == " " and len(cells) != len(_cells(lines[-1], delimiter)):
            return 0
        return sum(match_heading(cell, known) is not None for cell in cells)

    candidates = itertools.product(range(min(len(lines), _LINES_BEFORE_HEADER)), _DELIMITERS)
    top, delimiter = max(candidates, key=lambda candidate: count_known(*candidate))
    if not count_known(top, delimiter):
        return []
    header = _cells(lines[top], delimiter)
    names = [name for cell in header if (name := match_heading(cell, known))]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"line {lines[top][0]}: there are two columns for {repeated[0]!r}")
    rows: list[LogRow] = []
    for line in lines[top + 1 :]:
        cells = _cells(line, delimiter)
        if any(cells) and cells != header:  # logs that were joined repeat their header
            if problem := _row_problem(cells, header):
                raise InputError(f"line {line[0]}: {problem}")
            rows.append((line[0], dict(zip(header, cells, strict=False))))
    if not rows:
        raise InputError("it has a header, but no rows")
    return rows


def _row_problem(cells: list[str], header: list[str]) -> str | None:
    if _TOTAL.fullmatch(cells[0]):  # a spreadsheet's sum would pass for a large request
        return f"{cells[0]!r} starts a row of totals, not a request; remove that row"
    if cells[-1].endswith(_NEXT_LINE):
        return "a quoted cell goes on in the next line; drop that column, or write JSON Lines"
    if any(cells[len(header) :]):
        return (
            f"{len(cells)} cells under {len(header)} headings; write a shape as 4x128, or quote it"
        )
    return None


def _cells(line: _Line, delimiter: str) -> list[str]:
    """Splits a line of a table into its cells."""
    # A list that was printed without quotes is still one cell.
    text = _BRACKETED.sub(lambda match: re.sub(r"(?<=\d)[, ]+", "x", match[0]), line[1])
    try:
        cells = next(csv.reader([text, _NEXT_LINE], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error as error:
        raise InputError(f"line {line[0]}: {error}") from error
    return [cell.strip().strip("'\ufeff") for cell in cells]
