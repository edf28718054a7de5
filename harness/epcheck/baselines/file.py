"""What is expected of a run. An entry excuses the failure or status that it records, in the
versions that it names, and what is recorded as passed must pass again."""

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
from epcheck.baselines.recorded_failures import RecordedFailure, difference, record_of
from epcheck.checks.registry import CHECKS
from epcheck.errors import InputError
from epcheck.records.results import Blame, Kind, Result
from epcheck.records.targets import DRY_SUFFIX
from epcheck.textfiles import ANY_CASE, CaseName, Strict, read_toml, unknown_name, validate

SLIPPED = ("fallback", "unsupported")


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _known_check(check: str) -> str:
    if check not in CHECKS:
        raise ValueError(unknown_name("check", check, CHECKS))
    return check


_NoVerdict = Literal["fallback", "unsupported", "inconclusive", "not_run"]
_Names = Annotated[list[str], pydantic.BeforeValidator(_listed)]
_Cases = Annotated[list[CaseName], pydantic.BeforeValidator(_listed)]
_Check = Annotated[str, ANY_CASE, pydantic.AfterValidator(_known_check)]
_Kinds = Annotated[list[Annotated[Kind, ANY_CASE]], pydantic.BeforeValidator(_listed)]


class KnownEntry(Strict):
    case: _Cases
    """`*` stands for any text."""
    target: _Names = []  # noqa: RUF012
    """`*` is every target, for a defect of ONNX Runtime's own."""
    check: Annotated[list[_Check], pydantic.BeforeValidator(_listed)]
    kind: _Kinds = []  # noqa: RUF012
    status: Annotated[_NoVerdict, ANY_CASE] | None = None
    """In place of `kind`, for a result that is no failure and proves nothing."""
    reason: Annotated[str, pydantic.StringConstraints(strip_whitespace=True, min_length=1)]
    blame: Annotated[Blame, ANY_CASE] | None = None
    intermittent: bool = False
    at_most: Annotated[int, pydantic.Field(ge=0)] | None = None
    """The largest `budget` failure that it excuses."""
    versions: dict[str, str] = {}  # noqa: RUF012
    failing: _Cases = []  # noqa: RUF012
    """The cases that were seen to fail under its patterns, so that each can be reported fixed."""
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
        return self.names.union(self.failing)

    @functools.cached_property
    def records(self) -> dict[str, list[RecordedFailure]]:
        """By case. One that fails in other ways on other targets has several."""
        records = defaultdict(list)
        for record in self.recorded:
            records[record.case].append(record)
        return dict(records)

    @property
    def outcomes(self) -> set[str]:
        """Its kinds of failure, or its status."""
        return {self.status} if self.status else set(self.kind)

    @property
    def varies(self) -> bool:
        """Its failure takes several forms."""
        return self.intermittent or len(self.kind) > 1

    def why_new(self, result: Result) -> str | None:
        """Why a result of the entry's kind or status is still not the one that it records."""
        if self.is_exceeded_by(result):
            return f"known only up to {self.at_most:,}"
        if (now := record_of(result)) is None:
            return None
        if result.case not in self.records:
            only_by_pattern = result.case not in self.seen_failing
            if self.records and only_by_pattern and not self.intermittent:
                return "this case didn't fail when the entry was recorded"
            return None
        # A real driver words its errors otherwise than the dry one.
        varies = self.varies or self.seen_dry(result)
        reasons = [difference(each, now, varies) for each in self.records[result.case]]
        return reasons[0] if all(reasons) else None

    def is_about(self, result: Result) -> bool:
        on_case = any(matches(case, result.case) for case in self.case)
        return on_case and self.covers(result.target, result.check)

    def covers(self, target: str | None, check: str) -> bool:
        if check not in self.check:
            return False
        if not target:
            return "" in (self.target or [""])
        # A dry run's defect is the real target's too, but its lack of a verdict isn't.
        names = (target, "*") if self.status else (target, target + DRY_SUFFIX, "*")
        return any(name in self.target for name in names)

    def seen_dry(self, result: Result) -> bool:
        return result.target not in self.target and f"{result.target}{DRY_SUFFIX}" in self.target

    def holds_for(self, versions: Mapping[str, str]) -> bool:
        return all(
            name in versions and version_ranges.contains(wanted, versions[name])
            for name, wanted in self.versions.items()
        )

    def is_exceeded_by(self, result: Result) -> bool:
        return self.at_most is not None and (budget_sizes.size_of(result) or 0) > self.at_most

    def is_tried_by(self, result: Result) -> bool:
        """Whether the defect would have shown. Only a budget that was set can be kept."""
        statuses = ("pass", "fail", *SLIPPED, *(["inconclusive"] if self.status else []))
        settled = result.status in statuses and not is_unfit(result)
        return settled and (self.kind != ["budget"] or "budget" in result.metrics)

    @property
    def ranges(self) -> str:
        return ", ".join(name + wanted for name, wanted in self.versions.items())


