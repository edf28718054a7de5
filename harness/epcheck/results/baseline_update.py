"""Updates a baseline file to match a run, for `epcheck baseline`.

It revises the existing entries, adds entries for new failures and unproven results, and records the
passes. What the run didn't test stays as it is.
"""

import functools
import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

import pydantic

from epcheck.baselines import budget_sizes, stale, version_ranges
from epcheck.baselines import file as baseline
from epcheck.baselines.case_names import endings
from epcheck.baselines.file import BaselineFile, KnownEntry, is_excluded, outcomes_of
from epcheck.baselines.recorded_failures import RecordedFailure, as_toml, difference, record_of
from epcheck.baselines.text import BaselineText, TomlTable
from epcheck.errors import InputError
from epcheck.lines import first_line
from epcheck.records.results import Result, Results
from epcheck.results import findings, proof
from epcheck.suites.scopes import scope_of
from epcheck.textfiles import describe

UNREVIEWED = "Not reviewed: "
"""Starts a generated reason, until a person replaces it."""
_FEW_OPS = _FEW_SUBJECTS = 3
_DROPPED = "dropped, as the known failure is gone or has changed"
_Key = tuple[str, str, str]


class BaselineUpdate:
    """One update of a baseline: `file` is what it says now, and `apply` edits its `text`.

    With `prune`, stale entries and the passes of cases that are gone are dropped too.
    """

    def __init__(self, run: Results, file: BaselineFile, text: BaselineText, prune: bool) -> None:
        run = replace(run, results=tuple(map(_as_observed, run.results)))
        self._run, self._file, self._text, self._prune = run, file, text, prune
        # A lost pass is accepted by removing it from `[[passed]]`, and then may need no entry.
        without_past = [replace(r, metrics=r.metrics | {"was": None}) for r in run.results]
        gaps = proof.gaps(replace(run, results=tuple(without_past)))
        unproven = {result.key for gap in gaps for result in gap.results}
        self._to_excuse = {
            result.key
            for result in run.results
            if (result.status == "fail" and (result.known or not result.ort_fault))
            or (proof.falls_short(result) and result.key in unproven)
        }
        self._audit = stale.StaleEntries(run, file.known)
        self._used_by_the_run = baseline.EntryIndex(stale.recorded_entries(run))
        self._covered: set[_Key] = set()
        """The results that an existing entry still excuses."""
        self._earlier_entry: dict[_Key, KnownEntry] = {}
        self._new_entries: dict[str, dict[str, Any]] = {}
        """By the `repr` of their `_shared_values`, so that like failures share an entry."""
        self._unreviewed: dict[str, tuple[TomlTable, list[str], list[RecordedFailure]]] = {}
        """The existing entries that new cases may join, keyed likewise, with names and records."""
        self.changes: dict[str, list[_Key]] = defaultdict(list)
        """The affected results, under a description of each kind of change."""

    def apply(self) -> None:
        """Edits the text, without writing it, and fills in `changes`."""
        for number, table in enumerate(self._text.named("known")):
            self._revise(number, table)
        for result in self._run.results:
            if is_excluded(result):
                self.changes["left out, as bad input or a fault in epcheck"].append(result.key)
            elif result.key in self._to_excuse and result.key not in self._covered:
                self._add_entry_for(result)
        for signature, values in self._new_entries.items():
            cases, records = values.pop("case"), values.pop("recorded")
            if signature in self._unreviewed:
                table, names, old_records = self._unreviewed[signature]
                table.set("case", sorted({*names, *cases}))
                if records:
                    table.set("recorded", as_toml([*old_records, *records]))
            else:
                recorded = {"recorded": as_toml(records)} if records else {}
                self._text.add("known", {"case": sorted(set(cases)), **values, **recorded})
        self._record_passes()

    def _revise(self, number: int, table: TomlTable) -> None:
        """Updates an existing `[[known]]` table, or removes it if none of its names is left."""
        entry = self._widened(number, table)
        names, failing, records = [], set(entry.failing), dict(entry.records)
        for name in entry.case:
            matched = self._audit.matched[number, name]
            current = [r for r in matched if entry.holds_for(self._versions(r))]
            recurring = self._update_limit(entry, table, [r for r in current if _recurs(entry, r)])
            recurring = [r for r in recurring if self._update_record(entry, r, records)]
            self._covered.update(r.key for r in recurring)
            self._earlier_entry |= {r.key: entry for r in matched}
            gone = {r.key for r in current if entry.is_tested_by(r) and not entry.intermittent}
            gone -= {r.key for r in recurring}
            gone_everywhere = {case for case, _, _ in gone if _keys_of(entry, case) <= gone}
            if "*" in name and not entry.intermittent:
                failing = (failing - gone_everywhere) | {r.case for r in recurring}
            for case in gone_everywhere:
                records.pop(case, None)
            if not self._drop_name(number, entry, name, gone, bool(recurring)):
                names.append(name)
        if names:
            self._write_entry(entry, table, names, failing, records)
        else:
            self._text.tables.remove(table)

    def _write_entry(
        self,
        entry: KnownEntry,
        table: TomlTable,
        names: list[str],
        failing: set[str],
        records: dict[str, list[RecordedFailure]],
    ) -> None:
        """Sets an entry's cases and records in its table, where they have changed."""
        if names != entry.case:
            table.set("case", names)
        if failing != set(entry.failing):
            table.set("failing", sorted(failing))
        kept = []
        for case, of_case in records.items():
            if any(baseline.matches(name, case) for name in names):
                kept += of_case
        if as_toml(kept) != as_toml(entry.recorded):
            table.set("recorded", as_toml(kept))
        # New cases join only an entry whose reason was generated, not one that a person wrote.
        if entry.reason.startswith(UNREVIEWED) and entry.at_most is None:
            self._unreviewed[repr(_shared_values(entry))] = table, names, kept

    def _update_record(
        self, entry: KnownEntry, result: Result, records: dict[str, list[RecordedFailure]]
    ) -> bool:
        """Updates a case's `records` to its failure. Returns False if that needs a new entry."""
        now, before = record_of(result), records.get(result.case, [])
        if now is None:
            return True
        if now.copies:
            if replaced := entry.replaced_copies(result):
                self.changes[f"REPLACED copies, accepted ({replaced})"].append(result.key)
            elif all(record.target != now.target for record in before):
                self.changes["copies recorded"].append(result.key)
            records[result.case] = [*(r for r in before if r.target != now.target), now]
            return True
        matching = [record for record in before if not difference(record, now, entry.varies)]
        # One record stands for one failure only where the entry is about one target and check.
        single = not (baseline.is_broad(entry) or entry.varies)
        if not before:
            records[result.case] = [now]
            self.changes["failure recorded"].append(result.key)
        elif not matching and single and not entry.reason.startswith(UNREVIEWED):
            return False  # a person's reason is about the failure that they saw
        elif not matching:
            records[result.case] = [now] if single else [*before, now]
            self.changes["CHANGED, accepted"].append(result.key)
        elif single and now.outputs and difference(now, matching[0]):
            records[result.case] = [now]
            self.changes["smaller, so its record is lowered"].append(result.key)
        return True

    def _update_limit(
        self, entry: KnownEntry, table: TomlTable, results: list[Result]
    ) -> list[Result]:
        """Sets `at_most` to a budget failure's size, and returns the results within the limit.

        The limit changes only if the entry is about a single case, target and check.
        """
        grown = [result for result in results if entry.is_exceeded_by(result)]
        self.changes["GROWN, accepted"] += [result.key for result in grown]
        if not results or entry.case != [results[0].case] or baseline.is_broad(entry):
            return [result for result in results if not entry.is_exceeded_by(result)]
        worst = max(results, key=lambda result: budget_sizes.size_of(result) or 0)
        limit, is_count = budget_sizes.limit_for(worst), budget_sizes.count_in_words(worst)
        shrunk = is_count and (limit or 0) < (entry.at_most or 0)
        # With the old limit, the count could rise again without a failure.
        lowers = shrunk and _keys_of(entry, worst.case) <= {result.key for result in results}
        if lowers:
            self.changes["smaller, so at_most is lowered"].append(worst.key)
        if grown or lowers:
            table.set("at_most", limit)
        has_changed = grown or lowers or entry.replaced_copies(worst)
        if has_changed and is_count and entry.reason.startswith(UNREVIEWED):
            table.set("reason", UNREVIEWED + _default_reason(worst))
        return results

    def _drop_name(
        self, number: int, entry: KnownEntry, name: str, gone: set[_Key], recurs: bool
    ) -> bool:
        """Returns True if a name must leave its entry, because it is stale or its failure `gone`.

        Where the failure is gone only on some targets or checks, the others get new entries.
        """
        if self._prune and not recurs and self._audit.why_stale(number, name):
            self.changes["stale, pruned"] += sorted(_keys_of(entry, name))
            return True
        if "*" in name:
            fixed = not recurs and self._audit.is_fixed(number, name)
            if fixed:
                self.changes[_DROPPED] += sorted(_keys_of(entry, name))
            return fixed
        keys = _keys_of(entry, name)
        if not keys & gone:
            return False
        self.changes[_DROPPED] += sorted(keys & gone)
        for _, target, check in sorted(keys - gone):
            self._add(name, entry.model_copy(update={"target": [target], "check": [check]}))
        return True

    def _widened(self, number: int, table: TomlTable) -> KnownEntry:
        """Extends an entry to the run's versions, if all its failures recur under them."""
        entry = self._file.known[number]
        matched = [result for name in entry.case for result in self._audit.matched[number, name]]
        out_of_range = [result for result in matched if not entry.holds_for(self._versions(result))]
        recurring = {result.key for result in out_of_range if _recurs(entry, result)}
        if not recurring or not all(_keys_of(entry, name) <= recurring for name in entry.case):
            return entry
        if not (wider := version_ranges.widened(entry.versions, self._versions(out_of_range[0]))):
            return entry
        table.set("versions", wider)
        self.changes["extended to this run's versions"] += sorted(recurring)
        return entry.model_copy(update={"versions": entry.versions | wider})

    def _add_entry_for(self, result: Result) -> None:
        """Adds an entry for a failure or an unproven result that no entry of the file excuses."""
        earlier = self._earlier_entry.get(result.key)
        if result.known and not earlier:
            earlier = next(iter(self._used_by_the_run.about(result)), None)
            if earlier is None:
                return  # a shipped baseline or an xfail mark has it
        reason = UNREVIEWED + (self._finding_titles.get(result.key) or _default_reason(result))
        now = record_of(result)
        if earlier and _is_the_same_failure(earlier, result):
            reason = earlier.reason
        elif earlier and not earlier.reason.startswith(UNREVIEWED):
            reason += f" (before, {' or '.join(sorted(earlier.outcomes))}: {earlier.reason})"
        failed = result.status == "fail"
        entry = {
            "case": result.case,
            "target": result.target or [],
            "check": result.check,
            "kind": sorted(outcomes_of(result)) if failed else [],
            "status": None if failed else result.status,
            "recorded": [now] if now else [],
            "blame": None if result.blame == "unknown" else result.blame,
            "intermittent": "attempts" in result.metrics or result.metrics.get("repeats") is False,
            "at_most": budget_sizes.limit_for(result),
            "versions": version_ranges.pinned(version_ranges.under_test(self._run, result)),
            "reason": reason,
        }
        try:
            self._add(result.case, KnownEntry.model_validate(entry))
        except pydantic.ValidationError as error:  # such as a check that only a later release has
            raise InputError(f"no baseline can list {result.case}: {describe(error)}") from error
        self.changes["added as known" if failed else "NOT PROVEN, accepted"].append(result.key)

    @functools.cached_property
    def _finding_titles(self) -> dict[_Key, str]:
        """The finding of each suite failure, as a reason, so that one finding makes one entry."""
        return {
            result.key: f"{finding.about(_FEW_SUBJECTS)}: {finding.title}"
            for finding in findings.group(self._run.results)
            if finding.is_generated and finding.example.kind != "budget"
            for result in finding.results
        }

    def _add(self, case: str, entry: KnownEntry) -> None:
        """Puts a case into the new entry that has the same values as `entry`."""
        values = _shared_values(entry)
        new = self._new_entries.setdefault(repr(values), values | {"case": [], "recorded": []})
        new["case"].append(case)
        new["recorded"] += [record for record in entry.recorded if record.case == case]

    def _record_passes(self) -> None:
        """Adds the run's passes to the `[[passed]]` tables, and removes the lost ones."""
        tested: dict[tuple[str, str], list[Result]] = defaultdict(list)
        for result in self._run.results:
            opened = result.target and self._run.targets[result.target].available
            if opened and not is_excluded(result):
                tested[result.target or "", result.check].append(result)
        for entry in self._run.stale:
            if entry.get("missing") == "case":
                tested.setdefault((entry["target"][0], entry["check"]), [])
        tables = list(zip(self._file.passed, self._text.named("passed"), strict=True))
        for place, results in sorted(tested.items()):
            existing = [(old, table) for old, table in tables if (old.target, old.check) == place]
            before = {case for old, _ in existing for case in old.case}
            passes = [r for r in results if r.status == "pass" and self._tested_every_entry(r)]
            added = {r.case for r in passes} - before
            lost = {r.case for r in results if _has_stopped_passing(r)} & before
            lost |= self._missed_by_the_run(place, before)
            if self._prune and stale.is_whole(self._run):
                ran = {scope_of(r.case) for r in results}
                lost |= {c for c in before - {r.case for r in results} if scope_of(c) in ran}
            self.changes["added as passed"] += [(case, *place) for case in sorted(added)]
            self.changes["NO LONGER PASSING, accepted"] += [(c, *place) for c in sorted(lost)]
            versions = version_ranges.under_test(self._run, passes[0]) if passes else {}
            if added and not existing:
                head = {
                    "target": place[0],
                    "check": place[1],
                    **({"seen": versions} if versions else {}),
                }
                self._text.add("passed", head | {"case": sorted(added)})
            for old, table in existing:
                self._revise_passes(table, old.case, added, lost)
                if versions and versions != old.seen:
                    table.set("seen", versions)
                added = set()  # the first table has taken them

    def _missed_by_the_run(self, place: tuple[str, str], passed: set[str]) -> set[str]:
        """The recorded passes that made the run red by their absence, under the file's names."""
        missing = set()
        for entry in self._run.stale:
            if entry.get("missing") == "case" and (entry["target"][0], entry["check"]) == place:
                for case in entry["case"]:
                    missing.update([name for name in endings(case) if name in passed][:1])
        return missing

    def _tested_every_entry(self, result: Result) -> bool:
        """False if the pass says nothing of a known failure, as when the run had no budget."""
        return all(entry.is_tested_by(result) for entry in self._audit.index.about(result))

    def _revise_passes(
        self, table: TomlTable, old: list[str], added: set[str], lost: set[str]
    ) -> None:
        cases = {*old, *added} - lost
        if not cases:
            self._text.tables.remove(table)
        elif cases != set(old):
            table.set("case", sorted(cases))

    def _versions(self, result: Result) -> dict[str, str]:
        return version_ranges.of_result(self._run, result)


