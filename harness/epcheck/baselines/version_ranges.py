"""The versions that a baseline entry holds for."""

import functools
import re
from collections.abc import Mapping

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from epcheck.records.results import Result, Results


@functools.cache
def contains(wanted: str, version: str) -> bool:
    if _parsed(version) is None:  # a vendor's need not follow PEP 440
        return wanted in ("", f"==={version}")
    return SpecifierSet(wanted).contains(version, prereleases=True)


def of_result(run: Results, result: Result) -> dict[str, str]:
    """All that was in use for it."""
    info = run.targets.get(result.target or "")
    own = result.metrics.get("versions")
    return {
        **run.environment.get("versions", {}),
        **(info.versions if info else {}),
        **(own if isinstance(own, dict) else {}),  # in 0.1.0's files it may be a test's property
    }


def under_test(run: Results, result: Result) -> dict[str, str]:
    """Those that a failure may depend on: the provider's, or onnx's where there is none."""
    info, versions = run.targets.get(result.target or ""), of_result(run, result)
    names = info.versions.keys() - {"python"} if info else {"onnx"}
    return {name: versions[name] for name in sorted(names & versions.keys())}


def pinned(versions: Mapping[str, str]) -> dict[str, str]:
    """A local part, as in 1.2+gabc123, is left out: it changes with every build."""
    pins = {}
    for name, version in versions.items():
        if parsed := _parsed(version):
            pins[name] = f"=={parsed.public}"
        elif re.fullmatch(r"[^\s,;()]+", version):
            pins[name] = f"==={version}"
    return pins


def widened(ranges: Mapping[str, str], versions: Mapping[str, str]) -> dict[str, str] | None:
    """The ranges that must change to take these versions in. None if one can't."""
    changed = {}
    for name, wanted in ranges.items():
        if name in versions and contains(wanted, versions[name]):
            continue
        version = _parsed(versions.get(name, ""))
        if version is None or (wider := _widened(wanted, Version(version.public))) is None:
            return None
        changed[name] = wider
    return changed


def _widened(wanted: str, version: Version) -> str | None:
    clauses = []
    for clause in SpecifierSet(wanted):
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
