"""Reads baseline files, and applies their entries to results.

A `[[known]]` entry excuses the failure or status that it records, in the versions that it names. A
`[[passed]]` entry lists cases that must pass again.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import pydantic
from packaging.specifiers import SpecifierSet

from epcheck.baselines import budget_sizes, version_ranges
from epcheck.baselines.recorded_failures import (
    RecordedFailure,
    difference,
    record_of,
    replaced_copies,
)
from epcheck.checks.registry import CHECKS
from epcheck.errors import InputError
from epcheck.records.results import Blame, Kind, Result
from epcheck.records.targets import DRY_SUFFIX
from epcheck.textfiles import ANY_CASE, CaseName, Strict, read_toml, unknown_name, validate

_NOT_RUN_BY_PROVIDER = ("fallback", "unsupported")


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _known_check(check: str) -> str:
    if check not in CHECKS:
        raise ValueError(unknown_name("check", check, CHECKS))
    return check


_NoVerdict = Literal["fallback", "unsupported", "inconclusive", "not_run"]
_Names = Annotated[list[str], pydantic.BeforeValidator(_as_list)]
_Cases = Annotated[list[CaseName], pydantic.BeforeValidator(_as_list)]
_Check = Annotated[str, ANY_CASE, pydantic.AfterValidator(_known_check)]
_Kinds = Annotated[list[Annotated[Kind, ANY_CASE]], pydantic.BeforeValidator(_as_list)]


class KnownEntry(Strict):
    """A `[[known]]` table: a failure, or a lack of a verdict, that is expected of some cases."""

    case: _Cases
    """`*` stands for any text."""
    target: _Names = []  # noqa: RUF012
    """`*` is every target, for a defect of ONNX Runtime's own."""
    check: Annotated[list[_Check], pydantic.BeforeValidator(_as_list)]
    kind: _Kinds = []  # noqa: RUF012
    status: Annotated[_NoVerdict, ANY_CASE] | None = None
    """Given in place of `kind`, to accept a result that neither passes nor fails."""
    reason: Annotated[str, pydantic.StringConstraints(strip_whitespace=True, min_length=1)]
    blame: Annotated[Blame, ANY_CASE] | None = None
    intermittent: bool = False
    at_most: Annotated[int, pydantic.Field(ge=0)] | None = None
    """The largest `budget` failure that the entry excuses."""
    versions: dict[str, str] = {}  # noqa: RUF012
    failing: _Cases = []  # noqa: RUF012
    """The cases that failed under the patterns in `case`, so that each can be reported fixed."""
    recorded: list[RecordedFailure] = []  # noqa: RUF012
    """What each case's failure was."""

    @pydantic.model_validator(mode="after")
    def _kind_or_status(self) -> "KnownEntry":
        if bool(self.kind) == bool(self.status):
            raise ValueError("give either `kind`, for a failure, or `status`")
        return self

    @pydantic.field_validator("versions")
    @classmethod
    def _valid_ranges(cls, versions: dict[str, str]) -> dict[str, str]:
        ranges = {k: f"=={v}" if v[:1].isdigit() else v for k, v in versions.items()}
        return {name: str(SpecifierSet(text)) for name, text in ranges.items()}

    @functools.cached_property
    def names(self) -> frozenset[str]:
        return frozenset(self.case)

    @functools.cached_property
    def seen_failing(self) -> frozenset[str]:
        """The names in `case` and `failing`, which leaves out what only a pattern matches."""
        return self.names.union(self.failing)

    @functools.cached_property
    def records(self) -> dict[str, list[RecordedFailure]]:
        """The recorded failures by case. A case that varies between targets has several."""
        records = defaultdict(list)
        for record in self.recorded:
            records[record.case].append(record)
        return dict(records)

    @property
    def outcomes(self) -> set[str]:
        """The kinds of failure that the entry expects, or its status."""
        return {self.status} if self.status else set(self.kind)

    @property
    def varies(self) -> bool:
        """True if the failure takes several forms, so that its details can't be compared."""
        return self.intermittent or len(self.kind) > 1

    def why_new(self, result: Result) -> str | None:
        """Why a result of the expected kind or status is not the recorded one. None if it is."""
        if self.is_exceeded_by(result):
            return f"known only up to {self.at_most:,}"
        if result.kind == "budget":
            replaced = self.replaced_copies(result)
            return replaced and f"not the recorded copies ({replaced})"
        if (now := record_of(result)) is None:
            return None
        if result.case not in self.records:
            only_by_pattern = result.case not in self.seen_failing
            if self.records and only_by_pattern and not self.intermittent:
                return "this case didn't fail when the entry was recorded"
            return None
        # A real driver's error texts differ from the dry driver's.
        varies = self.varies or self.seen_dry(result)
        reasons = [difference(record, now, varies) for record in self.records[result.case]]
        return reasons[0] if all(reasons) else None

    def covers(self, target: str | None, check: str) -> bool:
        """True if the entry applies to this target and check."""
        if check not in self.check:
            return False
        if not target:
            return not self.target or "" in self.target
        # A dry run's defect is the real target's too, but its lack of a verdict isn't.
        names = (target, "*") if self.status else (target, target + DRY_SUFFIX, "*")
        return any(name in self.target for name in names)

    def seen_dry(self, result: Result) -> bool:
        """True if the entry applies to the result's target only through the target's dry twin."""
        return result.target not in self.target and f"{result.target}{DRY_SUFFIX}" in self.target

    def holds_for(self, versions: Mapping[str, str]) -> bool:
        """True if the versions in use lie within all the entry's ranges."""
        return all(
            name in versions and version_ranges.contains(allowed, versions[name])
            for name, allowed in self.versions.items()
        )

    def is_exceeded_by(self, result: Result) -> bool:
        return self.at_most is not None and (budget_sizes.size_of(result) or 0) > self.at_most

    def replaced_copies(self, result: Result) -> str | None:
        return replaced_copies(self.records.get(result.case, ()), result)

    def is_tested_by(self, result: Result) -> bool:
        """True if the result would have shown the entry's defect, had the defect been there."""
        statuses = ["pass", "fail", *_NOT_RUN_BY_PROVIDER]
        if self.status:
            statuses.append("inconclusive")
        if result.status not in statuses or is_excluded(result):
            return False
        # Outputs that weren't judged can show only that the provider's own defect is out of reach.
        if result.metrics.get("unjudged") and self.blame != "provider":
            return False
        # A run without a budget can't show a `budget` failure.
        return self.kind != ["budget"] or "budget" in result.metrics

    @property
    def ranges(self) -> str:
        """The version ranges as text, as in `onnxruntime==1.32.*`."""
        return ", ".join(name + allowed for name, allowed in self.versions.items())


