"""Compares each result with what was expected: a target's declared operators, then baselines.

A baseline is a file of known failures and recorded passes. The user's come from `--baseline`, and
epcheck ships others for its own cases.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from epcheck.baselines import file as baseline
from epcheck.baselines import names as baseline_names
from epcheck.baselines import shipped_names, shipped_versions, stale, supported_ops
from epcheck.baselines.case_names import endings
from epcheck.baselines.judge import Baseline
from epcheck.checks.registry import CHECKS
from epcheck.config.settings import Settings
from epcheck.errors import InputError
from epcheck.loading.discover import models_under, without_suffix
from epcheck.model.written_nodes import written_nodes
from epcheck.plugin.result_id import ResultId
from epcheck.processes import command_lines
from epcheck.records.messages import CPU
from epcheck.records.results import Result
from epcheck.records.targets import TargetInfo
from epcheck.results.environment import library_versions
from epcheck.run_context import RunContext
from epcheck.suites.scopes import scope_of, suite_of

_CHECKS_WITH_PLACEMENT = [check.name for check in CHECKS.values() if check.shared_session]


class BaselineMatcher:
    """Marks the known failures and the regressions among the results of one run."""

    def __init__(self, run_context: RunContext, given: Mapping[str, Any]) -> None:
        self._run_context, self._settings = run_context, run_context.settings
        paths = given.get("baseline", ())
        self._user_files = {path: _read_user_file(Path(path), self._settings) for path in paths}
        self._user_baseline = Baseline(list(self._user_files.values()))
        self._versions = library_versions()
        self._read_shipped_file = functools.cache(baseline.read)
        self._shipped_baseline = functools.cache(self._build_shipped_baseline)

    def tables_to_record(self) -> dict[str, Any]:
        """What results.json keeps of the user's baselines, from which stale entries are found."""
        tables: dict[str, list[Any]] = {"known": [], "passed": [], "baseline_slips": []}
        for path, file in self._user_files.items():
            tables["known"] += stale.record(path, file.known)
            tables["passed"] += stale.record(path, file.passed)
            for name, near in baseline_names.misspelt_targets(file, self._settings.specs):
                problem = f"no target here is called {name!r}, so its entries have no effect"
                tables["baseline_slips"].append(f"{path}: {problem}; is it {near!r}?")
        return {name: entries for name, entries in tables.items() if entries}

    def recorded_passes(self) -> set[tuple[str, str]]:
        """The case and target of each pass that the user's baselines record."""
        tables = [table for file in self._user_files.values() for table in file.passed]
        return {(case, table.target) for table in tables for case in table.case}

    def judge(
        self,
        result: Result,
        result_id: ResultId,
        versions: Mapping[str, str],
        repeat_command: Callable[[], str],
    ) -> Result:
        """Returns the result as the baselines judge it. A failure gets the command to repeat it.

        `versions` are those of the libraries that the test used. They override the target's.
        """
        info = self._run_context.target_pool.infos.get(result.target or "")
        if info and info.provider != CPU:
            result = self._judge_declared_operators(result, result_id)
        in_use = {**self._versions, **(info.versions if info else {}), **versions}
        if result_id.shipped:
            result = self._judge_shipped(result, in_use, info)
        else:
            result = self._user_baseline.judge(result, in_use, info.stack if info else {})
        if result.status != "fail":
            return result
        words = [repeat_command()]
        budget_is_the_baselines = result.kind == "budget" and "budget" not in result.metrics
        if result.metrics.get("regressed") or budget_is_the_baselines:
            flag = "--baseline=" if result_id.model or result_id.shipped else "--ep-baseline="
            words += [command_lines.join([flag + path]) for path in self._user_files]
        return replace(result, repeat=" ".join(words))

    def _judge_shipped(
        self, result: Result, versions: dict[str, str], info: TargetInfo | None
    ) -> Result:
        """Judges a shipped case. A defect of an older release stays known in a newer one."""
        stack = info.stack if info else {}
        is_generated = bool(suite_of(result.case))
        of_all_files = self._shipped_baseline(result.target, is_generated, with_user_files=True)
        judged = of_all_files.judge(result, versions, stack)
        # A case that the user has recorded as passed has `was`, and its failure stays new.
        if not judged.newly_failed or "was" in judged.metrics:
            return judged
        if older := shipped_versions.superseded(versions, info.provider if info else None):
            of_shipped = self._shipped_baseline(result.target, is_generated, with_user_files=False)
            with_older = of_shipped.judge(result, versions | older, stack)
            if with_older.known:
                return shipped_versions.recurring(with_older)
        return judged

    def _build_shipped_baseline(
        self, target: str | None, is_generated: bool, with_user_files: bool
    ) -> Baseline:
        """The shipped baselines, with the names of their targets adapted to this one."""
        info = self._run_context.target_pool.infos.get(target or "")
        aliases = shipped_names.aliases_of(self._settings.specs[target or ""], info) if info else {}
        names = [aliases.get(name, name) for name in (target or "", *(info.stack if info else ()))]
        paths = shipped_names.paths_for(names if is_generated else ())
        files = [self._read_shipped_file(path) for path in paths]
        if aliases:
            files = [shipped_names.for_targets(file, aliases) for file in files]
        return Baseline(list(self._user_files.values()) if with_user_files else [], files)

    def _judge_declared_operators(self, result: Result, result_id: ResultId) -> Result:
        """Fails a result if the target left to the CPU an operator that its `supports` declares."""
        supports, case = self._settings.specs[result.target or ""].supports, result_id.model
        if not supports or case is None:
            return result
        # Only the first check that sees the placement fails, so that one cause is one failure.
        checks = [name for name in _CHECKS_WITH_PLACEMENT if not (result.dry and name == "parity")]
        if self._settings.checks:
            checks = [name for name in checks if name in self._settings.checks]
        if not checks or result.check != checks[0]:
            return result
        return supported_ops.judge(
            result, supports, lambda: written_nodes(self._run_context.load(case.on(result.target)))
        )


