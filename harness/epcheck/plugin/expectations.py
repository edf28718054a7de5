"""Holds a result against what was expected of it: declared operators, then baselines."""

import functools
import shlex
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from epcheck import shipped
from epcheck.api.workbench import Workbench
from epcheck.checks import declared
from epcheck.corpus.written_nodes import written_nodes
from epcheck.plugin.identity import Identity
from epcheck.records.messages import CPU
from epcheck.records.results import Result
from epcheck.report import baseline, shipped_names, stale
from epcheck.report.environment import library_versions

_SEE_PLACEMENT = ("parity", "memcpy", "rebuilds")


class Expectations:
    def __init__(self, bench: Workbench, given: Mapping[str, Any]) -> None:
        self._bench = bench
        self._files = {path: baseline.read(Path(path)) for path in given.get("baseline", ())}
        self._versions = library_versions()
        self._with_shipped = functools.cache(self._with_shipped_anew)

    def recorded(self) -> dict[str, Any]:
        files = self._files.items()
        tables = {
            "known": [each for path, file in files for each in stale.record(path, file.known)],
            "passed": [each for path, file in files for each in stale.record(path, file.passed)],
        }
        return {name: found for name, found in tables.items() if found}

    def judge(
        self,
        result: Result,
        identity: Identity,
        versions: Mapping[str, str],
        repeat: Callable[[], str],
    ) -> Result:
        """`versions` are those of libraries that it tested in another interpreter."""
        info = self._bench.roster.infos.get(result.target or "")
        if info and info.provider != CPU:
            result = self._keeps_promises(result, identity)
        result = (self._with_shipped(result.target) if identity.shipped else self._own).judge(
            result,
            {**self._versions, **(info.versions if info else {}), **versions},
            info.stack if info else {},
        )
        if result.status != "fail":
            return result
        flag = "--baseline=" if identity.model or identity.shipped else "--ep-baseline="
        needed = self._files if result.metrics.get("regressed") else ()
        return replace(
            result, repeat=" ".join([repeat(), *(flag + shlex.quote(f) for f in needed)])
        )

    @functools.cached_property
    def _own(self) -> baseline.Baseline:
        return baseline.Baseline(list(self._files.values()))

    @functools.cached_property
    def _shipped(self) -> list[baseline.File]:
        return [baseline.read(path) for path in sorted(shipped.BASELINES.glob("*.toml"))]

    def _with_shipped_anew(self, target: str | None) -> baseline.Baseline:
        files = self._shipped
        if target and (info := self._bench.roster.infos.get(target)):
            usual = shipped_names.unusual(self._bench.settings.specs[target], info)
            files = [shipped_names.for_targets(file, usual) for file in files] if usual else files
        return baseline.Baseline(list(self._files.values()), files)

    def _keeps_promises(self, result: Result, identity: Identity) -> Result:
        settings, case = self._bench.settings, identity.model
        supports = settings.specs[result.target or ""].supports
        if not supports or case is None:
            return result
        # One cause makes one failure: that of the first check that opens a session.
        checks = [c for c in _SEE_PLACEMENT[result.dry :] if c in (settings.checks or [c])]
        if [result.check] != checks[:1]:
            return result
        return declared.judge(result, supports, lambda: written_nodes(self._bench.load(case)))
