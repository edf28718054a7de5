"""A folder of nightly runs: what changed since the night before, and the trends."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from epcheck.errors import InputError
from epcheck.records.changes import Change, Comparison
from epcheck.records.results import Results
from epcheck.report import compare, store
from epcheck.report.compare.pairing import beside, why_left_out, why_partial
from epcheck.report.history import trends
from epcheck.report.history.folder import Night, add, nights_in
from epcheck.report.history.summary import Summary, dated, summarize
from epcheck.report.runners import with_conditions

__all__ = ["add", "review"]

_MOST_NIGHTS_READ = 5
_RECENT_NIGHTS = 30
_MOST_PROBLEMS = 10
_NO_SLOWER = 1.05


def review(run: Results, folder: Path, own_file: Path | None = None) -> Results:
    """The run with its `changes` and `trends`, against the nights that precede it."""
    tonight = summarize(dated(run))
    nights, problems = nights_in(folder, own_file)
    earlier = [night for night in nights if night.summary.precedes(tonight)]
    related = [night for night in earlier if night.summary.is_related(tonight)]
    notes = []
    if others := len(earlier) - len(related):
        notes.append(f"Left out: the nights of other runners or suites ({others:,}).")
    changes = _changes(run, tonight, _likeliest_first(related, tonight), problems)
    notes += [f"Left out of the history: {each}" for each in problems[-_MOST_PROBLEMS:]]
    if more := len(problems[:-_MOST_PROBLEMS]):
        notes.append(f"Left out of the history: {more:,} more files that can't be read.")
    summaries = [*(night.summary for night in related), tonight]
    return replace(run, changes=changes, trends=trends.of(summaries, notes))


def _likeliest_first(nights: Sequence[Night], tonight: Summary) -> list[Night]:
    """The latest first; but where commands or processors take turns, the latest like this one."""
    recent = list(reversed(nights[-_RECENT_NIGHTS:]))
    return sorted(
        recent, key=lambda n: (n.summary.scope != tonight.scope, n.summary.cpu != tonight.cpu)
    )


def _changes(
    run: Results, tonight: Summary, nights: Sequence[Night], problems: list[str]
) -> Comparison | None:
    """What last night didn't get to is taken from the nights before it."""
    old: Results | None = None
    used: list[Summary] = []
    for night in nights:
        if len(used) == _MOST_NIGHTS_READ:
            break
        lacking = tonight.checked - {name for each in used for name in each.checked}
        if old and not why_partial(old) and lacking.isdisjoint(night.summary.checked):
            continue
        try:
            found = beside(store.read(night.path), run)
        except InputError as error:
            problems.append(str(error))
            continue
        old = _filled(old, found, lacking) if old else found
        used.append(night.summary)
    if old is None:
        return None
    comparison = compare.compare(old, run, (used[0].name, tonight.name))
    before = next((n.summary for n in nights if n.summary.precedes(used[0])), None)
    changes = [_unless_recovered(change, before, tonight) for change in comparison.changes]
    notes = list(comparison.notes)
    if used[1:]:
        names = ", ".join(each.name for each in used[1:])
        notes.append(f"What {used[0].name} lacks is compared with {names}.")
    return replace(comparison, changes=compare.in_order(changes), notes=tuple(notes))


def _filled(last: Results, earlier: Results, targets: set[str]) -> Results:
    """`last`, and from `earlier` the `targets` and whatever `last` left out."""
    have = {r.key for r in last.results if (r.target or "") not in targets}
    more = {
        result.key: with_conditions(result, earlier)
        for result in earlier.results
        if result.key not in have
        and ((result.target or "") in targets or why_left_out(last, result))
    }
    opened = {name: info for name, info in last.targets.items() if info.available}
    return replace(
        earlier if why_partial(last) else last,
        environment=last.environment,
        targets=last.targets | earlier.targets | opened,
        results=tuple(({r.key: r for r in last.results} | more).values()),
    )


def _unless_recovered(change: Change, before: Summary | None, tonight: Summary) -> Change:
    """After one lucky night, the usual time is no slowdown."""
    if change.kind != "slower" or before is None:
        return change
    key = change.case, change.target, change.check, change.label
    for name, now in tonight.times_by_name(key):
        if (then := before.times.get(name)) and now.level <= then.level * _NO_SLOWER:
            return compare.as_remark(change, f"back at the level of {before.name}")
    return change
