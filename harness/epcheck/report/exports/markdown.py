"""Renders a run as Markdown, for a CI job's summary or a comment on a pull request."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from epcheck.checks.rebuilds.metrics import RebuildsMetrics
from epcheck.checks.registry import CHECKS
from epcheck.durations import duration
from epcheck.lines import ORT_FAULT, ORT_FAULTS, counted, target_label
from epcheck.records.changes import (
    TITLES,
    WORSE,
    Change,
    ChangeKind,
    Comparison,
    Series,
    Step,
    Trends,
)
from epcheck.records.latency import Timing, shown_latency
from epcheck.records.results import Result, Results
from epcheck.report import changes_view
from epcheck.report.exports import markdown_counts, status_word
from epcheck.report.exports.markdown_text import Section, code, fit, row, table_head
from epcheck.results import findings, run_warnings, status

_MAX_BYTES = 60_000
"""GitHub allows a comment 65,536 characters. This leaves room for text that a user adds."""
_BYTES_FOR_HEAD = 2000
_MAX_PLAIN_HEADING = 200
_MAX_ROWS = 40
_MAX_COMMAND_LENGTH = 1000
_STATUS_ORDER = (
    "fail",
    "pass",
    "fallback",
    "unsupported",
    "inconclusive",
    "not run",
    "known failure",
    ORT_FAULT,
)
_DRY_NOTE = "[dry] is the real provider on a stand-in driver, so no output is checked or timed."
_Item = TypeVar("_Item")


def render(run: Results) -> str:
    exit_status, sentence = status.conclude(run)
    verdict = {status.OK: "OK", status.NOT_CHECKED: "NOT CHECKED"}.get(exit_status, "FAILED")
    # The sentence may quote a model's name, which must not be read as Markdown.
    is_only_words = re.sub("[,' ]", "", sentence).isalnum()
    if not is_only_words or len(sentence) >= _MAX_PLAIN_HEADING:
        sentence = code(sentence)
    head = ["<!-- epcheck -->", f"## epcheck {verdict}: {sentence}"]
    if any(result.dry for result in run.results):
        head.append(_DRY_NOTE)
    sections = [
        _section("### Not proven", status.unproven(run), lambda gap: f"- {code(str(gap), 500)}"),
        _section("### Warnings", _warnings(run), lambda text: f"- {code(text, 500)}"),
    ]
    if run.changes:
        sections += _changes(run.changes, changes_view.kinds_beside_failures(run))
    grouped = findings.group(run.results)
    new = [finding for finding in grouped if finding.example.newly_failed]
    sections += [
        _failures(run, "New failures", new),
        _matrix(run),
        markdown_counts.section(run, _MAX_ROWS),
    ]
    if run.trends:
        sections.append(_steps(run.trends))
    faults = [finding for finding in grouped if finding.example.ort_fault]
    title = f"{ORT_FAULTS}, not held against the provider"
    sections += [_latency(run), _fixed(run), _failures(run, title, faults)]
    return "\n\n".join([*head, fit(sections, _MAX_BYTES - _BYTES_FOR_HEAD)]) + "\n"


def _section(
    title: str, items: Sequence[_Item], line: Callable[[_Item], str], *columns: str
) -> Section:
    """A section with a `line` for each of the first `_MAX_ROWS` items, and a count of the rest.

    With `columns`, the lines are a table's rows. `fit` leaves out a section that has no item.
    """
    head = [title, "", *(table_head(*columns) if columns else ())]
    return Section(head, [line(item) for item in items[:_MAX_ROWS]], len(items))


def _warnings(run: Results) -> list[str]:
    texts = [
        f"{name} can't be opened: {info.cause}; cure: {info.cure}"
        for name, info in status.missed_targets(run).items()
    ]
    if not run.complete and not run.gaps:
        texts.append("the run was cut short")
    texts += run_warnings.warnings_of(run)
    if run.trends:
        texts += run.trends.notes
    return texts


def _changes(comparison: Comparison, kinds: set[ChangeKind]) -> Iterator[Section]:
    compared = counted(comparison.compared, "result")
    compared += f" and {counted(comparison.times_compared, 'timing')}"
    facts = [
        f"- {code(comparison.old)} against {code(comparison.new)}: {compared} compared, "
        f"{counted(len(comparison.worse), 'change')} for the worse",
        *(f"- {code(note, 500)}" for note in comparison.notes),
        *(
            f"- Changed: {code(text)}"
            for text in changes_view.versions_in_words(comparison.versions)
        ),
    ]
    yield _section("### What changed", facts, str)
    for kind, changes in changes_view.by_kind(comparison).items():
        if kind not in kinds:
            continue
        sign = "⚠ " if kind in WORSE else ""
        title = f"#### {sign}{TITLES[kind]} ({len(changes):,})"
        columns = "Case", "Target", "Check", "Before", "After", "Detail"
        yield _section(title, changes, _change, *columns)


def _change(change: Change) -> str:
    case = "every case" if change.case is None else code(change.case)
    where = code(f"{change.target} [dry]" if change.target and change.dry else change.target)
    return row(
        [case, where, *map(code, (change.check, change.before, change.after, change.detail))]
    )


def _failures(run: Results, title: str, grouped: Sequence[findings.Finding]) -> Section:
    def item(finding: findings.Finding) -> str:
        first = finding.example
        heading = f"- **{first.kind or 'fail'}** in {code(first.check)} of {code(first.case)}"
        if first.target:
            heading += f" on {code(target_label(run, first.target))}"
        if others := len(finding.results) - 1:
            heading += f", and {others:,} more like it"
        if first.blame:
            heading += f", blame: {first.blame}"
        lines = [heading]
        if finding.is_generated:
            lines.append(code(f"{finding.about(6)}: {finding.title}", 300))
        lines += filter(None, (code(line, 300) for line in first.message.split("\n")[:4]))
        if advice := RebuildsMetrics.read(first.metrics).advice:
            lines += [code(f"{key} = {value}", 1000) for key, value in advice.options.items()]
        if first.baseline:
            lines.append(f"Baseline: {code(first.baseline, 300)}")
        # A longer command is left out, because `code` would cut it and it wouldn't run.
        if first.repeat and len(first.repeat) <= _MAX_COMMAND_LENGTH:
            lines.append(f"Repeat: {code(first.repeat, _MAX_COMMAND_LENGTH)}")
        return "<br>\n  ".join(lines)

    failed = sum(len(finding.results) for finding in grouped)
    return _section(f"### {title} ({failed:,})", grouped, item)


def _matrix(run: Results) -> Section:
    """The table of counts by target and check. A check unknown to this release counts as custom."""
    cells: dict[str | None, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for result in run.results:
        check = result.check if result.check in CHECKS else "custom"
        cells[result.target][check][status_word(result)] += 1
    checks = [check for check in CHECKS if any(check in by_check for by_check in cells.values())]

    def cell(counts: Counter[str]) -> str:
        texts = {word: f"{counts[word]:,} {word}" for word in _STATUS_ORDER if counts[word]}
        return ", ".join(f"**{t}**" if word == "fail" else t for word, t in texts.items()) or "-"

    def line(target: str | None) -> str:
        return row([code(target_label(run, target)), *(cell(cells[target][c]) for c in checks)])

    targets = sorted(cells, key=lambda target: (target is None, target))
    return _section("### Results", targets, line, "Target", *checks)


def _steps(trends: Trends) -> Section:
    def line(pair: tuple[Series, Step]) -> str:
        series, step = pair
        changed = "; ".join(changes_view.versions_in_words(step.versions))
        what = trends.nights[step.night].started[:10], series.case, series.target, series.label
        return row([*map(code, what), changes_view.step_in_words(step), code(changed) or "none"])

    columns = "Since", "Case", "Target", "Timed", "Step", "Version changes"
    return _section(
        "### Recent steps in the trends", changes_view.recent_steps(trends), line, *columns
    )


def _latency(run: Results) -> Section:
    timed = []
    for result in run.results:
        has_times = "median_seconds" in result.metrics and not result.dry
        if has_times and (latency := shown_latency(result.status, result.metrics)):
            precision = latency.conditions.precision if latency.conditions else None
            timed += [(result, timing, precision) for timing in latency.timings]

    def line(item: tuple[Result, Timing, str | None]) -> str:
        result, timing, precision = item
        interval = " to ".join(map(duration, timing.interval_seconds or ())) or "-"
        what = result.case, target_label(run, result.target), timing.label, precision
        median = duration(timing.median_seconds)
        if result.metrics.get("unverified"):
            median += " (unverified)"
        return row([*map(code, what), median, interval])

    columns = "Case", "Target", "Shape", "Precision", "Median", "95% interval"
    return _section("### Latency", timed, line, *columns)


def _fixed(run: Results) -> Section:
    fixed = [result for result in run.results if result.fixed]

    def line(result: Result) -> str:
        what = result.case, target_label(run, result.target), result.check, result.baseline
        return row(map(code, what))

    title = "### Fixed: `epcheck baseline` drops their entries"
    return _section(title, fixed, line, "Case", "Target", "Check", "Was")
