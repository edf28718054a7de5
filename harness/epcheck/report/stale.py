"""What only a whole run can say of the user's baseline entries: which no longer excuse anything."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from epcheck.records.results import Result, Results
from epcheck.report import version_ranges
from epcheck.report.baseline import Entry, Index, Passed, matches
from epcheck.report.scopes import scope_of

UNMATCHED = "it matches no case of this run"


def is_whole(run: Results) -> bool:
    """Only then does a case's absence mean anything."""
    return run.complete and not run.shard and not run.asked.get("filtered")


class Audit:
    """The results of a run under each name and pattern of some entries."""

    def __init__(self, run: Results, entries: Sequence[Entry]) -> None:
        self._run, self._entries = run, entries
        self.index = Index(entries)
        self.under: dict[tuple[int, str], list[Result]] = defaultdict(list)
        self._ran = {(r.target, r.check, scope_of(r.case)) for r in run.results}
        for result in run.results:
            for hit in self.index.hits(result):
                self.under[hit].append(result)

    def current(self, number: int, name: str) -> list[Result]:
        """Those of the versions that the entry holds for."""
        entry, results = self._entries[number], self.under[number, name]
        return [r for r in results if entry.holds_for(version_ranges.of_result(self._run, r))]

    def ran_all_of(self, number: int, name: str) -> bool:
        """Whether every target and check of the entry had its chance at this name."""
        entry, scopes = self._entries[number], {scope_of(name)}
        if "*" in name:  # it may reach into any suite
            scopes = scopes - {""} | {scope_of(c) for c in entry.failing if matches(name, c)}
            scopes = scopes or {scope_of(r.case) for r in self.under[number, name]} or {""}
        return is_whole(self._run) and all(
            (target or None, check, scope) in self._ran
            for target in entry.target or [""]
            for check in entry.check
            for scope in scopes
        )

    def is_cured(self, number: int, pattern: str) -> bool:
        """All that a pattern covers was tried, and nothing failed."""
        entry, results = self._entries[number], self.current(number, pattern)
        tried = all(entry.is_tried_by(r) and r.status != "fail" for r in results)
        whole = self.ran_all_of(number, pattern)
        return bool(results) and tried and whole and not entry.intermittent

    def why_stale(self, number: int, name: str) -> str | None:
        entry, results = self._entries[number], self.current(number, name)
        if not self.under[number, name]:
            return UNMATCHED if self.ran_all_of(number, name) else None
        if not results:
            versions = version_ranges.of_result(self._run, self.under[number, name][0])
            now = ", ".join(f"{key} {versions.get(key, 'missing')}" for key in entry.versions)
            return f"it holds for {entry.ranges}, and this run has {now}"
        tried = all(entry.is_tried_by(r) and r.status != "fail" for r in results)
        if not tried or entry.intermittent or ("*" in name and not self.is_cured(number, name)):
            return None
        statuses = sorted({result.status for result in results})
        # A pass is reported as fixed.
        return None if statuses == ["pass"] else f"no failure now, but {' or '.join(statuses)}"


def audited(run: Results) -> Results:
    """With `stale` filled in, and the passes under a cured pattern marked as fixed."""
    recorded = run.asked.get("known", ())
    if not (recorded or "passed" in run.asked):
        return run
    entries = recorded_entries(run)
    audit = Audit(run, entries)
    cured = {
        result.key: entry.reason
        for number, entry in enumerate(entries)
        for name in entry.case
        if "*" in name and not entry.failing and audit.is_cured(number, name)
        for result in audit.current(number, name)
        if result.status == "pass"
    }
    results = [
        replace(r, fixed=True, baseline=cured[r.key]) if r.key in cured and not r.fixed else r
        for r in run.results
    ]
    stale = tuple(
        {"file": recorded[number]["file"], "entry": recorded[number]["entry"], **found}
        for number, entry in enumerate(entries)
        for found in _stale_names(audit, number, entry)
    )
    return replace(run, results=tuple(results), stale=(*stale, *_lost_passes(run)))


def unapplied_limits(run: Results) -> Iterator[str]:
    """`at_most` only excuses a failure, and without a budget no count is one."""
    unbounded = [
        result
        for result in run.results
        if result.check in ("memcpy", "rebuilds") and result.status == "pass"
        if "budget" not in result.metrics
    ]
    entries = recorded_entries(run) if unbounded else ()
    index = Index([entry for entry in entries if entry.at_most is not None])
    for check in sorted({result.check for result in unbounded if index.about(result)}):
        yield (
            f"the baseline's `at_most` for {check} was not applied, as this run has no budget: "
            f"add --max-{check} 0"
        )


def record(file: str, entries: Sequence[Entry | Passed]) -> list[dict[str, Any]]:
    """Entries as results.json keeps them, so that a merged run can be audited without the files."""
    return [
        {"file": file, "entry": number, **entry.model_dump(exclude_defaults=True)}
        for number, entry in enumerate(entries, 1)
    ]


def recorded_entries(run: Results) -> list[Entry]:
    return [
        Entry.model_validate({k: v for k, v in each.items() if k in Entry.model_fields})
        for each in run.asked.get("known", ())
    ]


def _lost_passes(run: Results) -> Iterator[dict[str, Any]]:
    """A recorded pass that is no longer tried can't turn red."""
    tried = {result.key for result in run.results}
    ran = {(target, check, scope_of(case)) for case, target, check in tried}
    for table in run.asked.get("passed", ()):
        target, check, info = table["target"], table["check"], run.targets.get(table["target"])
        cases = [case for case in table["case"] if (case, target, check) not in tried]
        if info and not info.available:
            why = f"{target} can't be opened, so what passed there was not tried"
        else:
            why = "it passed, and is no case of this run"
            cases = [c for c in cases if is_whole(run) and (target, check, scope_of(c)) in ran]
        if cases:
            where = {"file": table["file"], "entry": f"[[passed]] {table['entry']}"}
            yield where | {"case": cases, "target": [target], "why": why, "reason": ""}


def _stale_names(audit: Audit, number: int, entry: Entry) -> Iterator[dict[str, Any]]:
    names: dict[str, list[str]] = defaultdict(list)
    for name in entry.case:
        if why := audit.why_stale(number, name):
            names[why].append(name)
    for why, cases in names.items():
        yield {"case": cases, "target": entry.target, "why": why, "reason": entry.reason}
