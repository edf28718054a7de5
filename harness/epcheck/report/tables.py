"""Renders the terminal's tables: targets by checks, the cases' figures, and each result."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from epcheck.checks.latency.view import measured_in
from epcheck.checks.memcpy.metrics import MemcpyMetrics
from epcheck.checks.metrics import SessionMetrics
from epcheck.checks.rebuilds.metrics import RebuildsMetrics
from epcheck.checks.registry import CHECKS
from epcheck.durations import duration
from epcheck.lines import (
    DRY_MEANING,
    Line,
    Span,
    Style,
    counted,
    first_line,
    has_few_cases,
    joined,
    narrow_tables,
    shortened,
    table,
    target_label,
    wrapped,
)
from epcheck.providers.tensorrt import TENSORRT
from epcheck.records.results import STATUSES, Result, Results
from epcheck.results.proof import falls_short
from epcheck.results.status import has_nothing_to_count
from epcheck.suites.scopes import is_shipped

_MAX_CASES = 8
_FIGURES = {"memcpy": "copies", "rebuilds": "rebuilds", "latency": "slowest median"}
"""The checks that yield a figure, and its title."""


def applies(run: Results, result: Result) -> bool:
    """False if the check had nothing to do on that target, as parity on a dry one."""
    if result.status == "not_run":
        return falls_short(result) or "left_out" in result.metrics
    return not has_nothing_to_count(run, result)


def in_order(run: Results) -> list[Result]:
    """The results by case, check and target."""
    position = {target: index for index, target in enumerate([*run.targets, None])}
    return sorted(run.results, key=lambda r: (r.case, rank(r.check), position.get(r.target, 0)))


def rank(check: str) -> tuple[int, str]:
    """A sort key for checks. Last comes one that only a later release's file has."""
    return list(CHECKS).index(check) if check in CHECKS else len(CHECKS), check


def by_target(run: Results, verbose: bool) -> Iterator[Line]:
    """The table with a row for each target and a column for each check, and its legend."""
    if not run.results:
        return
    cells: dict[tuple[str | None, str], list[Result]] = defaultdict(list)
    for result in run.results:
        if applies(run, result):
            cells[result.target, result.check].append(result)
    checks = sorted({result.check for result in run.results}, key=rank)
    ran = {result.target for result in run.results}
    targets = [target for target in (*run.targets, None) if target in ran]
    one_case = len({result.case for result in run.results}) == 1
    rows: list[list[Span]] = [[(title, "bold") for title in ("target", *checks)]]
    for target in targets:
        own = [_cell(cells[target, check], one_case) for check in checks]
        rows.append([(target_label(run, target), ""), *own])
    if run.is_vendor_run:  # one of its cells may be as wide as a terminal
        for (label, _), *own in rows[1:]:
            yield [(label, "bold")]
            yield from table([[(f"  {c}", ""), cell] for c, cell in zip(checks, own, strict=True)])
    else:
        yield from narrow_tables(rows)
    legend = "" if all(cells.values()) else "-: not checked"
    if dry := {info.provider for name, info in run.targets.items() if info.dry and name in ran}:
        modelled = " (TensorRT is modelled)" if TENSORRT in dry else ""
        meaning = DRY_MEANING if verbose else f"stand-in GPU{modelled}, no outputs or times"
        legend = joined(legend, f"[dry]: {meaning}", separator="   ")
    if legend:
        yield from wrapped([(legend, "")])


def by_case(run: Results, verbose: bool) -> list[list[Line]]:
    """For several cases, a table each of their copies, their rebuilds and their times."""
    if len({result.case for result in run.results}) == 1:
        return []
    in_full = verbose or has_few_cases(run.results)
    listed = [result for result in run.results if in_full or not _is_on_purpose(result)]
    most = None if verbose else _MAX_CASES
    copies, rebuilds, times = (_largest(run, listed, check, most) for check in _FIGURES)
    if (counts := rebuilds or copies) and not in_full:
        counts.append([("For the causes and the advice, run one of these alone, or add -v.", "")])
    timed = [result for result in listed if result.check == "latency"]
    return [copies, rebuilds, [] if has_few_cases(timed) else times]  # a few have their own tables


