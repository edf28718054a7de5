"""Tests, pins and widens the version ranges that a baseline entry holds for."""

import functools
import re
from collections.abc import Mapping

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from epcheck.records.results import Result, Results


@functools.cache
def contains(allowed: str, version: str) -> bool:
    """True if the version lies in the range `allowed`."""
    if _parsed(version) is None:  # a vendor's version need not follow PEP 440
        return allowed in ("", f"==={version}")
    return SpecifierSet(allowed).contains(version, prereleases=True)


def of_result(run: Results, result: Result) -> dict[str, str]:
    """The version of every library that was in use for a result."""
    info = run.targets.get(result.target or "")
    return {
        **run.environment.get("versions", {}),
        **(info.versions if info else {}),
        **(result.metrics.get("versions") or {}),
    }


def under_test(run: Results, result: Result) -> dict[str, str]:
    """The versions that a failure may depend on: the target's, or onnx's if there is no target."""
    info, versions = run.targets.get(result.target or ""), of_result(run, result)
    names = info.versions.keys() - {"python"} if info else {"onnx"}
    return {name: versions[name] for name in sorted(names & versions.keys())}


def pinned(versions: Mapping[str, str]) -> dict[str, str]:
    """Ranges that allow exactly these versions.

    A local part, as in 1.2+gabc123, is left out, because it changes with every build.
    """
    pins = {}
    for name, version in versions.items():
        if parsed := _parsed(version):
            pins[name] = f"=={parsed.public}"
        elif re.fullmatch(r"[^\s,;()]+", version):
            pins[name] = f"==={version}"
    return pins


def widened(ranges: Mapping[str, str], versions: Mapping[str, str]) -> dict[str, str] | None:
    """The ranges that must change to include these versions, widened. None if one can't be."""
    changed = {}
    for name, allowed in ranges.items():
        if name in versions and contains(allowed, versions[name]):
            continue
        version = _parsed(versions.get(name, ""))
        if version is None or (wider := _widened(allowed, Version(version.public))) is None:
            return None
        changed[name] = wider
    return changed


def _widened(allowed: str, version: Version) -> str | None:
    clauses = []
    for clause in SpecifierSet(allowed):
        bound = _parsed(clause.version.removesuffix(".*"))
        if clause.contains(version, prereleases=True):
            clauses.append(str(clause))
        elif clause.operator in ("<", "<=", ">", ">="):
            clauses.append(f"{clause.operator[0]}={version}")
        elif clause.operator == "==" and bound and (bound < version or "*" not in clause.version):
            clauses += [f">={min(bound, version)}", f"<={max(bound, version)}"]
        else:
            return None
    return ",".join(sorted(clauses, reverse=True))


def _parsed(version: str) -> Version | None:
    try:
        return Version(version)
    except InvalidVersion:
        return None
