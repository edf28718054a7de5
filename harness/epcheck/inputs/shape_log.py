"""Reads a file of logged shapes: CSV, JSON Lines, or a line of trtexec's syntax for each run."""

import csv
import json
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from epcheck.errors import InputError
from epcheck.files import blaming
from epcheck.textfiles import decode, read_bytes

Record = tuple[int, Mapping[str, Any]]
"""A line's number, and its cells by name."""

LOG_BYTES = 1 << 30
_DELIMITERS = ",;\t| "
_LINES_BEFORE_HEADER = 50
_GOES_ON = "\uffff"
"""Stands for the next line, which only an open quote takes in."""
# A spreadsheet's #N/A begins a row, not a comment.
_SAYS_NOTHING = re.compile(r"\s*($|#+(\s|$)|//|```)")
_TRTEXEC = re.compile(r"[^,;\t]+:\d+(x\d+)*(,[^,]+:\d+(x\d+)*)*")
_BRACKETED = re.compile(r"[\[(][\d, ]*[\])]")
_SHAPE = re.compile(
    r"(?:\w[\w.]*(?=\())?[\[( ]*(\d{1,10}(?:(?: *[x\xd7*,] *| +)\d{1,10})*)[x, \])]*"
)
_VALUE_START = re.compile(r"[^\s,\[\]]")
_WHOLE = re.compile(r"\+?([0-9]{1,10})(?:[.,]00?)?")
_EXPONENT = re.compile(r"[0-9](?:[.,][0-9]{1,30})?[eE]\+?0?[0-9]")
_TOTAL = re.compile(r"(?i)((grand |sub-?)?totals?|summe|gesamt|totaal|totale|\u5408\u8ba1):?")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}(?:[,.'\s][0-9]{3}){1,2}")


@dataclass(frozen=True)
class ShapeLog:
    path: Path
    lines: tuple[tuple[int, str], ...]
    """With their numbers. Blank lines and comments are left out."""
    above: tuple[tuple[int, str], ...]
    """The comment before them, if any, which is where numpy writes a header."""

    def records(self, known: Collection[str]) -> list[Record]:
        """Empty if it has none of the `known` names, by which a table's header is found."""
        first = self.lines[0][1]
        if first.startswith(("{", "[")):
            records = list(_json(self.lines))
        elif _TRTEXEC.fullmatch(first.strip()) and first.strip() not in known:
            records = [(number, _named_shapes(line)) for number, line in self.lines]
        else:
            return list(_table(self.lines, known)) or list(_table(self.above + self.lines, known))
        return records if any(match(key, known) for _, r in records for key in r) else []


def read_log(path: Path) -> ShapeLog:
    with blaming(path):
        # A stray byte can only be in a column that is ignored, or in one that is then refused.
        text = decode(read_bytes(path, LOG_BYTES), errors="replace")
    if "\0" in text:
        raise InputError(f"{path}: not text; save it as CSV or JSON Lines, in UTF-8")
    lines = [(n, line.strip(" ")) for n, line in enumerate(text.split("\n"), 1)]
    kept = tuple(line for line in lines if not _SAYS_NOTHING.match(line[1]))
    if not kept:
        raise InputError(f"{path}: it is empty")
    above = [(n, line.lstrip("# ")) for n, line in lines[: kept[0][0] - 1] if line.startswith("#")]
    return ShapeLog(path, kept, tuple(above[-1:]))


def match(heading: str, known: Collection[str]) -> str | None:
    """The name that a heading means, whatever its case, and with or without `_shape` after it."""
    heading = heading.strip()
    for form in heading, re.sub(r"(?i)[._ ]shape$", "", heading):
        alike = [form] if form in known else [k for k in known if _folded(k) == _folded(form)]
        if len(alike) == 1:
            return alike[0]
    return None


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().casefold()


def size_in(cell: Any) -> int:
    text = _folded(str(cell))
    if _EXPONENT.fullmatch(text):
        return _in_full(text)
    if whole := _WHOLE.fullmatch(text):
        return int(whole[1])
    if re.fullmatch(r"[0-9]{1,3}[.,]000", text):
        raise InputError(f"{text!r} could be two sizes; write it without a separator")
    if _GROUPED.fullmatch(text):
        return int(re.sub(r"\D", "", text))
    raise InputError(f"expected a whole number, not {cell!r}")


def _in_full(text: str) -> int:
    """numpy writes 2048 as 2.048000e+03. A spreadsheet may round it to 2.05E+03."""
    number = Decimal(text.replace(",", "."))
    if number != int(number):
        raise InputError(f"expected a whole number, not {text!r}")
    if int(number.as_tuple().exponent) > 0:
        raise InputError(f"{text!r} may have been rounded; write it with all its digits")
    return int(number)


def shape_in(cell: Any) -> tuple[int, ...]:
    """`4x128`, `[4, 128]`, `(4, 128)`, `torch.Size([4, 128])` or a JSON list."""
    if isinstance(cell, list):
        return tuple(map(size_in, cell))
    text = _folded(str(cell))
    if text in ("[]", "()"):
        return ()
    if not (found := _SHAPE.fullmatch(text)):
        raise InputError(f"expected a shape such as 4x128, not {cell!r}")
    return tuple(map(int, re.findall(r"\d+", found[1])))


def _json(lines: tuple[tuple[int, str], ...]) -> Iterator[Record]:
    """One object after another, on one line each or not, or a list of them."""
    text, decoder = "\n".join(line for _, line in lines), json.JSONDecoder()
    at = row = 0
    while found := _VALUE_START.search(text, at):
        start = found.start()
        row += text.count("\n", at, start)
        try:
            value, at = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            why = getattr(error, "msg", "it is too large")
            raise InputError(f"line {lines[row][0]}: not valid JSON: {why}") from error
        if not isinstance(value, dict):
            raise InputError(f'line {lines[row][0]}: expected an object, such as {{"N": 4}}')
        yield lines[row][0], _flat(value)
        row += text.count("\n", start, at)


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    """Loggers nest: `{"shapes": {"x": [1, 4]}}`, `{"inputs": [{"name": "x", "shape": [1, 4]}]}`."""
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat |= {key: value["shape"]} if "shape" in value else _flat(value)
        elif value and isinstance(value, list) and all(isinstance(v, dict) for v in value):
            flat |= {str(each.get("name")): each.get("shape") for each in value}
        else:
            flat[key] = value
    return flat


def _named_shapes(line: str) -> dict[str, str]:
    entries = (entry.rpartition(":") for entry in line.split(","))
    return {name.strip(): shape for name, _, shape in entries}


def _table(lines: tuple[tuple[int, str], ...], known: Collection[str]) -> Iterator[Record]:
    def named(at: int, delimiter: str) -> int:
        cells = _cells(lines[at], delimiter)
        # A title may well hold a dimension's name as one of its words.
        if delimiter == " " and len(cells) != len(_cells(lines[-1], delimiter)):
            return 0
        return sum(match(cell, known) is not None for cell in cells)

    tops = range(min(len(lines), _LINES_BEFORE_HEADER))
    top, delimiter = max(((at, d) for at in tops for d in _DELIMITERS), key=lambda c: named(*c))
    if not named(top, delimiter):
        return
    header = _cells(lines[top], delimiter)
    names = [name for cell in header if (name := match(cell, known))]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"line {lines[top][0]}: there are two columns for {twice!r}")
    rows = ((line[0], _cells(line, delimiter)) for line in lines[top + 1 :])
    # Logs that were joined repeat their header, and a spreadsheet's sum is no request.
    filled = [
        (number, cells)
        for number, cells in rows
        if any(cells) and cells != header and not _TOTAL.fullmatch(cells[0])
    ]
    if not filled:
        raise InputError("it has a header, but no rows")
    for number, cells in filled:
        if cells[-1].endswith(_GOES_ON):
            raise InputError(
                f"line {number}: a quoted cell goes on in the next line; "
                "drop that column, or write JSON Lines"
            )
        if any(cells[len(header) :]):
            raise InputError(
                f"line {number}: {len(cells)} cells under {len(header)} headings; "
                "write a shape as 4x128, or quote it"
            )
        yield number, dict(zip(header, cells, strict=False))


def _cells(line: tuple[int, str], delimiter: str) -> list[str]:
    # A list that was printed without quotes is still one cell.
    text = _BRACKETED.sub(lambda found: re.sub(r"(?<=\d)[, ]+", "x", found[0]), line[1])
    try:
        cells = next(csv.reader([text, _GOES_ON], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error as error:
        raise InputError(f"line {line[0]}: {error}") from error
    return [cell.strip().strip("'\ufeff") for cell in cells]