def _as_observed(result: Result) -> Result:
    """Restores the status of a fallback or refusal that failed only as a lost recorded pass."""
    if not (result.metrics.get("regressed") and result.metrics.get("observed")):
        return result
    return replace(result, status=result.metrics["observed"], kind=None, blame=None)


def _has_stopped_passing(result: Result) -> bool:
    """True for all but a pass. A `not_run` counts only if the run reported it as a lost pass."""
    return result.status != "pass" and (result.status != "not_run" or "was" in result.metrics)


def _recurs(entry: KnownEntry, result: Result) -> bool:
    """True if the result has the kind of failure, or the status, that the entry expects."""
    return not is_excluded(result) and outcomes_of(result) <= entry.outcomes


def _is_the_same_failure(entry: KnownEntry, result: Result) -> bool:
    if (result.kind or result.status) not in entry.outcomes:
        return False
    return result.kind == "budget" or entry.why_new(result) is None


def _keys_of(entry: KnownEntry, case: str) -> set[_Key]:
    """The keys of all the results that the entry is about, for one case."""
    return {(case, target, check) for target in entry.target or [""] for check in entry.check}


def _shared_values(entry: KnownEntry) -> dict[str, Any]:
    """The entry's values other than its cases and their records, as the file has them."""
    values = entry.model_dump(exclude={"case", "failing", "recorded"}, exclude_defaults=True)
    values = {k: v[0] if isinstance(v, list) and len(v) == 1 else v for k, v in values.items()}
    return {key: value for key, value in values.items() if value != ""}


def _default_reason(result: Result) -> str:
    """A reason for a new entry. It omits what is particular to a case, so like ones share it."""
    if count := budget_sizes.count_in_words(result):
        return f"{result.case} has {count}"  # an entry of its own, so that its limit can follow it
    ops = " and ".join(sorted(result.ops)) if 0 < len(result.ops) <= _FEW_OPS else result.case
    if result.status != "fail":
        return f"{result.status} of {ops}"
    if result.kind == "mismatch":
        return f"wrong output of {ops}"
    gist = re.sub(r"'[^']*'|\"[^\"]*\"|\[[^\]]*\]", "...", first_line(result.message))
    return f"{ops}: " + re.sub(r"\b\d[\w.]*", "N", gist)[:200]
