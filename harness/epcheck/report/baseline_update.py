"""Brings a baseline in line with a run. What the run didn't test stays as it is."""

import functools
import re
from collections import defaultdict
from typing import Any

from epcheck.records.results import Result, Results
from epcheck.report import baseline, findings, overruns, stale, version_ranges
from epcheck.report.baseline import SLIPPED, Entry, File, is_unfit, kinds_of
from epcheck.report.baseline_text import Table, Text
from epcheck.report.scopes import scope_of

UNREVIEWED = "Not reviewed: "
_FEW_OPS = _FEW_SUBJECTS = 3
_Key = tuple[str, str, str]


class Update:
    def __init__(self, run: Results, file: File, text: Text, prune: bool) -> None:
        self._run, self._file, self._text, self._prune = run, file, text, prune
        self._audit = stale.Audit(run, file.known)
        self._used_by_the_run = baseline.Index(stale.recorded_entries(run))
        self._covered: set[_Key] = set()
        self._earlier: dict[_Key, Entry] = {}
        self._new: dict[str, dict[str, Any]] = {}
        self._open: dict[str, tuple[Table, list[str]]] = {}
        self.changes: dict[str, list[_Key]] = defaultdict(list)

    def apply(self) -> None:
        for number, table in enumerate(self._text.named("known")):
            self._revise(number, table)
        for result in self._run.results:
            if is_unfit(result):
                self.changes["left out, as bad input or a lost worker"].append(result.key)
            elif _is_defect(result) and result.key not in self._covered:
                self._admit(result)
        for signature, values in self._new.items():
            if signature in self._open:
                table, names = self._open[signature]
                table.set("case", sorted({*names, *values["case"]}))
            else:
                self._text.add("known", values | {"case": sorted(set(values["case"]))})
        self._record_passes()

    def _revise(self, number: int, table: Table) -> None:
        entry = self._widened(number, table)
        names, failing = [], set(entry.failing)
        for name in entry.case:
            under = self._audit.under[number, name]
            results = [r for r in under if entry.holds_for(self._versions(r))]
            same = [r for r in results if _is_defect(r) and kinds_of(r) <= set(entry.kind)]
            same = self._within_limit(entry, table, same)
            self._covered.update(r.key for r in same)
            self._earlier |= {r.key: entry for r in under}
            gone = {r.key for r in results if entry.is_tried_by(r) and not entry.intermittent}
            gone -= {r.key for r in same}
            if "*" in name and not entry.intermittent:
                failing -= {key[0] for key in gone if _places(entry, key[0]) <= gone}
                failing |= {r.case for r in same}
            if not self._drops(number, entry, name, gone, bool(same)):
                names.append(name)
        if not names:
            self._text.tables.remove(table)
            return
        if names != entry.case:
            table.set("case", names)
        if failing != set(entry.failing):
            table.set("failing", sorted(failing))
        # A person's reason is never lent to a new case.
        if entry.reason.startswith(UNREVIEWED) and entry.at_most is None:
            self._open[repr(_values(entry))] = table, names

    def _within_limit(self, entry: Entry, table: Table, results: list[Result]) -> list[Result]:
        """An entry's limit follows its count only where it is about no other case."""
        grown = [result for result in results if entry.is_exceeded_by(result)]
        self.changes["GROWN, accepted"] += [result.key for result in grown]
        if not results or entry.case != [results[0].case] or baseline.is_broad(entry):
            return [result for result in results if not entry.is_exceeded_by(result)]
        worst = max(results, key=lambda result: overruns.size_of(result) or 0)
        limit, is_count = overruns.limit_for(worst), overruns.count_in_words(worst)
        shrunk = is_count and (limit or 0) < (entry.at_most or 0)
        # Left as it was, the limit would let what was cured come back unseen.
        if lowers := shrunk and _places(entry, worst.case) <= {result.key for result in results}:
            self.changes["smaller, so at_most is lowered"].append(worst.key)
        if grown or lowers:
            table.set("at_most", limit)
            if is_count and entry.reason.startswith(UNREVIEWED):
                table.set("reason", UNREVIEWED + _symptom(worst))
        return results

    def _drops(self, number: int, entry: Entry, name: str, gone: set[_Key], recurs: bool) -> bool:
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

    def _widened(self, number: int, table: Table) -> Entry:
        """Under new versions, an entry of which everything recurs is extended to them."""
        entry = self._file.known[number]
        under = [self._audit.under[number, name] for name in entry.case]
        other = [r for each in under for r in each if not entry.holds_for(self._versions(r))]
        again = {r.key for r in other if _is_defect(r) and kinds_of(r) <= set(entry.kind)}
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
        if earlier and result.kind in earlier.kind:
            reason = earlier.reason
        elif earlier and not earlier.reason.startswith(UNREVIEWED):
            reason += f" (before, {' or '.join(earlier.kind)}: {earlier.reason})"
        entry = {
            "case": result.case,
            "target": result.target or [],
            "check": result.check,
            "kind": sorted(kinds_of(result)),
            "blame": None if result.blame == "unknown" else result.blame,
            "intermittent": "attempts" in result.metrics or result.metrics.get("repeats") is False,
            "at_most": overruns.limit_for(result),
            "versions": version_ranges.pinned(version_ranges.under_test(self._run, result)),
            "reason": reason,
        }
        self._add(result.case, Entry.model_validate(entry))
        self.changes["added as known"].append(result.key)

    @functools.cached_property
    def _findings(self) -> dict[_Key, str]:
        """So that a suite's failures need no more reasons than the run had findings."""
        return {
            result.key: f"{finding.about(_FEW_SUBJECTS)}: {finding.title}"
            for finding in findings.group(self._run.results)
            if finding.is_generated and finding.example.kind != "budget"
            for result in finding.results
        }

    def _add(self, case: str, entry: Entry) -> None:
        values = _values(entry)
        self._new.setdefault(repr(values), values | {"case": []})["case"].append(case)

    def _record_passes(self) -> None:
        tested: dict[tuple[str, str], list[Result]] = defaultdict(list)
        for result in self._run.results:
            if result.target and not is_unfit(result):
                tested[result.target, result.check].append(result)
        tables = list(zip(self._file.passed, self._text.named("passed"), strict=True))
        for place, results in sorted(tested.items()):
            own = [(old, table) for old, table in tables if (old.target, old.check) == place]
            before = {case for old, _ in own for case in old.case}
            passes = [r for r in results if r.status == "pass" and self._was_tried(r)]
            added = {r.case for r in passes} - before
            lost = {r.case for r in results if r.status in ("fail", *SLIPPED)} & before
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

    def _was_tried(self, result: Result) -> bool:
        """A run without the budget says nothing of a failure to keep it."""
        return all(entry.is_tried_by(result) for entry in self._audit.index.about(result))

    def _revise_passes(self, table: Table, old: list[str], added: set[str], lost: set[str]) -> None:
        cases = {*old, *added} - lost
        if not cases:
            self._text.tables.remove(table)
        elif cases != set(old):
            table.set("case", sorted(cases))

    def _versions(self, result: Result) -> dict[str, str]:
        return version_ranges.of_result(self._run, result)


