"""Compares a run with a history, which is a folder of earlier runs, and computes the trends.

Each stored run is a *night*, and the run under review is *tonight*. Tonight is compared with the
latest complete night like it. What that night lacks is taken from other nights.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from epcheck.baselines import case_names
from epcheck.checks.latency import gpu_clocks
from epcheck.errors import InputError
from epcheck.records.changes import Change, Comparison
from epcheck.records.latency import Latency, read_latency
from epcheck.records.results import Result, Results
from epcheck.results import compare
from epcheck.results.compare.pairing import unfiltered_beside, why_left_out, why_partial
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

_MAX_NIGHTS_READ = 5
_RECENT_NIGHTS = 30
_MAX_PROBLEMS = 10
_USUAL_TIME_MARGIN = 1.08
"""A time is back to usual if it is at most this multiple of the best of the nights before."""
_Key = tuple[str, str, str]


def review(run: Results, folder: Path, own_file: Path | None = None) -> Results:
    """Returns the run with its `changes` and `last_good` against the history, and its `trends`.

    `own_file` is the run's own results file, which is no night even if it lies in the folder.
    """
    tonight = summarize(dated(run))
    nights, problems = nights_in(folder, own_file)
    related = [
        n.summary for n in nights if n.summary.precedes(tonight) and n.summary.is_related(tonight)
    ]
    run = _compared(run, tonight, folder, nights, problems)
    changes = run.changes.changes if run.changes else ()
    return replace(run, trends=trends.of([*related, tonight], changes))


def compared(run: Results, folder: Path, own_file: Path | None = None) -> Results:
    """Returns the run with its `changes` against the nights before it, and its `last_good`."""
    return _compared(run, summarize(dated(run)), folder, *nights_in(folder, own_file))


def _compared(
    run: Results,
    tonight: NightSummary,
    folder: Path,
    nights: Sequence[StoredNight],
    problems: list[str],
) -> Results:
    """Compares the run with the related nights. `problems` gains the files that can't be read."""
    earlier = [night for night in nights if night.summary.precedes(tonight)]
    related = [night for night in earlier if night.summary.is_related(tonight)]
    notes = []
    if others := len(earlier) - len(related):
        notes.append(f"Left out: the nights of other runners or suites ({others:,}).")
    if later := sum(night.summary.started > tonight.started for night in nights):
        notes.append(f"Left out: the nights that started after this one ({later:,}).")
    changes, last_good = _changes(run, tonight, _best_match_first(related, tonight), problems)
    # A night that is reviewed again keeps what it stored: the nights before it may be gone.
    if any(night.summary.identity == tonight.identity for night in nights):
        last_good = last_good or run.last_good
    if changes and is_accepted(tonight, folder):
        remarks = [compare.as_remark(c, "accepted") if c.worse else c for c in changes.changes]
        changes, last_good = replace(changes, changes=compare.in_order(remarks), still_gone=()), ()
    notes += [f"Left out of the history: {problem}" for problem in problems[-_MAX_PROBLEMS:]]
    if more := len(problems[:-_MAX_PROBLEMS]):
        notes.append(f"Left out of the history: {more:,} more files that can't be read.")
    if notes:  # shown even with nothing to compare, or this would look like the first night
        changes = changes or Comparison("the history", tonight.name)
        changes = replace(changes, notes=(*changes.notes, *notes), unreadable=len(problems))
    return replace(run, changes=changes, last_good=last_good, trends=None)


