"""Markdown for a job summary or a pull request."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from epcheck.checks.registry import CHECKS
from epcheck.lines import counted, duration, target_label
from epcheck.records.changes import TITLES, WORSE, Change, Comparison, Series, Step, Trends
from epcheck.records.latency import Timing, read_latency
from epcheck.records.results import Result, Results
from epcheck.report import changes_view, run_warnings
from epcheck.report.exports import markdown_counts, status_word
from epcheck.report.exports.markdown_text import Section, code, fit, row, table_head
from epcheck.results import findings, status

_MOST_BYTES = 60_000
"""A comment may have 65,536 characters, and a job summary 1 MiB. The rest is for the user."""
_MOST_ROWS = 40
_LONGEST_COMMAND = 1000
_WORDS = ("fail", "pass", "fallback", "unsupported", "inconclusive", "not run", "known failure")
_DRY_NOTE = "[dry] is the real provider on a stand-in driver: it gives no numbers or times."
_Item = TypeVar("_Item")


def render(run: Results) -> str:
    code_of_run, sentence = status.conclude(run)
    verdict = {status.OK: "OK", status.NOT_CHECKED: "NOT CHECKED"}.get(code_of_run, "FAILED")
    plain = sentence.replace(",", "").replace(" ", "").isalnum() and len(sentence) < 200
    head = ["<!-- epcheck -->", f"## epcheck {verdict}: {sentence if plain else code(sentence)}"]
    head += [_DRY_NOTE] * any(result.dry for result in run.results)
    changes = list(_changes(run.changes)) if run.changes else []
    sections = [
        _listed("### Not proven", status.unproven(run), lambda gap: f"- {code(str(gap), 500)}"),
        _listed("### Warnings", _warnings(run), lambda text: f"- {code(text, 500)}"),
        *changes,
        _failures(run),
        _matrix(run),
        markdown_counts.section(run, _MOST_ROWS),
        *([_steps(run.trends)] if run.trends else []),
        _latency(run),
        _fixed(run),
    ]
    return "\n\n".join([*head, fit(sections, _MOST_BYTES - 2000)]) + "\n"


def _listed(
    title: str, items: Sequence[_Item], line: Callable[[_Item], str], *columns: str
) -> Section:
    head = [title, "", *(table_head(*columns) if columns else ())]
    return Section(head, [line(item) for item in items[:_MOST_ROWS]], len(items))


def _warnings(run: Results) -> list[str]:
    closed = [
        f"{name} can't be opened: {info.cause}; cure: {info.cure}"
        for name, info in run_warnings.missed_targets(run.targets).items()
    ]
    return [
        *closed,
        *["the run was cut short"] * (not run.complete and not run.gaps),
        *run_warnings.warnings_of(run),
        *(run.trends.notes if run.trends else ()),
    ]


def _changes(found: Comparison) -> Iterator[Section]:
    compared = f"{counted(found.compared, 'result')} and {counted(found.times_compared, 'time')}"
    facts = [
        f"- {code(found.old)} against {code(found.new)}: {compared} compared, "
        f"{counted(len(found.worse), 'change')} for the worse",
        *(f"- {code(note, 500)}" for note in found.notes),
        *(f"- Changed: {code(text)}" for text in changes_view.versions_in_words(found.versions)),
    ]
    yield _listed("### What changed", facts, str)
    for kind, changes in changes_view.by_kind(found).items():
        title = f"#### {'⚠ ' * (kind in WORSE)}{TITLES[kind]} ({len(changes):,})"
        columns = "Case", "Target", "Check", "Before", "After", "Detail"
        yield _listed(title, changes, _change, *columns)


def _change(change: Change) -> str:
    case = "every case" if change.case is None else code(change.case)
    where = code(change.target and change.target + " [dry]" * change.dry)
    return row(
        [case, where, *map(code, (change.check, change.before, change.after, change.detail))]
    )


def _failures(run: Results) -> Section:
    failed = [result for result in run.results if result.newly_failed]

    def item(finding: findings.Finding) -> str:
        first, others = finding.example, len(finding.results) - 1
        where = f" on {code(target_label(run, first.target))}" * bool(first.target)
        blame = f", blame: {first.blame}" * bool(first.blame)
        lines = [
            f"- **{first.kind or 'fail'}** in {code(first.check)} of {code(first.case)}{where}"
            f"{f', and {others:,} more like it' * bool(others)}{blame}",
            *([code(f"{finding.about(6)}: {finding.title}", 300)] if finding.is_generated else []),
            *filter(None, (code(line, 300) for line in first.message.split("\n")[:4])),
        ]
        if first.baseline:
            lines.append(f"Baseline: {code(first.baseline, 300)}")
        if first.repeat and len(first.repeat) <= _LONGEST_COMMAND:  # half a command is no use
            lines.append(f"Repeat: {code(first.repeat, _LONGEST_COMMAND)}")
        return "<br>\n  ".join(lines)

    title = f"### Failures that no baseline expects ({len(failed):,})"
    return _listed(title, findings.unexpected(run.results), item)


def _matrix(run: Results) -> Section:
    cells: dict[str | None, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for result in run.results:
        check = result.check if result.check in CHECKS else "custom"
        cells[result.target][check][status_word(result)] += 1
    checks = [check for check in CHECKS if any(check in each for each in cells.values())]

    def cell(counts: Counter[str]) -> str:
        texts = {word: f"{counts[word]:,} {word}" for word in _WORDS if counts[word]}
        return ", ".join(f"**{t}**" if word == "fail" else t for word, t in texts.items()) or "-"

    def line(target: str | None) -> str:
        return row([code(target_label(run, target)), *(cell(cells[target][c]) for c in checks)])

    targets = sorted(cells, key=lambda target: (target is None, target))
    return _listed("### Results", targets, line, "Target", *checks)


def _steps(trends: Trends) -> Section:
    def line(found: tuple[Series, Step]) -> str:
        series, step = found
        changed = "; ".join(changes_view.versions_in_words(step.versions))
        what = trends.nights[step.night].started[:10], series.case, series.target, series.label
        return row([*map(code, what), changes_view.step_in_words(step), code(changed) or "none"])

    columns = "Since", "Case", "Target", "Timed", "Step", "Version changes"
    return _listed("### Recent steps in the trends", changes_view.steps(trends), line, *columns)


def _latency(run: Results) -> Section:
    timed = [
        (result, timing, latency.conditions.precision if latency.conditions else None)
        for result in run.results
        if result.status == "pass" and "median_seconds" in result.metrics and not result.dry
        if (latency := read_latency(result.metrics))
        for timing in latency.timings
    ]

    def line(found: tuple[Result, Timing, str | None]) -> str:
        result, timing, precision = found
        interval = " to ".join(map(duration, timing.interval_seconds or ())) or "-"
        what = result.case, target_label(run, result.target), timing.label, precision
        return row([*map(code, what), duration(timing.median_seconds), interval])

    columns = "Case", "Target", "Shape", "Precision", "Median", "95% interval"
    return _listed("### Latency", timed, line, *columns)


def _fixed(run: Results) -> Section:
    fixed = [result for result in run.results if result.fixed]

    def line(result: Result) -> str:
        what = result.case, target_label(run, result.target), result.check, result.baseline
        return row(map(code, what))

    title = "### Fixed: drop their baseline entries"
    return _listed(title, fixed, line, "Case", "Target", "Check", "Was")
