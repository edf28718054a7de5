"""Brings a baseline in line with a run. What the run didn't test stays as it is."""

import functools
import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

from epcheck.baselines import budget_sizes, stale, version_ranges
from epcheck.baselines import file as baseline
from epcheck.baselines.case_names import endings
from epcheck.baselines.file import BaselineFile, KnownEntry, is_unfit, outcomes_of
from epcheck.baselines.recorded_failures import RecordedFailure, difference, record_of, written
from epcheck.baselines.text import BaselineText, TomlTable
from epcheck.records.results import Result, Results
from epcheck.results import findings, proof
from epcheck.suites.scopes import scope_of

UNREVIEWED = "Not reviewed: "
_FEW_OPS = _FEW_SUBJECTS = 3
_Key = tuple[str, str, str]


class BaselineUpdate:
    def __init__(self, run: Results, file: BaselineFile, text: BaselineText, prune: bool) -> None:
        run = replace(run, results=tuple(map(_as_observed, run.results)))
        self._run, self._file, self._text, self._prune = run, file, text, prune
        # A pass that is lost is accepted by striking it, and then may need no entry.
        struck = [replace(r, metrics=r.metrics | {"was": None}) for r in run.results]
        gaps = proof.gaps(replace(run, results=tuple(struck)))
        unproven = {result.key for gap in gaps for result in gap.results}
        self._to_excuse = {
            result.key
            for result in run.results
            if result.status == "fail" or (proof.falls_short(result) and result.key in unproven)
        }
        self._audit = stale.StaleEntries(run, file.known)
        self._used_by_the_run = baseline.EntryIndex(stale.recorded_entries(run))
        self._covered: set[_Key] = set()
        self._earlier: dict[_Key, KnownEntry] = {}
        self._new: dict[str, dict[str, Any]] = {}
        self._open: dict[str, tuple[TomlTable, list[str], list[RecordedFailure]]] = {}
        self.changes: dict[str, list[_Key]] = defaultdict(list)

    def apply(self) -> None:
        for number, table in enumerate(self._text.named("known")):
            self._revise(number, table)
        for result in self._run.results:
            if is_unfit(result):
                self.changes["left out, as bad input or epcheck's own trouble"].append(result.key)
            elif result.key in self._to_excuse and result.key not in self._covered:
                self._admit(result)
        for signature, values in self._new.items():
            cases, records = values.pop("case"), values.pop("recorded")
            if signature in self._open:
                table, names, old_records = self._open[signature]
                table.set("case", sorted({*names, *cases}))
                if records:
                    table.set("recorded", written([*old_records, *records]))
            else:
                recorded = {"recorded": written(records)} if records else {}
                self._text.add("known", {"case": sorted(set(cases)), **values, **recorded})
        self._record_passes()

    def _revise(self, number: int, table: TomlTable) -> None:
        entry = self._widened(number, table)
        names, failing, records = [], set(entry.failing), dict(entry.records)
        for name in entry.case:
            under = self._audit.under[number, name]
            results = [r for r in under if entry.holds_for(self._versions(r))]
            same = [result for result in results if _recurs(entry, result)]
            same = self._within_limit(entry, table, same)
            same = [result for result in same if self._record(entry, result, records)]
            self._covered.update(r.key for r in same)
            self._earlier |= {r.key: entry for r in under}
            gone = {r.key for r in results if entry.is_tried_by(r) and not entry.intermittent}
            gone -= {r.key for r in same}
            if "*" in name and not entry.intermittent:
                failing -= {key[0] for key in gone if _places(entry, key[0]) <= gone}
                failing |= {r.case for r in same}
            for case in {key[0] for key in gone if _places(entry, key[0]) <= gone}:
                records.pop(case, None)
            if not self._drops(number, entry, name, gone, bool(same)):
                names.append(name)
        if not names:
            self._text.tables.remove(table)
            return
        if names != entry.case:
            table.set("case", names)
        if failing != set(entry.failing):
            table.set("failing", sorted(failing))
        kept = [
            record
            for case, each in records.items()
            if any(baseline.matches(name, case) for name in names)
            for record in each
        ]
        if written(kept) != written(entry.recorded):
            table.set("recorded", written(kept))
        # A person's reason is never lent to a new case.
        if entry.reason.startswith(UNREVIEWED) and entry.at_most is None:
            self._open[repr(_values(entry))] = table, names, kept

    def _record(
        self, entry: KnownEntry, result: Result, records: dict[str, list[RecordedFailure]]
    ) -> bool:
        """Brings a case's records in line with its failure. False if that needs a new entry."""
        now, before = record_of(result), records.get(result.case, [])
        if now is None:
            return True
        within = [each for each in before if not difference(each, now, entry.varies)]
        # One record stands for one failure only where the entry is about one target and check.
        alone = not (baseline.is_broad(entry) or entry.varies)
        if not before:
            records[result.case] = [now]
            self.changes["failure recorded"].append(result.key)
        elif not within and alone and not entry.reason.startswith(UNREVIEWED):
            return False  # a person's reason is about the failure that they saw
        elif not within:
            records[result.case] = [now] if alone else [*before, now]
            self.changes["CHANGED, accepted"].append(result.key)
        elif alone and now.outputs and difference(now, within[0]):
            records[result.case] = [now]
            self.changes["smaller, so its record is lowered"].append(result.key)
        return True

    def _within_limit(
        self, entry: KnownEntry, table: TomlTable, results: list[Result]
    ) -> list[Result]:
        """An entry's limit follows its count only where it is about no other case."""
        grown = [result for result in results if entry.is_exceeded_by(result)]
        self.changes["GROWN, accepted"] += [result.key for result in grown]
        if not results or entry.case != [results[0].case] or baseline.is_broad(entry):
            return [result for result in results if not entry.is_exceeded_by(result)]
        worst = max(results, key=lambda result: budget_sizes.size_of(result) or 0)
        limit, is_count = budget_sizes.limit_for(worst), budget_sizes.count_in_words(worst)
        shrunk = is_count and (limit or 0) < (entry.at_most or 0)
        # Left as it was, the limit would let what was cured come back unseen.
        if lowers := shrunk and _places(entry, worst.case) <= {result.key for result in results}:
            self.changes["smaller, so at_most is lowered"].append(worst.key)
        if grown or lowers:
            table.set("at_most", limit)
            if is_count and entry.reason.startswith(UNREVIEWED):
                table.set("reason", UNREVIEWED + _symptom(worst))
        return results

    def _drops(
        self, number: int, entry: KnownEntry, name: str, gone: set[_Key], recurs: bool
    ) -> bool:
        if self._prune and not recurs and self._audit.why_stale(number, name):
            self.changes["stale, pruned"] += sorted(_places(entry, name))
            return True
        if "*" in name:
            if cured := not recurs and self._audit.is_cured(number, name):
                self.changes["no longer failing so, dropped"] += sorted(_places(entry, name))
            return cured
        places = _places(entry, name)
        if not places & gone:
            return False
        self.changes["no longer failing so, dropped"] += sorted(places & gone)
        for _, target, check in sorted(places - gone):
            self._add(name, entry.model_copy(update={"target": [target], "check": [check]}))
        return True

    def _widened(self, number: int, table: TomlTable) -> KnownEntry:
        """Under new versions, an entry of which everything recurs is extended to them."""
        entry = self._file.known[number]
        under = [self._audit.under[number, name] for name in entry.case]
        other = [r for each in under for r in each if not entry.holds_for(self._versions(r))]
        again = {result.key for result in other if _recurs(entry, result)}
        if not again or not all(_places(entry, name) <= again for name in entry.case):
            return entry
        if not (wider := version_ranges.widened(entry.versions, self._versions(other[0]))):
            return entry
        table.set("versions", wider)
        self.changes["extended to this run's versions"] += sorted(again)
        return entry.model_copy(update={"versions": entry.versions | wider})

    def _admit(self, result: Result) -> None:
        earlier = self._earlier.get(result.key)
        if result.known and not earlier:
            earlier = next(iter(self._used_by_the_run.about(result)), None)
            if earlier is None:
                return  # a shipped baseline or an xfail mark has it
        reason = UNREVIEWED + (self._findings.get(result.key) or _symptom(result))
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
        self._add(result.case, KnownEntry.model_validate(entry))
        self.changes["added as known" if failed else "NOT PROVEN, accepted"].append(result.key)

    @functools.cached_property
    def _findings(self) -> dict[_Key, str]:
        """So that a suite's failures need no more reasons than the run had findings."""
        return {
            result.key: f"{finding.about(_FEW_SUBJECTS)}: {finding.title}"
            for finding in findings.group(self._run.results)
            if finding.is_generated and finding.example.kind != "budget"
            for result in finding.results
        }

    def _add(self, case: str, entry: KnownEntry) -> None:
        values = _values(entry)
        new = self._new.setdefault(repr(values), values | {"case": [], "recorded": []})
        new["case"].append(case)
        new["recorded"] += [record for record in entry.recorded if record.case == case]

    def _record_passes(self) -> None:
        tested: dict[tuple[str, str], list[Result]] = defaultdict(list)
        for result in self._run.results:
            if (
                result.target
                and self._run.targets[result.target].available
                and not is_unfit(result)
            ):
                tested[result.target, result.check].append(result)
        for entry in self._run.stale:
            if entry.get("missing") == "case":
                tested.setdefault((entry["target"][0], entry["check"]), [])
        tables = list(zip(self._file.passed, self._text.named("passed"), strict=True))
        for place, results in sorted(tested.items()):
            own = [(old, table) for old, table in tables if (old.target, old.check) == place]
            before = {case for old, _ in own for case in old.case}
            passes = [r for r in results if r.status == "pass" and self._was_tried(r)]
            added = {r.case for r in passes} - before
            lost = {r.case for r in results if _has_stopped_passing(r)} & before
            lost |= self._missed_by_the_run(place, before)
            if self._prune and stale.is_whole(self._run):
                ran = {scope_of(r.case) for r in results}
                lost |= {c for c in before - {r.case for r in results} if scope_of(c) in ran}
            self.changes["added as passed"] += [(case, *place) for case in sorted(added)]
            self.changes["NO LONGER PASSING, accepted"] += [(c, *place) for c in sorted(lost)]
            seen = version_ranges.under_test(self._run, passes[0]) if passes else {}
            if added and not own:
                head = {"target": place[0], "check": place[1], **({"seen": seen} if seen else {})}
                self._text.add("passed", head | {"case": sorted(added)})
            for old, table in own:
                self._revise_passes(table, old.case, added, lost)
                if seen and seen != old.seen:
                    table.set("seen", seen)
                added = set()

    def _missed_by_the_run(self, place: tuple[str, str], passed: set[str]) -> set[str]:
        """The recorded passes that made the run red by their absence, under the file's names."""
        missing = set()
        for entry in self._run.stale:
            if entry.get("missing") == "case" and (entry["target"][0], entry["check"]) == place:
                for case in entry["case"]:
                    missing.update([name for name in endings(case) if name in passed][:1])
        return missing

    def _was_tried(self, result: Result) -> bool:
        """A run without the budget says nothing of a failure to keep it."""
        return all(entry.is_tried_by(result) for entry in self._audit.index.about(result))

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
    """A pass that became a fallback failed only because the baseline has it as passed."""
    if not result.metrics.get("regressed"):
        return result
    return replace(result, status=result.metrics["observed"], kind=None, blame=None)


