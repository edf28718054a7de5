"""A comparison, and the trends of a history, as lines of text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from epcheck.lines import Line, Style, counted, duration
from epcheck.records.changes import (
    TITLES,
    WORSE,
    Change,
    ChangeKind,
    Comparison,
    Series,
    Step,
    Trends,
    VersionChange,
)
from epcheck.records.results import Results

_MOST_OF_A_KIND, _MOST_STEPS = 15, 8
_RECENT_NIGHTS = 7


def of_run(run: Results, verbose: bool) -> Iterator[Line]:
    if run.changes:
        yield from comparison(run.changes, verbose)
    if run.trends:
        yield from trends(run.trends, verbose)


def comparison(found: Comparison, verbose: bool) -> Iterator[Line]:
    yield [(f"Compared: {found.old} -> {found.new}", "bold")]
    for text in versions_in_words(found.versions):
        yield [(f"  changed: {text}", "")]
    for kind, changes in by_kind(found).items():
        style: Style = "red" if kind in WORSE else "yellow" if kind == "remark" else "green"
        yield [(f"{TITLES[kind]} ({len(changes):,})", style)]
        shown = changes if verbose else changes[:_MOST_OF_A_KIND]
        for change in shown:
            detail = f": {change.detail}" * bool(change.detail)
            yield [
                (f"  {subject(change)}: ", "bold"),
                (f"{change.before} -> {change.after}{detail}", ""),
            ]
        if more := len(changes) - len(shown):
            yield [(f"  ... and {more:,} more; -v lists them", "")]
    if found.compared and not found.changes:
        yield [("  No change was found.", "")]
    for note in found.notes:
        yield [("note: ", "yellow"), (note, "")]


def trends(found: Trends, verbose: bool) -> Iterator[Line]:
    if found.nights:
        since = found.nights[0].started[:10]
        yield [(f"History: {counted(len(found.nights), 'night')} since {since}", "bold")]
    listed = steps(found, None if verbose else _RECENT_NIGHTS)
    for series, step in listed if verbose else listed[:_MOST_STEPS]:
        what = f"{series.case} on {series.target}, {series.label}"
        why = "; ".join(versions_in_words(step.versions)) or "no version changed"
        yield [
            (f"  step on {found.nights[step.night].started[:10]}: ", "yellow"),
            (f"{what}: {step_in_words(step)}; {why}", ""),
        ]
    if not verbose and (more := len(listed[_MOST_STEPS:])):
        yield [(f"  ... and {more:,} more; -v lists them", "")]
    for note in found.notes:
        yield [("note: ", "yellow"), (note, "")]


def by_kind(found: Comparison) -> dict[ChangeKind, list[Change]]:
    groups: dict[ChangeKind, list[Change]] = defaultdict(list)
    for change in found.changes:
        groups[change.kind].append(change)
    return groups


def steps(found: Trends, nights: int | None = _RECENT_NIGHTS) -> list[tuple[Series, Step]]:
    """Those of the last nights, the latest first."""
    end = len(found.nights)
    start = 0 if nights is None else max(0, end - nights)
    each = [(s, step) for s in found.series for step in s.steps if start <= step.night < end]
    return sorted(each, key=lambda pair: -pair[1].night)


def step_in_words(step: Step) -> str:
    share = f" ({step.after / step.before - 1:+.0%})" if step.before else ""
    return f"{duration(step.before)} -> {duration(step.after)}{share}"


def subject(change: Change) -> str:
    target = f"{change.target}{' [dry]' * change.dry}"
    if change.case is None:
        return f"all of {target}"
    return f"{change.check} of {change.case}" + f" on {target}" * bool(change.target)


def versions_in_words(changes: Iterable[VersionChange]) -> list[str]:
    """One that several targets share is told once."""
    where: dict[str, list[str]] = defaultdict(list)
    for each in changes:
        text = f"{each.name} {each.before or 'none'} -> {each.after or 'none'}"
        where[text] += [each.target] if each.target else []
    return [text + f" ({', '.join(names)})" * bool(names) for text, names in where.items()]