class PassedEntry(Strict):
    """A `[[passed]]` table: the cases that passed one check on one target."""

    target: str
    check: _Check
    case: _Cases
    seen: dict[str, str] = {}  # noqa: RUF012
    """The versions of the last run. A pass holds for all others too: an upgrade must keep it."""


class BaselineFile(Strict):
    """The contents of one baseline file."""

    format: Literal[1] = 1
    known: list[KnownEntry] = []  # noqa: RUF012
    passed: list[PassedEntry] = []  # noqa: RUF012


def read(path: Path) -> BaselineFile:
    return validate(BaselineFile, read_toml(path), path)


def read_for_run(path: Path) -> BaselineFile:
    """Reads a baseline, and refuses an empty one, such as a failed download leaves."""
    file = read(path)
    if not file.known and not any(table.case for table in file.passed):
        raise InputError(f"{path}: the baseline is empty; restore it, or run without it")
    return file


def matches(pattern: str, case: str) -> bool:
    """True if a case id is the name, or matches the pattern, in which `*` is any text."""
    return bool(_expression(pattern).fullmatch(case)) if "*" in pattern else pattern == case


@functools.cache
def _expression(pattern: str) -> re.Pattern[str]:
    return re.compile(".*".join(map(re.escape, pattern.split("*"))), re.DOTALL)


def is_excluded(result: Result) -> bool:
    """True if no baseline may list the result: bad input, or a fault on epcheck's own side.

    Such a result says nothing of the provider.
    """
    names = "bad_input", "lost_worker", "evaluation_failed", "internal_error"
    return any(result.metrics.get(name) for name in names)


def outcomes_of(result: Result) -> set[str]:
    """The kinds of a failure, of which a race may have several, or any other result's status."""
    if result.status != "fail":
        return {result.status}
    return {result.kind or "error", *(result.metrics.get("failures_by_kind") or ())}


class EntryIndex:
    """Finds the entries that match a result, in a time that doesn't grow with their number."""

    _FRAGMENT_LENGTH = 6

    def __init__(self, entries: Iterable[KnownEntry]) -> None:
        self.entries = list(entries)
        self._exact: dict[str, list[int]] = defaultdict(list)
        # A pattern is filed under a fragment of its text, which a case must contain to match.
        self._by_fragment: dict[str, list[tuple[int, str]]] = {}
        for number, entry in enumerate(self.entries):
            for name in entry.names:
                if "*" in name:
                    self._by_fragment.setdefault(self._rarest_fragment(name), []).append(
                        (number, name)
                    )
                else:
                    self._exact[name].append(number)
        self._lengths = set(map(len, self._by_fragment))
        self._hits_by_case: dict[str, list[tuple[int, str]]] = {}

    def about(self, result: Result) -> list[KnownEntry]:
        """The entries that match the result's case, target and check, in their order."""
        numbers = dict.fromkeys(number for number, _ in self.hits(result))
        return [self.entries[number] for number in numbers]

    def hits(self, result: Result) -> list[tuple[int, str]]:
        """Each matching entry's number, with the name or pattern that matched."""
        if result.case not in self._hits_by_case:
            self._hits_by_case[result.case] = self._search(result.case)
        return [
            (number, name)
            for number, name in self._hits_by_case[result.case]
            if self.entries[number].covers(result.target, result.check)
        ]

    def _rarest_fragment(self, pattern: str) -> str:
        """The fragment of the pattern's literal text under which the fewest others are filed."""
        parts = pattern.split("*")
        length = min(self._FRAGMENT_LENGTH, max(map(len, parts)))
        fragments = (fragment for part in parts for fragment in _fragments(part, length))
        return min(fragments, key=lambda fragment: len(self._by_fragment.get(fragment, ())))

    def _search(self, case: str) -> list[tuple[int, str]]:
        hits = [(number, case) for number in self._exact.get(case, ())]
        for length in self._lengths:
            for fragment in set(_fragments(case, length)):
                candidates = self._by_fragment.get(fragment, ())
                hits += [hit for hit in candidates if matches(hit[1], case)]
        return sorted(hits)


def _fragments(text: str, length: int) -> list[str]:
    return [text[start : start + length] for start in range(len(text) - length + 1)]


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
        if result.status in _NOT_RUN_BY_PROVIDER and not judged.accepted:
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


def is_broad(entry: KnownEntry) -> bool:
    """True if the entry is about more than one target or check."""
    return "*" in entry.target or len(entry.target) > 1 or len(entry.check) > 1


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
