"""Keeps a change for the worse red until it is fixed or accepted.

A night stores, as `last_good`, what each worse result was before. The next night is compared with
those too, and stores them again for as long as it falls short of them.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from epcheck.lines import joined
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
    """The changes for the worse from the last good results that the old night has kept."""
    if not old.last_good:
        return []
    results = {result.key: result for result in (*old.results, *old.last_good)}
    expected = replace(old, results=tuple(results.values()))
    tonight = {result.key: result for result in run.results}
    nights = {key: r.metrics.get(_NIGHT) for r in old.last_good for key in _keys_of(r)}
    worse = []
    for change in compare.compare(expected, run, ("", ""), related=True).worse:
        # A change that was reported, and that the user has since put in a baseline, is accepted.
        if _key_of(change) in nights and not _is_in_a_baseline(change, tonight):
            since = f"worse than on {nights[_key_of(change)]}"
            worse.append(replace(change, detail=joined(change.detail, since)))
    reported = set(map(_key_of, worse))
    for result in old.last_good:
        now = tonight.get(result.key)
        if now and _key_of(result) not in reported and _slowdown_is_unclear(old, result, run, now):
            worse.append(verdicts.about(now, "slower", "slower", "unclear", _UNCLEAR))
    return worse


def combined(new: Sequence[Change], lasting: Sequence[Change], run: Results) -> list[Change]:
    """The new changes, and the lasting ones that don't repeat them.

    A lasting failure that no baseline expects is left out, as it is red by itself.
    """
    reported = {(_key_of(change), change.kind) for change in new if change.worse}
    reported |= {(_key_of(result), "new_failure") for result in run.results if result.newly_failed}
    return [*new, *(c for c in lasting if (_key_of(c), c.kind) not in reported)]


def last_good(
    changes: Iterable[Change], nights: Sequence[tuple[str, Results]], run: Results
) -> tuple[Result, ...]:
    """The result from before each change for the worse, from the first night that has it."""
    tonight = {result.key: result for result in run.results}
    open_changes = [change for change in changes if not _is_in_a_baseline(change, tonight)]
    if not open_changes:
        return ()
    keys = set(map(_key_of, open_changes))
    slower = {_key_of(change) for change in open_changes if change.kind == "slower"}
    kept: dict[_Key, Result] = {}
    for name, night in nights:
        for result in (*night.last_good, *night.results):
            if result.key not in kept and not keys.isdisjoint(_keys_of(result)):
                metrics = {_NIGHT: name} | with_conditions(result, night).metrics
                metrics[_SLOWER] = _key_of(result) in slower
                kept[result.key] = replace(result, metrics=metrics)
    return tuple(kept.values())


def _key_of(item: Change | Result) -> _Key:
    """The case, target and check, without the runner, which a merge adds only on some nights."""
    return item.case or "", base_name(item.target or ""), item.check or ""


def _keys_of(result: Result) -> tuple[_Key, _Key]:
    """The keys of the changes that concern a result: its own, and that of its whole target."""
    return _key_of(result), ("", base_name(result.target or ""), "")


def _slowdown_is_unclear(old: Results, before: Result, run: Results, now: Result) -> bool:
    """True if a result had slowed down, and tonight's time can't show whether it recovered."""
    if not (before.metrics.get(_SLOWER) and times.times_of(now)):
        return False
    pair = replace(old, results=(before,)), replace(run, results=(now,))
    comparison = compare.compare(*pair, ("", ""))
    return bool(comparison.times_unclear or comparison.times_refused)


def _is_in_a_baseline(change: Change, tonight: Mapping[_Key, Result]) -> bool:
    """True if a baseline accepts the changed result. No baseline accepts a slowdown."""
    result = tonight.get((change.case or "", change.target or "", change.check or ""))
    return result is not None and (result.known or result.accepted) and change.kind != "slower"
