"""Applies baseline entries to a result: it may be known, accepted, fixed or a regression."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from epcheck.baselines import budget_sizes
from epcheck.baselines.file import (
    NOT_RUN_BY_PROVIDER,
    BaselineFile,
    EntryIndex,
    KnownEntry,
    PassedEntry,
    is_broad,
    is_excluded,
    matches,
    outcomes_of,
)
from epcheck.baselines.recorded_failures import record_of
from epcheck.records.results import Result


class Baseline:
    """The user's baseline files and the shipped ones, applied together."""

    def __init__(self, files: Sequence[BaselineFile], shipped: Sequence[BaselineFile] = ()) -> None:
        self._index = EntryIndex(entry for file in (*files, *shipped) for entry in file.known)
        self._users_entries = {id(entry) for file in files for entry in file.known}
        self._passed = {
            (case, table.target, table.check): table
            for file in files
            for table in file.passed
            for case in table.case
        }

    def judge(
        self, result: Result, versions: Mapping[str, str], stack: Mapping[str, str]
    ) -> Result:
        """Marks a result as known, accepted or fixed, or fails it if it lost a recorded pass.

        `versions` are those in use. `stack` maps a stacked target's members to their providers.
        """
        entries = self._index.about(result)
        users_entries = [entry for entry in entries if id(entry) in self._users_entries]
        result = _enforce_limit(result, users_entries, versions)
        if passed := self._passed.get(result.key):
            return self._judge_recorded_pass(result, entries, versions, passed)
        judged = _apply(entries, result, versions)
        if stack and judged.newly_failed:
            as_members = (replace(result, target=member) for member in stack)
            entries = [entry for member in as_members for entry in self._index.about(member)]
            return through_members(entries, judged, versions, stack)
        return judged

    def _judge_recorded_pass(
        self,
        result: Result,
        entries: Sequence[KnownEntry],
        versions: Mapping[str, str],
        passed: PassedEntry,
    ) -> Result:
        # Neither a pattern nor what failed on other hardware excuses a recorded pass.
        entries = [
            entry
            for entry in entries
            if entry.intermittent
            or (result.case in entry.names and id(entry) in self._users_entries)
        ]
        judged = _apply(entries, result, versions)
        if result.status == "pass":
            # A broad entry isn't fixed: it may be about another target or check that still fails.
            return result if any(map(is_broad, entries)) else judged
        if result.status in NOT_RUN_BY_PROVIDER and not judged.accepted:
            return _regressed(result, passed)
        if judged.known or judged.accepted or is_excluded(result):
            return judged
        note = judged.baseline or _passed_before(passed)
        return replace(judged, baseline=note, metrics=judged.metrics | {"was": "pass"})


def _enforce_limit(
    result: Result, entries: Sequence[KnownEntry], versions: Mapping[str, str]
) -> Result:
    """Fails a pass that is over the entries' `at_most`, or has other copies than they record.

    That applies only if the run set no budget.
    """
    limits = [entry.at_most for entry in entries if entry.at_most is not None]
    if not limits or result.status != "pass" or "budget" in result.metrics:
        return result
    failed = replace(result, status="fail", kind="budget", blame="model")
    count = budget_sizes.count_in_words(failed)
    if count and (budget_sizes.size_of(failed) or 0) > max(limits):
        return replace(failed, message=f"{count}, over the baseline's limit of {max(limits):,}")
    # Entries for other versions have other copies, so they count only if none is for these.
    limiting = [entry for entry in entries if entry.at_most is not None]
    current = [entry for entry in limiting if entry.holds_for(versions)] or limiting
    if count and all(entry.replaced_copies(failed) for entry in current):
        return replace(failed, message=f"{count}, but not those that the baseline records")
    return result


def _passed_before(passed: PassedEntry) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in passed.seen.items())
    return "it passed before" + (f", with {versions}" if versions else "")


def _regressed(result: Result, passed: PassedEntry) -> Result:
    """Turns a fallback or a refusal into a failure, because the case is recorded as passed."""
    now = "falls back" if result.status == "fallback" else "is unsupported"
    return replace(
        result,
        status="fail",
        kind="invariant",
        blame="provider" if result.status == "fallback" else "unknown",
        message=f"it used to pass, and now {now}: {result.message}",
        baseline=_passed_before(passed),
        metrics=result.metrics | {"observed": result.status, "was": "pass", "regressed": True},
    )


def apply(entries: Sequence[KnownEntry], result: Result, versions: Mapping[str, str]) -> Result:
    """Applies those of the entries that match the result's case, target and check."""
    matching = [
        entry
        for entry in entries
        if entry.covers(result.target, result.check)
        and any(matches(name, result.case) for name in entry.case)
    ]
    return _apply(matching, result, versions)


def _apply(matching: Sequence[KnownEntry], result: Result, versions: Mapping[str, str]) -> Result:
    """Marks the result as fixed or excused, or notes in `baseline` why no entry excuses it."""
    current = [entry for entry in matching if entry.holds_for(versions)]
    if result.status == "pass":
        # A pattern covers cases that never failed.
        tested = [e for e in current if e.is_tested_by(result) and not e.intermittent]
        fixed = [entry for entry in tested if result.case in entry.seen_failing]
        return replace(result, fixed=True, baseline=fixed[0].reason) if fixed else result
    if result.status != "fail":
        matching = [entry for entry in matching if entry.status]
        current = [entry for entry in current if entry.status]
    if not matching or is_excluded(result):
        return result
    expected = {outcome for entry in current for outcome in entry.outcomes}
    alike = [entry for entry in current if (result.kind or result.status) in entry.outcomes]
    # In a race, a known crash doesn't excuse another attempt's wrong answer.
    if alike and outcomes_of(result) <= expected:
        for entry in alike:
            if entry.why_new(result) is None:
                return _excused(result, entry)
        return replace(result, baseline=f"{alike[0].why_new(result)}: {alike[0].reason}")
    if current:
        outcomes = " or ".join(current[0].kind) or current[0].status
        return replace(result, baseline=f"expected {outcomes}: {current[0].reason}")
    return replace(result, baseline=f"known only for {matching[0].ranges}: {matching[0].reason}")


def _excused(result: Result, entry: KnownEntry) -> Result:
    reason = entry.reason + (" (seen dry)" if entry.seen_dry(result) else "")
    if entry.status:
        return replace(result, accepted=True, baseline=reason)
    metrics = dict(result.metrics)
    if entry.intermittent:
        metrics["intermittent"] = True
    elif result.kind != "budget" and result.case not in entry.records and record_of(result):
        metrics["unrecorded"] = True
    blame = entry.blame or result.blame
    return replace(result, known=True, baseline=reason, blame=blame, metrics=metrics)


def through_members(
    entries: Sequence[KnownEntry],
    result: Result,
    versions: Mapping[str, str],
    stack: Mapping[str, str],
) -> Result:
    """Excuses a stack's failure by a member's known defect, unless that member took no node."""
    nodes = result.metrics.get("nodes")
    for member, provider in stack.items():
        if nodes is not None and provider not in nodes:
            continue
        in_use = {**versions, "plugin": versions.get(f"{member} plugin", "0")}
        if (as_member := apply(entries, replace(result, target=member), in_use)).known:
            reason = f"{as_member.baseline} (known of {member})"
            return replace(as_member, target=result.target, baseline=reason)
    return result