def _is_defect(result: Result) -> bool:
    """A pass that became a fallback is accepted by striking it from the passes."""
    return result.status == "fail" and not (is_unfit(result) or result.metrics.get("regressed"))


def _places(entry: Entry, case: str) -> set[_Key]:
    return {(case, target, check) for target in entry.target or [""] for check in entry.check}


def _values(entry: Entry) -> dict[str, Any]:
    """All but its cases, as they are written."""
    values = entry.model_dump(exclude={"case", "failing"}, exclude_defaults=True)
    values = {k: v[0] if isinstance(v, list) and len(v) == 1 else v for k, v in values.items()}
    return {key: value for key, value in values.items() if value != ""}


def _symptom(result: Result) -> str:
    """Without what is particular to one case, so that like failures share an entry."""
    if count := overruns.count_in_words(result):
        return f"{result.case} has {count}"  # an entry of its own, so that its limit can follow it
    ops = " and ".join(sorted(result.ops)) if 0 < len(result.ops) <= _FEW_OPS else result.case
    if result.kind == "mismatch":
        return f"wrong output of {ops}"
    gist = re.sub(r"'[^']*'|\"[^\"]*\"|\[[^\]]*\]", "...", result.message.partition("\n")[0])
    return f"{ops}: " + re.sub(r"\b\d[\w.]*", "N", gist)[:200]
