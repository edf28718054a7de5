"""Renders the table of operator by type for the terminal, within 80 columns."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from epcheck.lines import Line, Span, counted, table
from epcheck.results.coverage import OUTCOMES, TAKEN

_WIDTH = 80
_MAX_NAMED = 8
_CELLS: dict[str, Span] = {
    "wrong": ("WRONG", "red"),
    "right": ("ok", "green"),
    "declined": ("-", ""),
    "untested": ("?", "yellow"),
}
_LEGEND = "ok: right   WRONG: wrong   -: declined   ?: untested   blank: no such type"
_OTHER = "other"
_SHORT_NAMES = {"float": "f32", "double": "f64", "bfloat16": "bf16", "string": "str"}
_FIRST_TYPES = ("float", "float16", "bfloat16", "double", "int32", "int64", "int8", "uint8", "bool")

_Rows = Mapping[str, Mapping[str, str]]


def lines(label: str, coverage: Mapping[str, Any]) -> Iterator[Line]:
    """One target's table of the operators that it takes, and a line on all the others."""
    by_type: _Rows = coverage["by_type"]
    taken = {name: row for name, row in by_type.items() if not TAKEN.isdisjoint(row.values())}
    wrong = sum("wrong" in row.values() for row in taken.values())
    yield [(f"{label} takes {counted(len(taken), 'operator')}, and gets {wrong} wrong", "bold")]
    if taken:
        yield from table(_grid(taken))
        yield [(_LEGEND, "")]
    others = [name for name in by_type if name not in taken]
    declined = [name for name in others if "declined" in by_type[name].values()]
    untested = sorted({*others, *coverage["untested_operators"]} - {*declined})
    text = f"Of the others, it declines {len(declined)}, and {len(untested)} went untested"
    text += f": {', '.join(untested)}." if 0 < len(untested) <= _MAX_NAMED else "."
    for line in textwrap.wrap(text, _WIDTH):
        yield [(line, "")]


def _grid(rows: _Rows) -> list[list[Span]]:
    """The table's cells. The wrong operators come last, where a long table leaves them in sight."""
    names = sorted(rows, key=lambda name: ("wrong" in rows[name].values(), _op_type(name), name))
    labels = _labels(names)
    types = _columns(rows, _WIDTH - max(map(len, [*labels, "operator"])))
    head: list[Span] = [(title, "bold") for title in ("operator", *map(_short_name, types))]
    grid = [head]
    for name, label in zip(names, labels, strict=True):
        grid.append([(label, ""), *(_cell(rows[name], dtype, types) for dtype in types)])
    return grid


def _labels(names: Sequence[str]) -> list[str]:
    """The operators without their domains, but with `ms.` where ONNX has one of that name too."""
    uses = Counter(map(_op_type, names))
    return [
        name.replace("com.microsoft.", "ms.") if uses[_op_type(name)] > 1 else _op_type(name)
        for name in names
    ]


def _op_type(name: str) -> str:
    return name.rpartition(".")[2]


def _columns(rows: _Rows, room: int) -> list[str]:
    """The types that the provider takes. Those that don't fit share the last column."""
    cells = [(dtype, outcome) for row in rows.values() for dtype, outcome in row.items()]
    taken = {dtype for dtype, outcome in cells if outcome in TAKEN}
    types = [dtype for dtype in _FIRST_TYPES if dtype in taken] + sorted(taken - {*_FIRST_TYPES})
    wrong = {dtype for dtype, outcome in cells if outcome == "wrong"}

    def width(dtype: str) -> int:
        return 2 + max(len(_short_name(dtype)), len("WRONG") if dtype in wrong else 2)

    while len(types) > 1 and sum(map(width, [*types, _OTHER])) > room:
        types.pop()
    return [*types, _OTHER]


def _cell(row: Mapping[str, str], dtype: str, columns: Sequence[str]) -> Span:
    """One cell. In the last column, it has the first of `OUTCOMES` that any other type has."""
    if dtype != _OTHER:
        return _CELLS.get(row.get(dtype, ""), ("", ""))
    others = {outcome for name, outcome in row.items() if name not in columns}
    return next((_CELLS[outcome] for outcome in OUTCOMES if outcome in others), ("", ""))


def _short_name(dtype: str) -> str:
    """A type as a column's title, such as `f16` or `u8`."""
    return _SHORT_NAMES.get(dtype) or re.sub(r"^(f)loat|^(u)int|^(i)nt", r"\1\2\3", dtype)
