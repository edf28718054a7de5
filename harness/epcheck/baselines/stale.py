"""Finds a user's baseline entries that excuse nothing any more, and missing recorded passes.

Only a whole run shows these, so the entries travel in `run.asked` until shards are merged.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from epcheck.baselines import version_ranges
from epcheck.baselines.file import EntryIndex, KnownEntry, PassedEntry, matches
from epcheck.records.results import Result, Results
from epcheck.records.targets import DRY_SUFFIX
from epcheck.suites.scopes import is_shipped, scope_of

_UNMATCHED = "it matches no case of this run"


def is_whole(run: Results) -> bool:
    """True for a complete, unsharded, unfiltered run. Only there does a case's absence count."""
    return run.complete and not run.shard and not run.asked.get("filtered")


class StaleEntries:
    """A run's results under each name and pattern of some entries, to tell which are stale.

    The methods take an entry's `number` in `entries`, and one `name` or pattern of its `case`.
    """

    def __init__(self, run: Results, entries: Sequence[KnownEntry]) -> None:
        self._run, self._entries = run, entries
        self.index = EntryIndex(entries)
        self.matched: dict[tuple[int, str], list[Result]] = defaultdict(list)
        self._ran = {(r.target, r.check, scope_of(r.case)) for r in run.results}
        for result in run.results:
            for hit in self.index.hits(result):
                self.matched[hit].append(result)

    def current(self, number: int, name: str) -> list[Result]:
        """The name's results that ran with versions for which the entry holds."""
        entry, results = self._entries[number], self.matched[number, name]
        return [r for r in results if entry.holds_for(version_ranges.of_result(self._run, r))]

    def ran_all_of(self, number: int, name: str) -> bool:
        """True if the run had the name's suites under every target and check of the entry."""
        entry, scopes = self._entries[number], {scope_of(name)}
        if "*" in name:  # it may reach into any suite
            scopes.discard("")
            scopes |= {scope_of(case) for case in entry.failing if matches(name, case)}
            scopes = scopes or {scope_of(r.case) for r in self.matched[number, name]} or {""}
        return is_whole(self._run) and all(
            (target or None, check, scope) in self._ran
            for target in entry.target or [""]
            for check in entry.check
            for scope in scopes
        )

    def is_fixed(self, number: int, pattern: str) -> bool:
        """True if all that a pattern covers was tested, and the defect showed nowhere."""
        entry, results = self._entries[number], self.current(number, pattern)
        gone = all(_no_longer_shows(entry, result) for result in results)
        ran_all = self.ran_all_of(number, pattern)
        return bool(results) and gone and ran_all and not entry.intermittent

    def why_stale(self, number: int, name: str) -> str | None:
        """Why the name excuses nothing in this run, or None if it isn't stale."""
        entry, results = self._entries[number], self.current(number, name)
        if not self.matched[number, name]:
            return _UNMATCHED if self.ran_all_of(number, name) else None
        if not results:
            versions = version_ranges.of_result(self._run, self.matched[number, name][0])
            now = ", ".join(f"{key} {versions.get(key, 'missing')}" for key in entry.versions)
            return f"it holds for {entry.ranges}, and this run has {now}"
        gone = all(_no_longer_shows(entry, result) for result in results)
        if not gone or entry.intermittent or ("*" in name and not self.is_fixed(number, name)):
            return None
        statuses = sorted({result.status for result in results})
        # A pass is reported as fixed.
        return None if statuses == ["pass"] else f"no failure now, but {' or '.join(statuses)}"


def _no_longer_shows(entry: KnownEntry, result: Result) -> bool:
    return entry.is_tested_by(result) and result.status not in ("fail", entry.status)