class PassedEntry(Strict):
    target: str
    check: _Check
    case: _Cases
    seen: dict[str, str] = {}  # noqa: RUF012
    """The versions of the last run. A pass holds for all others too: an upgrade must keep it."""


class BaselineFile(Strict):
    format: Literal[1] = 1
    known: list[KnownEntry] = []  # noqa: RUF012
    passed: list[PassedEntry] = []  # noqa: RUF012


def read(path: Path) -> BaselineFile:
    return validate(BaselineFile, read_toml(path), path)


def read_for_run(path: Path) -> BaselineFile:
    """Refuses a file that would guard nothing, as a failed download leaves."""
    file = read(path)
    if not file.known and not any(table.case for table in file.passed):
        raise InputError(f"{path}: the baseline is empty; restore it, or run without it")
    return file


def matches(pattern: str, case: str) -> bool:
    return bool(_expression(pattern).fullmatch(case)) if "*" in pattern else pattern == case


@functools.cache
def _expression(pattern: str) -> re.Pattern[str]:
    return re.compile(".*".join(map(re.escape, pattern.split("*"))), re.DOTALL)


def is_unfit(result: Result) -> bool:
    """Bad input and epcheck's own trouble say nothing of the provider, so no baseline has them."""
    names = "bad_input", "lost_worker", "evaluation_failed", "internal_error"
    return any(result.metrics.get(name) for name in names)


def outcomes_of(result: Result) -> set[str]:
    """The kinds of a failure, of which a race may have several. Of any other result, its status."""
    if result.status != "fail":
        return {result.status}
    by_attempt = result.metrics.get("failures_by_kind")
    return {result.kind or "error", *(by_attempt if isinstance(by_attempt, dict) else ())}


class EntryIndex:
    """Finds a case's entries in a time that doesn't grow with their number."""

    _CLUE = 6

    def __init__(self, entries: Iterable[KnownEntry]) -> None:
        self.entries = list(entries)
        self._exact: dict[str, list[int]] = defaultdict(list)
        # A pattern is filed under a piece of its text, which a case must contain to match.
        self._by_clue: dict[str, list[tuple[int, str]]] = {}
        for number, entry in enumerate(self.entries):
            for name in entry.names:
                if "*" in name:
                    self._by_clue.setdefault(self._clue(name), []).append((number, name))
                else:
                    self._exact[name].append(number)
        self._lengths = {len(clue) for clue in self._by_clue}
        self._found: dict[str, list[tuple[int, str]]] = {}

    def about(self, result: Result) -> list[KnownEntry]:
        return [self.entries[n] for n in dict.fromkeys(n for n, _ in self.hits(result))]

    def hits(self, result: Result) -> list[tuple[int, str]]:
        """Each entry's number with the name or pattern that matched, in the entries' order."""
        if result.case not in self._found:
            self._found[result.case] = self._search(result.case)
        target, check = result.target, result.check
        return [h for h in self._found[result.case] if self.entries[h[0]].covers(target, check)]

    def _clue(self, pattern: str) -> str:
        parts = pattern.split("*")
        size = min(self._CLUE, max(map(len, parts)))
        pieces = (part[at : at + size] for part in parts for at in range(len(part) - size + 1))
        return min(pieces, key=lambda piece: len(self._by_clue.get(piece, ())))

    def _search(self, case: str) -> list[tuple[int, str]]:
        clues = {case[at : at + n] for n in self._lengths for at in range(len(case) - n + 1)}
        likely = (hit for clue in clues for hit in self._by_clue.get(clue, ()))
        exact = ((number, case) for number in self._exact.get(case, ()))
        return sorted([*exact, *(hit for hit in likely if matches(hit[1], case))])