def _has_stopped_passing(result: Result) -> bool:
    """Not being run counts only where the run held that against it."""
    return result.status != "pass" and (result.status != "not_run" or "was" in result.metrics)


def _recurs(entry: KnownEntry, result: Result) -> bool:
    return not is_unfit(result) and outcomes_of(result) <= entry.outcomes


def _is_the_same_failure(entry: KnownEntry, result: Result) -> bool:
    if (result.kind or result.status) not in entry.outcomes:
        return False
    return result.kind == "budget" or entry.why_new(result) is None


def _places(entry: KnownEntry, case: str) -> set[_Key]:
    return {(case, target, check) for target in entry.target or [""] for check in entry.check}


def _values(entry: KnownEntry) -> dict[str, Any]:
    """All but its cases, as they are written."""
    values = entry.model_dump(exclude={"case", "failing", "recorded"}, exclude_defaults=True)
    values = {k: v[0] if isinstance(v, list) and len(v) == 1 else v for k, v in values.items()}
    return {key: value for key, value in values.items() if value != ""}


def _symptom(result: Result) -> str:
    """Without what is particular to one case, so that like failures share an entry."""
    if count := budget_sizes.count_in_words(result):
        return f"{result.case} has {count}"  # an entry of its own, so that its limit can follow it
    ops = " and ".join(sorted(result.ops)) if 0 < len(result.ops) <= _FEW_OPS else result.case
    if result.status != "fail":
        return f"{result.status} of {ops}"
    if result.kind == "mismatch":
        return f"wrong output of {ops}"
    gist = re.sub(r"'[^']*'|\"[^\"]*\"|\[[^\]]*\]", "...", result.message.partition("\n")[0])
    return f"{ops}: " + re.sub(r"\b\d[\w.]*", "N", gist)[:200]