def _largest(run: Results, results: Sequence[Result], check: str, most: int | None) -> list[Line]:
    """A table of cases by targets, with the cases whose figure is above 0, the largest first."""
    figures: dict[str, dict[str | None, float]] = defaultdict(dict)
    for result in results:
        if result.check == check and (values := _figures(result)):
            figures[result.case][result.target] = max(values)
    largest = {case: max(row.values()) for case, row in sorted(figures.items())}
    cases = sorted(filter(largest.get, largest), key=largest.__getitem__, reverse=True)
    targets = [name for name in run.targets if any(figures[case].get(name) for case in cases)]
    titles = _FIGURES[check], *(target_label(run, target) for target in targets)
    rows: list[list[Span]] = [[(title, "bold") for title in titles]]
    for case in cases[:most]:
        texts = {
            target: duration(figure) if check == "latency" else f"{figure:,}"
            for target, figure in figures[case].items()
        }
        rows.append([(case, ""), *((texts.get(target, "-"), "") for target in targets)])
    return [*narrow_tables(rows), *shortened(len(cases), most)]


def each_result(run: Results) -> Iterator[Line]:
    """A row for each result, with the first line of its message."""
    rows: list[list[Span]] = []
    for result in in_order(run):
        word, message = _word(result.state), first_line(result.message)
        if has_nothing_to_count(run, result):
            word, message = "-", "nothing to count: the provider has no device memory"
        names = result.case, result.check, target_label(run, result.target)
        outcome: list[Span] = [(word, _style([word])), (message, "")]
        rows.append([*((name, "") for name in names), *outcome])
    return table(rows)


def _cell(results: Sequence[Result], one_case: bool) -> Span:
    """The statuses and the figure of one target's results under one check."""
    counts = Counter(_word(result.state) for result in results)
    words = [word for word in map(_word, (*STATUSES, "known", "ort_fault")) if counts[word]]
    figure = _total(results, one_case)
    if figure and results[0].check in _FIGURES:
        words = [word for word in words if word != "pass"]
    if not one_case:
        words = [f"{counts[word]:,} {word}" for word in words]
    return joined(*words, figure, separator=", ") or "-", _style(counts)


def _total(results: Sequence[Result], one_case: bool) -> str:
    """The results' copies, rebuilds or times. For one case's parity, the nodes left to the CPU."""
    if not one_case and all(map(_is_on_purpose, results)):
        return ""
    values = [value for result in results for value in _figures(result)]
    match results[0].check if results else None:
        case "memcpy" if values:
            return counted(int(sum(values)), "copy", "copies")
        case "rebuilds" if values:
            return counted(int(sum(values)), "rebuild")
        case "latency" if values:
            return " to ".join(dict.fromkeys(map(duration, (min(values), max(values)))))
        case "parity" if one_case and results[0].status == "pass":
            if on_cpu := SessionMetrics.read(results[0].metrics).cpu_ops:
                return f"{counted(sum(on_cpu.values()), 'node')} on CPU"
    return ""


def _is_on_purpose(result: Result) -> bool:
    """True for a shipped case's counts. Many of those cases are made to copy or rebuild."""
    return result.check != "latency" and is_shipped(result.case)


def _figures(result: Result) -> list[float]:
    """The result's number of copies or of rebuilds, or its median time at each shape."""
    count = None
    if result.check == "latency":
        return [t.median_seconds for entry in measured_in([result]) for t in entry.latency.timings]
    if result.check == "memcpy" and result.status != "fallback":
        count = MemcpyMetrics.read(result.metrics).total
    elif result.check == "rebuilds" and result.status != "fallback":
        count = RebuildsMetrics.read(result.metrics).rebuilds
    return [] if count is None else [count]


def _word(state: str) -> str:
    return state.replace("ort_fault", "ORT fault").replace("_", " ")


def _style(words: Iterable[str]) -> Style:
    """The colour of a cell that has results with these status words."""
    ran = set(words) - {"not run", "-"}
    if not ran:
        return ""
    if "fail" in ran:
        return "red"
    return "green" if ran == {"pass"} else "yellow"
