"""Which result of one run stands for which of the other, and what has no counterpart."""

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
_Sheet = dict[tuple[str, str], Result]
"""A target's results, by case and check."""


@dataclass
class Pairing:
    targets: dict[str, str] = field(default_factory=dict)
    """From the old name to the new."""
    both: list[Pair] = field(default_factory=list)
    gone: list[Result] = field(default_factory=list)
    added: list[Result] = field(default_factory=list)
    target_changes: list[Change] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    """Old results that the new run was never going to have, by the reason."""
    unrelated: bool = False


def pair_up(old: Results, new: Results, chosen: Mapping[str, str] | None) -> Pairing:
    before, after = _sheets(old), _sheets(new)
    if chosen is not None:
        before = {name: before[name] for name in chosen if name in before}
        after = {name: after[name] for name in chosen.values() if name in after}
    matches = _match(old, new, before, after) if chosen is None else chosen
    paired = Pairing({a: b for a, b in matches.items() if a in before and b in after})
    cases = [{c for sheet in side.values() for c, _ in sheet} for side in (before, after)]
    paired.unrelated = all(cases) and cases[0].isdisjoint(cases[1])
    paired.unrelated |= chosen is not None and not before
    for name, sheet in before.items():
        now = after[paired.targets[name]] if name in paired.targets else {}
        if now and _is_dry(now) and not _is_dry(sheet):
            paired.target_changes.append(_whole("lost_coverage", name, sheet, "on the dry driver"))
            paired.added += now.values()
        elif now or not (change := _fate(name, sheet, new, after)):
            _pair_results(paired, sheet, now, new)
        else:
            paired.target_changes.append(change)
    for name, sheet in after.items():
        if name not in paired.targets.values():
            paired.added += sheet.values()
            if name and (number := _checked(sheet)):
                has = counted(number, "result")
                gain = Change(
                    "gained_coverage", None, name, None, "absent", has, "", _is_dry(sheet)
                )
                paired.target_changes.append(gain)
    return paired


def beside(run: Results, other: Results) -> Results:
    """Next to a run of the same command, one that `-k` filtered is as good as whole."""
    words = run.asked.get("selection")
    same = isinstance(words, list) and words == other.asked.get("selection")
    if same and any(str(word).startswith(KEYWORD) for word in words or ()):
        return replace(run, asked=run.asked | {"filtered": False})
    return run


def why_partial(run: Results) -> str | None:
    """Why a result's absence from this run may mean nothing."""
    if not run.complete:
        return "is incomplete"
    if run.shard:
        return "is a shard"
    return "was filtered" if run.asked.get("filtered") else None


def why_left_out(run: Results, result: Result) -> str | None:
    checks = run.asked.get("checks")
    if (
        isinstance(checks, list)
        and checks
        and result.check not in checks
        and not run.asked.get(EVERY_CHECK)
    ):
        return "was asked for other checks"
    return why_partial(run)


def _sheets(run: Results) -> dict[str, _Sheet]:
    sheets: dict[str, _Sheet] = defaultdict(dict)
    for result in run.results:
        sheet, key = sheets[result.target or ""], (result.case, result.check)
        if key not in sheet or result.status == "fail":  # a second entry must hide no failure
            sheet[key] = result
    return dict(sheets)


def _match(
    old: Results, new: Results, before: Mapping[str, _Sheet], after: Mapping[str, _Sheet]
) -> dict[str, str]:
    """A merge names a target after its runner only while another runner has it too."""
    matches = {name: name for name in before if name in after}
    for name in (name for name in before if name not in after):
        for other in after:
            free = other not in matches.values() and base_name(other) == base_name(name)
            if free and device_of(old, name) == device_of(new, other):
                matches[name] = other
                break
    return matches


def _pair_results(paired: Pairing, before: _Sheet, after: _Sheet, new: Results) -> None:
    for key, result in before.items():
        if key in after:
            paired.both.append((result, after[key]))
        elif result.status != "not_run":
            if why := why_left_out(new, result):
                paired.left_out[why] += 1
            else:
                paired.gone.append(result)
    paired.added += (result for key, result in after.items() if key not in before)


def _fate(name: str, sheet: _Sheet, new: Results, after: Mapping[str, _Sheet]) -> Change | None:
    """Of a target with no result in the new run. None where its results can speak for it."""
    if not name or not _checked(sheet):
        return None
    base = base_name(name)
    info = new.targets.get(name) or new.targets.get(base)
    cause = info.cause or "it can't be opened" if info and not info.available else ""
    opened = {base_name(each) for each in after}
    if name.endswith(DRY_SUFFIX) and name.removesuffix(DRY_SUFFIX) in opened and not info:
        return _whole("remark", name, sheet, "replaced by the real target")
    if base + DRY_SUFFIX in opened and base not in opened and not (info and info.available):
        return _whole("lost_coverage", name, sheet, f"only its dry twin, {base}{DRY_SUFFIX}", cause)
    if not cause and all(why_left_out(new, result) for result in sheet.values()):
        return None
    return _whole("lost_coverage", name, sheet, "gone", cause)


def _whole(kind: ChangeKind, name: str, sheet: _Sheet, now: str, cause: str = "") -> Change:
    had = counted(_checked(sheet), "result")
    return Change(kind, None, name, None, had, now, cause, _is_dry(sheet))


def _checked(sheet: _Sheet) -> int:
    return sum(result.status != "not_run" for result in sheet.values())


def _is_dry(sheet: _Sheet) -> bool:
    return all(result.dry for result in sheet.values())
