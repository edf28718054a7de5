"""Holds a result against what was expected of it: declared operators, then baselines."""

import functools
import shlex
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from epcheck import shipped
from epcheck.baselines import file as baseline
from epcheck.baselines import names as baseline_names
from epcheck.baselines import (
    shipped_names,
    shipped_versions,
    stale,
    supported_ops,
)
from epcheck.baselines.case_names import endings
from epcheck.checks.registry import CHECKS
from epcheck.config.settings import Settings
from epcheck.errors import InputError
from epcheck.loading.discover import models_under, without_suffix
from epcheck.model.written_nodes import written_nodes
from epcheck.plugin.result_id import ResultId
from epcheck.records.messages import CPU
from epcheck.records.results import Result
from epcheck.records.targets import TargetInfo
from epcheck.results.environment import library_versions
from epcheck.run_context import RunContext
from epcheck.suites.scopes import scope_of

_SEE_PLACEMENT = [check.name for check in CHECKS.values() if check.shared_session]


def _read(path: Path, settings: Settings) -> baseline.BaselineFile:
    """A user's baseline, with this run's names for its targets and models."""
    file = baseline_names.respelt(baseline.read_for_run(path), settings.specs)
    guarded = {table.target for table in file.passed}
    for name, near in baseline_names.misspelt_targets(file, settings.specs):
        if name in guarded and near not in guarded and near in settings.targets:
            problem = f"no target here is called {name!r}, so its passes would not be guarded"
            raise InputError(f"{path}: {problem}; is it {near!r}?")
    paths = {c.id: without_suffix(c.path).as_posix() for c in settings.cases if not c.shipped}
    cases = {case.id for case in settings.cases}
    ids = baseline_names.full_ids(file, paths, cases, settings.project)
    file = baseline_names.renamed(file, _ids_of_lost_models(file, settings, ids) | ids)
    _refuse_moved_models(path, file, settings)
    return file


def _refuse_moved_models(path: Path, file: baseline.BaselineFile, settings: Settings) -> None:
    """Refuses a baseline whose recorded passes are all of folders that no longer exist."""
    models = {name for table in file.passed for name in table.case if not scope_of(name)}
    if not (models and settings.folders) or models & {case.id for case in settings.cases}:
        return
    folders = {(settings.project / Path(name).expanduser()).parent for name in models}
    if not any(folder.is_dir() for folder in folders):
        raise InputError(
            f"{path}: it guards models such as {min(models)}, whose folder is gone; if the folder "
            "was renamed, rename it in this file too"
        )


def _ids_of_lost_models(
    file: baseline.BaselineFile, settings: Settings, ids: Mapping[str, str]
) -> dict[str, str]:
    """A short name doesn't say which folder its model was in. If no model has that name any more,
    it is taken to be of this run's folder, so that the run misses it."""
    short = {
        name
        for table in file.passed
        if not ids.keys().isdisjoint(table.case)
        for name in table.case
        if name not in ids and not scope_of(name) and not name.startswith(settings.folders)
    }
    if not short or not settings.folders:
        return {}
    folder = settings.project / Path(settings.folders[0]).expanduser()
    around = settings.project if folder.is_relative_to(settings.project) else folder.parent
    for path in models_under(around):
        short -= {*endings(without_suffix(path).as_posix()), *endings(path.as_posix())}
    return {name: settings.folders[0] + name for name in short}


class BaselineMatcher:
    def __init__(self, run_context: RunContext, given: Mapping[str, Any]) -> None:
        self._run_context = run_context
        self._files = {
            path: _read(Path(path), run_context.settings) for path in given.get("baseline", ())
        }
        self._versions = library_versions()
        self._with_shipped = functools.cache(self._with_shipped_anew)

    def recorded(self) -> dict[str, Any]:
        files = self._files.items()
        tables = {
            "known": [each for path, file in files for each in stale.record(path, file.known)],
            "passed": [each for path, file in files for each in stale.record(path, file.passed)],
            "baseline_slips": [
                f"{path}: no target here is called {name!r}, so its entries are idle; "
                f"is it {near!r}?"
                for path, file in files
                for name, near in baseline_names.misspelt_targets(
                    file, self._run_context.settings.specs
                )
            ],
        }
        return {name: found for name, found in tables.items() if found}

    def judge(
        self,
        result: Result,
        identity: ResultId,
        versions: Mapping[str, str],
        repeat: Callable[[], str],
    ) -> Result:
        """`versions` are those of libraries that it tested in another interpreter."""
        info = self._run_context.target_pool.infos.get(result.target or "")
        if info and info.provider != CPU:
            result = self._keeps_promises(result, identity)
        in_use = {**self._versions, **(info.versions if info else {}), **versions}
        if identity.shipped:
            result = self._judge_shipped(result, in_use, info)
        else:
            result = self._own.judge(result, in_use, info.stack if info else {})
        if result.status != "fail":
            return result
        flag = "--baseline=" if identity.model or identity.shipped else "--ep-baseline="
        by_the_baseline = result.kind == "budget" and "budget" not in result.metrics
        needed = self._files if result.metrics.get("regressed") or by_the_baseline else ()
        return replace(
            result, repeat=" ".join([repeat(), *(flag + shlex.quote(f) for f in needed)])
        )

    def _judge_shipped(
        self, result: Result, versions: dict[str, str], info: TargetInfo | None
    ) -> Result:
        stack = info.stack if info else {}
        judged = self._with_shipped(result.target, True).judge(result, versions, stack)
        # What the user has recorded as passed stays guarded.
        if not judged.newly_failed or "was" in judged.metrics:
            return judged
        if older := shipped_versions.outgrown(versions, info.provider if info else None):
            before = self._with_shipped(result.target, False).judge(result, versions | older, stack)
            if before.known:
                return shipped_versions.recurring(before)
        return judged

    @functools.cached_property
    def _own(self) -> baseline.Baseline:
        return baseline.Baseline(list(self._files.values()))

    @functools.cached_property
    def _shipped(self) -> list[baseline.BaselineFile]:
        return [baseline.read(path) for path in sorted(shipped.BASELINES.glob("*.toml"))]

    def _with_shipped_anew(self, target: str | None, with_own: bool) -> baseline.Baseline:
        files = self._shipped
        if target and (info := self._run_context.target_pool.infos.get(target)):
            usual = shipped_names.unusual(self._run_context.settings.specs[target], info)
            files = [shipped_names.for_targets(file, usual) for file in files] if usual else files
        return baseline.Baseline(list(self._files.values()) if with_own else [], files)

    def _keeps_promises(self, result: Result, identity: ResultId) -> Result:
        settings, case = self._run_context.settings, identity.model
        supports = settings.specs[result.target or ""].supports
        if not supports or case is None:
            return result
        # One cause makes one failure: that of the first check that opens a session.
        checks = [c for c in _SEE_PLACEMENT[result.dry :] if c in (settings.checks or [c])]
        if [result.check] != checks[:1]:
            return result
        return supported_ops.judge(
            result, supports, lambda: written_nodes(self._run_context.load(case))
        )
