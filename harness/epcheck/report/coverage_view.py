"""Coverage in the terminal: a line a target, or each target's table."""

from collections.abc import Iterator, Mapping
from typing import Any

from epcheck.lines import Line, Span, Style, printable, table, target_label
from epcheck.records.results import Results
from epcheck.results.coverage import STATES

_STYLES: dict[str, Style] = {
    "passed": "green",
    "partly placed": "yellow",
    "fallback": "yellow",
    "failed": "red",
}
_MOST_NAMED = 5


def summary(run: Results) -> Iterator[Line]:
    covered = _in_order(run)
    if not covered:
        return
    states = [s for s in STATES if any(each["totals"].get(s) for each in covered.values())]
    rows: list[list[Span]] = [[(title, "bold") for title in ("coverage", *states)]]
    for target, each in covered.items():
        counts = [(each["totals"].get(state, 0), _STYLES.get(state, "")) for state in states]
        cells: list[Span] = [(str(n), style) if n else ("-", "") for n, style in counts]
        rows.append([(target_label(run, target), ""), *cells])
    yield from table(rows)
    yield [("Each counts an operator at one opset and type; --coverage lists them.", "")]
    for target, each in covered.items():
        if cases := each["unattributed_failures"]:
            text = f"{target}: no one operator accounts for the failure of {_some(cases)}"
            yield [(text, "")]
    yield from _by_onnx_rule(run)


def tables(run: Results) -> list[Line]:
    """Each ends with an empty line."""
    lines = [line for target in _in_order(run) for line in (*_table(run, target), [])]
    lines = lines or [[("This run has no coverage: that comes from the parity of models.", "")], []]
    return [[(printable(text), style) for text, style in line] for line in lines]


def _in_order(run: Results) -> dict[str, Any]:
    names = dict.fromkeys((*run.targets, *run.coverage))
    return {name: run.coverage[name] for name in names if name in run.coverage}


def _some(cases: list[str]) -> str:
    return ", ".join(cases) if len(cases) <= 2 else f"{len(cases)} cases, such as {cases[0]}"


def _by_onnx_rule(run: Results) -> Iterator[Line]:
    for target, each in _in_order(run).items():
        if totals := each.get("onnx_rule"):
            text = f"{totals['passed_as_written']} of {totals['cases']} pass as written"
            if idle := totals["of_which_fallback"]:
                text += f", {idle} of them without a node on the provider"
            if lowered := totals["lowered"]:
                text += f"; and {totals['passed_lowered']} of the {lowered} at a lowered opset"
            yield [(f"By ONNX's own rule, on {target}: ", "bold"), (text, "")]


def _table(run: Results, target: str) -> Iterator[Line]:
    each = run.coverage[target]
    yield [(f"coverage of {target_label(run, target)}", "bold")]
    rows = [
        (name, opset, row)
        for name, versions in each["operators"].items()
        for opset, row in _rows(versions)
    ]
    widths = [max((len(row[column]) for row in rows), default=0) + 2 for column in (0, 1)]
    for name, opset, spans in rows:
        yield [(f"  {name.ljust(widths[0])}{opset.ljust(widths[1])}", ""), *spans]
    if unused := each["untested_operators"]:
        many = len(unused) > len(each["operators"])
        names = f"{len(unused)} other operators" if many else ", ".join(unused)
        yield [(f"  untested: {names}", "")]


def _rows(versions: Mapping[str, Mapping[str, str]]) -> Iterator[tuple[str, Line]]:
    """The wholly untested opsets share a row."""
    idle = [opset for opset, row in versions.items() if set(row.values()) == {"untested"}]
    for opset, row in versions.items():
        if opset not in idle:
            yield opset, _spans(row)
    if idle:
        yield "", [(f"untested: opset {', '.join(idle)}", "")]


def _spans(row: Mapping[str, str]) -> Line:
    spans: Line = []
    for state in STATES:
        if types := [dtype for dtype, each in row.items() if each == state]:
            many = state == "untested" and len(types) > _MOST_NAMED
            names = f"{len(types)} other types" if many else " ".join(types)
            spans += [("; " if spans else "", ""), (f"{state}: {names}", _STYLES.get(state, ""))]
    return spans
