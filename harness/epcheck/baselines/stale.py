"""What only a whole run can say of the user's baseline entries: which no longer excuse anything."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from epcheck.baselines import version_ranges
from epcheck.baselines.file import EntryIndex, KnownEntry, PassedEntry, matches
from epcheck.records.results import Result, Results
from epcheck.records.targets import DRY_SUFFIX
from epcheck.suites.scopes import is_shipped, scope_of

UNMATCHED = "it matches no case of this run"


def is_whole(run: Results) -> bool:
    """Only then does a case's absence mean anything."""
    return run.complete and not run.shard and not run.asked.get("filtered")


class StaleEntries:
    """The results of a run under each name and pattern of some entries."""

    def __init__(self, run: Results, entries: Sequence[KnownEntry]) -> None:
        self._run, self._entries = run, entries
        self.index = EntryIndex(entries)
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
        tried = all(_no_longer_shows(entry, result) for result in results)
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
        tried = all(_no_longer_shows(entry, result) for result in results)
        if not tried or entry.intermittent or ("*" in name and not self.is_cured(number, name)):
            return None
        statuses = sorted({result.status for result in results})
        # A pass is reported as fixed.
        return None if statuses == ["pass"] else f"no failure now, but {' or '.join(statuses)}"


def _no_longer_shows(entry: KnownEntry, result: Result) -> bool:
    return entry.is_tried_by(result) and result.status not in ("fail", entry.status)


def audited(run: Results) -> Results:
    """With `stale` filled in, and the passes under a cured pattern marked as fixed."""
    recorded = run.asked.get("known", ())
    if not (recorded or "passed" in run.asked):
        return run
    entries = recorded_entries(run)
    audit = StaleEntries(run, entries)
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


def record(file: str, entries: Sequence[KnownEntry | PassedEntry]) -> list[dict[str, Any]]:
    """Entries as results.json keeps them, so that a merged run can be audited without the files."""
    return [
        {
            "file": file,
            "entry": number,
            **entry.model_dump(exclude_defaults=True, exclude={"recorded"}),
        }
        for number, entry in enumerate(entries, 1)
    ]


def recorded_entries(run: Results) -> list[KnownEntry]:
    return [
        KnownEntry.model_validate({k: v for k, v in each.items() if k in KnownEntry.model_fields})
        for each in run.asked.get("known", ())
    ]


def _lost_passes(run: Results) -> Iterator[dict[str, Any]]:
    """The recorded passes that this run was meant to try, and didn't."""
    if not is_whole(run):
        return
    tried = {result.key for result in run.results}
    ran = {(result.target, result.check, scope_of(result.case)) for result in run.results}
    checks = {result.check for result in run.results}
    opened = {name for name, info in run.targets.items() if info.available}
    selection = run.asked.get("selection", ())
    in_reach = _reach(run)
    for table in run.asked.get("passed", ()):
        target, check = table["target"], table["check"]
        cases = [c for c in table["case"] if (c, target, check) not in tried and in_reach(c)]
        if target in opened:
            missing, why = "case", "it passed, and is no case of this run"
            # A model gets some checks only on request, but a test has its check by itself.
            tests_ran = f"check {check}" in selection or not _has_word(selection, "check")
            cases = [
                case
                for case in cases
                if (target, check, scope_of(case)) in ran or ("::" in case and tests_ran)
            ]
        elif _has_word(selection, "target") or target.removesuffix(DRY_SUFFIX) in opened:
            continue  # it was left out on purpose, or the real target has replaced its dry twin
        else:
            missing, why = "target", f"{target} can't be opened, so what passed there was not tried"
            cases = cases if check in checks else []
        if cases:
            yield {
                "file": table["file"],
                "entry": f"[[passed]] {table['entry']}",
                "case": cases,
                "target": [target],
                "check": check,
                "why": why,
                "reason": "",
                "missing": missing,
            }


def _reach(run: Results) -> Callable[[str], bool]:
    """Whether the run has a case, or would have had it: its suite, folder or file ran whole."""
    cases = {result.case for result in run.results}
    scopes = set(map(scope_of, cases))
    if "suite core" not in run.asked.get("selection", ()):
        scopes.discard("core")  # plain pytest may run some of its files

    def in_reach(case: str) -> bool:
        if case in cases:
            return True
        if is_shipped(case):
            return scope_of(case) in scopes
        starts = run.asked.get("test_paths" if scope_of(case) == "tests" else "folders", ())
        if case.startswith(("/", "~/", "../")):  # outside the project, whose own start is empty
            starts = [start for start in starts if start]
        return case.removeprefix("./").startswith(tuple(starts))

    return in_reach


def _has_word(selection: Sequence[str], option: str) -> bool:
    return any(word.startswith(f"{option} ") and word != "check default" for word in selection)


def _stale_names(audit: StaleEntries, number: int, entry: KnownEntry) -> Iterator[dict[str, Any]]:
    names: dict[str, list[str]] = defaultdict(list)
    for name in entry.case:
        if why := audit.why_stale(number, name):
            names[why].append(name)
    for why, cases in names.items():
        yield {"case": cases, "target": entry.target, "why": why, "reason": entry.reason}
