"""Reads baseline files, and finds the entries that match a result.

A `[[known]]` entry excuses the failure or status that it records, in the versions that it names. A
`[[passed]]` entry lists cases that must pass again.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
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

NOT_RUN_BY_PROVIDER = ("fallback", "unsupported")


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
        statuses = ["pass", "fail", *NOT_RUN_BY_PROVIDER]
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


def is_broad(entry: KnownEntry) -> bool:
    """True if the entry is about more than one target or check."""
    return "*" in entry.target or len(entry.target) > 1 or len(entry.check) > 1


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
