"""Renders a run as CSV, a row a result, in a form that is safe to open in a spreadsheet."""

import csv
import io
import re

from epcheck.records.latency import read_latency
from epcheck.records.results import Result, Results
from epcheck.report.exports import visible

_COLUMNS = (
    *("case", "target", "check", "status", "known", "dry", "kind", "blame"),
    *("to_host", "from_host", "builds", "build_seconds", "median_seconds"),
    *("ops", "message", "baseline", "repeat", "ort_fault"),
)
_BYTE_ORDER_MARK = "\ufeff"  # without it Excel reads the machine's own code page
_MAX_CELL_LENGTH = 16_000  # Excel takes 32,767 UTF-16 units
_SIGN = "[=+\\-@\uff1d\uff0b\uff0d\uff20]"
# Where the list separator is a semicolon, a spreadsheet starts a cell after each, and after a
# line break or a tab, whatever the quotes.
_FORMULA = re.compile(f'(^|[;\n\t])(?=[\\s"]*{_SIGN})|^(?=[\t\n])')
_MAY_BE_FORMULA = re.compile(f'^(?:[\\s"]|{_SIGN})|[;\n\t]')


def render(run: Results) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_COLUMNS)
    writer.writerows(map(_row, run.results))
    return _BYTE_ORDER_MARK + text.getvalue()


def _row(result: Result) -> list[object]:
    metrics = result.metrics
    return [
        *map(_cell, (result.case, result.target, result.check)),
        result.status,
        *("true" if flag else "false" for flag in (result.known, result.dry)),
        result.kind,
        result.blame,
        metrics.get("to_host"),
        metrics.get("from_host"),
        _total(metrics.get("builds")),
        _total(metrics.get("build_seconds")),
        _medians(result) if "median_seconds" in metrics else None,
        *map(_cell, (" ".join(result.ops), result.message, result.baseline, result.repeat)),
        "true" if result.ort_fault else "false",
    ]


def _medians(result: Result) -> str | None:
    latency = read_latency(result.metrics)
    timings = latency.timings if latency else ()
    label = " (unverified)" if latency and latency.unverified else ""
    return _cell("\n".join(f"{each.label}: {each.median_seconds:.6g}{label}" for each in timings))


def _cell(text: str | None) -> str | None:
    """Shortens a text, and puts an apostrophe wherever a spreadsheet could start a formula."""
    if not text:
        return None
    text = visible(text)[:_MAX_CELL_LENGTH]
    return _FORMULA.sub(r"\g<0>'", text) if _MAY_BE_FORMULA.search(text) else text


def _total(values: list[float] | None) -> float | None:
    return None if values is None else round(sum(values), 6)