def audited(run: Results) -> Results:
    """Returns the run with `stale` filled in, and the passes under a fixed pattern marked fixed."""
    stored = run.asked.get("known", ())
    if not (stored or "passed" in run.asked):
        return run
    entries = recorded_entries(run)
    audit = StaleEntries(run, entries)
    fixed: dict[tuple[str, str, str], str] = {}
    stale = []
    for number, entry in enumerate(entries):
        stale_names = defaultdict(list)
        for name in entry.case:
            if "*" in name and not entry.failing and audit.is_fixed(number, name):
                passes = (r for r in audit.current(number, name) if r.status == "pass")
                fixed |= {result.key: entry.reason for result in passes}
            if why := audit.why_stale(number, name):
                stale_names[why].append(name)
        place = {"file": stored[number]["file"], "entry": stored[number]["entry"]}
        for why, cases in stale_names.items():
            stale.append(
                {**place, "case": cases, "target": entry.target, "why": why, "reason": entry.reason}
            )
    results = [
        replace(r, fixed=True, baseline=fixed[r.key]) if r.key in fixed and not r.fixed else r
        for r in run.results
    ]
    return replace(run, results=tuple(results), stale=(*stale, *_lost_passes(run)))


def record(file: str, entries: Sequence[KnownEntry | PassedEntry]) -> list[dict[str, Any]]:
    """Converts entries for results.json, so that a merged run can be audited without the files."""
    return [
        {
            "file": file,
            "entry": number,
            **entry.model_dump(exclude_defaults=True, exclude={"recorded"}),
        }
        for number, entry in enumerate(entries, 1)
    ]


def recorded_entries(run: Results) -> list[KnownEntry]:
    """The `[[known]]` entries of the user's baselines that the run was made with."""
    return [stored_entry(stored) for stored in run.asked.get("known", ())]


def stored_entry(stored: dict[str, Any]) -> KnownEntry:
    """Reads back one `[[known]]` entry from the form that results.json has."""
    return KnownEntry.model_validate(
        {k: v for k, v in stored.items() if k in KnownEntry.model_fields}
    )


def _lost_passes(run: Results) -> Iterator[dict[str, Any]]:
    """Yields a `stale` item for the recorded passes that the run should have had, and lacks."""
    if not is_whole(run):
        return
    keys = {result.key for result in run.results}
    ran = {(result.target, result.check, scope_of(result.case)) for result in run.results}
    checks = {result.check for result in run.results}
    opened = {name for name, info in run.targets.items() if info.available}
    selection = run.asked.get("selection", ())
    should_have_run = _should_have_run(run)
    for table in run.asked.get("passed", ()):
        target, check = table["target"], table["check"]
        cases = [c for c in table["case"] if (c, target, check) not in keys and should_have_run(c)]
        if target in opened:
            missing, why = "case", "it passed, and is no case of this run"
            # A model gets some checks only on request, but a test has its check by itself.
            tests_ran = f"check {check}" in selection or not _was_given(selection, "check")
            cases = [
                case
                for case in cases
                if (target, check, scope_of(case)) in ran or ("::" in case and tests_ran)
            ]
        elif _was_given(selection, "target") or target.removesuffix(DRY_SUFFIX) in opened:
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


def _should_have_run(run: Results) -> Callable[[str], bool]:
    """Makes a test of whether the run has a case, or ran its whole suite, folder or file."""
    cases = {result.case for result in run.results}
    scopes = set(map(scope_of, cases))
    if {"suite core", "suite vendor"}.isdisjoint(run.asked.get("selection", ())):
        scopes.discard("core")  # plain pytest may run some of its files

    def should_have_run(case: str) -> bool:
        if case in cases:
            return True
        if is_shipped(case):
            return scope_of(case) in scopes
        prefixes = run.asked.get("test_paths" if scope_of(case) == "tests" else "folders", ())
        if case.startswith(("/", "~/", "../")):  # outside the project, whose own prefix is empty
            prefixes = [prefix for prefix in prefixes if prefix]
        return case.removeprefix("./").startswith(tuple(prefixes))

    return should_have_run


def _was_given(selection: Sequence[str], option: str) -> bool:
    """True if the run's command narrowed the selection with this option."""
    return any(word.startswith(f"{option} ") and word != "check default" for word in selection)
