"""What is expected of a run. An entry excuses one kind of failure, in the versions that it names,
and what is recorded as passed must not slip to a fallback."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import pydantic
from packaging.specifiers import SpecifierSet

from epcheck.records.results import CHECKS, Blame, Kind, Result
from epcheck.records.targets import DRY_SUFFIX
from epcheck.report import overruns, version_ranges
from epcheck.textfiles import ANY_CASE, CaseName, Strict, read_toml, unknown_name, validate

SLIPPED = ("fallback", "unsupported")


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _known_check(check: str) -> str:
    if check not in CHECKS:
        raise ValueError(unknown_name("check", check, CHECKS))
    return check


_Names = Annotated[list[str], pydantic.BeforeValidator(_listed)]
_Cases = Annotated[list[CaseName], pydantic.BeforeValidator(_listed)]
_Check = Annotated[str, ANY_CASE, pydantic.AfterValidator(_known_check)]
_Kinds = Annotated[list[Annotated[Kind, ANY_CASE]], pydantic.BeforeValidator(_listed)]


class Entry(Strict):
    case: _Cases
    """`*` stands for any text."""
    target: _Names = []  # noqa: RUF012
    """`*` is every target, for a defect of ONNX Runtime's own."""
    check: Annotated[list[_Check], pydantic.BeforeValidator(_listed)]
    kind: Annotated[_Kinds, pydantic.Field(min_length=1)]
    reason: Annotated[str, pydantic.StringConstraints(strip_whitespace=True, min_length=1)]
    blame: Annotated[Blame, ANY_CASE] | None = None
    intermittent: bool = False
    at_most: Annotated[int, pydantic.Field(ge=0)] | None = None
    """The largest `budget` failure that it excuses."""
    versions: dict[str, str] = {}  # noqa: RUF012
    failing: _Cases = []  # noqa: RUF012
    """The cases that were seen to fail under its patterns, so that each can be reported fixed."""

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

    def is_about(self, result: Result) -> bool:
        on_case = any(matches(case, result.case) for case in self.case)
        return on_case and self.covers(result.target, result.check)

    def covers(self, target: str | None, check: str) -> bool:
        if check not in self.check:
            return False
        if not target:
            return "" in (self.target or [""])
        return any(name in self.target for name in (target, target + DRY_SUFFIX, "*"))

    def seen_dry(self, result: Result) -> bool:
        return result.target not in self.target and f"{result.target}{DRY_SUFFIX}" in self.target

    def holds_for(self, versions: Mapping[str, str]) -> bool:
        return all(
            name in versions and version_ranges.contains(wanted, versions[name])
            for name, wanted in self.versions.items()
        )

    def is_exceeded_by(self, result: Result) -> bool:
        return self.at_most is not None and (overruns.size_of(result) or 0) > self.at_most

    def is_tried_by(self, result: Result) -> bool:
        """Whether the defect would have shown. Only a budget that was set can be kept."""
        settled = result.status in ("pass", "fail", *SLIPPED) and not is_unfit(result)
        return settled and (self.kind != ["budget"] or "budget" in result.metrics)

    @property
    def ranges(self) -> str:
        return ", ".join(name + wanted for name, wanted in self.versions.items())


class Passed(Strict):
    target: str
    check: _Check
    case: _Cases
    seen: dict[str, str] = {}  # noqa: RUF012
    """The versions of the last run. A pass holds for all others too: an upgrade must keep it."""


class File(Strict):
    format: Literal[1] = 1
    known: list[Entry] = []  # noqa: RUF012
    passed: list[Passed] = []  # noqa: RUF012


def read(path: Path) -> File:
    return validate(File, read_toml(path), path)


def matches(pattern: str, case: str) -> bool:
    return bool(_expression(pattern).fullmatch(case)) if "*" in pattern else pattern == case


@functools.cache
def _expression(pattern: str) -> re.Pattern[str]:
    return re.compile(".*".join(map(re.escape, pattern.split("*"))), re.DOTALL)


