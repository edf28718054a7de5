"""Styled lines of text and the wording helpers that the terminal's views and the reports share."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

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
_NO_TARGET = "(no provider)"


def printable(text: str) -> str:
    """Escapes control and format characters, so that a name or a log can't steer the terminal."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cf", "Cs") else char
        for char in text
    )


def printable_lines(lines: Iterable[Line]) -> list[Line]:
    """The lines with `printable` applied to each span."""
    return [[(printable(text), style) for text, style in line] for line in lines]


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
    widths = [max(len(cell[0]) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row[:-1], widths, strict=False)
        yield [*((text.ljust(width + 2), style) for (text, style), width in cells), row[-1]]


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
