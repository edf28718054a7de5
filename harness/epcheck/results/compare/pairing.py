"""Pairs the results of an old run with those of a new one, and lists those with no counterpart."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from epcheck.lines import counted
from epcheck.records.changes import Change, ChangeKind
from epcheck.records.results import Result, Results
from epcheck.records.targets import DRY_SUFFIX
from epcheck.results.runners import base_name, device_of
from epcheck.results.status import EVERY_CHECK, KEYWORD

Pair = tuple[Result, Result]
_TargetResults = dict[tuple[str, str], Result]
"""A target's results, by case and check."""


@dataclass
class Pairing:
    """The results of two runs, sorted into those that both have, or only one has."""

    targets: dict[str, str] = field(default_factory=dict)
    """Maps each target's old name to its new one."""
    both: list[Pair] = field(default_factory=list)
    gone: list[Result] = field(default_factory=list)
    added: list[Result] = field(default_factory=list)
    target_changes: list[Change] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    """Old results that the new run was never going to have, by the reason."""
    unrelated: bool = False
    """True if the runs have no case in common."""


def pair_up(old: Results, new: Results, chosen: Mapping[str, str] | None) -> Pairing:
    """Pairs the runs' results. `chosen` maps old targets to new ones, and leaves out the rest."""
    before, after = _by_target(old), _by_target(new)
    if chosen is not None:
        before = {name: before[name] for name in chosen if name in before}
        after = {name: after[name] for name in chosen.values() if name in after}
    matches = _match_targets(old, new, before, after) if chosen is None else chosen
    paired = Pairing({a: b for a, b in matches.items() if a in before and b in after})
    old_cases = {case for results in before.values() for case, _ in results}
    new_cases = {case for results in after.values() for case, _ in results}
    paired.unrelated = bool(old_cases and new_cases) and old_cases.isdisjoint(new_cases)
    paired.unrelated |= chosen is not None and not before
    for name, results in before.items():
        now = after[paired.targets[name]] if name in paired.targets else {}
        if now and _is_dry(now) and not _is_dry(results):
            loss = _target_change("lost_coverage", name, results, "on the dry driver")
            paired.target_changes.append(loss)
            paired.added += now.values()
        elif not now and (change := _missing_target_change(name, results, new, after)):
            paired.target_changes.append(change)
        else:
            _pair_results(paired, results, now, new)
    for name, results in after.items():
        if name not in paired.targets.values():
            paired.added += results.values()
            if name and (number := _checked_count(results)):
                has, dry = counted(number, "result"), _is_dry(results)
                gain = Change("gained_coverage", None, name, None, "absent", has, "", dry)
                paired.target_changes.append(gain)
    return paired


def unfiltered_beside(run: Results, other: Results) -> Results:
    """Marks a run that `-k` filtered as unfiltered, if `other` had the very same selection."""
    words = run.asked.get("selection", ())
    if words == other.asked.get("selection") and any(word.startswith(KEYWORD) for word in words):
        return replace(run, asked=run.asked | {"filtered": False})
    return run


def why_partial(run: Results) -> str | None:
    """Why a result's absence from this run may mean nothing, or None if the run is whole."""
    if not run.complete:
        return "is incomplete"
    if run.shard:
        return "is a shard"
    return "was filtered" if run.asked.get("filtered") else None


def why_left_out(run: Results, result: Result) -> str | None:
    """Why the run was not expected to have another run's result, or None if it was."""
    checks = run.asked.get("checks")
    if checks and result.check not in checks and not run.asked.get(EVERY_CHECK):
        return "was asked for other checks"
    return why_partial(run)


def _by_target(run: Results) -> dict[str, _TargetResults]:
    by_target: dict[str, _TargetResults] = defaultdict(dict)
    for result in run.results:
        results, key = by_target[result.target or ""], (result.case, result.check)
        if key not in results or result.status == "fail":  # of two entries, keep the failure
            results[key] = result
    return dict(by_target)


def _match_targets(
    old: Results,
    new: Results,
    before: Mapping[str, _TargetResults],
    after: Mapping[str, _TargetResults],
) -> dict[str, str]:
    """Maps old target names to new ones: by name, or else by base name and device.

    A merge names a target after its runner only while another runner has that target too.
    """
    matches = {name: name for name in before if name in after}
    for name in before:
        if name in after:
            continue
        for other in after:
            free = other not in matches.values() and base_name(other) == base_name(name)
            if free and device_of(old, name) == device_of(new, other):
                matches[name] = other
                break
    return matches


def _pair_results(
    paired: Pairing, before: _TargetResults, after: _TargetResults, new: Results
) -> None:
    for key, result in before.items():
        if key in after:
            paired.both.append((result, after[key]))
        elif result.status != "not_run":
            if why := why_left_out(new, result):
                paired.left_out[why] += 1
            else:
                paired.gone.append(result)
    paired.added += (result for key, result in after.items() if key not in before)


def _missing_target_change(
    name: str, results: _TargetResults, new: Results, after: Mapping[str, _TargetResults]
) -> Change | None:
    """The change for a target with no result in the new run.

    None means that the target's old results are to be judged one by one.
    """
    if not name or not _checked_count(results):
        return None
    base = base_name(name)
    info = new.targets.get(name) or new.targets.get(base)
    cause = ""
    if info and not info.available:
        cause = info.cause or "it can't be opened"
    opened = set(map(base_name, after))
    if name.endswith(DRY_SUFFIX) and name.removesuffix(DRY_SUFFIX) in opened and not info:
        return _target_change("remark", name, results, "replaced by the real target")
    if base + DRY_SUFFIX in opened and base not in opened and not (info and info.available):
        return _target_change(
            "lost_coverage", name, results, f"only its dry twin, {base}{DRY_SUFFIX}", cause
        )
    if not cause and all(why_left_out(new, result) for result in results.values()):
        return None
    return _target_change("lost_coverage", name, results, "gone", cause)


def _target_change(
    kind: ChangeKind, name: str, results: _TargetResults, now: str, cause: str = ""
) -> Change:
    """A change about a whole target, which had these `results` before."""
    had = counted(_checked_count(results), "result")
    return Change(kind, None, name, None, had, now, cause, _is_dry(results))


def _checked_count(results: _TargetResults) -> int:
    return sum(result.status != "not_run" for result in results.values())


def _is_dry(results: _TargetResults) -> bool:
    return all(result.dry for result in results.values())