def _read_user_file(path: Path, settings: Settings) -> baseline.BaselineFile:
    """Reads a user's baseline, and gives its targets and models the names that this run uses."""
    file = baseline_names.respelt(baseline.read_for_run(path), settings.specs)
    guarded = {table.target for table in file.passed}
    for name, near in baseline_names.misspelt_targets(file, settings.specs):
        if name in guarded and near not in guarded and near in settings.targets:
            problem = f"no target here is called {name!r}, so its passes would not be guarded"
            raise InputError(f"{path}: {problem}; is it {near!r}?")
    paths = {c.id: without_suffix(c.path).as_posix() for c in settings.cases if not c.shipped}
    cases = {case.id for case in settings.cases}
    ids = baseline_names.full_ids(file, paths, cases, settings.project)
    file = baseline_names.renamed(file, _ids_of_deleted_models(file, settings, ids) | ids)
    _refuse_moved_models(path, file, settings)
    return file


def _refuse_moved_models(path: Path, file: baseline.BaselineFile, settings: Settings) -> None:
    """Refuses a baseline whose recorded passes are all in folders that no longer exist."""
    models = {name for table in file.passed for name in table.case if not scope_of(name)}
    if not (models and settings.folders) or models & {case.id for case in settings.cases}:
        return
    folders = {(settings.project / Path(name).expanduser()).parent for name in models}
    if not any(folder.is_dir() for folder in folders):
        raise InputError(
            f"{path}: it guards models such as {min(models)}, whose folder is gone; if the folder "
            "was renamed, rename it in this file too"
        )


def _ids_of_deleted_models(
    file: baseline.BaselineFile, settings: Settings, ids: Mapping[str, str]
) -> dict[str, str]:
    """Maps each short name that no model has any more to an id in this run's first folder.

    A short name doesn't say which folder its model was in. With the id, the run reports the model
    as missing. `ids` has the short names that do match a model.
    """
    names: set[str] = set()
    for table in file.passed:
        if not ids.keys().isdisjoint(table.case):
            names.update(name for name in table.case if name not in ids and not scope_of(name))
    names = {name for name in names if not name.startswith(settings.folders)}
    if not names or not settings.folders:
        return {}
    folder = settings.project / Path(settings.folders[0]).expanduser()
    searched = settings.project if folder.is_relative_to(settings.project) else folder.parent
    for path in models_under(searched):
        names -= {*endings(without_suffix(path).as_posix()), *endings(path.as_posix())}
    return {name: settings.folders[0] + name for name in names}
