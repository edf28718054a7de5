"""Styled lines of text, which every terminal view is made of."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Literal

from epcheck.durations import duration as duration
from epcheck.records.results import Result, Results

Style = Literal["", "bold", "red", "green", "yellow"]
Span = tuple[str, Style]
Line = list[Span]

DRY_MEANING = (
    "the real provider on a stand-in driver: no numbers or times, and which operators "
    "TensorRT takes is modelled"
)
_FEW_CASES = 3
_NO_TARGET = "(no provider)"


def printable(text: str) -> str:
    """Names and logs are other people's text: they must not steer the terminal."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cf", "Cs") else char
        for char in text
    )


def first_line(text: str, longest: int | None = None) -> str:
    """The text up to its first line break, cut to at most `longest` characters."""
    return text.partition("\n")[0][:longest]


def has_few_cases(results: Sequence[Result]) -> bool:
    """True if a run is small enough to show every result's details without -v."""
    return len({result.case for result in results}) <= _FEW_CASES


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def table(rows: Sequence[Sequence[Span]]) -> Iterator[Line]:
    widths = [max(len(cell[0]) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row[:-1], widths, strict=False)
        yield [*((text.ljust(width + 2), style) for (text, style), width in cells), row[-1]]


def target_label(run: Results, target: str | None) -> str:
    return (target or _NO_TARGET) + "".join(f" [{tag}]" for tag in target_tags(run, target))


def target_tags(run: Results, target: str | None) -> list[str]:
    info = run.targets.get(target or "")
    if info is None:
        return []
    software = (info.device or "").startswith("software")
    tags = [
        "dry" * info.dry,
        "software" * software,
        info.precision if info.precision != "fp32" else "",
    ]
    return [tag for tag in tags if tag]
