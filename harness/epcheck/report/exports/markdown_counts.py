"""The Markdown table of each model's copies and rebuilds, shown even when the run is green."""

from collections import defaultdict
from collections.abc import Sequence

from epcheck.checks.memcpy.metrics import MemcpyMetrics
from epcheck.lines import target_label
from epcheck.records.results import Result, Results
from epcheck.report.exports.markdown_text import Section, code, row, table_head

_COUNTS = {"memcpy": ("to_host", "from_host"), "rebuilds": ("rebuilds",)}


def section(run: Results, most_rows: int) -> Section:
    """The table, with the failures first and then the highest counts."""
    rows: dict[tuple[str, str | None], dict[str, Result]] = defaultdict(dict)
    for result in run.results:
        if _count(result) is not None:
            rows[result.case, result.target][result.check] = result
    ordered = sorted(rows.items(), key=lambda item: (_urgency([*item[1].values()]), str(item[0])))
    lines = []
    for (case, target), results in ordered[:most_rows]:
        counts = [_cell(results.get(check)) for check in _COUNTS]
        operators = _operators(results.get("memcpy"))
        lines.append(row([code(case), code(target_label(run, target)), *counts, operators]))
    columns = table_head("Case", "Target", "Memcpy nodes", "Rebuilds", "Copies by operator")
    return Section(["### Copies and rebuilds", "", *columns], lines, len(rows))


def _count(result: Result) -> int | None:
    """The Memcpy nodes or rebuilds of a pass or a failure. None if they weren't counted."""
    if result.check not in _COUNTS or result.status not in ("pass", "fail"):
        return None
    counts = [result.metrics.get(name) for name in _COUNTS[result.check]]
    return None if None in counts else sum(count or 0 for count in counts)


def _urgency(results: Sequence[Result]) -> tuple[bool, int]:
    return not any(r.newly_failed for r in results), -sum(_count(r) or 0 for r in results)


def _cell(result: Result | None) -> str:
    if result is None:
        return "-"
    budget, text = result.metrics.get("budget"), str(_count(result))
    if result.status == "fail":
        return f"{text}, known" if result.known else f"**{text}, fail**"
    return f"{text} of {budget} allowed" if isinstance(budget, int) and budget else text


def _operators(result: Result | None) -> str:
    return code(MemcpyMetrics.read(result.metrics).by_operator) if result else ""
