"""Keeps a change for the worse red until it is fixed or accepted.

A night stores, as `last_good`, what each worse result was before. The next night is compared with
those too, and stores them again for as long as it falls short of them.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from epcheck.records.changes import Change
from epcheck.records.results import Result, Results
from epcheck.results import compare
from epcheck.results.compare import times, verdicts
from epcheck.results.runners import base_name, with_conditions

_NIGHT, _SLOWER = "night", "slower_since"
"""In the metrics of a last good result: the night that it is from, and whether time was lost."""
_UNCLEAR = "an earlier slowdown isn't shown to be fixed: the times are noisy or of other hardware"
_Key = tuple[str, str, str]


def still_worse(old: Results, run: Results) -> list[Change]:
    """Tonight against the last good results that the old night has kept."""
    if not old.last_good:
        return []
    results = {result.key: result for result in (*old.results, *old.last_good)}
    expected = replace(old, results=tuple(results.values()))
    tonight = {result.key: result for result in run.results}
    nights = {key: r.metrics.get(_NIGHT) for r in old.last_good for key in _keys_of(r)}
    found = []
    for change in compare.compare(expected, run, ("", ""), related=True).worse:
        # A change that was told, and that the user has since put in a baseline, is accepted.
        if key_of(change) in nights and not _is_in_a_baseline(change, tonight):
            since = f"worse than on {nights[key_of(change)]}"
            found.append(replace(change, detail="; ".join(filter(None, [change.detail, since]))))
    told = set(map(key_of, found))
    for result in old.last_good:
        now = tonight.get(result.key)
        if now and key_of(result) not in told and _times_say_nothing(old, result, run, now):
            found.append(verdicts.about(now, "slower", "slower", "unclear", _UNCLEAR))
    return found


def joined(news: Sequence[Change], still_worse: Sequence[Change], run: Results) -> list[Change]:
    """Each change once. A failure that no baseline has is red by itself, as still failing."""
    failing = {key_of(result) for result in run.results if result.newly_failed}
    told = {(key_of(change), change.kind) for change in news if change.worse}
    return [
        *news,
        *(
            change
            for change in still_worse
            if (key_of(change), change.kind) not in told
            if not (change.kind == "new_failure" and key_of(change) in failing)
        ),
    ]


def last_good(
    changes: Iterable[Change], nights: Sequence[tuple[str, Results]], run: Results
) -> tuple[Result, ...]:
    """What to store for these changes for the worse. The first night to have a result counts."""
    tonight = {result.key: result for result in run.results}
    open_changes = [change for change in changes if not _is_in_a_baseline(change, tonight)]
    keys = set(map(key_of, open_changes))
    slower = {key_of(change) for change in open_changes if change.kind == "slower"}
    kept: dict[_Key, Result] = {}
    for name, night in nights if keys else ():
        for result in (*night.last_good, *night.results):
            if result.key not in kept and not keys.isdisjoint(_keys_of(result)):
                metrics = {_NIGHT: name} | with_conditions(result, night).metrics
                metrics[_SLOWER] = key_of(result) in slower
                kept[result.key] = replace(result, metrics=metrics)
    return tuple(kept.values())


def key_of(item: Change | Result) -> _Key:
    """Without the runner, after which a merge names a target only while another has it too."""
    return item.case or "", base_name(item.target or ""), item.check or ""


def _keys_of(result: Result) -> tuple[_Key, _Key]:
    """Those of the changes that are about it: its own, and that of its whole target."""
    return key_of(result), ("", base_name(result.target or ""), "")


def _times_say_nothing(old: Results, before: Result, run: Results, now: Result) -> bool:
    if not (before.metrics.get(_SLOWER) and times.times_of(now)):
        return False
    pair = replace(old, results=(before,)), replace(run, results=(now,))
    found = compare.compare(*pair, ("", ""))
    return bool(found.times_unclear or found.times_refused)


def _is_in_a_baseline(change: Change, tonight: Mapping[_Key, Result]) -> bool:
    result = tonight.get((change.case or "", change.target or "", change.check or ""))
    return result is not None and (result.known or result.accepted) and change.kind != "slower"