class Baseline:
    """Several files as one."""

    def __init__(self, files: Sequence[BaselineFile], shipped: Sequence[BaselineFile] = ()) -> None:
        self._index = EntryIndex(entry for file in (*files, *shipped) for entry in file.known)
        self._own = {id(entry) for file in files for entry in file.known}
        self._passed = {
            (case, table.target, table.check): table
            for file in files
            for table in file.passed
            for case in table.case
        }

    def judge(
        self, result: Result, versions: Mapping[str, str], stack: Mapping[str, str]
    ) -> Result:
        passed = self._passed.get(result.key)
        about = self._index.about(result)
        result = _held_to_limit(result, [entry for entry in about if id(entry) in self._own])
        if passed:
            # Neither a pattern nor what failed on other hardware excuses a recorded pass.
            about = [
                entry
                for entry in about
                if entry.intermittent or (result.case in entry.names and id(entry) in self._own)
            ]
        judged = _apply(about, result, versions)
        if passed and result.status in SLIPPED and not judged.accepted:
            return _regressed(result, passed)
        if passed and result.status == "pass":
            # Its entry may be about another target or check, where it still fails.
            return judged if not any(map(is_broad, about)) else result
        if stack and judged.newly_failed and not passed:
            members = (replace(result, target=member) for member in stack)
            entries = [entry for each in members for entry in self._index.about(each)]
            judged = through_members(entries, judged, versions, stack)
        if passed and not (judged.known or judged.accepted or is_unfit(result)):
            said = judged.baseline or _was(passed)
            return replace(judged, baseline=said, metrics=judged.metrics | {"was": "pass"})
        return judged


def _held_to_limit(result: Result, entries: Sequence[KnownEntry]) -> Result:
    """In a run without a budget, an entry's `at_most` is one."""
    limits = [entry.at_most for entry in entries if entry.at_most is not None]
    if not limits or result.status != "pass" or "budget" in result.metrics:
        return result
    failed = replace(result, status="fail", kind="budget", blame="model")
    count = budget_sizes.count_in_words(failed)
    if count is None or (budget_sizes.size_of(failed) or 0) <= max(limits):
        return result
    return replace(failed, message=f"{count}, over the baseline's limit of {max(limits):,}")


def is_broad(entry: KnownEntry) -> bool:
    return "*" in entry.target or len(entry.target) > 1 or len(entry.check) > 1


def _was(passed: PassedEntry) -> str:
    seen = ", ".join(f"{name} {version}" for name, version in passed.seen.items())
    return "it passed before" + (f", with {seen}" if seen else "")


def _regressed(result: Result, passed: PassedEntry) -> Result:
    now = "falls back" if result.status == "fallback" else "is unsupported"
    return replace(
        result,
        status="fail",
        kind="invariant",
        blame="provider" if result.status == "fallback" else "unknown",
        message=f"it used to pass, and now {now}: {result.message}",
        baseline=_was(passed),
        metrics=result.metrics | {"observed": result.status, "was": "pass", "regressed": True},
    )


def apply(entries: Sequence[KnownEntry], result: Result, versions: Mapping[str, str]) -> Result:
    return _apply([entry for entry in entries if entry.is_about(result)], result, versions)


def _apply(about: Sequence[KnownEntry], result: Result, versions: Mapping[str, str]) -> Result:
    current = [entry for entry in about if entry.holds_for(versions)]
    if result.status == "pass":
        # A pattern covers cases that never failed.
        tried = [e for e in current if e.is_tried_by(result) and not e.intermittent]
        fixed = [entry for entry in tried if result.case in entry.seen_failing]
        return replace(result, fixed=True, baseline=fixed[0].reason) if fixed else result
    if result.status != "fail":
        about = [entry for entry in about if entry.status]
        current = [entry for entry in current if entry.status]
    if not about or is_unfit(result):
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
    return replace(result, baseline=f"known only for {about[0].ranges}: {about[0].reason}")


def _excused(result: Result, entry: KnownEntry) -> Result:
    reason = entry.reason + (" (seen dry)" if entry.seen_dry(result) else "")
    if entry.status:
        return replace(result, accepted=True, baseline=reason)
    metrics = dict(result.metrics)
    if entry.intermittent:
        metrics["intermittent"] = True
    elif result.case not in entry.records and record_of(result):
        metrics["unrecorded"] = True
    blame = entry.blame or result.blame
    return replace(result, known=True, baseline=reason, blame=blame, metrics=metrics)


def through_members(
    entries: Sequence[KnownEntry],
    result: Result,
    versions: Mapping[str, str],
    stack: Mapping[str, str],
) -> Result:
    """A stack has the known defects of its members, but for those seen to take no node."""
    nodes = result.metrics.get("nodes")
    for member, provider in stack.items():
        if isinstance(nodes, dict) and provider not in nodes:
            continue
        own = {**versions, "plugin": versions.get(f"{member} plugin", "0")}
        if (as_member := apply(entries, replace(result, target=member), own)).known:
            reason = f"{as_member.baseline} (known of {member})"
            return replace(as_member, target=result.target, baseline=reason)
    return result
