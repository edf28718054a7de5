"""Renders operator coverage for the terminal: a row of totals a target, or each target's table."""

from collections.abc import Iterator, Mapping
from typing import Any

from epcheck.lines import Line, Span, Style, printable_lines, table, target_label
from epcheck.records.results import Results
from epcheck.report import operator_table
from epcheck.results.coverage import STATES

_STYLES: dict[str, Style] = {
    "passed": "green",
    "partly placed": "yellow",
    "fallback": "yellow",
    "failed": "red",
}
_MAX_NAMED = 5


def summary(run: Results) -> Iterator[Line]:
    """Each target's totals, or in a vendor's run its table, with what those leave out."""
    covered = _by_target(run)
    if run.is_vendor_run:
        for number, (target, coverage) in enumerate(covered.items()):
            if number:
                yield []
            yield from operator_table.lines(target_label(run, target), coverage)
    elif covered:
        yield from _totals(run, covered)
    for target, coverage in covered.items():
        if cases := coverage["unattributed_failures"]:
            text = f"{target}: no one operator accounts for the failure of {_name_cases(cases)}"
            yield [(text, "")]
    yield from _by_onnx_rule(run)


def _totals(run: Results, covered: Mapping[str, Any]) -> Iterator[Line]:
    states = [s for s in STATES if any(coverage["totals"].get(s) for coverage in covered.values())]
    rows: list[list[Span]] = [[(title, "bold") for title in ("coverage", *states)]]
    for target, coverage in covered.items():
        counts = [(coverage["totals"].get(state, 0), _STYLES.get(state, "")) for state in states]
        cells: list[Span] = [(str(n), style) if n else ("-", "") for n, style in counts]
        rows.append([(target_label(run, target), ""), *cells])
    yield from table(rows)
    yield [("Each counts an operator at one opset and type; --coverage lists them.", "")]


def tables(run: Results) -> list[Line]:
    """The table of each target, for `--coverage`. Each ends with an empty line."""
    lines = [line for target in _by_target(run) for line in (*_table(run, target), [])]
    lines = lines or [[("This run has no coverage: that comes from the parity of models.", "")], []]
    return printable_lines(lines)


def _by_target(run: Results) -> dict[str, Any]:
    """The coverage of each target, in the order of `run.targets`."""
    names = dict.fromkeys((*run.targets, *run.coverage))
    return {name: run.coverage[name] for name in names if name in run.coverage}


def _name_cases(cases: list[str]) -> str:
    return ", ".join(cases) if len(cases) <= 2 else f"{len(cases)} cases, such as {cases[0]}"


def _by_onnx_rule(run: Results) -> Iterator[Line]:
    for target, coverage in _by_target(run).items():
        if totals := coverage.get("onnx_rule"):
            text = f"{totals['passed_as_written']} of {totals['cases']} pass as written"
            if fallbacks := totals["of_which_fallback"]:
                text += f", {fallbacks} of them without a node on the provider"
            if lowered := totals["lowered"]:
                text += f"; and {totals['passed_lowered']} of the {lowered} at a lowered opset"
            yield [(f"By ONNX's own rule, on {target}: ", "bold"), (text, "")]


def _table(run: Results, target: str) -> Iterator[Line]:
    coverage = run.coverage[target]
    yield [(f"coverage of {target_label(run, target)}", "bold")]
    rows = [
        (name, opset, row)
        for name, versions in coverage["operators"].items()
        for opset, row in _rows(versions)
    ]
    widths = [max((len(row[column]) for row in rows), default=0) + 2 for column in (0, 1)]
    for name, opset, spans in rows:
        yield [(f"  {name.ljust(widths[0])}{opset.ljust(widths[1])}", ""), *spans]
    for name, cases in coverage.get("suspects", {}).items():
        yield [(f"  suspect: {name}, in the failure of {_name_cases(cases)}", "yellow")]
    if unused := coverage["untested_operators"]:
        many = len(unused) > len(coverage["operators"])
        names = f"{len(unused)} other operators" if many else ", ".join(unused)
        yield [(f"  untested: {names}", "")]


def _rows(versions: Mapping[str, Mapping[str, str]]) -> Iterator[tuple[str, Line]]:
    """Yields an operator's opsets, each with its types. The wholly untested opsets share a row."""
    untested = [opset for opset, row in versions.items() if set(row.values()) == {"untested"}]
    for opset, row in versions.items():
        if opset not in untested:
            yield opset, _spans(row)
    if untested:
        yield "", [(f"untested: opset {', '.join(untested)}", "")]


def _spans(row: Mapping[str, str]) -> Line:
    """Lists the element types of one opset by their state."""
    spans: Line = []
    for state in STATES:
        if types := [dtype for dtype, cell_state in row.items() if cell_state == state]:
            many = state == "untested" and len(types) > _MAX_NAMED
            names = f"{len(types)} other types" if many else " ".join(types)
            spans += [("; " if spans else "", ""), (f"{state}: {names}", _STYLES.get(state, ""))]
    return spans