def is_unfit(result: Result) -> bool:
    """Bad input and a lost worker say nothing of the provider, so no baseline speaks of them."""
    return bool(result.metrics.get("bad_input") or result.metrics.get("lost_worker"))


def kinds_of(result: Result) -> set[str]:
    by_attempt = result.metrics.get("failures_by_kind")
    return {result.kind or "error", *(by_attempt if isinstance(by_attempt, dict) else ())}


class Index:
    """Finds a case's entries in a time that doesn't grow with their number."""

    _CLUE = 6

    def __init__(self, entries: Iterable[Entry]) -> None:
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

    def about(self, result: Result) -> list[Entry]:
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

    def __init__(self, files: Sequence[File], shipped: Sequence[File] = ()) -> None:
        self._index = Index(entry for file in (*files, *shipped) for entry in file.known)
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
        if passed and result.status in SLIPPED:
            return _regressed(result, passed)
        about = self._index.about(result)
        if passed:
            # Neither a pattern nor what failed on other hardware excuses a recorded pass.
            about = [
                entry
                for entry in about
                if entry.intermittent or (result.case in entry.names and id(entry) in self._own)
            ]
        judged = _apply(about, result, versions)
        if passed and result.status == "pass":
            # Its entry may be about another target or check, where it still fails.
            return judged if not any(map(is_broad, about)) else result
        if stack and judged.newly_failed and not passed:
            members = (replace(result, target=member) for member in stack)
            entries = [entry for each in members for entry in self._index.about(each)]
            judged = through_members(entries, judged, versions, stack)
        if passed and not (judged.baseline or is_unfit(result)):
            return replace(judged, baseline=_was(passed), metrics=judged.metrics | {"was": "pass"})
        return judged


def is_broad(entry: Entry) -> bool:
    return "*" in entry.target or len(entry.target) > 1 or len(entry.check) > 1


def _was(passed: Passed) -> str:
    seen = ", ".join(f"{name} {version}" for name, version in passed.seen.items())
    return "it passed before" + (f", with {seen}" if seen else "")


def _regressed(result: Result, passed: Passed) -> Result:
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


def apply(entries: Sequence[Entry], result: Result, versions: Mapping[str, str]) -> Result:
    return _apply([entry for entry in entries if entry.is_about(result)], result, versions)


def _apply(about: Sequence[Entry], result: Result, versions: Mapping[str, str]) -> Result:
    current = [entry for entry in about if entry.holds_for(versions)]
    if result.status == "pass":
        # A pattern covers cases that never failed.
        tried = [e for e in current if e.is_tried_by(result) and not e.intermittent]
        fixed = [entry for entry in tried if result.case in entry.seen_failing]
        return replace(result, fixed=True, baseline=fixed[0].reason) if fixed else result
    if result.status != "fail" or not about or is_unfit(result):
        return result
    expected = {kind for entry in current for kind in entry.kind}
    # In a race, a known crash doesn't excuse another attempt's wrong answer.
    alike = [e for e in current if result.kind in e.kind and kinds_of(result) <= expected]
    for entry in alike:
        if not entry.is_exceeded_by(result):
            reason = entry.reason + (" (seen dry)" if entry.seen_dry(result) else "")
            blame, metrics = entry.blame or result.blame, result.metrics
            metrics = metrics | {"intermittent": True} if entry.intermittent else metrics
            return replace(result, known=True, baseline=reason, blame=blame, metrics=metrics)
    if alike:
        return replace(result, baseline=f"known only up to {alike[0].at_most:,}: {alike[0].reason}")
    if current:
        return replace(
            result, baseline=f"expected {' or '.join(current[0].kind)}: {current[0].reason}"
        )
    return replace(result, baseline=f"known only for {about[0].ranges}: {about[0].reason}")


def through_members(
    entries: Sequence[Entry], result: Result, versions: Mapping[str, str], stack: Mapping[str, str]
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
