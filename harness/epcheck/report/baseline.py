"""Known failures. An entry excuses one kind of failure, in the versions that it names."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import pydantic
from packaging.specifiers import SpecifierSet

from epcheck.records.results import CHECKS, Blame, Kind, Result
from epcheck.records.targets import DRY_SUFFIX
from epcheck.textfiles import Strict, read_toml, unknown_name, validate


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


_Names = Annotated[list[str], pydantic.BeforeValidator(_listed)]


class Entry(Strict):
    case: _Names
    """`*` stands for any text."""
    target: _Names = []  # noqa: RUF012
    """`*` is every target, for a defect of ONNX Runtime's own."""
    check: _Names
    kind: Annotated[list[Kind], pydantic.BeforeValidator(_listed), pydantic.Field(min_length=1)]
    reason: Annotated[str, pydantic.StringConstraints(strip_whitespace=True, min_length=1)]
    blame: Blame | None = None
    intermittent: bool = False
    versions: dict[str, str] = {}  # noqa: RUF012

    @pydantic.field_validator("check")
    @classmethod
    def _known_checks(cls, checks: list[str]) -> list[str]:
        for check in set(checks) - set(CHECKS):
            raise ValueError(unknown_name("check", check, CHECKS))
        return checks

    @pydantic.field_validator("versions")
    @classmethod
    def _valid_ranges(cls, versions: dict[str, str]) -> dict[str, str]:
        ranges = {k: f"=={v}" if v[:1].isdigit() else v for k, v in versions.items()}
        return {name: str(SpecifierSet(text)) for name, text in ranges.items()}

    def is_about(self, result: Result) -> bool:
        pattern = "|".join(".*".join(map(re.escape, case.split("*"))) for case in self.case)
        named = (result.target or "") in (self.target or [""])
        on_target = named or self.seen_dry(result) or ("*" in self.target and bool(result.target))
        return on_target and result.check in self.check and bool(re.fullmatch(pattern, result.case))

    def seen_dry(self, result: Result) -> bool:
        return result.target not in self.target and f"{result.target}{DRY_SUFFIX}" in self.target

    def holds_for(self, versions: Mapping[str, str]) -> bool:
        return all(
            name in versions and SpecifierSet(wanted).contains(versions[name], prereleases=True)
            for name, wanted in self.versions.items()
        )


class _File(Strict):
    format: Literal[1] = 1
    known: list[Entry] = []  # noqa: RUF012


def read_entries(paths: Sequence[Path]) -> list[Entry]:
    return [entry for path in paths for entry in validate(_File, read_toml(path), path).known]


def apply(entries: Sequence[Entry], result: Result, versions: Mapping[str, str]) -> Result:
    about = [entry for entry in entries if entry.is_about(result)]
    current = [entry for entry in about if entry.holds_for(versions)]
    if result.status == "pass":
        # A pattern covers cases that never failed, and only a budget that was set can be kept.
        tried = [e for e in current if e.kind != ["budget"] or "budget" in result.metrics]
        fixed = [e for e in tried if not e.intermittent and result.case in e.case]
        return replace(result, fixed=True, baseline=fixed[0].reason) if fixed else result
    if result.status != "fail" or not about or result.metrics.get("bad_input"):
        return result
    by_attempt = result.metrics.get("failures_by_kind")
    kinds = {result.kind, *(by_attempt if isinstance(by_attempt, dict) else ())}
    expected = {kind for entry in current for kind in entry.kind}
    for entry in current:
        # In a race, a known crash doesn't excuse another attempt's wrong answer.
        if result.kind in entry.kind and kinds <= expected:
            reason = entry.reason + (" (seen dry)" if entry.seen_dry(result) else "")
            return replace(result, known=True, baseline=reason, blame=entry.blame or result.blame)
    if current:
        return replace(
            result, baseline=f"expected {' or '.join(current[0].kind)}: {current[0].reason}"
        )
    ranges = ", ".join(name + wanted for name, wanted in about[0].versions.items())
    return replace(result, baseline=f"known only for {ranges}: {about[0].reason}")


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
