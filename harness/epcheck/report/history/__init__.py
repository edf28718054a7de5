"""A folder of nightly runs: what changed since the night before, and the trends."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from epcheck.errors import InputError
from epcheck.records.changes import Change, Comparison
from epcheck.records.latency import read_latency
from epcheck.records.results import Results
from epcheck.records.targets import DRY_SUFFIX
from epcheck.report import compare, store
from epcheck.report.compare.pairing import beside, why_left_out, why_partial
from epcheck.report.history import comebacks, trends
from epcheck.report.history.folder import Night, add, nights_in
from epcheck.report.history.summary import Summary, dated, summarize
from epcheck.report.runners import base_name, with_conditions

__all__ = ["add", "dated", "review"]

_MOST_NIGHTS_READ = 5
_RECENT_NIGHTS = 30
_MOST_PROBLEMS = 10
_NO_SLOWER = 1.08
_Key = tuple[str, str, str]


def review(run: Results, folder: Path, own_file: Path | None = None) -> Results:
    """The run with its `changes` and `trends`, against the nights that precede it."""
    tonight = summarize(dated(run))
    nights, problems = nights_in(folder, own_file)
    earlier = [night for night in nights if night.summary.precedes(tonight)]
    related = [night for night in earlier if night.summary.is_related(tonight)]
    notes = []
    if others := len(earlier) - len(related):
        notes.append(f"Left out: the nights of other runners or suites ({others:,}).")
    if later := sum(night.summary.started > tonight.started for night in nights):
        notes.append(f"Left out: the nights that started after this one ({later:,}).")
    changes = _changes(run, tonight, _likeliest_first(related, tonight), problems)
    notes += [f"Left out of the history: {each}" for each in problems[-_MOST_PROBLEMS:]]
    if more := len(problems[:-_MOST_PROBLEMS]):
        notes.append(f"Left out of the history: {more:,} more files that can't be read.")
    if notes:  # then a night with nothing to compare with must not pass for a first one
        changes = changes or Comparison("the history", tonight.name)
        changes = replace(changes, notes=(*changes.notes, *notes))
    summaries = [*(night.summary for night in related), tonight]
    return replace(run, changes=changes, trends=trends.of(summaries))


def _likeliest_first(nights: Sequence[Night], tonight: Summary) -> list[Night]:
    """The latest first; but where commands or processors take turns, the latest like this one."""
    recent = list(reversed(nights[-_RECENT_NIGHTS:]))
    return sorted(
        recent, key=lambda n: (n.summary.scope != tonight.scope, n.summary.cpu != tonight.cpu)
    )


def _changes(
    run: Results, tonight: Summary, nights: Sequence[Night], problems: list[str]
) -> Comparison | None:
    """What last night didn't get to, or timed under noise, is taken from the nights before it."""
    old: Results | None = None
    used: list[Summary] = []
    quiet = _timed(run, noisy=False)
    for night in nights:
        if len(used) == _MOST_NIGHTS_READ:
            break
        lacking = tonight.checked - {name for each in used for name in each.checked}
        blurred = quiet & _timed(old, noisy=True) if old else set()
        if old and not (why_partial(old) or blurred or lacking & night.summary.checked):
            continue
        try:
            found = beside(store.read(night.path), run)
        except InputError as error:
            problems.append(str(error))
            continue
        old = _filled(_sharpened(old, found, blurred), found, lacking) if old else found
        used.append(night.summary)
    if old is None:
        return None
    comparison = compare.compare(old, run, (used[0].name, tonight.name))
    older = [night for night in nights if night.summary.precedes(used[0])]
    before = [night.summary for night in older[:_MOST_NIGHTS_READ]]
    changes = [_unless_recovered(change, before, tonight) for change in comparison.changes]
    changes += comebacks.changes(old, run, _readable(older))
    notes = list(comparison.notes)
    if used[1:]:
        names = ", ".join(each.name for each in used[1:])
        notes.append(f"What {used[0].name} lacks, or timed under noise, was looked for in {names}.")
    gone = _still_gone(older, used[0], tonight)
    return replace(
        comparison, changes=compare.in_order(changes), notes=tuple(notes), still_gone=gone
    )


def _readable(nights: Sequence[Night]) -> Iterator[tuple[str, Results]]:
    for night in nights:
        with contextlib.suppress(InputError):
            yield night.summary.name, store.read(night.path)


def _still_gone(older: Sequence[Night], last: Summary, tonight: Summary) -> tuple[str, ...]:
    """A lost target is an alarm once. The nights after it must not look whole."""
    had = {name for n in older if n.summary.scope == tonight.scope for name in n.summary.checked}
    here = {base_name(name) for name in last.checked | tonight.checked} | {""}
    here |= {name + DRY_SUFFIX for name in here}
    return tuple(sorted(set(map(base_name, had)) - here)) if tonight.complete else ()


def _timed(run: Results, noisy: bool) -> set[_Key]:
    read = ((r.key, read_latency(r.metrics)) for r in run.results if r.status == "pass")
    return {key for key, latency in read if latency and bool(latency.noise) == noisy}


def _sharpened(last: Results, earlier: Results, keys: set[_Key]) -> Results:
    """A slowdown that came on a noisy night would otherwise never be told."""
    keys = keys and keys & _timed(earlier, noisy=False)
    better = {r.key: with_conditions(r, earlier) for r in earlier.results if r.key in keys}
    return replace(last, results=tuple(better.get(r.key, r) for r in last.results))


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


def _unless_recovered(change: Change, before: Sequence[Summary], tonight: Summary) -> Change:
    """After one lucky night, a time as short as any before that night is no slowdown."""
    if change.kind != "slower":
        return change
    key = change.case, change.target, change.check, change.label
    for name, now in tonight.times_by_name(key):
        usual = [night.times[name].level for night in before if name in night.times]
        if len(usual) > 1 and now.level <= min(usual) * _NO_SLOWER:
            return compare.as_remark(change, "back at its usual level, after one quick night")
    return change
