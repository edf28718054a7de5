"""Renders a comparison of runs, and the trends of a history, as lines of text."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator

from epcheck.durations import duration
from epcheck.lines import Line, Style, counted, joined, shortened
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
from epcheck.results.status import other_changes

_MAX_OF_A_KIND, _MAX_STEPS = 15, 8
_RECENT_NIGHTS = 7


def kinds_beside_failures(run: Results) -> set[ChangeKind]:
    """The kinds of change to show in a report that also lists the run's failures.

    New failures are repeated only to tell them from older ones.
    """
    has_others = any(change.kind == "new_failure" for change in other_changes(run))
    if has_others or (run.changes and run.changes.still_failing):
        return set(TITLES)
    return set(TITLES) - {"new_failure"}


def of_run(run: Results, verbose: bool, kinds: Container[ChangeKind] = TITLES) -> Iterator[Line]:
    """The lines for a run's `changes` and `trends`, if it has them."""
    if run.changes:
        yield from comparison(run.changes, verbose, kinds)
    if run.trends:
        yield from trends(run.trends, verbose)


def comparison(
    compared: Comparison, verbose: bool, kinds: Container[ChangeKind] = TITLES
) -> Iterator[Line]:
    """Lists the changes of the given `kinds`, and counts the others."""
    yield [(f"Compared: {compared.old} -> {compared.new}", "bold")]
    for text in versions_in_words(compared.versions):
        yield [(f"  changed: {text}", "")]
    for kind, changes in by_kind(compared).items():
        style: Style = "red" if kind in WORSE else "green"
        if kind == "remark":
            style = "yellow"
        yield [(f"{TITLES[kind]} ({len(changes):,})", style)]
        if kind not in kinds:
            continue
        shown = changes if verbose else changes[:_MAX_OF_A_KIND]
        for change in shown:
            yield [(f"  {subject(change)}: ", "bold"), (change_in_words(change), "")]
        yield from shortened(len(changes), len(shown))
    if compared.compared and not compared.changes:
        yield [("  No change was found.", "")]
    for note in compared.notes:
        yield [("note: ", "yellow"), (note, "")]


def trends(history: Trends, verbose: bool) -> Iterator[Line]:
    if history.nights:
        since = history.nights[0].started[:10]
        title = f"History: {counted(len(history.nights), 'night')} since {since}"
        yield [(title, "bold"), (history.tally and f"; timings: {history.tally}", "")]
    listed = recent_steps(history, None if verbose else _RECENT_NIGHTS)
    for series, step in listed if verbose else listed[:_MAX_STEPS]:
        what = f"{series.case} on {series.target}, {series.label}"
        why = "; ".join(versions_in_words(step.versions)) or "no version changed"
        yield [
            (f"  step on {history.nights[step.night].started[:10]}: ", "yellow"),
            (f"{what}: {step_in_words(step)}; {why}", ""),
        ]
    yield from shortened(len(listed), None if verbose else _MAX_STEPS)
    for note in history.notes:
        yield [("note: ", "yellow"), (note, "")]


def by_kind(compared: Comparison) -> dict[ChangeKind, list[Change]]:
    groups: dict[ChangeKind, list[Change]] = defaultdict(list)
    for change in compared.changes:
        groups[change.kind].append(change)
    return groups


def recent_steps(history: Trends, nights: int | None = _RECENT_NIGHTS) -> list[tuple[Series, Step]]:
    """The steps of the last `nights`, or of all for None, the latest first."""
    end = len(history.nights)
    start = 0 if nights is None else max(0, end - nights)
    steps = [(s, step) for s in history.series for step in s.steps if start <= step.night < end]
    return sorted(steps, key=lambda pair: -pair[1].night)


def step_in_words(step: Step) -> str:
    share = f" ({step.after / step.before - 1:+.0%})" if step.before else ""
    return f"{duration(step.before)} -> {duration(step.after)}{share}"


def change_in_words(change: Change) -> str:
    return joined(f"{change.before} -> {change.after}", change.detail, separator=": ")


def subject(change: Change) -> str:
    """Names what changed, as in `parity of m on cuda` or `all of cuda`."""
    target = f"{change.target} [dry]" if change.dry else change.target
    if change.case is None:
        return f"all of {target}"
    what = f"{change.check} of {change.case}"
    return f"{what} on {target}" if change.target else what


def targets_by_version_change(changes: Iterable[VersionChange], arrow: str) -> dict[str, list[str]]:
    """Maps each change, as in `onnx 1.0 -> 1.1`, to the targets that share it."""
    targets: dict[str, list[str]] = {}
    for change in changes:
        text = f"{change.name} {change.before or 'none'} {arrow} {change.after or 'none'}"
        targets.setdefault(text, [])
        if change.target:
            targets[text].append(change.target)
    return targets


def versions_in_words(changes: Iterable[VersionChange]) -> list[str]:
    """Each change once, with its targets in brackets."""
    targets = targets_by_version_change(changes, "->")
    return [f"{text} ({', '.join(names)})" if names else text for text, names in targets.items()]