def _best_match_first(nights: Sequence[StoredNight], tonight: NightSummary) -> list[StoredNight]:
    """Orders the candidate nights: those of the same command and processor first, then latest.

    A night that was cut short is a candidate only if there is no other.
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
    old, used = _reference_run(run, tonight, nights, problems)
    if old is None:
        return None, ()
    same_command = used[0].scope == tonight.scope
    comparison = compare.compare(old, run, (used[0].name, tonight.name), related=same_command)
    older = [night for night in nights if night.summary.precedes(used[0])]
    before = [night.summary for night in older[:_MAX_NIGHTS_READ]]
    changes = [_unless_back_to_usual(c, before, tonight) for c in comparison.changes]
    since_last_pass, passes = recovered.changes(old, run, _readable(older, run))
    still_worse = regressions.still_worse(old, run)
    changes = regressions.combined([*changes, *since_last_pass], still_worse, run)
    notes = list(comparison.notes)
    if len(used) > 1:
        names = ", ".join(night.name for night in used[1:])
        notes.append(f"What {used[0].name} lacks, or timed under noise, was looked for in {names}.")
    gone = sorted({base_name(c.target or "") for c in still_worse if c.case is None})
    comparison = replace(
        comparison, changes=compare.in_order(changes), notes=tuple(notes), still_gone=tuple(gone)
    )
    worse = [*comparison.worse, *still_worse]
    return comparison, regressions.last_good(worse, [*passes, (used[0].name, old)], run)


def _reference_run(
    run: Results, tonight: NightSummary, nights: Sequence[StoredNight], problems: list[str]
) -> tuple[Results | None, list[NightSummary]]:
    """Builds the run that tonight is compared with, and returns it with the nights it is from.

    It is the first readable night. What that night lacks, or timed under noise or at other GPU
    clocks than tonight's, is taken from the others.
    """
    old: Results | None = None
    used: list[NightSummary] = []
    timed, keys = _timed(run), {result.key for result in run.results}
    for night in nights:
        lacking = tonight.checked - {name for summary in used for name in summary.checked}
        disturbed = _disturbed(_timed(old), timed) if old else {}
        if old:
            other_command = night.summary.scope not in {summary.scope for summary in used}
            may_have_more = other_command and not keys <= {result.key for result in old.results}
            may_fill = why_partial(old) or disturbed or lacking & night.summary.checked
            if not (may_have_more or (may_fill and len(used) < _MAX_NIGHTS_READ)):
                continue
        try:
            earlier = _read(night, run)
        except InputError as error:
            problems.append(str(error))
            continue
        if old:
            old = _with_better_times(old, earlier, disturbed)
            old = _with_missing_results(old, earlier, lacking, keys)
        else:
            old = earlier
        used.append(night.summary)
    return old, used


def _read(night: StoredNight, run: Results) -> Results:
    """Reads a night, with the case ids that `run` uses."""
    return unfiltered_beside(case_names.with_ids_of(run, read_night(night)), run)


def _readable(nights: Sequence[StoredNight], run: Results) -> Iterator[tuple[str, Results]]:
    for night in nights:
        with contextlib.suppress(InputError):
            yield night.summary.name, _read(night, run)


def _timed(run: Results) -> dict[_Key, Latency]:
    """The times of the run's passes."""
    read = ((r.key, read_latency(r.metrics)) for r in run.results if r.status == "pass")
    return {key: latency for key, latency in read if latency}


def _disturbed(old: dict[_Key, Latency], tonight: dict[_Key, Latency]) -> dict[_Key, Latency]:
    """Those of tonight's times whose old ones had noise that they lack, or other GPU clocks."""
    found = {}
    for key in old.keys() & tonight.keys():
        states = {timing.key: timing.series.gpu for timing in old[key].timings}
        now = tonight[key]
        other_clocks = any(gpu_clocks.differ(states.get(t.key), t.series.gpu) for t in now.timings)
        if other_clocks or (old[key].noise and not now.noise):
            found[key] = now
    return found


def _with_clocks(timed: dict[_Key, Latency]) -> set[_Key]:
    return {key for key, latency in timed.items() if any(t.series.gpu for t in latency.timings)}


def _with_better_times(last: Results, earlier: Results, tonight: dict[_Key, Latency]) -> Results:
    """Replaces the results of `last` that `tonight` names by an earlier night's undisturbed ones.

    A slowdown that came on a disturbed night would otherwise never be reported.
    """
    timed = _timed(earlier) if tonight else {}
    keys = (timed.keys() & tonight.keys()) - _disturbed(timed, tonight).keys()
    # Times without clocks don't replace times whose clocks are known to differ.
    if keys:
        keys -= _with_clocks(_timed(last)) - _with_clocks(timed)
    better = {r.key: with_conditions(r, earlier) for r in earlier.results if r.key in keys}
    return replace(last, results=tuple(better.get(r.key, r) for r in last.results))


def _with_missing_results(
    last: Results, earlier: Results, targets: set[str], needed: set[_Key]
) -> Results:
    """Adds an earlier night's results to `last`, where `last` lacks them.

    They are those of the `targets`, the `needed` keys, and any that `last` left out on purpose.
    """
    present = {r.key for r in last.results if (r.target or "") not in targets}

    def is_missing(result: Result, chosen: bool) -> bool:
        if result.key in present:
            return False
        return chosen or result.key in needed or bool(why_left_out(last, result))

    added = {
        r.key: with_conditions(r, earlier)
        for r in earlier.results
        if is_missing(r, (r.target or "") in targets)
    }
    # A result that was gone on the earlier night is only among its last good ones.
    kept = {result.key for result in last.last_good}
    last_good = [
        r for r in earlier.last_good if r.key not in kept and is_missing(r, r.key in added)
    ]
    opened = {name: info for name, info in last.targets.items() if info.available}
    return replace(
        earlier if why_partial(last) else last,
        environment=last.environment,
        last_good=(*last.last_good, *last_good),
        targets=last.targets | earlier.targets | opened,
        results=tuple(({r.key: r for r in last.results} | added).values()),
    )


def _unless_back_to_usual(
    change: Change, before: Sequence[NightSummary], tonight: NightSummary
) -> Change:
    """Turns a slowdown into a remark if only the last night was faster than tonight."""
    if change.kind != "slower":
        return change
    key = change.case, change.target, change.check, change.label
    for name, now in tonight.times_by_name(key):
        points = [night.times[name] for night in before if name in night.times]
        usual = [point.level for point in points if not gpu_clocks.differ(point.gpu, now.gpu)]
        if len(usual) > 1 and now.level <= min(usual) * _USUAL_TIME_MARGIN:
            return compare.as_remark(change, "back at its usual level, after one quick night")
    return change
