"""A folder of nightly runs: what changed since the night before, and the trends."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from epcheck.baselines import case_names
from epcheck.errors import InputError
from epcheck.records.changes import Change, Comparison
from epcheck.records.latency import read_latency
from epcheck.records.results import Result, Results
from epcheck.results import compare
from epcheck.results.compare.pairing import beside, why_left_out, why_partial
from epcheck.results.history import recovered, regressions, trends
from epcheck.results.history.folder import (
    StoredNight,
    add,
    is_accepted,
    last_complete,
    nights_in,
    read_night,
)
from epcheck.results.history.summary import NightSummary, dated, summarize
from epcheck.results.runners import base_name, with_conditions

__all__ = ["add", "compared", "dated", "review"]

_MOST_NIGHTS_READ = 5
_RECENT_NIGHTS = 30
_MOST_PROBLEMS = 10
_NO_SLOWER = 1.08
_Key = tuple[str, str, str]


def review(run: Results, folder: Path, own_file: Path | None = None) -> Results:
    """The run as `compared` returns it, and with its `trends`."""
    tonight = summarize(dated(run))
    nights, problems = nights_in(folder, own_file)
    related = [
        n.summary for n in nights if n.summary.precedes(tonight) and n.summary.is_related(tonight)
    ]
    run = _compared(run, tonight, folder, nights, problems)
    return replace(run, trends=trends.of([*related, tonight]))


def compared(run: Results, folder: Path, own_file: Path | None = None) -> Results:
    """The run with its `changes` against the nights that precede it, and with its `last_good`."""
    return _compared(run, summarize(dated(run)), folder, *nights_in(folder, own_file))


def _compared(
    run: Results,
    tonight: NightSummary,
    folder: Path,
    nights: Sequence[StoredNight],
    problems: list[str],
) -> Results:
    earlier = [night for night in nights if night.summary.precedes(tonight)]
    related = [night for night in earlier if night.summary.is_related(tonight)]
    notes = []
    if others := len(earlier) - len(related):
        notes.append(f"Left out: the nights of other runners or suites ({others:,}).")
    if later := sum(night.summary.started > tonight.started for night in nights):
        notes.append(f"Left out: the nights that started after this one ({later:,}).")
    changes, last_good = _changes(run, tonight, _likeliest_first(related, tonight), problems)
    # A night that is reviewed again keeps what it stored: the nights before it may be gone.
    if any(night.summary.identity == tonight.identity for night in nights):
        last_good = last_good or run.last_good
    if changes and is_accepted(tonight, folder):
        remarks = [compare.as_remark(c, "accepted") if c.worse else c for c in changes.changes]
        changes, last_good = replace(changes, changes=compare.in_order(remarks), still_gone=()), ()
    notes += [f"Left out of the history: {each}" for each in problems[-_MOST_PROBLEMS:]]
    if more := len(problems[:-_MOST_PROBLEMS]):
        notes.append(f"Left out of the history: {more:,} more files that can't be read.")
    if notes:  # then a night with nothing to compare with must not pass for a first one
        changes = changes or Comparison("the history", tonight.name)
        changes = replace(changes, notes=(*changes.notes, *notes), unreadable=len(problems))
    return replace(run, changes=changes, last_good=last_good, trends=None)


def _likeliest_first(nights: Sequence[StoredNight], tonight: NightSummary) -> list[StoredNight]:
    """The latest first; but where commands or processors take turns, the latest like this one.

    A night that was cut short is no standard, unless there is no other.
    """
    complete = [night for night in nights if night.summary.complete] or nights
    chosen = {night.path for night in (*last_complete(complete), *complete[-_RECENT_NIGHTS:])}
    recent = [night for night in reversed(complete) if night.path in chosen]
    return sorted(
        recent, key=lambda n: (n.summary.scope != tonight.scope, n.summary.cpu != tonight.cpu)
    )


def _changes(
    run: Results, tonight: NightSummary, nights: Sequence[StoredNight], problems: list[str]
) -> tuple[Comparison | None, tuple[Result, ...]]:
    """Returns the comparison, and the last good results that tonight must store."""
    old, used = _standard(run, tonight, nights, problems)
    if old is None:
        return None, ()
    same_command = used[0].scope == tonight.scope
    comparison = compare.compare(old, run, (used[0].name, tonight.name), related=same_command)
    older = [night for night in nights if night.summary.precedes(used[0])]
    before = [night.summary for night in older[:_MOST_NIGHTS_READ]]
    changes = [_unless_recovered(change, before, tonight) for change in comparison.changes]
    since_last_pass, passes = recovered.changes(old, run, _readable(older, run))
    still_worse = regressions.still_worse(old, run)
    changes = regressions.joined([*changes, *since_last_pass], still_worse, run)
    notes = list(comparison.notes)
    if used[1:]:
        names = ", ".join(each.name for each in used[1:])
        notes.append(f"What {used[0].name} lacks, or timed under noise, was looked for in {names}.")
    gone = sorted({base_name(c.target or "") for c in still_worse if c.case is None})
    comparison = replace(
        comparison, changes=compare.in_order(changes), notes=tuple(notes), still_gone=tuple(gone)
    )
    worse = [*comparison.worse, *still_worse]
    return comparison, regressions.last_good(worse, [*passes, (used[0].name, old)], run)


def _standard(
    run: Results, tonight: NightSummary, nights: Sequence[StoredNight], problems: list[str]
) -> tuple[Results | None, list[NightSummary]]:
    """What tonight is compared with, and the nights that it is from.

    What the first night didn't get to, or timed under noise, is taken from the others.
    """
    old: Results | None = None
    used: list[NightSummary] = []
    quiet, keys = _timed(run, noisy=False), {result.key for result in run.results}
    for night in nights:
        lacking = tonight.checked - {name for each in used for name in each.checked}
        blurred = quiet & _timed(old, noisy=True) if old else set()
        if old:
            other_command = night.summary.scope not in {each.scope for each in used}
            may_have_more = other_command and not keys <= {result.key for result in old.results}
            may_fill = why_partial(old) or blurred or lacking & night.summary.checked
            if not (may_have_more or (may_fill and len(used) < _MOST_NIGHTS_READ)):
                continue
        try:
            found = _read(night, run)
        except InputError as error:
            problems.append(str(error))
            continue
        old = _filled(_sharpened(old, found, blurred), found, lacking, keys) if old else found
        used.append(night.summary)
    return old, used


def _read(night: StoredNight, run: Results) -> Results:
    return beside(case_names.with_ids_of(run, read_night(night)), run)


def _readable(nights: Sequence[StoredNight], run: Results) -> Iterator[tuple[str, Results]]:
    for night in nights:
        with contextlib.suppress(InputError):
            yield night.summary.name, _read(night, run)


def _timed(run: Results, noisy: bool) -> set[_Key]:
    read = ((r.key, read_latency(r.metrics)) for r in run.results if r.status == "pass")
    return {key for key, latency in read if latency and bool(latency.noise) == noisy}


def _sharpened(last: Results, earlier: Results, keys: set[_Key]) -> Results:
    """A slowdown that came on a noisy night would otherwise never be told."""
    keys = keys and keys & _timed(earlier, noisy=False)
    better = {r.key: with_conditions(r, earlier) for r in earlier.results if r.key in keys}
    return replace(last, results=tuple(better.get(r.key, r) for r in last.results))


def _filled(last: Results, earlier: Results, targets: set[str], wanted: set[_Key]) -> Results:
    """`last`, and from `earlier` what it lacks of the `targets` and `wanted`, or left out."""
    have = {r.key for r in last.results if (r.target or "") not in targets}
    more = {
        result.key: with_conditions(result, earlier)
        for result in earlier.results
        if result.key not in have
        and ((result.target or "") in targets or result.key in wanted or why_left_out(last, result))
    }
    # A result that was gone on the earlier night is only among its last good ones.
    kept = {result.key for result in last.last_good}
    last_good = [
        result
        for result in earlier.last_good
        if result.key not in kept and result.key not in have
        if result.key in more or result.key in wanted or why_left_out(last, result)
    ]
    opened = {name: info for name, info in last.targets.items() if info.available}
    return replace(
        earlier if why_partial(last) else last,
        environment=last.environment,
        last_good=(*last.last_good, *last_good),
        targets=last.targets | earlier.targets | opened,
        results=tuple(({r.key: r for r in last.results} | more).values()),
    )


def _unless_recovered(
    change: Change, before: Sequence[NightSummary], tonight: NightSummary
) -> Change:
    """After one lucky night, a time as short as any before that night is no slowdown."""
    if change.kind != "slower":
        return change
    key = change.case, change.target, change.check, change.label
    for name, now in tonight.times_by_name(key):
        usual = [night.times[name].level for night in before if name in night.times]
        if len(usual) > 1 and now.level <= min(usual) * _NO_SLOWER:
            return compare.as_remark(change, "back at its usual level, after one quick night")
    return change
